package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

func TestDevicesAndNodesGoByTheNamesThatPeopleUse(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	const alternative = "enp175s0f0np0-rack-12"
	for _, node := range c.Nodes {
		c.shell(node, "ip link property add dev eth0 altname %s", alternative)
	}
	names := strings.NewReplacer("eth0", alternative, "eth1", "eth1:0", `name = "b"`, `name = "gpu02"`)
	config := names.Replace(c.Config())
	c.must(c.WriteConfig(config), c.a.StartDaemon(), c.b.StartDaemon())
	c.wantExit(c.a, 0, "2 of 2 links", "wait", "--peers", "a,gpu[02-02]", "--timeout", "50s")
	c.wantExit(c.a, 2, `"gpu03" is not a peer`, "wait", "--peers", "gpu[02,03]")
	c.wantExit(c.a, 0, "peer gpu02 is up", "explain", "gpu[02]")
	c.wantExit(c.a, 0, alternative, "status")

	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.wantExit(c.a, 0, "moved 1 link", "drain", "a/"+alternative)
	streams.leavesBy(c.a.Ports[1])
	c.wantExit(c.a, 0, "moved 1 link", "undrain", "a/eth0")
	c.wantExit(c.b, 2, "only "+alternative, "drain", "a/eth0")
	streams.losesNothing()
}
