package kernel

import (
	"fmt"
	"slices"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/linkstate"
)

// banDetours bans detours for each port whose traffic would skip an egress filter or an IPsec policy on a backup. No
// ban is lifted unless every read has succeeded.
func (d *devices) banDetours() error {
	offloadsIPsec, err := ipsecOffloads()
	if err != nil {
		return err
	}
	effects := make([][]string, len(d.ports))
	for i, port := range d.ports {
		if port.Index == 0 {
			continue
		}
		effects[i], err = skippedEffects(port.Index, d.takeovers.Protect)
		if err != nil {
			return err
		}
	}
	for i, port := range d.ports {
		var bans bpf.DetourBans
		reason := d.unmatchedFilter(effects, i)
		if port.Index == 0 && d.datapath.DetourBans(i)&bpf.BanForFilter != 0 {
			reason = "had a tc egress filter that a detour would skip"
		}
		if reason != "" {
			bans = bpf.BanForFilter
		}
		// A device that is set down loses its policies. The ban stays, or the traffic would leave a backup unencrypted.
		hadIPsec := d.datapath.DetourBans(i)&bpf.BanForIPsec != 0
		if offloadsIPsec[port.Index] || hadIPsec && port.State != linkstate.PortUp {
			bans |= bpf.BanForIPsec
			reason = "has IPsec policies in its NIC, which no backup would apply"
		}
		d.datapath.SetDetourBans(i, bans)
		d.bans[i] = reason
		d.reportBan(i, reason)
	}
	return nil
}

// unmatchedFilter describes an effect that one port's filters have and another port's lack, in words that follow the
// port's name. A detour does pass the backup's own filters, so an effect that every port has is not skipped.
func (d *devices) unmatchedFilter(effects [][]string, port int) string {
	for _, effect := range effects[port] {
		for i, other := range d.ports {
			if other.Index != 0 && !slices.Contains(effects[i], effect) {
				return fmt.Sprintf("has a tc egress filter that %s, and %s has none", effect, other.Device)
			}
		}
	}
	return ""
}
