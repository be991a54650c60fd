package test

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/release"
)

var releaseBinary = flag.String("release", "", "a nicd of the first release, in place of one that is built from git")

// A homeFault is a way for a home port to fail.
type homeFault struct{ cause, repair func(*lab.Port) error }

var (
	homeCut    = homeFault{(*lab.Port).Cut, (*lab.Port).Plug}
	homeDown   = homeFault{(*lab.Port).SetDown, (*lab.Port).SetUp}
	homeSilent = homeFault{
		func(p *lab.Port) error { return p.Blackhole(lab.BothWays) },
		func(p *lab.Port) error { return p.Blackhole(lab.Neither) },
	}
)

// An upgradeCase is a cluster that runs the first release.
type upgradeCase struct {
	topology lab.Topology
	ipv6     bool
	// fault strikes a/eth0 before the upgrade.
	fault homeFault
	// emptied waits until the release has emptied the neighbour entries of the faulty link's home.
	emptied bool
	// order names the nodes that are upgraded, first to last.
	order string
	// renumbered gives the release's rules and tables other numbers than the defaults.
	renumbered bool
}

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	binary := firstRelease(t)
	run := func(name string, u upgradeCase, test func(*upgrade)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newUpgrade(t, u, binary))
		})
	}
	for name, u := range map[string]upgradeCase{
		"rails,IPv4,silent":     {fault: homeSilent, emptied: true, order: "abc"},
		"rails,IPv6,silent":     {ipv6: true, fault: homeSilent, emptied: true, order: "bca"},
		"rails,IPv4,renumbered": {fault: homeCut, order: "cba", renumbered: true},
		"rails,IPv6,down":       {ipv6: true, fault: homeDown, order: "acb"},
		"flat,IPv4,down":        {topology: lab.Flat, fault: homeDown, order: "bac"},
		"flat,IPv6,cut":         {topology: lab.Flat, ipv6: true, fault: homeCut, order: "abc"},
		"routed,IPv4,down":      {topology: lab.Routed, fault: homeDown, order: "cab"},
		"routed,IPv6,cut":       {topology: lab.Routed, ipv6: true, fault: homeCut, order: "bac"},
	} {
		run("rolling,"+name, u, (*upgrade).testRolling)
	}
	// The node whose name sorts first is a link's primary, so each version takes that role in some cases.
	for name, u := range map[string]upgradeCase{
		"rails,IPv4":  {order: "a"},
		"rails,IPv6":  {ipv6: true, order: "b"},
		"flat,IPv4":   {topology: lab.Flat, order: "b"},
		"flat,IPv6":   {topology: lab.Flat, ipv6: true, order: "a"},
		"routed,IPv4": {topology: lab.Routed, order: "b"},
		"routed,IPv6": {topology: lab.Routed, ipv6: true, order: "a"},
	} {
		run("mixed,"+name, u, (*upgrade).testMixedPair)
	}
	for name, u := range map[string]upgradeCase{
		"rails,IPv4":  {fault: homeCut, renumbered: true},
		"flat,IPv4":   {topology: lab.Flat, fault: homeSilent},
		"routed,IPv6": {topology: lab.Routed, ipv6: true, fault: homeDown},
	} {
		run("cleanup,"+name, u, (*upgrade).testCleanup)
	}
}

func firstRelease(t *testing.T) string {
	t.Helper()
	skipIfShort(t)
	if *releaseBinary != "" {
		return *releaseBinary
	}
	if *emulated != "" {
		t.Fatal("a guest has no compiler, so this test needs -release")
	}
	binary, err := release.Build(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// An upgrade is a cluster whose nodes go from the first release to this version.
type upgrade struct {
	*cluster
	upgradeCase
	// installed has the nicd that is installed on each node.
	installed map[*lab.Node]string
	// kernels and sysctls are each node's from before the release first ran.
	kernels, sysctls map[*lab.Node]string
}

// newUpgrade returns once the release protects every link.
func newUpgrade(t *testing.T, u upgradeCase, binary string) *upgrade {
	t.Helper()
	spec := lab.Spec{Nodes: len(u.order), Topology: u.topology, IPv6: u.ipv6, Settings: quickFailback}
	if u.renumbered {
		spec.Settings += "[network]\nrule_priority = 200\ntable_base = 9000\n"
	}
	c := &upgrade{
		cluster:     newCluster(t, spec),
		upgradeCase: u,
		installed:   map[*lab.Node]string{},
		kernels:     map[*lab.Node]string{},
		sysctls:     map[*lab.Node]string{},
	}
	for _, node := range c.Nodes {
		if u.topology == lab.Switched {
			c.must(node.Sysctl("ipv4/conf/all/rp_filter", "1"))
		}
		c.installed[node] = binary
		c.kernels[node] = c.kernelState(node)
		c.sysctls[node] = c.portSysctls(node)
	}
	c.Binary = binary
	c.must(c.Protect(c.ctx))
	c.Binary = racing
	if u.topology == lab.Flat {
		c.await("a link for each pair of ports", func() bool { return len(c.status(c.a).Links) == 4*(len(c.Nodes)-1) })
		c.must(c.Protect(c.ctx))
	}
	c.must(c.AwaitHome(c.ctx))
	return c
}

// startLightTraffic spares the machine, since these clusters are many and each runs for some seconds.
func (c *upgrade) startLightTraffic(from, to *lab.Port) *traffic {
	c.t.Helper()
	return c.startTrafficEvery(max(trafficInterval, 3*time.Millisecond), from, to)
}

func (c *upgrade) portSysctls(node *lab.Node) string {
	c.t.Helper()
	return c.shell(node, "grep -r . /proc/sys/net/ipv[46]/conf/ 2>/dev/null | sort")
}

// nicd runs a command of the node's own version, which must succeed, and returns its output.
func (c *upgrade) nicd(node *lab.Node, command string) string {
	c.t.Helper()
	return c.shell(node, "%s %s", c.installed[node], command)
}

// undrain repeats the command, which is refused until the daemons have seen that the port is repaired.
func (c *upgrade) undrain(node *lab.Node, port *lab.Port) {
	c.t.Helper()
	c.await("the end of the hold on "+port.String(), func() bool {
		return c.run(node, c.installed[node], "undrain", port.String()).status == 0
	})
}

// replace restarts a node with this version.
func (c *upgrade) replace(node *lab.Node) {
	c.t.Helper()
	c.must(node.Stop())
	c.installed[node] = static
	c.must(node.StartDaemon())
	c.await("a hello from every peer", func() bool {
		links := c.status(node).Links
		return len(links) > 0 && !slices.ContainsFunc(links, func(l api.Link) bool { return l.State != api.StateUp })
	})
}

// awaitBackup waits until both ends have a link up on a backup. On a flat fabric only one end changes its device.
func (c *upgrade) awaitBackup(from, to *lab.Port) {
	c.t.Helper()
	c.await(fmt.Sprintf("both ends of %s to %s on a backup", from, to), func() bool {
		there, back := c.link(from, to), c.link(to, from)
		return there.OnBackup && back.OnBackup && there.State == api.StateUp && back.State == api.StateUp
	})
}

func (c *upgrade) awaitNoNeighbour(from, to *lab.Port) {
	c.t.Helper()
	c.await(fmt.Sprintf("%s without the MAC address of %s", from, to), func() bool {
		return !strings.Contains(c.shell(from.Node, "ip neighbour show %s dev %s", to.Address, from.Device), "lladdr")
	})
}

// releaseSteering matches the release's rules, and its routes, with the default numbers or the other ones.
var releaseSteering = regexp.MustCompile(`(?m)^(9|20)[0-4]:.*|.*table (74|90)([0-8]\d|9[0-8]) .*|.*rto_min.*`)

func (c *upgrade) steeringOfRelease(node *lab.Node) []string {
	c.t.Helper()
	return releaseSteering.FindAllString(c.shell(node, "ip -4 rule; ip -6 rule; ip route show table all"), -1)
}

// awaitNoTraceOfRelease waits until the release's rules, routes and sysctls are gone from a node.
func (c *upgrade) awaitNoTraceOfRelease(node *lab.Node) {
	c.t.Helper()
	var left string
	err := lab.Await(c.ctx, func() bool {
		left = strings.Join(c.steeringOfRelease(node), "\n") + cmp.Diff(c.sysctls[node], c.portSysctls(node))
		return left == ""
	})
	if err != nil {
		c.t.Fatalf("the release has left on %s:\n%s", node.Name, left)
	}
}

// records returns the cluster's holds and history, as a node prints them.
func (c *upgrade) records(node *lab.Node) string {
	c.t.Helper()
	return c.nicd(node, "holds --json") + c.nicd(node, "history --all --json")
}

func (c *upgrade) awaitRecords(node *lab.Node, want string) {
	c.t.Helper()
	var got string
	err := lab.Await(c.ctx, func() bool {
		got = c.records(node)
		return got == want
	})
	if err != nil {
		c.t.Fatalf("the holds and history on %s: %s", node.Name, cmp.Diff(want, got))
	}
}

// testRolling upgrades three nodes while a's links are on a backup for a fault, and c's for a hold.
func (c *upgrade) testRolling() {
	faulty, healthy, held := c.a.Ports[0], c.b.Ports[0], c.c.Ports[0]
	streams := []*traffic{c.startLightTraffic(faulty, healthy), c.startLightTraffic(held, healthy)}
	each := func(check func(*traffic)) {
		for _, s := range streams {
			check(s)
		}
	}
	c.nicd(c.b, "drain c/eth0 --reason 'a new cable'")
	c.must(c.fault.cause(faulty))
	c.awaitBackup(faulty, healthy)
	if c.emptied {
		c.awaitNoNeighbour(faulty, healthy)
		c.awaitNoNeighbour(healthy, faulty)
	}
	each((*traffic).recovers)
	records := c.records(c.b)
	if strings.Count(records, "a new cable") < 2 {
		c.t.Fatalf("the drain is not in both the holds and the history:\n%s", records)
	}

	for _, name := range c.order {
		node := c.Nodes[name-'a']
		if len(c.steeringOfRelease(node)) == 0 {
			c.t.Fatalf("the release has no rule or route on %s", node.Name)
		}
		c.replace(node)
		c.awaitBackup(faulty, healthy)
		c.awaitBackup(held, healthy)
		c.awaitRecords(node, records)
		c.awaitNoTraceOfRelease(node)
		each((*traffic).losesNothing)
	}

	c.must(c.fault.repair(faulty))
	c.undrain(c.b, held)
	c.must(c.AwaitHome(c.ctx))
	each((*traffic).losesNothing)

	c.nicd(c.a, "leave")
	c.nicd(c.b, "leave")
	c.must(c.c.Stop())
	c.nicd(c.c, "cleanup --state-dir "+c.c.StateDir())
	for _, node := range c.Nodes {
		c.awaitKernel(node, c.kernels[node])
	}
	each((*traffic).recovers)
}

// testMixedPair drains and breaks each end of a link between the two versions.
func (c *upgrade) testMixedPair() {
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startLightTraffic(from, to)
	c.replace(c.Nodes[c.order[0]-'a'])
	c.must(c.Protect(c.ctx), c.AwaitHome(c.ctx))
	streams.losesNothing()

	for _, end := range []*lab.Port{from, to} {
		c.nicd(end.Node, "drain "+end.String())
		c.awaitBackup(from, to)
		// The streams now get through only if both directions have left the drained port.
		c.must(homeSilent.cause(end))
		streams.losesNothing()
		c.must(homeSilent.repair(end))
		c.undrain(end.Node, end)
		c.must(c.AwaitHome(c.ctx))
		streams.losesNothing()
	}
	for _, fault := range []homeFault{homeCut, homeSilent, homeDown} {
		for _, end := range []*lab.Port{from, to} {
			c.must(fault.cause(end))
			c.awaitBackup(from, to)
			// A detour must outlast the home's neighbour entries.
			for _, node := range c.Nodes {
				c.shell(node, "ip neighbour flush dev eth0")
			}
			streams.recovers()
			c.must(fault.repair(end))
			streams.flows() // the strict filter may drop what comes while the kernel adds a route
			c.must(c.AwaitHome(c.ctx))
			streams.losesNothing()
		}
	}
}

// testCleanup has this version remove what the release left, with no daemon of this version in between.
func (c *upgrade) testCleanup() {
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startLightTraffic(from, to)
	c.must(c.fault.cause(from))
	c.awaitBackup(from, to)
	streams.recovers()

	c.must(c.a.Stop(), c.b.Stop())
	for _, node := range c.Nodes {
		c.wantExit(node, 1, "on a backup", "cleanup", "--state-dir", node.StateDir())
	}
	streams.losesNothing()
	for _, node := range c.Nodes {
		c.wantExit(node, 0, "", "cleanup", "--state-dir", node.StateDir(), "--force")
	}
	c.must(c.fault.repair(from))
	for _, node := range c.Nodes {
		c.awaitKernel(node, c.kernels[node])
	}
	c.startLightTraffic(from, to)
}
