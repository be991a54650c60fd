package bpf

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/cluster"
)

const partProtocol, frontSize = 253, 96

// partsOf returns a packet's parts as the manual describes them.
func partsOf(p packet, id uint32) (first, second packet) {
	whole := p.frame()[14:]
	part := func(mark string, payload []byte) packet {
		part := p
		part.protocol = partProtocol
		part.transport = slices.Concat(binary.NativeEndian.AppendUint32([]byte(mark), id), payload)
		return part
	}
	return part("niP1", whole[:frontSize]), part("niP2", whole[frontSize:])
}

// withDetour has a's packets leave by its backup, in IP in IP. It gives the test one that has no room for that.
func withDetour(t *testing.T, test func(a, b *node, large packet)) {
	t.Helper()
	withPair(t, true, func(a, b *node) {
		a.steer(1, 0)
		b.steer(1, 0)
		b.on(1)
		payload := make([]byte, 1500-cluster.EncapSize(a.address(0))-8)
		_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
		large := a.udp(9, payload)
		large.ttl = 255 // takes no label
		test(a, b, large)
	})
}

func TestAPacketInPartsIsJoined(t *testing.T) {
	withDetour(t, func(a, b *node, large packet) {
		const id = 7
		first, rest := partsOf(large, id)
		second := a.send(redirect, "a part", rest.frame())
		stranger, _ := partsOf(large, id+1)
		b.receive(drop, "another packet's first part", a.send(redirect, "a part", stranger.frame()))
		b.receive(drop, "a second part alone", second)
		b.receive(drop, "the first part", a.send(redirect, "a part", first.frame()))
		if got := b.receive(redirect, "the second part", second); !bytes.Equal(got, large.frame()) {
			a.t.Errorf("got\n%x\nwant\n%x", got, large.frame())
		}
		b.receive(drop, "the second part again", second)
	})
}

func TestPartsCannotBringOtherAddresses(t *testing.T) {
	withDetour(t, func(a, b *node, large packet) {
		forged := large
		forged.to = forged.to.Next()
		first, second := partsOf(forged, 1)
		first.to, second.to = large.to, large.to
		b.receive(drop, "the first part", a.send(redirect, "a part", first.frame()))
		b.receive(drop, "the second part", a.send(redirect, "a part", second.frame()))
	})
}

func TestARoutersMarkOnTheSecondPartReachesTheWhole(t *testing.T) {
	withDetour(t, func(a, b *node, large packet) {
		const capable, congested = 2, 3
		large.ecn = capable
		first, second := partsOf(large, 1)
		second.ecn = congested
		large.ecn = congested
		b.receive(drop, "the first part", a.send(redirect, "a part", first.frame()))
		got := b.receive(redirect, "the second part", a.send(redirect, "a part", second.frame()))
		if !bytes.Equal(got, large.frame()) {
			a.t.Errorf("got\n%x\nwant\n%x", got, large.frame())
		}
	})
}

func TestAHostsOwnUseOfThePartsProtocolPasses(t *testing.T) {
	withDetour(t, func(a, b *node, large packet) {
		own := large
		own.protocol = partProtocol
		own.transport = own.transport[:200]
		got := b.receive(redirect, "no part", a.send(redirect, "no part", own.frame()))
		if !bytes.Equal(got, own.frame()) {
			a.t.Errorf("got\n%x\nwant\n%x", got, own.frame())
		}
	})
}

func TestAPeerWithoutLabelsIsSentNoParts(t *testing.T) {
	withDetour(t, func(a, _ *node, large packet) {
		a.SetPeering(0, cluster.Peering{Accepts: true})
		overhead := cluster.EncapSize(large.to)
		icmp := a.send(redirect, "too big", large.frame())[14+overhead:]
		if mtu := binary.BigEndian.Uint32(icmp[4:]); int(mtu) != 1500-overhead {
			a.t.Errorf("got %x", icmp)
		}
	})
}
