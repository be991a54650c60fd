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
	// They are slow here, so there are two. The other tests in guests have both faults, in both IP versions.
	tests := map[string]string{"a": "FailoverAndFailback/IPv6/silent", "b": "AcrossRouters/IPv4"}
	p.must(p.Each(func(g *guest.Guest) error {
		name := tests[g.Name]
		output, err := g.Run(p.ctx, "GOMAXPROCS=16 namespace-tests -emulated /usr/bin/nicd -test.v -test.run '^Test%s$'", name)
		if err != nil || !strings.Contains(output, "--- PASS: Test"+name) {
			return errors.Join(fmt.Errorf("Test%s did not pass", name), err)
		}
		return nil
	}))
}
