package switchover

import (
	"net/netip"
	"testing"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// A linkCounter is a ProgramChannel that counts the links that it is shown.
type linkCounter struct{ shown int }

func (c *linkCounter) Link(_, _, _ Ends)                   { c.shown++ }
func (c *linkCounter) RDMA([]netip.Addr, []linkstate.RDMA) {}
func (c *linkCounter) Detach()                             {}

func TestAProgramMayReuseAnIDForAnotherLink(t *testing.T) {
	p := newManager(t, Records{}).OpenProgram(1, &linkCounter{})
	p.Set(1, QueuePair{Home: Ends{a0, b0}})
	p.Set(1, QueuePair{Home: Ends{a1, b1}})
	p.Close()
	if len(p.links) != 0 {
		t.Errorf("links are left: %v", p.links)
	}
}

func TestAnObservingDaemonShowsAProgramNoPath(t *testing.T) {
	for observe, want := range map[bool]int{false: 1, true: 0} {
		m, channel := newManager(t, Records{}), &linkCounter{}
		m.settings.Observe = observe
		m.OpenProgram(1, channel).Set(1, QueuePair{Home: Ends{a0, b0}})
		link, _ := m.view.FindLink(a0, b0)
		backup, _ := m.view.FindPath(a1, b1)
		m.Report([]failover.Report{{Link: link, Active: backup, Standby: cluster.NoPath, Confirmed: true}})
		if channel.shown != want {
			t.Errorf("with observe %t, %d links were shown", observe, channel.shown)
		}
	}
}
