package kernel

import (
	"fmt"
	"slices"

	"github.com/nicd/nicd/linkstate"
)

// detourBans finds the ports whose traffic must not leave by another, because it would skip something on the way.
type detourBans struct {
	// offloadsIPsec and effects are by ifindex.
	offloadsIPsec map[int]bool
	effects       map[int][]string
}

// read keeps what it last knew of anything that it cannot read.
func (b *detourBans) read(ports []linkstate.Port) error {
	offloads, err := ipsecOffloads()
	if err != nil {
		return err
	}
	b.offloadsIPsec = offloads
	effects := map[int][]string{}
	for _, port := range ports {
		if port.Index == 0 {
			continue
		}
		if effects[port.Index], err = skippedEffects(port.Index); err != nil {
			return err
		}
	}
	b.effects = effects
	return nil
}

// find returns why a port's traffic must take no detour, in words that follow its name, or nothing. A detour does pass
// the backup's own filters, so an effect that every port has is no reason.
func (b *detourBans) find(port linkstate.Port, ports []linkstate.Port) string {
	if b.offloadsIPsec[port.Index] {
		return "has IPsec policies in its NIC, which no backup would apply"
	}
	for _, effect := range b.effects[port.Index] {
		for _, other := range ports {
			if other.Index != 0 && !slices.Contains(b.effects[other.Index], effect) {
				return fmt.Sprintf("has a tc egress filter that %s, and %s has none", effect, other.Device)
			}
		}
	}
	return ""
}
