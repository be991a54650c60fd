package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Build compiles nicd into a directory, from the module that holds the working directory.
// Without the race detector the result is the static binary that users run.
func Build(ctx context.Context, dir string, race bool) (string, error) {
	binary := filepath.Join(dir, "nicd")
	const mainPackage = "github.com/nicd/nicd/cmd/nicd"
	command := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", race), "-o", binary, mainPackage)
	if !race {
		command.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build nicd: %w\n%s", err, output)
	}
	return binary, nil
}
