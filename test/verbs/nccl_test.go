//go:build nccl

package verbs

import (
	"flag"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/nicd/nicd/test/internal/nccl"
)

var ncclPrefix = flag.String("nccl", "", "a conda prefix with NCCL 2.32")

// This test has a build tag, because NCCL is too large to fetch for every run.
func TestNCCLsTransportOutlivesFaults(t *testing.T) {
	if *ncclPrefix == "" {
		t.Fatal("-nccl must name a conda prefix")
	}
	c := newCluster(t)
	driver := filepath.Join(c.Dir, "driver")
	offset, err := nccl.Build(c.ctx, *ncclPrefix, driver)
	c.must(err)
	command := []string{
		"exec", "--", "env", "NCCL_SOCKET_IFNAME=eth0", "NCCL_IB_HCA=model0", "NCCL_IB_GID_INDEX=0",
		"NCCL_IB_TIMEOUT=14", "NCCL_DEBUG=WARN", driver, filepath.Join(*ncclPrefix, nccl.Library), offset,
	}
	receiver := c.nicd(c.b, command...)
	var handle []string
	c.await("a handle", []*process{receiver}, func() bool {
		handle = regexp.MustCompile(`handle (\w+)\n`).FindStringSubmatch(receiver.output.String())
		return handle != nil
	})
	sender := c.nicd(c.a, append(command, handle[1])...)
	c.disturb(sender, receiver)
	c.must(sender.Process.Signal(syscall.SIGTERM))
	c.wantEnd(sender, true, "done")
	count := regexp.MustCompile(`done: \d+ messages`).FindString(sender.output.String())
	c.wantEnd(receiver, true, count)
	t.Log(count)
}
