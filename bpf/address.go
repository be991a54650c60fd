package bpf

import (
	"encoding/binary"
	"net/netip"

	"github.com/nicd/nicd/internal/cluster"
)

// A MAC is an Ethernet address. The zero MAC is unknown.
type MAC = [6]byte

// placeholderPort is PLACEHOLDER_PORT in mac.h.
const placeholderPort = 0x80000

func toAddress(address netip.Addr) (a nicdAddress) {
	bytes := address.As16()
	for i := range a.Words {
		a.Words[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return a
}

func (a nicdAddress) addr() netip.Addr {
	var bytes [16]byte
	for i, word := range a.Words {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	return netip.AddrFrom16(bytes).Unmap()
}

func toWord(mac MAC) uint64 { return binary.LittleEndian.Uint64(append(mac[:], 0, 0)) }

func toMAC(word uint64) MAC { return MAC(binary.LittleEndian.AppendUint64(nil, word)) }

func placeholder(number uint32) MAC {
	return MAC{0x06, 0x6e, 0x69, 0x60 | byte(number>>16), byte(number >> 8), byte(number)}
}

// IsPlaceholder reports whether a MAC address is a placeholder. The egress program replaces a placeholder, so no wire
// carries one.
func IsPlaceholder(mac MAC) bool {
	first := placeholder(0)
	return [4]byte{mac[0], mac[1], mac[2], mac[3] & 0xf0} == [4]byte(first[:])
}

// PortPlaceholder returns the next hop that makes a frame, on any port, a packet of one of a home port's links.
func (d *Datapath) PortPlaceholder(port int) MAC {
	return placeholder(placeholderPort | d.slots.ports[port])
}

// PortNumber returns a number below 32 that a local port keeps for as long as the port is configured.
func (d *Datapath) PortNumber(port int) int { return int(d.slots.ports[port]) }

func (d *Datapath) port(port int) *nicdPort            { return &d.ports[d.slots.ports[port]] }
func (d *Datapath) path(path cluster.PathID) *nicdPath { return &d.paths[d.slots.paths[path]] }
func (d *Datapath) link(link cluster.LinkID) *nicdLink { return &d.links[d.slots.links[link]] }
