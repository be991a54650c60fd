//go:build vm

package vm

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

// The lab's own tests, on Debian's kernel: clsact and not tcx, another verifier, and no direct reads from BPF.
func TestFailoverOnLinux61(t *testing.T) {
	p := newPair(t)
	p.must(p.Run(p.ctx, "systemctl stop nicd"))
	p.want(p.on(p.A, "uname -r"), "6.1.")
	// A guest falls behind with these packets, and would drop the excess as if nicd had lost them.
	p.must(p.Run(p.ctx, "sysctl net.core.netdev_max_backlog=100000"))
	// They are slow here, so there are few. The routed ones have every kind of fault, a drain, restarts and a failback.
	tests := map[string][]string{
		"a": {"AcrossRouters/IPv4", "CleanupLeavesTheKernelAsItWasFound"},
		"b": {"AcrossRouters/IPv6", "CarrierEventThatTheKernelHoldsBack"},
	}
	p.must(p.Each(func(g *guest.Guest) error {
		for _, name := range tests[g.Name] {
			output, err := g.Run(p.ctx, "GOMAXPROCS=16 namespace-tests -emulated /usr/bin/nicd -test.v -test.parallel 1 -test.run '^Test%s$'", name)
			if err != nil || !strings.Contains(output, "--- PASS: Test"+name) {
				return errors.Join(fmt.Errorf("Test%s did not pass", name), err)
			}
		}
		return nil
	}))
}

// The emulator's delays are noise, so the backups are ranked by their queues, which are all empty.
func TestABackupOnTheSameNUMANodeComesFirst(t *testing.T) {
	p := newPair(t)
	p.must(p.Protect(p.ctx, p.Config(settings+"[backup]\nrank_by = \"queue\"\n", guest.Rails)))
	p.want(p.on(p.A, "cat /sys/class/net/port[012]/device/../numa_node"), "0\n1\n0\n")
	for home, standby := range map[int]string{0: "port2", 2: "port0"} {
		p.await(p.A, fmt.Sprintf("nicd status | grep -F ' %s ' | tr -s ' ' | cut -d ' ' -f 5", p.B.Address(home)), standby)
	}
}
