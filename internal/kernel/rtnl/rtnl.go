// Package rtnl adds to vishvananda/netlink what a daemon needs of it:
// dumps that are whole, and subscriptions that tell when they lost events.
package rtnl

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Whole repeats a dump until no concurrent change interrupts it. Whole never returns a partial dump, since the missing
// entries would look deleted.
func Whole[T any](dump func() (T, error)) (T, error) {
	const attempts = 10
	var nothing T
	for attempt := 1; ; attempt++ {
		result, err := dump()
		switch {
		case err == nil:
			return result, nil
		case !errors.Is(err, nl.ErrDumpInterrupted) || attempt == attempts:
			return nothing, err
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
}

// Dump returns every message that answers a dump request.
func Dump(request int, header nl.NetlinkRequestData) ([][]byte, error) {
	return Whole(func() ([][]byte, error) {
		req := nl.NewNetlinkRequest(request, unix.NLM_F_DUMP)
		req.AddData(header)
		return req.Execute(unix.NETLINK_ROUTE, 0)
	})
}

// Subscribe opens a socket on which Receive fails with ENOBUFS after an overflow.
func Subscribe(groups ...uint) (*nl.NetlinkSocket, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, groups...)
	if err != nil {
		return nil, fmt.Errorf("subscribe to netlink: %w", err)
	}
	// Best effort: a smaller buffer only makes overflows, which callers survive, more likely.
	_ = socket.SetReceiveBufferSize(1<<20, true)
	return socket, nil
}

// Attributes indexes the attributes that follow a message's fixed header by their type.
func Attributes(message []byte, headerSize int) (map[uint16][]byte, error) {
	if len(message) < headerSize {
		return nil, errors.New("short netlink message")
	}
	list, err := nl.ParseRouteAttr(message[headerSize:])
	if err != nil {
		return nil, fmt.Errorf("parse netlink attributes: %w", err)
	}
	attributes := make(map[uint16][]byte, len(list))
	for _, a := range list {
		attributes[a.Attr.Type&nl.NLA_TYPE_MASK] = a.Value
	}
	return attributes, nil
}

// Uint32 decodes an attribute, and gives zero for one that is absent.
func Uint32(attribute []byte) uint32 {
	if len(attribute) < 4 {
		return 0
	}
	return nl.NativeEndian().Uint32(attribute)
}

// Addr decodes an attribute, and gives the invalid address for one that is absent.
func Addr(attribute []byte) netip.Addr {
	address, _ := netip.AddrFromSlice(attribute)
	return address
}

// Family returns AF_INET or AF_INET6.
func Family(address netip.Addr) int {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// IPNet converts a prefix for the netlink library.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
