package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func TestABrokenBackupIsReportedBeforeItIsNeeded(t *testing.T) {
	// A proof meets the home port's firewall, as the link's traffic does. This one drops large packets.
	const firewall = `nft 'table inet guard { chain input { type filter hook input priority 0;
		iifname "eth0" meta length > 1000 drop; }; }'`
	switchMTU := func(c *cluster, mtu int) {
		c.shell(c.a, "nsenter --net=%s ip link set %s mtu %d", c.Fabric.Path(), c.b.Ports[1].SwitchPort(), mtu)
	}
	faults := []struct {
		name, reason   string
		inject, repair func(*cluster)
	}{
		{
			"blackhole", "is silent",
			func(c *cluster) { c.must(c.b.Ports[1].Blackhole(lab.Inbound)) },
			func(c *cluster) { c.must(c.b.Ports[1].Blackhole(lab.Neither)) },
		},
		{
			"firewall", "MTU or firewall",
			func(c *cluster) { c.shell(c.b, firewall) },
			func(c *cluster) { c.shell(c.b, "nft flush ruleset") },
		},
		{
			"small switch MTU", "MTU or firewall",
			func(c *cluster) { switchMTU(c, 1400) },
			func(c *cluster) { switchMTU(c, 1500) },
		},
	}
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		for _, fault := range faults {
			t.Run(fault.name, func(t *testing.T) {
				t.Parallel()
				c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
				from, to := c.a.Ports[0], c.b.Ports[0]
				fault.inject(c)
				c.await("the reason", func() bool {
					link := c.link(from, to)
					hasReason := strings.Contains(link.Reason, fault.reason)
					return link.Code == api.CodeNoBackup && !link.Protected && hasReason
				})
				c.awaitLog(c.a, "unprotected")
				c.wantExit(c.a, 3, "not protected: b", "wait", "--timeout", "1s")

				c.must(from.Cut())
				if link := c.awaitCode(from, to, api.CodeNoPath); link.Generation != 0 {
					t.Errorf("the link moved to a path that was not proven: %+v", link)
				}
				fault.repair(c)
				c.awaitVia(from, to, "eth1")
			})
		}
	})
}
