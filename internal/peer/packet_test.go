package peer

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

var (
	source4, destination4 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.254")
	source6, destination6 = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8:ffff::fffe")
	packetOptions         = Options{Port: 7472, DSCP: 46}
)

// verifies checks a checksum as a receiver does (RFC 1071): the one's complement sum of all words is all ones.
func verifies(data []byte) bool {
	sum := 0
	for i, b := range data {
		if i%2 == 0 {
			sum += int(b) << 8
		} else {
			sum += int(b)
		}
		sum = sum&0xffff + sum>>16
	}
	return sum == 0xffff
}

// pseudoHeader follows RFC 768 for IPv4, and RFC 8200 for IPv6.
func pseudoHeader(source, destination netip.Addr, length int) []byte {
	high, low := byte(length>>8), byte(length)
	if source.Is4() {
		return slices.Concat(source.AsSlice(), destination.AsSlice(), []byte{0, 17, high, low})
	}
	return slices.Concat(source.AsSlice(), destination.AsSlice(), []byte{0, 0, high, low, 0, 0, 0, 17})
}

func checkUDP(t *testing.T, source, destination netip.Addr, udp, payload []byte) {
	t.Helper()
	field := func(n int) uint16 { return binary.BigEndian.Uint16(udp[2*n:]) }
	if field(0) != packetOptions.Port || field(1) != packetOptions.Port || int(field(2)) != len(udp) {
		t.Fatalf("%d bytes have the UDP header %x", len(udp), udp[:8])
	}
	if !bytes.Equal(udp[8:], payload) {
		t.Fatalf("a payload of %d bytes has changed", len(payload))
	}
	if field(3) == 0 || !verifies(slices.Concat(pseudoHeader(source, destination, len(udp)), udp)) {
		t.Fatalf("a payload of %d bytes has the wrong checksum %#x", len(payload), field(3))
	}
}

// payloads have odd and even lengths. The last is the largest that IPv4 carries, and has the largest sum.
func payloads() (all [][]byte) {
	var random rand.ChaCha8
	random.Seed([32]byte{})
	for _, size := range []int{0, 1, 2, 3, 64, 1471, 1472, 8972} {
		payload := make([]byte, size)
		_, _ = random.Read(payload) // it cannot fail
		all = append(all, payload)
	}
	return append(all, bytes.Repeat([]byte{0xff}, 65507))
}

func TestIPv4Packet(t *testing.T) {
	for _, payload := range payloads() {
		packet := packetOptions.packet(source4, destination4, payload)
		h, err := ipv4.ParseHeader(packet)
		if err != nil {
			t.Fatal(err)
		}
		got := []int{h.Version, h.Len, h.TOS, h.TotalLen, int(h.Flags), h.FragOff, h.TTL, h.Protocol}
		want := []int{4, 20, 46 << 2, 28 + len(payload), int(ipv4.DontFragment), 0, 64, 17}
		if !slices.Equal(got, want) || !h.Src.Equal(source4.AsSlice()) || !h.Dst.Equal(destination4.AsSlice()) {
			t.Fatalf("%d bytes have the header %v", len(payload), h)
		}
		if !verifies(packet[:20]) {
			t.Fatalf("the header %x has the wrong checksum", packet[:20])
		}
		checkUDP(t, source4, destination4, packet[20:], payload)
	}
}

func TestIPv6Packet(t *testing.T) {
	for _, payload := range payloads() {
		packet := packetOptions.packet(source6, destination6, payload)
		h, err := ipv6.ParseHeader(packet)
		if err != nil {
			t.Fatal(err)
		}
		got := []int{h.Version, h.TrafficClass, h.FlowLabel, h.PayloadLen, h.NextHeader, h.HopLimit}
		want := []int{6, 46 << 2, 0, 8 + len(payload), 17, 64}
		if !slices.Equal(got, want) || !h.Src.Equal(source6.AsSlice()) || !h.Dst.Equal(destination6.AsSlice()) {
			t.Fatalf("%d bytes have the header %v", len(payload), h)
		}
		checkUDP(t, source6, destination6, packet[40:], payload)
	}
}

// One of all two-byte payloads gives the checksum zero, which must be sent as 0xffff.
func TestTheUDPChecksumIsNeverZero(t *testing.T) {
	for word := range 1 << 16 {
		payload := []byte{byte(word >> 8), byte(word)}
		checkUDP(t, source6, destination6, packetOptions.packet(source6, destination6, payload)[40:], payload)
	}
}
