//go:build vm

package vm

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// It comes last, by its file's name, since it leaves guest a without nicd.
func TestFromTheREADMEToAPurge(t *testing.T) {
	p := newPair(t)
	readme, err := os.ReadFile("../../README.md")
	p.must(err)
	config := strings.ReplaceAll(string(regexp.MustCompile("(?s)```toml\n(.*?)```").FindSubmatch(readme)[1]), "eth", "port")
	p.must(p.Run(p.ctx, `systemctl stop nicd; rm -rf /etc/systemd/system/nicd.service.d; systemctl daemon-reload
		dpkg-deb --fsys-tarfile /share/nicd_1_amd64.deb | tar x -C / ./etc/nicd/nicd.toml
		cat >>/etc/nicd/nicd.toml <<'END'`+"\n%s%sEND\nsystemctl enable --now nicd; nicd wait --timeout 2m", config, settings))
	p.must(p.AwaitHome(p.ctx)) // an earlier test may have left a link on its backup
	p.want(p.on(p.A, "useradd -M -G nicd ann; setpriv --reuid ann --regid users --init-groups nicd drain a/port1"), "moved 1 link")

	// The upgrade finds a link on its backup and a hold, and keeps both.
	p.losesNothing(func() {
		p.on(p.A, "nicd undrain a/port1; nicd drain a/port0; dpkg --force-unsafe-io -i /share/nicd_2_amd64.deb")
		p.want(p.await(p.B, "nicd status --cluster", "2 VERSIONS"), "2 nodes")
		p.want(p.on(p.A, "nicd holds; nicd status"), "a/port0", "1 on a backup")
		p.on(p.A, "nicd undrain a/port0")
	})

	p.lostDuring(func() { p.on(p.A, "dpkg --purge nicd") })
	p.await(p.B, "journalctl -b NICD_EVENT=peer-left", "goodbye from a")
	left := p.on(p.A, `find /etc /usr/bin /usr/include /usr/lib /usr/share /var /run -xdev -path /usr/lib/modules -prune -o -iname '*nicd*' -print; pgrep -ax nicd || true; getent group nicd || true
		{ ip rule; ip -6 rule; ip route show table all; ip -6 route show table all; tc qdisc; } | grep -e 'proto 74' -e clsact || true`)
	if left != "" {
		t.Errorf("the purge leaves:\n%s", left)
	}
}
