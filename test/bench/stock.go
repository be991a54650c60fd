package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/vm/guest"
)

const underNicd = "nicd exec -- "

// stockFigures measure unmodified RDMA programs. NCCL's row needs the flag -nccl.
func (b *bench) stockFigures() []figure {
	runs := min(b.runs, 5)
	figures := []figure{
		{name: "device model, added to a post and a poll", unit: " ns", target: 100, trial: b.costOfVerbs},
		{
			name: "emulated, ib_write_bw's rate with nicd exec over without", target: 0.97, floor: true, runs: runs,
			trial: b.inGuests(writeRateRatio),
		},
	}
	if b.nccl == "" {
		return figures
	}
	// Soft-RoCE takes NCCL's default of 7 retries to mean no limit.
	own := b.inGuests(b.ncclStall("env NCCL_IB_RESILIENCY_PORT_FAILOVER=1 NCCL_IB_RETRY_CNT=6 "))
	return append(figures, figure{
		name: "emulated, stall of NCCL's transport, cable pulled", unit: " ms", target: noTarget, runs: min(runs, 3),
		trial:  b.inGuests(b.ncclStall(underNicd + "env NCCL_IB_HCA=rxe0 ")),
		rivals: []rival{{name: "NCCL's own failover, or its time to fail", trial: own, share: 0.1}},
	})
}

func (b *bench) costOfVerbs(ctx context.Context, _ *lab.Lab) (float64, error) {
	const script = `cd "$(dirname "$(go env GOMOD)")"
		if [ ! -e "$0/cost" ]; then
			test/verbs/model/build "$0"
			hdc/verbs/build "$0"
			gcc -O2 -o "$0/cost" test/verbs/testdata/cost.c -libverbs -pthread
		fi
		export LD_LIBRARY_PATH="$0" NICD_RUN_DIR="$0"
		"$0/cost"
		LD_PRELOAD="$0/libnicd-verbs.so" "$0/cost"`
	dir := filepath.Join(filepath.Dir(b.binary), "verbs")
	output, err := exec.CommandContext(ctx, "sh", "-ec", script, dir).CombinedOutput()
	var without, with float64
	if _, scanErr := fmt.Sscan(string(output), &without, &with); errors.Join(err, scanErr) != nil {
		return 0, fmt.Errorf("%w\n%s", errors.Join(err, scanErr), output)
	}
	return with - without, nil
}

func prepareStock(ctx context.Context, p *guest.Pair) error {
	const settings = "[failback]\nhold_down = '200ms'\n[detect]\nsilence = '200ms'"
	return errors.Join(p.KillJobs(ctx), p.AddRDMA(ctx), p.AddStockPrograms(ctx), p.Protect(ctx, p.Config(settings, 2)))
}

// writeRateLine matches perftest's result: the size, the iterations, and the peak and mean rates.
var writeRateLine = regexp.MustCompile(`(?m)^ *65536 +\d+ +[\d.]+ +([\d.]+)`)

func writeRateRatio(ctx context.Context, p *guest.Pair) (float64, error) {
	const command = "ib_write_bw -d rxe0 -x " + guest.GIDIndex + " -F -t 8 -D 12"
	var rates [2]float64
	for i, prefix := range []string{underNicd, ""} {
		err := errors.Join(prepareStock(ctx, p), p.StartPair(ctx, prefix+command, prefix+command+" "+p.B.Address(0)))
		output, awaitErr := p.A.AwaitJob(ctx, "exit 0")
		match := writeRateLine.FindStringSubmatch(output)
		if err := errors.Join(err, awaitErr); err != nil || match == nil {
			return 0, fmt.Errorf("ib_write_bw gave no rate: %w\n%s", err, output)
		}
		rates[i], _ = strconv.ParseFloat(match[1], 64)
	}
	return rates[0] / rates[1], p.KillJobs(ctx)
}

var gapLine = regexp.MustCompile(`longest gap ([\d.]+) ms`)

// ncclStall measures the receiver's longest wait for a message. If the sender fails, it is the time until that.
func (b *bench) ncclStall(prefix string) func(context.Context, *guest.Pair) (float64, error) {
	return func(ctx context.Context, p *guest.Pair) (stall float64, _ error) {
		var driver, before string
		err := inOrder(
			func() error { return prepareStock(ctx, p) },
			func() (err error) { driver, err = p.AddNCCL(ctx, b.nccl); return err },
			func() error { return p.StartNCCL(ctx, prefix+driver) },
			func() error { _, err := p.B.AwaitJob(ctx, "^received [1-9]"); return err },
			func() error { return lab.Pause(ctx, 5*time.Second) },
			func() (err error) { before, err = p.B.Run(ctx, "cat /run/job"); return err },
			func() error { return p.A.SetCable(ctx, 0, false) },
			func() (err error) { stall, err = awaitNCCL(ctx, p, len(before)); return err },
		)
		return stall, errors.Join(err, p.A.SetCable(ctx, 0, true), p.KillJobs(ctx))
	}
}

// awaitNCCL reads the receiver's reports after an offset, until several have come or a job has ended.
func awaitNCCL(ctx context.Context, p *guest.Pair, offset int) (longest float64, _ error) {
	const enough = 5
	for began := time.Now(); ; {
		// Reading the reports disturbs a guest, so it is done seldom.
		pauseErr := lab.Pause(ctx, 2*time.Second)
		received, receiverErr := p.B.Run(ctx, "cat /run/job")
		sent, senderErr := p.A.Run(ctx, "cat /run/job")
		if err := errors.Join(pauseErr, receiverErr, senderErr); err != nil {
			return 0, err
		}
		if strings.Contains(sent+received, "exit ") {
			return milliseconds(time.Since(began)), nil
		}
		reports := gapLine.FindAllStringSubmatch(received[offset:], -1)
		if len(reports) < enough {
			continue
		}
		for _, report := range reports[:enough] {
			gap, _ := strconv.ParseFloat(report[1], 64)
			longest = max(longest, gap)
		}
		return longest, nil
	}
}
