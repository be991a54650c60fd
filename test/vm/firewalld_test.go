//go:build vm

package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/test/vm/guest"
)

// Port 7 is open only in the home port's zone, port 9 only in the backup's, and nicd's port in both.
// All else is as Debian ships it, with the reverse-path filter for IPv6.
const startFirewalld = `zone() {
	cat >/etc/firewalld/zones/$1.xml <<-END
	<zone>
	<interface name="$2"/>
	<port protocol="tcp" port="$3"/><port protocol="udp" port="$3"/>
	<port protocol="tcp" port="7471"/><port protocol="udp" port="7471"/>
	</zone>
	END
}
zone first port0 7
zone second port1 9
systemctl start firewalld
until nft list table inet firewalld 2>/dev/null | grep -q 'dport 9 '; do sleep 0.5; done
nft list table inet firewalld | grep -q 'fib saddr . mark . iif oif missing drop'`

const closeNicdsPort = `systemctl stop nicd
sed -i /7471/d /etc/firewalld/zones/*.xml
systemctl reload firewalld
until nft list table inet firewalld | grep -e 'dport 9 ' -e 7471 | tr -d '\n' | grep -qv 7471; do sleep 0.5; done`

const stopFirewalld = "systemctl stop firewalld; rm -f /etc/firewalld/zones/*"

func TestFirewalld(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.setUp(startFirewalld, stopFirewalld)
	backups := []string{p.B.Address(1), p.B.Address6(1)}
	p.listen("7", append(p.homes(), backups...)...)
	p.listen("9", append(p.homes(), backups...)...)
	zonesHold := func() {
		t.Helper()
		p.wantCalls("open", "7", p.homes()...)
		p.wantCalls("rejected", "9", p.homes()...)
		p.wantCalls("open", "9", backups...)
		p.wantCalls("rejected", "7", backups...)
	}
	zonesHold()

	p.must(p.Protect(p.ctx, p.Config(settings, 2)))
	zonesHold()

	p.losesNothing(func() { p.want(p.on(p.A, "nicd drain a/port0"), "moved 2 links") })
	zonesHold()
	p.losesNothing(func() { p.on(p.A, "nicd undrain a/port0") })

	p.lostDuring(func() { p.must(p.A.SetCable(p.ctx, 0, false)) })
	zonesHold()
	p.losesNothing(func() { p.must(p.A.SetCable(p.ctx, 0, true), p.AwaitHome(p.ctx)) })

	// Each daemon's datagrams pass for answers to the other's, so a closed port stops only TCP, and with it switches.
	p.must(p.Run(p.ctx, closeNicdsPort), p.Protect(p.ctx, p.Config(settings, 2)))
	p.want(p.on(p.A, "! nicd drain a/port0 --timeout 2s"), "cannot reach")
	p.must(p.Each(p.pasteFirewallFix))
	p.await(p.A, "nicd drain a/port0", "moved 2 links")
	zonesHold()
	p.on(p.A, "nicd undrain a/port0")
}

func (p *pair) pasteFirewallFix(g *guest.Guest) error {
	output, err := g.Run(p.ctx, "nicd doctor --json 2>/dev/null || true")
	var report struct{ Findings []api.Finding }
	if err := errors.Join(err, json.Unmarshal([]byte(output), &report)); err != nil {
		return err
	}
	findings := slices.DeleteFunc(report.Findings, func(f api.Finding) bool { return f.Check != "firewall" })
	if len(findings) == 0 {
		return fmt.Errorf("the doctor on %s does not suspect the firewall:\n%s", g.Name, output)
	}
	for _, finding := range findings {
		p.t.Logf("the fix on %s: %s", g.Name, finding.Fix)
		if _, err := g.Run(p.ctx, "%s", finding.Fix); err != nil {
			return err
		}
	}
	return nil
}
