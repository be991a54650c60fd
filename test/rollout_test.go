package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/lab"
)

func (c *cluster) wantNoAlarm(nodes ...*lab.Node) {
	c.t.Helper()
	for _, node := range nodes {
		if alarm := regexp.MustCompile(`.* (warning|error) .*`).FindString(node.Log()); alarm != "" {
			c.t.Errorf("node %s: %s", node.Name, alarm)
		}
	}
}

func TestRollingOutAndBackUnderTraffic(t *testing.T) {
	t.Parallel()
	for name, topology := range map[string]lab.Topology{"switched": lab.Switched, "routed": lab.Routed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, lab.Spec{Nodes: 3, Topology: topology, Settings: noFailback})
			from, to := c.a.Ports[0], c.c.Ports[0]
			before := c.kernelState(c.c)
			streams := c.startTraffic(from, to)
			c.must(c.a.StartDaemon(), c.b.StartDaemon())
			c.wantExit(c.a, 0, "", "wait", "--peers", "b")

			c.c.Flags = []string{"--observe"}
			c.must(c.c.StartDaemon())
			c.awaitCode(from, to, api.CodeObserving)
			c.awaitCode(to, from, api.CodeObserving)
			c.wantExit(c.a, 1, "only observing", "drain", "c/eth0")
			routes := c.shell(c.c, "ip route show table all proto 74; ip neighbour show nud permanent")
			routes += c.shell(c.a, "ip route show table all proto 74 %s", to.Address)
			if routes != "" {
				t.Errorf("an observer's links have routes:\n%s", routes)
			}
			c.c.Flags = nil
			c.must(c.c.Stop(), c.Protect(c.ctx))
			c.wantMoves(0)
			c.wantNoAlarm(c.b)

			// Node c leaves with links on a backup. Failback is off, so only the leaving can bring the links home.
			c.wantExit(c.a, 0, "drained", "drain", "c/eth0")
			c.wantExit(c.a, 1, "c/eth0 is held", "leave")
			c.must(c.a.Process().Signal(syscall.SIGSTOP))
			c.wantExit(c.c, 1, "nicd on a does not bring its end home", "leave")
			c.must(c.a.Process().Signal(syscall.SIGCONT))
			c.awaitVia(to, c.b.Ports[0], "eth1") // the hold stands again
			c.wantExit(c.c, 0, "left the cluster", "leave")
			c.awaitLog(c.c, "left the cluster")
			c.must(c.c.Stop())
			c.awaitCode(from, to, api.CodeLeft)
			c.awaitKernel(c.c, before)
			streams.losesNothing()

			c.must(to.SetDown(), c.c.Ports[1].SetDown()) // as in a reboot of c
			streams.dwell(3)
			c.must(to.SetUp(), c.c.Ports[1].SetUp())
			streams.recovers()
			for _, node := range c.Nodes[:2] {
				_, since, _ := strings.Cut(node.Log(), "goodbye")
				if regexp.MustCompile(` (error|warning eth)`).MatchString(since) {
					t.Errorf("node %s raised an alarm", node.Name)
				}
			}
		})
	}
}

func TestAnObserverSaysWhatItWouldDo(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.b.Flags = []string{"--observe"}
	c.must(c.a.StartDaemon(), c.b.StartDaemon())
	c.awaitCode(to, from, api.CodeObserving)
	c.must(to.Cut())
	c.awaitLog(c.b, "would have moved 1 link to eth1")
	if link := c.link(to, from); link.Via != "eth0" || !strings.Contains(link.Reason, "would be on eth1") {
		t.Errorf("got %+v", link)
	}
	c.wantMoves(0)
	c.wantNoAlarm(c.a)
}

func TestGrowingShrinkingAndRekeyingANodeAtATime(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Rails: 3})
	whole := c.Config()
	small, _, _ := strings.Cut(regexp.MustCompile(`.*eth2.*\n`).ReplaceAllString(whole, ""), "[[node]]\nname = \"c\"")
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	round := func(links int) {
		t.Helper()
		for _, node := range c.Nodes[:2] {
			c.reload(node)
			streams.losesNothing()
		}
		c.must(c.AwaitHome(c.ctx))
		c.await("every link", func() bool {
			status := c.status(c.b)
			return len(status.Links) == links && status.Protected
		})
	}
	c.must(c.WriteConfig(small), c.a.StartDaemon(), c.b.StartDaemon(), c.AwaitHome(c.ctx),
		c.WriteConfig(whole), c.c.StartDaemon())
	round(6)
	c.wantExit(c.c, 0, "left", "leave")
	c.must(c.c.Stop(), c.WriteConfig(small))
	round(2)

	key := filepath.Join(c.Dir, "key")
	c.must(os.Rename(key, key+".old"), clusterkey.Generate(key+".new"))
	for _, keys := range []string{"key.old key.new", "key.new key.old", "key.new"} {
		c.shell(c.a, "cd %s; cat %s > key", c.Dir, keys)
		round(2)
	}
	c.wantMoves(0)
}

func TestARankTableDescribesTheCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Routed})
	const server = `{"server_id": "%s", "device": [{"device_ip": "%s", "backup_device_ip": "%s", "rank_id": "%d"},
			{"device_ip": "%[3]s", "rank_id": %[5]d}]}`
	var servers []string
	for n, node := range c.Nodes {
		first, second := node.Ports[0].Address, node.Ports[1].Address
		servers = append(servers, fmt.Sprintf(server, node.Name, first, second, 2*n, 2*n+1))
	}
	write := func(status string) error {
		table := fmt.Appendf(nil, `{"version": "1.0", "status": "%s", "server_list": [%s]}`,
			status, strings.Join(servers, ","))
		return os.WriteFile(filepath.Join(c.Dir, "hccl.json"), table, 0o600)
	}
	c.must(write("initializing"), c.WriteConfig("key_file = 'key'\nrank_table = 'hccl.json'"), c.a.StartDaemon())
	c.awaitLog(c.a, "waiting")
	c.must(write("completed"), c.Protect(c.ctx))
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.wantExit(c.a, 0, "moved 1 link", "switch", "--backup", "2")
	streams.leavesBy(c.a.Ports[1])
	streams.losesNothing()
}
