package failover

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// largeEngine has 1,024 peers on 8 rails. No link has a backup, which is the dearest state to put in words.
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
		p.enter(Epoch, peerPresent)
	}
	return e
}

func TestAStatusInPartsHasEveryLinkOnce(t *testing.T) {
	e := largeEngine()
	status, parts := e.BeginStatus(), 1
	for !e.AddPeers(Epoch, &status) {
		parts++
	}
	isSame := func(described api.Link, l *link) bool { return described.Remote == l.home.remote.config.Address }
	if parts != len(e.links)/linksInPart || !slices.EqualFunc(status.Links, e.links, isSame) {
		t.Errorf("got %d links in %d parts", len(status.Links), parts)
	}
}

// BenchmarkStatus reports the longest part of each status, for which the daemon holds its lock, as their median.
func BenchmarkStatus(b *testing.B) {
	e := largeEngine()
	var longest []time.Duration
	for b.Loop() {
		began := time.Now()
		status := e.BeginStatus()
		parts := []time.Duration{time.Since(began)}
		status.Peers = slices.Grow(status.Peers, len(e.peers))
		status.Links = slices.Grow(status.Links, len(e.links))
		for isComplete := false; !isComplete; {
			began = time.Now()
			isComplete = e.AddPeers(Epoch, &status)
			parts = append(parts, time.Since(began))
		}
		longest = append(longest, slices.Max(parts))
	}
	slices.Sort(longest)
	b.ReportMetric(float64(longest[len(longest)/2]), "ns/op")
}
