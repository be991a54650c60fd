package steering

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

// An anchor is a port's address, kept on lo while no device has it, so that its connections live on.
// It is known by its metric, the one tag that addresses of both IP versions can carry.
const anchorMetric = 0x6e696364

func listAnchors() ([]netip.Addr, error) {
	addresses, err := rtnl.Addresses()
	var anchors []netip.Addr
	for _, a := range addresses {
		if a.Index == rtnl.Loopback && a.Metric == anchorMetric {
			anchors = append(anchors, a.Prefix.Addr())
		}
	}
	return anchors, err
}

func (s routeSocket) addAnchor(address netip.Addr) error {
	return s.changeAnchor(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL, address, unix.EEXIST)
}

func (s routeSocket) removeAnchor(address netip.Addr) error {
	return s.changeAnchor(unix.RTM_DELADDR, 0, address, unix.EADDRNOTAVAIL)
}

func (s routeSocket) changeAnchor(kind, flags int, address netip.Addr, alreadySo error) error {
	header := nl.NewIfAddrmsg(rtnl.Family(address))
	header.Index, header.Prefixlen = rtnl.Loopback, uint8(address.BitLen())
	_, err := s.execute(kind, flags|unix.NLM_F_ACK, header, addressAttr(unix.IFA_LOCAL, address),
		numberAttr(unix.IFA_FLAGS, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE), numberAttr(unix.IFA_RT_PRIORITY, anchorMetric))
	if err != nil && !errors.Is(err, alreadySo) {
		return fmt.Errorf("address %s on lo: %w", address, err)
	}
	return nil
}
