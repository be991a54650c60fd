// Package guest runs two emulated Debian machines that are cabled to each other, for what namespaces cannot show:
// systemd, RDMA, bonding, a PCI boundary and an older kernel.
package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

// A Pair is the guests a and b. systemd-networkd manages their ports, and nicd's package is installed, but not started.
type Pair struct {
	A, B *Guest
	// Programs holds what was built for the guests, which the host can run too.
	Programs string
	// BAR is the host's side of the memory that it shares with a.
	BAR string
	// Share is the host's side of the guests' /share.
	Share string

	dir string
}

// build runs at the top of the module, and gets the share's directory.
const build = `export CGO_ENABLED=0
go build -ldflags=-s -o "$0/bin/" ./cmd/nicd ./test/bench ./test/vm/pulse
go test -ldflags=-s -c -o "$0/bin/namespace-tests" ./test
for program in hdc/c/example/stream hdc/c/example/tour test/vm/testdata/window; do
	gcc -std=c11 -O2 -Wall -Wextra -Wconversion -Werror -Ihdc/c -o "$0/bin/${program##*/}" ` +
	`$program.c hdc/c/stream/nicd_stream.c hdc/c/nicd_hdc.c -libverbs -pthread
done
VERSION=2 systemd/packaging/build "$0" deb/amd64 >/dev/null`

const install = `mkdir /share
mount -t 9p -o trans=virtio,msize=1048576,cache=loose share /share
dpkg --force-unsafe-io -i /share/nicd_2_amd64.deb
ln -s /share/bin/* /usr/local/bin/
rm /usr/local/bin/nicd
install -m 600 /share/key /etc/nicd/
modprobe -a virtio_net rdma_rxe rdma_ucm
# An emulated guest is often overloaded. Before Linux 6.5, a core's packets would then wait behind its other threads.
for pid in $(pgrep ksoftirqd); do chrt --fifo --pid 2 $pid; done
`

// setUpPort takes the rail, the MAC address and the two addresses.
const setUpPort = `ip link set $(basename $(dirname $(grep -l %[2]s /sys/class/net/*/address))) name port%[1]d
mkdir /etc/systemd/network/port%[1]d.network.d
cp /usr/share/nicd/network.d/nicd.conf /etc/systemd/network/port%[1]d.network.d/keep.conf
printf '[Match]\nName=port%[1]d\n[Network]\nAddress=%[3]s/24\nAddress=%[4]s/64\nIPv6AcceptRA=no\n' ` +
	`>/etc/systemd/network/port%[1]d.network
`

// Boot builds the programs, and the image if that is not cached, and returns once both guests' ports are up.
func Boot(ctx context.Context) (*Pair, error) {
	dir, err := os.MkdirTemp("", "nicd-vm-")
	if err != nil {
		return nil, err
	}
	p := &Pair{
		A: &Guest{Name: "a", Number: 1}, B: &Guest{Name: "b", Number: 2},
		Programs: filepath.Join(dir, "share/bin"), BAR: filepath.Join(dir, "a.bar"), dir: dir,
		Share: filepath.Join(dir, "share"),
	}
	if err := p.boot(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Pair) boot(ctx context.Context) error {
	share := p.Share
	image, imageErr := inModule(ctx, "test/vm/image", "")
	_, buildErr := inModule(ctx, build, share)
	if err := errors.Join(imageErr, buildErr); err != nil {
		return err
	}
	keyErr := clusterkey.Generate(filepath.Join(share, "key"))
	if err := errors.Join(keyErr, p.A.start(image, p.dir), p.B.start(image, p.dir)); err != nil {
		return err
	}
	return p.Each(func(g *Guest) error {
		if err := g.connect(ctx, p.dir); err != nil {
			return err
		}
		var script strings.Builder
		script.WriteString(install)
		for rail := range Rails {
			fmt.Fprintf(&script, setUpPort, rail, g.mac(rail), g.Address(rail), g.Address6(rail))
		}
		_, err := g.Run(ctx, "%s systemctl start systemd-networkd systemd-networkd-wait-online", script.String())
		return err
	})
}

func inModule(ctx context.Context, script, argument string) (string, error) {
	command := exec.CommandContext(ctx, "sh", "-ec", `cd "$(go list -m -f '{{.Dir}}')"`+"\n"+script, argument)
	command.Stderr = os.Stderr
	output, err := command.Output()
	return strings.TrimSpace(string(output)), err
}

// Close ends the guests. They keep nothing.
func (p *Pair) Close() {
	p.A.stop()
	p.B.stop()
	os.RemoveAll(p.dir)
}

// Each calls work for both guests at once.
func (p *Pair) Each(work func(*Guest) error) error {
	var both errgroup.Group
	both.Go(func() error { return work(p.A) })
	both.Go(func() error { return work(p.B) })
	return both.Wait()
}

// Run runs a script on both guests at once.
func (p *Pair) Run(ctx context.Context, format string, args ...any) error {
	return p.Each(func(g *Guest) error {
		_, err := g.Run(ctx, format, args...)
		return err
	})
}

// Start has nicd run with a configuration on both guests, under systemd.
func (p *Pair) Start(ctx context.Context, config string) error {
	const script = "cd /etc/nicd; cat >new <<'END'\n%sEND\n" +
		"cmp -s new nicd.toml || systemctl stop nicd; mv new nicd.toml"
	if err := p.Run(ctx, script, config); err != nil {
		return err
	}
	return p.Run(ctx, "systemctl start nicd || { journalctl -u nicd -n 50; exit 1; }")
}

// Protect is Start, and then waits until every link is at home and protected.
func (p *Pair) Protect(ctx context.Context, config string) error {
	if err := p.Start(ctx, config); err != nil {
		return err
	}
	return p.AwaitHome(ctx)
}

// AwaitHome waits until both daemons have all their links at home and protected. The pattern also fails while the
// status has routes_pending, which stands between its two keys.
func (p *Pair) AwaitHome(ctx context.Context) error {
	return p.Run(ctx, `until nicd status --json | grep -v '"on_backup":true' | grep -q '"protected":true,"moves'; `+
		`do sleep 0.2; done`)
}
