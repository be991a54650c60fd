package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func (c *cluster) keepsOnLoopback(port *lab.Port) bool {
	c.t.Helper()
	return strings.Contains(c.shell(port.Node, "ip address show dev lo"), " "+port.Address.String()+"/")
}

// giveAddressToNewHost adds a host that has a port's address, and returns the new host's port. It waits until the old
// port's node has released the address, and the client's node leaves the link alone.
func (c *cluster) giveAddressToNewHost(old, client *lab.Port) *lab.Port {
	c.t.Helper()
	host, err := c.AddHost("other")
	c.must(err)
	port := host.NewPort(0, "eth0", old.Prefix().String())
	c.must(port.Install())
	c.await("the address gone from lo", func() bool { return !c.keepsOnLoopback(old) })
	c.await("the peer leaving the link alone", func() bool { return c.link(client, old).State == api.StateAbsent })
	return port
}

func TestAnAddressThatAnotherHostTakesIsReleased(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		old, client := c.a.Ports[0], c.b.Ports[0]
		c.shell(c.a, "ip address delete %s dev eth0", old.Prefix())
		c.awaitVia(old, client, "eth1")
		c.await("the address on lo", func() bool { return c.keepsOnLoopback(old) })

		newOwner := c.giveAddressToNewHost(old, client)
		c.wantExit(c.b, 0, "a/eth0 has given up its address", "status")
		// Without nicd too, a client keeps the old MAC address until its entry expires.
		c.shell(c.b, "ip neighbour flush dev eth0")
		c.startTraffic(client, newOwner).flows()

		c.must(newOwner.Remove(), old.SetUp())
		c.shell(c.b, "ip neighbour flush dev eth0")
		c.must(c.a.AwaitProtected(c.ctx), c.b.AwaitProtected(c.ctx))
		c.startTraffic(client, old).flows()
	})
}

func TestAnotherPortAsksForAnAddressWhileItsOwnIsDown(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]lab.Spec{"IPv4": flat4, "IPv6": flat6} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, spec)
			old, client := c.a.Ports[0], c.b.Ports[0]
			c.must(old.Cut())
			c.shell(c.a, "ip address delete %s dev eth0", old.Prefix())
			c.await("the address on lo", func() bool { return c.keepsOnLoopback(old) })

			newOwner := c.giveAddressToNewHost(old, client)
			c.shell(c.b, "ip neighbour flush all")
			c.startTraffic(client, newOwner).flows()
		})
	}
}

// keepalived's addresses are secondary addresses, which keepalived gives up when their port loses its carrier.
func TestAPortThatKeepsOnlyOtherAddressesReleasesItsOwn(t *testing.T) {
	t.Parallel()
	for name, hasCarrier := range map[string]bool{"with a carrier": true, "with none": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{})
			port := c.a.Ports[0]
			if !hasCarrier {
				c.must(port.Cut())
				c.awaitVia(port, c.b.Ports[0], "eth1")
			}
			c.shell(c.a, "ip address add 192.0.2.1/24 dev eth0; ip address delete %s dev eth0", port.Prefix())
			c.await("the link left alone", func() bool { return c.link(c.b.Ports[0], port).State == api.StateAbsent })
			c.await("the address gone from lo", func() bool { return !c.keepsOnLoopback(port) })
		})
	}
}

func TestAKeptAddressExpiresWithoutTheDaemon(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6})
		port := c.a.Ports[0]
		traffic := c.startTraffic(port, c.b.Ports[0])
		c.shell(c.a, "ip address delete %s dev eth0", port.Prefix())
		awaitLifetime := func(seconds string) {
			c.await("a lifetime of "+seconds, func() bool {
				return strings.Contains(c.shell(c.a, "ip address show dev lo"), "valid_lft "+seconds)
			})
		}
		awaitLifetime("29sec")
		awaitLifetime("30sec") // it has been renewed
		traffic.recovers()
		c.must(c.a.Stop())
		awaitLifetime("26sec")
	})
}
