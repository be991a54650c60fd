package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/preload"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

const selfTestTimeout = 30 * time.Second

// SelfTest runs the verbs library's self-test on each RDMA port, and returns a finding for each.
// The test is a program of its own, because nicd is static and cannot load libibverbs.
func (c *Checker) SelfTest(ctx context.Context) []api.Finding {
	const check = "rdma-self-test"
	c.findings = nil
	_, found := rdma.Open(c.sysfs, c.view.Self.Addresses(), c.ports)
	for i, port := range c.view.Self.Ports {
		if found[i].State == linkstate.NoRDMA {
			continue
		}
		name := port.Name() + ": " + api.RDMAOf(found[i]).Name()
		if err := runSelfTest(ctx, found[i]); err != nil {
			c.found(api.LevelProblem, check, "until it passes, nicd exec moves no queue pair to or from this device",
				"%s has not passed the self-test: %v", name, err)
		} else {
			c.found(api.LevelNote, check, "nothing to do", "%s passed the self-test", name)
		}
	}
	if c.findings == nil {
		c.found(api.LevelProblem, check, `look at "rdma link"`, "no port has an RDMA device to test")
	}
	return c.findings
}

func runSelfTest(ctx context.Context, port linkstate.RDMA) error {
	if port.Lapsed() {
		return fmt.Errorf("it %s", api.RDMAOf(port).Condition())
	}
	program, err := preload.Find(preload.SelfTest)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, selfTestTimeout)
	defer cancel()
	args := []string{port.Device, strconv.Itoa(port.Port), strconv.Itoa(port.GIDIndex)}
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s", cmp.Or(text.OneLine(strings.TrimSpace(string(output))), err.Error()))
	}
	return nil
}
