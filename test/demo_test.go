package test

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// demoCommand has an empty PATH, to show that the demo needs no other program.
func demoCommand(t *testing.T) (command *exec.Cmd, tempDir string) {
	t.Helper()
	skipIfShort(t)
	// The long names of t.TempDir would leave no room for a socket's name.
	tempDir, err := os.MkdirTemp("", "demo") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(tempDir) })
	command = exec.CommandContext(t.Context(), static, "demo")
	command.Env = []string{"PATH=", "TMPDIR=" + tempDir}
	return command, tempDir
}

func wantNothingLeft(t *testing.T, tempDir string) {
	t.Helper()
	if files, err := os.ReadDir(tempDir); err != nil || len(files) > 0 {
		t.Errorf("left behind: %v %v", files, err)
	}
	if daemons, _ := exec.Command("pgrep", "-af", tempDir).Output(); len(daemons) > 0 {
		t.Errorf("still running:\n%s", daemons)
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo, tempDir := demoCommand(t)
	output, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, pattern := range []string{
		`rail 0  .*[▁-█]+·+[▁-█]`, `rail 1  ·+[▁-█]`,
		`Pull the same cable +[\d.]+ ms +[\d.]+ ms`, `links go home +0.00 ms`,
		`Kill every daemon; blackhole rail 0 +[\d.]+ ms +[\d.]+ ms`,
		`drained: moved 2 links`, `cannot move off b/eth1: a/eth0 is held`, `as for maintenance +0.00 ms`,
	} {
		if !regexp.MustCompile(pattern).Match(output) {
			t.Errorf("no %q in:\n%s", pattern, output)
		}
	}
	wantNothingLeft(t, tempDir)
}

func TestDemoCleansUpOnInterrupt(t *testing.T) {
	t.Parallel()
	demo, tempDir := demoCommand(t)
	pipe, err := demo.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "3. ") {
			_ = demo.Process.Signal(os.Interrupt)
		}
	}
	if err := demo.Wait(); demo.ProcessState.ExitCode() != 1 {
		t.Errorf("the demo ended with %v", err)
	}
	wantNothingLeft(t, tempDir)
}
