//go:build vm && nccl

package vm

import (
	"flag"
	"regexp"
	"testing"
)

var ncclPrefix = flag.String("nccl", "", "a conda prefix with NCCL 2.32")

// This test has a build tag, because NCCL is too large to fetch for every run.
func TestStockRDMAOfNCCLsTransport(t *testing.T) {
	if *ncclPrefix == "" {
		t.Fatal("-nccl must name a conda prefix")
	}
	p := newStockPair(t)
	driver, err := p.AddNCCL(p.ctx, *ncclPrefix)
	p.must(err)
	driver = "env NCCL_IB_HCA=rxe0 NCCL_IB_TIMEOUT=26 " + driver
	p.must(p.StartNCCL(p.ctx, protect+driver))
	p.disturb()
	p.on(p.A, "kill $(cat /run/job.pid)")
	sent, sendErr := p.A.AwaitJob(p.ctx, "exit 0")
	received, receiveErr := p.B.AwaitJob(p.ctx, "exit 0")
	p.must(sendErr, receiveErr)
	p.want(sent, "done: ", "exit 0")
	p.want(received, regexp.MustCompile(`done: \d+ messages`).FindString(sent), "exit 0")

	p.must(p.StartNCCL(p.ctx, driver))
	p.wantStall()
}
