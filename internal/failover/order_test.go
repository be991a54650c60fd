package failover_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/linkstate"
)

func TestALinkWithRDMATakesAPortWithoutItLast(t *testing.T) {
	for lacking := range 2 {
		for bare := 1; bare <= 2; bare++ {
			w := newWorld(2, 3, 0)
			for i, h := range w.hosts {
				w.start(h)
				ports := slices.Repeat([]linkstate.RDMA{{State: linkstate.RDMAReady}}, 3)
				if i == lacking {
					ports[bare] = linkstate.RDMA{}
				}
				h.Engine.SetRDMA(w.Now(), ports)
			}
			a, b := w.hosts[0], w.hosts[1]
			for _, step := range [][2]int{{0, 3 - bare}, {3 - bare, bare}} {
				w.run(time.Second)
				a.cables[step[0]].SetState(linkstate.PortNoCarrier)
				w.run(time.Second)
				if a.rail(0) != step[1] || b.rail(0) != step[1] {
					t.Errorf("node %d lacks RDMA on rail %d: got rails %d and %d", lacking, bare, a.rail(0), b.rail(0))
				}
			}
		}
	}
}
