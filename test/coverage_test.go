package test

import (
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

func TestADrainRefusesToLeaveTrafficBehind(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spec lab.Spec
		// isPeer says that the appliance is in the configuration, although it runs no nicd.
		isPeer, onlySends bool
	}{
		"an appliance":            {spec: rails4},
		"an appliance that sends": {spec: routed6, onlySends: true},
		"a node without nicd":     {spec: rails6, isPeer: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.spec.Nodes = 3
			c := newCluster(t, test.spec)
			if !test.isPeer {
				c.must(c.WriteConfig(strings.Replace(c.Config(), c.Entry(c.c), "", 1)))
			}
			c.must(c.a.StartDaemon(), c.b.StartDaemon())
			c.wantExit(c.a, 0, "", "wait", "--peers", "b", "--timeout", "50s")
			heavy := lab.UDPOptions{Interval: 2 * time.Millisecond, Size: 1200, OneWay: true}
			port, appliance := c.a.Ports[0], c.c.Ports[0]

			// Neither a link's own traffic nor light uncovered traffic stops a drain.
			covered, coveredErr := c.StartUDP(port, c.b.Ports[0], heavy)
			_, chatterErr := c.StartUDP(port, appliance, lab.UDPOptions{Interval: 100 * time.Millisecond})
			c.must(coveredErr, chatterErr)
			c.awaitSent("a second of traffic", covered, 500)
			c.wantExit(c.b, 0, "would move 1 link", "drain", "a/eth0", "--dry-run", "--skip-down")

			from, to := port, appliance
			if test.onlySends {
				from, to = to, from
			}
			_, err := c.StartUDP(from, to, heavy)
			c.must(err)
			named := "that nicd cannot move, with " + appliance.Address.String()
			c.awaitOutput(c.a, 0, named, "status")
			c.awaitOutput(c.a, 0, "traffic NOT COVERED on 1 port", "top")
			c.awaitOutput(c.a, 0, named, "doctor", "--config", c.ConfigPath())
			c.shell(c.a, `curl -sf --unix-socket $NICD_RUN_DIR/control.sock http://nicd/metrics |
				awk '/^nicd_uncovered_bytes_per_second.*"eth0"/ { rate = $2 } END { exit rate <= 50000 }'`)
			for _, leader := range []*lab.Node{c.a, c.b} {
				c.wantExit(leader, 1, named, "drain", "a/eth0", "--skip-down")
			}
			c.wantExit(c.b, 0, "moved 1 link", "drain", "a/eth0", "--skip-down", "--force")
		})
	}
}

func TestFloodedFramesStopADrainOnlyIfAStackedDeviceMayTakeThem(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, rails4)
	const flood = `ip neighbour replace 10.0.0.77 lladdr 02:00:00:00:00:77 dev eth0
		bash -c 'dd if=/dev/zero bs=1200 count=2000 >/dev/udp/10.0.0.77/9'`
	c.shell(c.b, flood)
	c.wantExit(c.a, 0, "would move 1 link", "drain", "a/eth0", "--dry-run")

	c.shell(c.a, "ip link add pod up link eth0 address 02:00:00:00:00:77 type macvlan")
	c.shell(c.b, flood)
	c.wantExit(c.a, 1, "that nicd cannot move, with "+c.b.Ports[0].Address.String(), "drain", "a/eth0", "--dry-run")
}

func TestADrainTakesThePortsOfOneCableTogether(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4, hosts.ListedMacvlan)
	s.wantExit(s.b, 1, "a/eth0 shares its cable with "+s.a.Ports[2].String(), "drain", "a/eth0")
	s.wantExit(s.b, 0, "drained", "drain", "a/eth0", s.a.Ports[2].String())
}
