package rto

//go:generate go tool bpf2go -cc clang-14 -target bpfel -output-suffix _test egress testdata/egress.c -- -mcpu=v3 -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const (
	testSequence = 0x01020304
	flagSYN      = 0x02
	flagACK      = 0x10
)

func segment(flags byte) []byte {
	header := make([]byte, 20)
	binary.BigEndian.PutUint32(header[4:], testSequence)
	header[12] = 5 << 4
	header[13] = flags
	return header
}

// ipv4 has one word of options, so that a fixed header length would be noticed.
func ipv4(protocol byte, payload []byte) []byte {
	header := make([]byte, 24)
	header[0] = 0x46
	header[9] = protocol
	return append(header, payload...)
}

func ipv6(protocol byte, payload []byte) []byte {
	header := make([]byte, 40)
	header[0] = 0x60
	header[6] = protocol
	return append(header, payload...)
}

func ethernet(packet []byte) []byte {
	ethertype := map[byte]uint16{4: unix.ETH_P_IP, 6: unix.ETH_P_IPV6}[packet[0]>>4]
	return append(binary.BigEndian.AppendUint16(make([]byte, 12), ethertype), packet...)
}

// overUDP has a tunnel's header of the given length and first byte before the packet's frame.
func overUDP(port uint16, first byte, length int, packet []byte) []byte {
	headers := make([]byte, 8+length)
	binary.BigEndian.PutUint16(headers[2:], port)
	headers[8] = first
	return ipv4(unix.IPPROTO_UDP, slices.Concat(headers, ethernet(packet)))
}

func TestWhichPacketsAreHandshakes(t *testing.T) {
	skipIfShort(t)
	var objects egressObjects
	must(t, loadEgressObjects(&objects, nil))
	defer objects.Close()

	syn4 := ipv4(unix.IPPROTO_TCP, segment(flagSYN))
	syn6 := ipv6(unix.IPPROTO_TCP, segment(flagSYN))
	ack := ipv4(unix.IPPROTO_TCP, segment(flagACK))
	for name, test := range map[string]struct {
		packet []byte
		noted  bool
	}{
		"SYN":                 {syn4, true},
		"SYN over IPv6":       {syn6, true},
		"SYN-ACK":             {ipv4(unix.IPPROTO_TCP, segment(flagSYN|flagACK)), true},
		"ACK":                 {ack, false},
		"IP in IP":            {ipv4(unix.IPPROTO_IPIP, syn4), true},
		"IPv6 in IPv6":        {ipv6(unix.IPPROTO_IPV6, syn6), true},
		"VXLAN":               {overUDP(8472, 0x08, 8, syn4), true},
		"IPv6 in VXLAN":       {overUDP(4789, 0x08, 8, syn6), true},
		"ACK in VXLAN":        {overUDP(4789, 0x08, 8, ack), false},
		"cut short in VXLAN":  {overUDP(4789, 0x08, 8, syn4[:len(syn4)-1]), false},
		"UDP in VXLAN":        {overUDP(4789, 0x08, 8, ipv4(unix.IPPROTO_UDP, segment(flagSYN))), false},
		"Geneve with options": {overUDP(6081, 2, 16, syn4), true},
		"other UDP":           {overUDP(53, 0, 8, syn4), false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := objects.NoteAll.Run(&ebpf.RunOptions{Data: ethernet(test.packet)})
			must(t, err)
			noted := objects.NicdHandshakes.Delete(uint32(testSequence)) == nil
			if noted != test.noted {
				t.Errorf("noted is %v, want %v", noted, test.noted)
			}
		})
	}
}
