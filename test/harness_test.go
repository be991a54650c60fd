// Package test runs real daemons in network namespaces, and judges them by the packets.
// No test depends on how long anything takes; test/bench measures that. The tests need root, and -short skips them.
package test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/lab"
)

// patience is far beyond what any test needs. It only turns a hang into a failure.
var patience time.Duration

var trafficInterval = time.Millisecond

var emulated = flag.String("emulated", "",
	"a nicd to test, in a guest that has no compiler and can bear little traffic")

const quickFailback = "[failback]\nhold_down = \"200ms\"\n"

// racing is nicd with the race detector, and static is nicd as users build it.
var racing, static string

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	flag.DurationVar(&patience, "patience", 2*time.Minute, "how long a lab may last")
	flag.Parse()
	if testing.Short() {
		m.Run()
		return nil
	}
	if err := host.CheckPrivilege(); err != nil {
		return err
	}
	if *emulated != "" {
		racing, static = *emulated, *emulated
		trafficInterval = 40 * time.Millisecond
		patience = 6 * time.Minute // the longest test takes up to two minutes
		m.Run()
		return nil
	}
	for race, binary := range map[bool]*string{true: &racing, false: &static} {
		dir, err := os.MkdirTemp("", "nicd-test-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if *binary, err = lab.Build(context.Background(), dir, race); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

// skipIfShort skips a test that needs root or builds nicd, under -short.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs root, or builds nicd")
	}
}

// A cluster is a lab whose methods fail the test.
type cluster struct {
	*lab.Lab
	t       *testing.T
	ctx     context.Context
	a, b, c *lab.Node

	expectsKernelErrors bool
}

// newCluster defaults to two nodes on two rails. It starts no daemon.
func newCluster(t *testing.T, spec lab.Spec) *cluster {
	t.Helper()
	skipIfShort(t)
	spec.Nodes = max(spec.Nodes, 2)
	spec.Rails = max(spec.Rails, 2)
	spec.Binary = racing
	if *emulated != "" && !strings.Contains(spec.Settings, "[detect]") {
		spec.Settings += "[detect]\nsilence = \"400ms\"\n"
	}
	l, err := lab.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	c := &cluster{Lab: l, t: t, ctx: ctx, a: l.Nodes[0], b: l.Nodes[1], c: l.Nodes[min(2, spec.Nodes-1)]}
	t.Cleanup(func() {
		defer l.Close()
		defer cancel()
		for _, node := range l.Nodes {
			if err := node.Stop(); err != nil {
				t.Error(err)
			}
			log := node.Log()
			hasKernelError := strings.Contains(log, "cannot update the kernel")
			if strings.Contains(log, "DATA RACE") || hasKernelError && !c.expectsKernelErrors {
				t.Errorf("node %s logged a fault of its own", node.Name)
			}
		}
		for _, node := range l.Nodes {
			if t.Failed() {
				t.Logf("log of %s:\n%s", node.Name, node.Log())
			}
		}
	})
	return c
}

// newProtectedCluster is newCluster, but starts the daemons and waits until every link is protected.
func newProtectedCluster(t *testing.T, spec lab.Spec) *cluster {
	t.Helper()
	c := newCluster(t, spec)
	c.must(c.Protect(c.ctx))
	return c
}

func bothVersions(t *testing.T, test func(t *testing.T, ipv6 bool)) {
	t.Helper()
	t.Parallel()
	for name, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, ipv6)
		})
	}
}

func (c *cluster) must(errs ...error) {
	c.t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	if lab.Await(c.ctx, holds) != nil {
		c.t.Fatalf("never saw %s", what)
	}
}

func (c *cluster) awaitLog(node *lab.Node, words string) {
	c.t.Helper()
	c.await(fmt.Sprintf("%q in the log of %s", words, node.Name), func() bool {
		return strings.Contains(node.Log(), words)
	})
}

func (c *cluster) status(node *lab.Node) (status api.Status) {
	c.t.Helper()
	c.await("a status from "+node.Name, func() bool {
		var err error
		status, err = node.Client().Status(c.ctx)
		return err == nil
	})
	return status
}

// link returns a link as its first port's node sees it.
func (c *cluster) link(local, remote *lab.Port) api.Link {
	c.t.Helper()
	links := c.status(local.Node).Links
	at := slices.IndexFunc(links, func(l api.Link) bool {
		return l.Local == local.Address && l.Remote == remote.Address
	})
	if at < 0 {
		return api.Link{}
	}
	return links[at]
}

// awaitVia waits until both ends have a link up on the given device.
func (c *cluster) awaitVia(from, to *lab.Port, device string) {
	c.t.Helper()
	c.await(fmt.Sprintf("both ends of %s to %s on %s", from, to, device), func() bool {
		there, back := c.link(from, to), c.link(to, from)
		return there.Via == device && back.Via == device && there.State == api.StateUp && back.State == api.StateUp
	})
}

func (c *cluster) awaitCode(from, to *lab.Port, code string) api.Link {
	c.t.Helper()
	var link api.Link
	c.await(fmt.Sprintf("%s to %s with code %s", from, to, code), func() bool {
		link = c.link(from, to)
		return link.Code == code
	})
	return link
}

func (c *cluster) wantMoves(want int) {
	c.t.Helper()
	for _, node := range c.Nodes {
		if node.Process() == nil {
			continue
		}
		if got := c.status(node).Moves; got != want {
			c.t.Errorf("node %s made %d moves, want %d", node.Name, got, want)
		}
	}
}

type result struct {
	status         int
	stdout, stderr string
}

// run runs a program on a node, to its end.
func (c *cluster) run(node *lab.Node, program string, args ...string) result {
	c.t.Helper()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(c.ctx, program, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	command.Env = append(os.Environ(), "NICD_RUN_DIR="+node.RunDir())
	c.must(node.Start(command))
	if err := command.Wait(); command.ProcessState.ExitCode() < 0 {
		c.t.Fatalf("%s %v: %v\n%s", program, args, err, &stderr)
	}
	return result{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// shell runs a script on a node, which must succeed, and returns its output.
func (c *cluster) shell(node *lab.Node, format string, args ...any) string {
	c.t.Helper()
	script := fmt.Sprintf(format, args...)
	r := c.run(node, "sh", "-ec", script)
	if r.status != 0 {
		c.t.Fatalf("%s: exit status %d\n%s", script, r.status, r.stderr)
	}
	return r.stdout
}

// wantExit runs nicd on a node, and checks its exit status and that its output holds some words.
func (c *cluster) wantExit(node *lab.Node, status int, words string, args ...string) {
	c.t.Helper()
	r := c.run(node, static, args...)
	output := r.stdout
	if status != 0 {
		output = r.stderr
	}
	if r.status != status || !strings.Contains(output, words) {
		c.t.Fatalf("nicd %v: got %+v, want status %d and %q", args, r, status, words)
	}
}

func (c *cluster) awaitOutput(node *lab.Node, status int, words string, args ...string) {
	c.t.Helper()
	var last result
	err := lab.Await(c.ctx, func() bool {
		last = c.run(node, static, args...)
		return last.status == status && strings.Contains(last.stdout, words)
	})
	if err != nil {
		c.t.Fatalf("nicd %v: got %+v, want status %d and %q", args, last, status, words)
	}
}

func (c *cluster) killDaemons() {
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// inFabric runs a script where the switches and the router are.
func (c *cluster) inFabric(format string, args ...any) {
	c.t.Helper()
	c.shell(c.a, "nsenter --net=%s sh -ec '%s'", c.Fabric.Path(), fmt.Sprintf(format, args...))
}
