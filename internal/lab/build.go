package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// unwatchedPackages keeps the race detector out of the ebpf package's parsers. Under it, reading the kernel's types is
// most of a daemon's start. test/run has the same flag, so that the two share their compiled packages.
const unwatchedPackages = "-gcflags=github.com/cilium/ebpf/btf=-race=false"

// Build compiles nicd into a directory, from the module that holds the working directory.
// Without the race detector the result is the static binary that users run.
func Build(ctx context.Context, dir string, race bool) (string, error) {
	binary := filepath.Join(dir, "nicd")
	const mainPackage = "github.com/nicd/nicd/cmd/nicd"
	command := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", race), unwatchedPackages, "-o", binary,
		mainPackage)
	if !race {
		command.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build nicd: %w\n%s", err, output)
	}
	return binary, nil
}
