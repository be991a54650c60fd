// Package release builds the first release of nicd from the repository's history, for tests that upgrade from it.
package release

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Commit is the first release. A shallow clone lacks it.
const Commit = "186f9623d57d0df27de9da6cd97b229b5a2614b3"

// Build compiles the release's static binary into a directory, and returns its path.
func Build(ctx context.Context, dir string) (string, error) {
	return filepath.Join(dir, "nicd"), inSource(ctx, `CGO_ENABLED=0 go build -o "$OUT/nicd" ./cmd/nicd`, dir)
}

// Package makes the release's Debian package in a directory, as nicd_1_amd64.deb.
func Package(ctx context.Context, dir string) error {
	return inSource(ctx, `VERSION=1 internal/packaging/build "$OUT" deb/amd64`, dir)
}

// inSource runs a script at the top of a temporary copy of the release's source. The script's $OUT is out.
func inSource(ctx context.Context, script, out string) error {
	source, err := os.MkdirTemp("", "nicd-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)

	// In a subdirectory, git would archive only that subdirectory.
	const extract = `git -C "$(git rev-parse --show-toplevel)" archive "$COMMIT" | tar -x -C "$SOURCE"; cd "$SOURCE"`
	command := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", extract+"\n"+script)
	command.Env = append(os.Environ(), "COMMIT="+Commit, "SOURCE="+source, "OUT="+out)
	output, err := command.CombinedOutput()
	if err != nil {
		return fmt.Errorf("build the release %.7s: %w\n%s", Commit, err, output)
	}
	return nil
}
