package test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "the chaos test's seed")
	chaosRounds = flag.Int("chaos.rounds", 8, "how many rounds of faults the chaos test runs on each topology")
)

type portFault struct {
	name           string
	inject, repair func(*lab.Port) error
}

type chaos struct {
	*cluster
	random  *rand.Rand
	repairs map[*lab.Port]func(*lab.Port) error
}

func (c *chaos) portFaults() []portFault {
	lose := func(directions lab.Direction, share float64, longerThan int32) func(*lab.Port) error {
		return func(p *lab.Port) error { return p.Lose(directions, share, longerThan) }
	}
	mend := lose(lab.Neither, 0, 0)
	strip := func(p *lab.Port) error {
		c.shell(p.Node, "ip address flush dev %s scope global", p.Device)
		return nil
	}
	return []portFault{
		{"cut", (*lab.Port).Cut, (*lab.Port).Plug},
		{"set down", (*lab.Port).SetDown, (*lab.Port).SetUp},
		{"remove", (*lab.Port).Remove, (*lab.Port).Install},
		{"take the address of", strip, (*lab.Port).SetUp},
		{"blackhole", lose(lab.BothWays, 1, 0), mend},
		{"deafen", lose(lab.Inbound, 1, 0), mend},
		{"lose 10% at", lose(lab.BothWays, 0.1, 0), mend},
		{"lose large frames at", lose(lab.Outbound, 1, 1000), mend},
	}
}

// disturbPort breaks or repairs a port, but always leaves one rail with no fault.
func (c *chaos) disturbPort(port *lab.Port) {
	if repair := c.repairs[port]; repair != nil {
		c.t.Logf("repair %s", port)
		delete(c.repairs, port)
		c.must(repair(port))
		return
	}
	broken := map[int]bool{port.Rail: true}
	for other := range c.repairs {
		broken[other.Rail] = true
	}
	if len(broken) == c.Rails {
		c.repairAll()
		return
	}
	faults := c.portFaults()
	fault := faults[c.random.IntN(len(faults))]
	c.t.Logf("%s %s", fault.name, port)
	c.repairs[port] = fault.repair
	c.must(fault.inject(port))
}

func (c *chaos) repairAll() {
	for _, node := range c.Nodes {
		for _, port := range node.Ports {
			if c.repairs[port] != nil {
				c.disturbPort(port)
			}
		}
	}
}

func (c *chaos) disturb() {
	node := c.Nodes[c.random.IntN(len(c.Nodes))]
	port := node.Ports[c.random.IntN(c.Rails)]
	switch kind := c.random.IntN(10); kind {
	case 0:
		c.t.Logf("kill %s", node.Name)
		node.Kill()
		c.must(node.StartDaemon())
		c.status(node)
	case 1:
		c.t.Logf("stall %s", node.Name)
		c.must(
			node.Process().Signal(syscall.SIGSTOP),
			lab.Pause(c.ctx, 300*time.Millisecond),
			node.Process().Signal(syscall.SIGCONT),
		)
	case 2:
		c.t.Logf("flush the routes and a rule of %s", node.Name)
		c.run(node, "sh", "-c", "ip route flush table all proto 74; ip -6 route flush table all proto 74; "+
			"ip rule delete priority 32765; ip -6 rule delete priority 32765")
	case 3, 4:
		request := api.SwitchRequest{Drain: []string{port.String()}}
		if kind == 4 {
			request = api.SwitchRequest{UndrainRails: []string{fmt.Sprint("r", port.Rail)}}
		}
		request.Timeout = "3s"
		_, err := node.Client().Switch(c.ctx, request) // it may well be refused
		c.t.Logf("%+v: %v", request, err)
	default:
		c.disturbPort(port)
	}
}

// For a long run: go test ./test -run Chaos -timeout 0 -chaos.rounds 500 -chaos.seed N
func TestChaos(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]lab.Spec{"switched": {}, "routed IPv6": {Topology: lab.Routed, IPv6: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec.Nodes = 5
			spec.Rails = 3
			spec.Settings = quickFailback
			c := &chaos{
				cluster: newCluster(t, spec),
				random:  rand.New(rand.NewPCG(*chaosSeed, uint64(spec.Topology))),
				repairs: map[*lab.Port]func(*lab.Port) error{},
			}
			c.Binary = static // with the race detector, five daemons would leave two cores no time for the traffic
			var before []string
			var streams []*traffic
			for n, node := range c.Nodes {
				before = append(before, c.kernelState(node))
				from, to := node.Ports[n%3], c.Nodes[(n+1)%5].Ports[n%3]
				streams = append(streams, c.startTrafficEvery(5*time.Millisecond, from, to))
			}
			c.must(c.Protect(c.ctx))
			for round := range *chaosRounds + 1 {
				var cancel context.CancelFunc
				c.ctx, cancel = context.WithTimeout(t.Context(), patience)
				t.Cleanup(cancel)
				if round == *chaosRounds {
					break
				}
				for range 1 + c.random.IntN(3) {
					c.disturb()
				}
				for _, s := range streams {
					s.recovers()
				}
			}
			c.repairAll()
			c.must(c.Protect(c.ctx))
			c.wantExit(c.a, 0, "", "undrain", "--force", "--rail", "r0,r1,r2")
			c.must(c.AwaitHome(c.ctx))
			for _, node := range c.Nodes {
				c.must(node.Stop())
			}
			for n, node := range c.Nodes {
				c.wantExit(node, 0, "removed", "cleanup", "--force", "--state-dir", node.StateDir())
				c.awaitKernel(node, before[n])
			}
		})
	}
}
