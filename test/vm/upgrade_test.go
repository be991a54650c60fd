//go:build vm

package vm

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/test/internal/release"
	"github.com/nicd/nicd/test/vm/guest"
)

// These tests come last, since they leave guest a without nicd. Their file's name puts them there.

func TestTheREADMEsConfiguration(t *testing.T) {
	p := newPair(t)
	readme, err := os.ReadFile("../../README.md")
	p.must(err)
	config := string(regexp.MustCompile("(?s)```toml\n(.*?)```").FindSubmatch(readme)[1])
	p.must(p.Run(p.ctx, `systemctl stop nicd; rm -rf /etc/systemd/system/nicd.service.d; systemctl daemon-reload
		dpkg-deb --fsys-tarfile /share/nicd_2_amd64.deb | tar x -C / ./etc/nicd/nicd.toml
		cat >>/etc/nicd/nicd.toml <<'END'`+"\n%s%sEND\nsystemctl enable --now nicd; nicd wait --timeout 2m",
		strings.ReplaceAll(config, "eth", "port"), settings))
	p.must(p.AwaitHome(p.ctx)) // an earlier test may have left a link on its backup
	const asAnn = "setpriv --reuid ann --regid users --init-groups"
	p.want(p.on(p.A, "useradd -M -G nicd ann; %s nicd drain a/port1", asAnn), "moved 1 link")
	p.on(p.A, "%s nicd undrain a/port1; userdel ann", asAnn)
}

const (
	listSysctls  = "grep -r . /proc/sys/net/ipv[46]/conf/port[01] 2>/dev/null || true"
	listSteering = "ip rule; ip -6 rule; ip route show table all"
	listPins     = "find /sys/fs/bpf -path '*nicd*'"
)

// releaseSteering matches the first release's rules and routes.
var releaseSteering = regexp.MustCompile(`(?m)^9[0-4]:.*|.*table 74([0-8]\d|9[0-8]) .*|.*rto_min.*`)

func TestFromTheFirstReleaseToAPurge(t *testing.T) {
	p := newPair(t)
	p.must(release.Package(p.ctx, p.Share))
	p.listen("7", p.homes()...)
	p.must(p.Run(p.ctx, "dpkg --force-unsafe-io --purge nicd"))
	sysctls := p.on(p.A, listSysctls)
	p.must(p.Run(p.ctx, "dpkg --force-unsafe-io -i /share/nicd_1_amd64.deb; install -m 600 /share/key /etc/nicd/"))
	p.must(p.Protect(p.ctx, p.Config(settings, guest.Rails)))
	if p.on(p.A, listSysctls) == sysctls || !releaseSteering.MatchString(p.on(p.A, listSteering)) {
		t.Fatal("the first release has changed no sysctl, or has no rule")
	}

	// The upgrade finds links on a backup for a fault and for a hold, and keeps both.
	p.on(p.A, "nicd drain a/port2")
	p.lostDuring(func() {
		p.must(p.A.SetCable(p.ctx, 0, false))
		p.awaitOnBackup(4)
	})
	const upgrade = "dpkg --force-unsafe-io --force-confold -i /share/nicd_2_amd64.deb"
	p.losesNothing(func() {
		p.on(p.A, upgrade)
		p.want(p.await(p.B, "nicd status --cluster", "2 VERSIONS"), "2 nodes")
		p.awaitOnBackup(4)
	})
	p.losesNothing(func() {
		p.on(p.B, upgrade)
		p.awaitOnBackup(4)
		p.await(p.B, "nicd holds", "a/port2")
	})
	if left := releaseSteering.FindAllString(p.on(p.A, listSteering), -1); left != nil {
		t.Errorf("the upgrade leaves:\n%s", strings.Join(left, "\n"))
	}
	if diff := cmp.Diff(sysctls, p.on(p.A, listSysctls)); diff != "" {
		t.Errorf("the upgrade leaves sysctls changed: %s", diff)
	}

	// The unit may not look at other processes' programs, so only the pins can tell a where its links are. b is stopped
	// meanwhile, or it would tell a.
	p.losesNothing(func() {
		p.must(p.Run(p.ctx, "systemctl stop nicd"))
		p.want(p.on(p.A, listPins), "/sys/fs/bpf/nicd")
		p.want(p.on(p.A, "systemctl start nicd; nicd status"), "4 on a backup")
		p.on(p.B, "systemctl start nicd")
		p.awaitOnBackup(4)
	})
	p.losesNothing(func() {
		p.must(p.A.SetCable(p.ctx, 0, true))
		p.await(p.A, "nicd undrain a/port2", "moved 2 links")
		p.must(p.AwaitHome(p.ctx))
	})

	p.lostDuring(func() { p.on(p.A, "dpkg --purge nicd") })
	p.await(p.B, "journalctl _PID=$(systemctl show -P MainPID nicd) NICD_EVENT=peer-left", "goodbye from a")
	left := p.on(p.A, `find /etc /usr/bin /usr/include /usr/lib /usr/share /var /run -xdev \
			-path /usr/lib/modules -prune -o -iname '*nicd*' -print
		%s; pgrep -ax nicd || true; getent group nicd || true
		{ %s; ip neighbour; tc qdisc; } | grep -e 'proto 74' -e 7499 -e PERMANENT -e clsact || true`,
		listPins, listSteering)
	if left != "" {
		t.Errorf("the purge leaves:\n%s", left)
	}
}
