package verbs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// patience is far beyond what any test needs. It only turns a hang into a failure.
const patience = 2 * time.Minute

// This nicd has the race detector, and lists the model's queue pairs in place of the kernel's.
var needPrograms = builtOnce(`CFLAGS="-O2 -Werror" test/verbs/model/build $0/model
CFLAGS="-O2 -flto -Werror" hdc/verbs/build $0/bin
echo "{\"Replace\": {\"$PWD/linkstate/rdma/netlink.go\": \"$PWD/test/verbs/testdata/listing.go.txt\"}}" >$0/overlay
go build -race -overlay $0/overlay -o $0/bin/ ./cmd/nicd`)

// A cluster is two nodes with real daemons, on two rails. Each port has one of the model's devices.
type cluster struct {
	*lab.Lab
	t    *testing.T
	ctx  context.Context
	a, b *lab.Node
	// model is the directory of the model's library.
	model string
}

// These are the offsets of a device's controls, as in model/model.h.
const (
	dropsIn = 8 * iota
	dropsOut
	lie
	bytesReceived
	controlsSize
)

func newCluster(t *testing.T) *cluster {
	t.Helper()
	needPrograms(t)
	const settings = "[detect]\nsilence = \"300ms\"\n[failback]\nhold_down = \"200ms\"\n"
	l, err := lab.New(lab.Spec{Nodes: 2, Rails: 2, Binary: filepath.Join(scratch, "bin/nicd"), Settings: settings})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	c := &cluster{l, t, ctx, l.Nodes[0], l.Nodes[1], filepath.Join(scratch, "model")}
	for _, node := range l.Nodes {
		c.addDevices(node)
		c.must(node.StartDaemon(c.modelSettings(node)...))
	}
	c.must(c.Protect(ctx))
	return c
}

func (c *cluster) must(errs ...error) {
	c.t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

// addDevices describes the model's devices to the daemon, in a tree of files for sysfs.
func (c *cluster) addDevices(node *lab.Node) {
	sysfs := filepath.Join(c.Dir, node.Name+"-sys")
	node.Flags = []string{"--sysfs", sysfs}
	for i, port := range node.Ports {
		attributes, err := port.Attributes()
		c.must(err, os.WriteFile(c.controls(port), make([]byte, controlsSize), 0o600))
		dir := fmt.Sprintf("class/infiniband/model%d/ports/1/", i)
		for name, content := range map[string]any{
			"class/net/" + port.Device + "/ifindex": attributes.Index, dir + "state": "4: ACTIVE",
			dir + "gids/0": "::ffff:" + port.Address.String(), dir + "gid_attrs/types/0": "RoCE v2",
			dir + "gid_attrs/ndevs/0": port.Device,
		} {
			path := filepath.Join(sysfs, name)
			c.must(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, fmt.Appendln(nil, content), 0o600))
		}
	}
}

func (c *cluster) modelSettings(node *lab.Node) []string {
	devices := fmt.Sprintf("MODEL_DEVICES=%s,%s", node.Ports[0].Address, node.Ports[1].Address)
	return []string{"MODEL_DIR=" + c.Dir, devices, "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
}

func (c *cluster) controls(port *lab.Port) string { return filepath.Join(c.Dir, port.Address.String()) }

func (c *cluster) control(port *lab.Port, offset int64, value byte) {
	file, err := os.OpenFile(c.controls(port), os.O_WRONLY, 0)
	c.must(err)
	_, err = file.WriteAt([]byte{value}, offset)
	c.must(err, file.Close())
}

// setCable pulls or plugs a port's cable, for the kernel and for the model.
func (c *cluster) setCable(port *lab.Port, plugged bool) {
	change, drops := port.Cut, byte(1)
	if plugged {
		change, drops = port.Plug, 0
	}
	c.control(port, dropsIn, drops)
	c.control(port, dropsOut, drops)
	c.must(change())
}

// received is how many bytes the devices on a rail have received.
func (c *cluster) received(rail int) (total uint64) {
	for _, node := range c.Nodes {
		controls, err := os.ReadFile(c.controls(node.Ports[rail]))
		c.must(err)
		total += binary.LittleEndian.Uint64(controls[bytesReceived:])
	}
	return total
}

// A process is a program that runs on a node, over the model.
type process struct {
	*exec.Cmd
	output lab.Buffer
	ended  chan struct{}
}

func (c *cluster) start(node *lab.Node, words ...string) *process {
	p := &process{Cmd: exec.CommandContext(c.ctx, words[0], words[1:]...), ended: make(chan struct{})}
	p.Env = append(os.Environ(), "LD_LIBRARY_PATH="+c.model, "NICD_RUN_DIR="+node.RunDir())
	p.Env = append(p.Env, c.modelSettings(node)...)
	p.Stdout, p.Stderr = &p.output, &p.output
	c.must(node.Start(p.Cmd))
	go func() {
		defer close(p.ended)
		_ = p.Wait()
	}()
	c.t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.ended
		if c.t.Failed() {
			output := p.output.String()
			c.t.Logf("%s on %s: %v\n%s", words, node.Name, p.ProcessState, output[max(len(output)-4000, 0):])
		}
	})
	return p
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// wantEnd waits for a process, and checks whether it succeeded and that its output holds some words.
func (c *cluster) wantEnd(p *process, success bool, words string) {
	c.t.Helper()
	<-p.ended
	if c.ctx.Err() != nil || p.ProcessState.Success() != success || !strings.Contains(p.output.String(), words) {
		c.t.Fatalf("%s: %v, want success %t and %q", p.Args, p.ProcessState, success, words)
	}
}

func (c *cluster) nicd(node *lab.Node, args ...string) *process {
	return c.start(node, append([]string{c.Binary}, args...)...)
}

// await polls until a condition holds. The processes must not end meanwhile.
func (c *cluster) await(what string, running []*process, holds func() bool) {
	c.t.Helper()
	err := lab.Await(c.ctx, func() bool {
		for _, p := range running {
			if p.hasEnded() {
				c.t.Fatalf("%s ended before %s", p.Args, what)
			}
		}
		return holds()
	})
	if err != nil {
		c.t.Fatalf("never saw %s\n%s\n%s", what, c.a.Log(), c.b.Log())
	}
}

func (c *cluster) rdma(port *lab.Port) *api.RDMA {
	status, err := port.Node.Client().Status(c.ctx)
	c.must(err)
	for _, p := range status.Ports {
		if p.Address == port.Address && p.RDMA != nil {
			return p.RDMA
		}
	}
	return &api.RDMA{}
}

// awaitProtected waits until both nodes have all their queue pairs at home, and protected.
func (c *cluster) awaitProtected(running []*process) {
	c.t.Helper()
	for _, node := range c.Nodes {
		c.await("protection at home", running, func() bool {
			r := c.rdma(node.Ports[0])
			return r.Protected > 0 && r.Unprotected == nil && c.rdma(node.Ports[1]).Protected == 0
		})
	}
}

// awaitTraffic waits until a rail has carried a megabyte while the other carried nothing.
func (c *cluster) awaitTraffic(running []*process, rail int) {
	c.t.Helper()
	used, other := c.received(rail), c.received(1-rail)
	c.await(fmt.Sprint("traffic on rail ", rail), running, func() bool {
		if now := c.received(1 - rail); now != other {
			used, other = c.received(rail), now
		}
		return c.received(rail) > used+1<<20
	})
}

// disturb takes running programs through a pulled cable, a fault of RDMA alone, a drain across a restart of a daemon,
// and the failback from each.
func (c *cluster) disturb(running ...*process) {
	c.t.Helper()
	awaitHome := func() {
		c.t.Helper()
		c.awaitTraffic(running, 0)
		c.must(c.AwaitHome(c.ctx))
		c.awaitProtected(running)
	}
	awaitHome()
	c.setCable(c.a.Ports[0], false)
	c.awaitTraffic(running, 1)
	c.setCable(c.a.Ports[0], true)
	awaitHome()

	c.control(c.b.Ports[0], dropsOut, 1)
	c.awaitTraffic(running, 1)
	c.control(c.b.Ports[0], dropsOut, 0)
	awaitHome()

	c.wantEnd(c.nicd(c.a, "drain", "b/eth0"), true, "moved 1 link")
	c.control(c.b.Ports[0], dropsIn, 1)
	c.awaitTraffic(running, 1)
	c.must(c.a.Stop(), c.a.StartDaemon(c.modelSettings(c.a)...), c.a.AwaitProtected(c.ctx))
	c.control(c.b.Ports[0], dropsIn, 0)
	c.wantEnd(c.nicd(c.a, "undrain", "b/eth0"), true, "moved 1 link")
	awaitHome()
}
