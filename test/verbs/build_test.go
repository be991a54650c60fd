// Package verbs tests the library in hdc/verbs on a software model of RDMA devices: first in a seeded simulation, and
// then with real daemons and others' programs. The tests need gcc and libibverbs's headers, and -short skips them.
package verbs

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
)

// scratch holds what the tests build.
var scratch string

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	if scratch, err = os.MkdirTemp("", "nicd-verbs-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// shell runs a script at the top of the module, with the scratch directory as $0.
func shell(ctx context.Context, script string) error {
	command := exec.CommandContext(ctx, "bash", "-ec", script, scratch)
	command.Dir = "../.."
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

// builtOnce returns a function that runs a script for the first test that needs its products.
func builtOnce(script string) func(*testing.T) {
	build := sync.OnceValue(func() error { return shell(context.Background(), script) })
	return func(t *testing.T) {
		t.Helper()
		if testing.Short() {
			t.Skip("needs a C compiler")
		}
		if err := build(); err != nil {
			t.Fatal(err)
		}
	}
}
