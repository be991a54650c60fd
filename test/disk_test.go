package test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

// A diskFault is two scripts for the directory $state, which is a small file system of its own.
type diskFault struct{ begin, end, cause string }

// fillDisk takes several passes, because the file system frees some blocks once the first data is on the disk.
const fillDisk = "for pass in 1 2 3; do dd if=/dev/zero bs=512 >>$state/filler || sync -f $state; done"

// makeReadOnly tries again, because the kernel refuses while the daemon has a file open for writing.
const makeReadOnly = "until mount -o remount,ro $state; do sleep 0.05; done"

// withOwnDisk mounts a file system on a node's state directory. It returns a function that runs a script with that
// directory as $state.
func (c *cluster) withOwnDisk(node *lab.Node) (run func(script string)) {
	c.t.Helper()
	image := filepath.Join(c.Dir, node.Name+".img")
	c.must(os.MkdirAll(node.StateDir(), 0o700))
	run = func(script string) {
		c.t.Helper()
		c.shell(node, "state=%s; %s", node.StateDir(), script)
	}
	run("truncate -s 4M " + image + "; mkfs.ext4 -q -m 0 " + image + "; mount -o loop " + image + " $state")
	c.t.Cleanup(func() {
		// The test's own context has ended by now.
		script := "fsfreeze -u " + node.StateDir() + "; umount -l " + node.StateDir()
		if output, err := node.Shell(context.Background(), "set +e; "+script); err != nil {
			c.t.Errorf("%v: %s", err, output)
		}
	})
	return run
}

func TestProtectionNeedsNoDisk(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]diskFault{
		"full":      {fillDisk, "rm $state/filler", "no space left"},
		"read-only": {makeReadOnly, "mount -o remount,rw $state", "read-only"},
		"frozen":    {"fsfreeze -f $state", "fsfreeze -u $state", "too slow"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, lab.Spec{Settings: quickFailback + "[switch]\ntimeout = \"5s\"\n"})
			onDisk := c.withOwnDisk(c.a)
			onDisk(fault.begin)
			c.must(c.Protect(c.ctx))
			from, to := c.a.Ports[0], c.b.Ports[0]
			streams := c.startTraffic(from, to)
			c.awaitLog(c.a, fault.cause)
			c.wantExit(c.a, 0, fault.cause, "health")

			c.must(c.WriteConfig(c.Config() + "[detect]\ndscp = 26"))
			c.wantExit(c.a, 0, "reloaded as", "reload")
			c.must(c.a.Ports[1].Remove(), c.a.Ports[1].Install(), c.AwaitHome(c.ctx), from.Cut())
			c.awaitVia(from, to, "eth1")
			streams.flows()
			c.must(from.Plug(), c.AwaitHome(c.ctx))

			// Only a's own hold has to be on a's disk.
			c.wantExit(c.b, 0, "moved 1 link", "drain", "b/eth0")
			c.wantExit(c.b, 0, "moved 1 link", "undrain", "b/eth0")
			c.wantExit(c.b, 1, "node a: cannot store", "drain", "a/eth0")
			for _, leader := range c.Nodes {
				c.wantExit(leader, 0, "paused", "pause", "--skip-down")
				if !c.status(c.a).Paused {
					t.Fatal("a is not paused")
				}
				c.wantExit(leader, 0, "resumed", "resume")
			}

			onDisk(fault.end)
			c.awaitLog(c.a, "is up to date again")
			c.wantExit(c.b, 0, "moved 1 link", "drain", "a/eth0")
			onDisk(fault.begin)
			c.wantExit(c.a, 0, "any holds there return", "leave", "--force")
			if left := c.shell(c.a, "ip rule; ip route show table all"); strings.Contains(left, "proto 74") {
				t.Errorf("nicd has left behind:\n%s", left)
			}
			onDisk(fault.end)
		})
	}
}

func TestTheRunDirectoryHasTheRecordThatTheDiskLacks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	c.withOwnDisk(c.a)(makeReadOnly)
	before := c.kernelState(c.a)
	c.must(c.Protect(c.ctx), c.a.Stop())
	c.wantExit(c.a, 0, "removed", "cleanup", "--state-dir", c.a.StateDir())
	c.awaitKernel(c.a, before)
}
