package routes

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A port's address is kept on lo while no device has it, so that its connections live on.
// Such an address is known by its metric, the one tag that addresses of both IP versions can carry.
const keptMetric = 0x6e696364

const keptSeconds = uint32(linkstate.KeptAddressLifetime / time.Second)

func listKeptAddresses() ([]netip.Addr, error) {
	addresses, err := rtnl.Addresses()
	var kept []netip.Addr
	for _, a := range addresses {
		if a.Index == rtnl.Loopback && a.Metric == keptMetric {
			kept = append(kept, a.Prefix.Addr())
		}
	}
	return kept, err
}

func (s socket) keepAddress(address netip.Addr) error {
	return s.changeLoopback(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL, address, unix.EEXIST)
}

// RenewAddresses must be called several times within the lifetime of a kept address.
func (w *Writer) RenewAddresses() error {
	if len(w.kept) == 0 {
		return nil
	}
	// The host may have an address of its own on lo, which must not be given a lifetime.
	kept, err := listKeptAddresses()
	for _, address := range kept {
		err = errors.Join(err, w.socket.changeLoopback(unix.RTM_NEWADDR, unix.NLM_F_REPLACE, address, nil))
	}
	return err
}

func (s socket) dropAddress(address netip.Addr) error {
	return s.changeLoopback(unix.RTM_DELADDR, 0, address, unix.EADDRNOTAVAIL)
}

func (s socket) changeLoopback(kind, flags int, address netip.Addr, alreadySo error) error {
	header := nl.NewIfAddrmsg(rtnl.Family(address))
	header.Index = rtnl.Loopback
	header.Prefixlen = uint8(address.BitLen())
	//nolint:misspell // the kernel spells it so
	lifetime := nl.IfaCacheInfo{IfaCacheinfo: unix.IfaCacheinfo{Prefered: keptSeconds, Valid: keptSeconds}}
	_, err := s.execute(kind, flags|unix.NLM_F_ACK, header, addressAttr(unix.IFA_LOCAL, address),
		numberAttr(unix.IFA_FLAGS, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE),
		numberAttr(unix.IFA_RT_PRIORITY, keptMetric), nl.NewRtAttr(unix.IFA_CACHEINFO, lifetime.Serialize()))
	if err != nil && !errors.Is(err, alreadySo) {
		return fmt.Errorf("address %s on lo: %w", address, err)
	}
	return nil
}
