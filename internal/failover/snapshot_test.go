package failover

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// largeEngine has 1,024 peers on 8 rails. No link has a backup, which is the dearest state to copy.
func largeEngine() *Engine {
	const peers, rails = 1024, 8
	nodes := make([]cluster.Node, 1+peers)
	for n := range nodes {
		nodes[n].Name = fmt.Sprintf("n%04d", n)
		for rail := range rails {
			address := netip.AddrFrom4([4]byte{10, byte(rail), byte(n >> 8), byte(n)})
			port := cluster.Port{Address: address, Device: fmt.Sprint("eth", rail), Rail: fmt.Sprint("r", rail)}
			nodes[n].Ports = append(nodes[n].Ports, port)
		}
	}
	view, _ := cluster.NewView(nodes, nodes[0].Name)
	e := New(Epoch, view, Settings{Silence: time.Millisecond}, make([]linkstate.Port, rails), nil)
	for _, p := range e.peers {
		p.enter(Epoch, PeerPresent)
	}
	return e
}

func TestAStatusInPartsHasEveryLinkOnce(t *testing.T) {
	e := largeEngine()
	var links []LinkSnapshot
	peers, parts := 0, 0
	for isComplete := false; !isComplete; parts++ {
		part := e.SnapshotPeers(Epoch, peers, Part{})
		peers += len(part.Peers)
		links = append(links, part.Links...)
		isComplete = part.IsLast
	}
	isSame := func(copied LinkSnapshot, l *link) bool { return copied.Home.ID == l.home.id }
	if parts != len(e.links)/linksInPart || !slices.EqualFunc(links, e.links, isSame) {
		t.Errorf("got %d links in %d parts", len(links), parts)
	}
}

func TestALaterPartOfAStatusAllocatesNothing(t *testing.T) {
	e := largeEngine()
	part := e.SnapshotPeers(Epoch, 0, Part{})
	if count := testing.AllocsPerRun(10, func() { part = e.SnapshotPeers(Epoch, 100, part) }); count > 0 {
		t.Errorf("got %v allocations", count)
	}
}

// BenchmarkStatus reports the longest part of each status, for which the daemon holds its lock, as their median.
func BenchmarkStatus(b *testing.B) {
	e := largeEngine()
	var longest []time.Duration
	for b.Loop() {
		began := time.Now()
		e.SnapshotNode()
		parts := []time.Duration{time.Since(began)}
		peers := 0
		for part := (Part{}); !part.IsLast; {
			began = time.Now()
			part = e.SnapshotPeers(Epoch, peers, part)
			parts = append(parts, time.Since(began))
			peers += len(part.Peers)
		}
		longest = append(longest, slices.Max(parts))
	}
	slices.Sort(longest)
	b.ReportMetric(float64(longest[len(longest)/2]), "ns/op")
}
