package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

// clutter adds devices that have addresses and are no ports. Every node has the same addresses on them.
const clutter = `ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
	ip link add overlay up type vxlan id 1 dstport 4789; ip address add 172.18.0.1/16 dev overlay
	ip link add child link eth0 up type macvlan; ip address add 172.19.0.1/32 dev child`

func TestInitWritesAConfigurationThatWorks(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spec lab.Spec
		want string
	}{
		"rails":  {lab.Spec{}, `device = "eth1", rail = "10.1.0.0_16" }`},
		"flat":   {lab.Spec{Topology: lab.Flat, IPv6: true}, `device = "eth1", rail = "fd00::_64" }`},
		"routed": {lab.Spec{Topology: lab.Routed}, `device = "eth1", rail = "10.1.0.0_16" }`},
		"meshed": {lab.Spec{Topology: lab.Meshed}, `device = "eth1" }, # no rail: it has a default route`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, test.spec)
			propose := func(node *lab.Node) string { return c.shell(node, "%s init --node %s", static, node.Name) }
			c.shell(c.a, clutter)
			c.shell(c.b, clutter)
			entry := propose(c.a)
			if !strings.Contains(entry, test.want) {
				t.Errorf("want %q in\n%s", test.want, entry)
			}
			c.must(c.WriteConfig("key_file = 'key'\n" + entry + propose(c.b)))
			c.wantExit(c.a, 0, "valid: 2 nodes, 4 ports", "check", "--config", c.ConfigPath())
			c.must(c.Protect(c.ctx))
			if again := propose(c.a); again != entry {
				t.Errorf("beside the daemon, the entry is\n%s", again)
			}
		})
	}
}

func TestANodeWithRangesAgreesWithANodeWithout(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.must(c.WriteConfig(`key_file = "key"
		[[node]]
		name = "a,b"
		port = [
		  { address = "10.0.0.[1-2]", device = "eth0", rail = "r0", rank = "[0-1]" },
		  { address = "10.1.0.[1-2]", device = "eth1", rail = "r1" },
		]`))
	c.wantExit(c.a, 0, "nothing changed", "reload")
	c.must(c.b.Stop(), c.Protect(c.ctx))
	c.wantExit(c.b, 0, "moved 1 link", "switch", "--backup", "1")
}
