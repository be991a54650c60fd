package shm

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// The memory may be a PCI BAR, where a locked instruction locks the bus. Only the doorbells, which are not in the
// memory, may use such instructions.
func TestNoInstructionLocksTheBus(t *testing.T) {
	build := exec.Command("go", "build", "-gcflags=-S", ".")
	build.Env = append(os.Environ(), "GOARCH=amd64")
	listing, err := build.CombinedOutput()
	if err != nil || !strings.Contains(string(listing), "shm.(*Word).Store STEXT") {
		t.Fatalf("%v\n%.1000s", err, listing)
	}
	locks := regexp.MustCompile(`\tLOCK|\tXCHG.\t.*\(`)
	var function string
	for line := range strings.Lines(string(listing)) {
		if name, _, isHeading := strings.Cut(line, " STEXT"); isHeading {
			function = name
		} else if locks.MatchString(line) && !strings.Contains(function, "Doorbell") {
			t.Errorf("%s: %s", function, line)
		}
	}
}
