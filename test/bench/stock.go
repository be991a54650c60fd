package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/vm/guest"
)

const underNicd = "nicd exec -- "

// stockFigures measure unmodified RDMA programs. NCCL's row needs the flag -nccl.
func (b *bench) stockFigures() []figure {
	figures := []figure{
		{name: "device model, added to a post and a poll", unit: " ns", target: 100, trial: b.costOfVerbs},
		{
			name: "emulated, ib_write_bw's rate with nicd exec over without", target: 0.97, floor: true,
			interval: true, runs: min(b.runs, 10), trial: b.inGuests(writeRateRatio()),
		},
	}
	if b.nccl == "" {
		return figures
	}
	// Soft-RoCE takes NCCL's default of 7 retries to mean no limit.
	own := b.inGuests(b.ncclStall("env NCCL_IB_RESILIENCY_PORT_FAILOVER=1 NCCL_IB_RETRY_CNT=6 "))
	return append(figures, figure{
		name: "emulated, stall of NCCL's transport, cable pulled", unit: " ms", target: noTarget, runs: min(b.runs, 3),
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

// awaitProtected waits until both daemons count a protected queue pair on the first device.
func awaitProtected(ctx context.Context, p *guest.Pair) error {
	return p.Run(ctx, `until nicd status | grep -qE '^rxe0/1 .* [1-9][0-9]* +-$'; do
		if grep 'exit [0-9]' /run/job; then exit 1; fi
		sleep 0.5
	done`)
}

// writeRateRatio returns a trial that runs ib_write_bw with the library and without. The two take turns to go first.
func writeRateRatio() func(context.Context, *guest.Pair) (float64, error) {
	order := []string{underNicd, ""}
	return func(ctx context.Context, p *guest.Pair) (_ float64, err error) {
		if err := prepareStock(ctx, p); err != nil {
			return 0, err
		}
		slices.Reverse(order)
		rates := map[string]float64{}
		for _, prefix := range order {
			if rates[prefix], err = writeRate(ctx, p, prefix); err != nil {
				return 0, err
			}
		}
		return rates[underNicd] / rates[""], nil
	}
}

// writeRate returns the mean rate of ib_write_bw's first period that begins after the setup has ended.
func writeRate(ctx context.Context, p *guest.Pair, prefix string) (rate float64, _ error) {
	const command = "stdbuf -oL ib_write_bw -d rxe0 -x " + guest.GIDIndex + " -F -t 8 -D 4 --run_infinitely"
	// A period's line has the size, the iterations, and the peak and mean rates.
	const nextPeriod = `periods() { grep -c '^ *65536 ' /run/job || true; }
		wanted=$(($(periods) + 2))
		until [ $(periods) -ge $wanted ] || grep 'exit [0-9]' /run/job; do sleep 2; done
		awk -v wanted=$wanted '$1 == 65536 && ++seen == wanted { print $4 }' /run/job`
	err := p.StartPair(ctx, prefix+command, prefix+command+" "+p.B.Address(0))
	if err == nil && prefix == underNicd {
		err = awaitProtected(ctx, p)
	}
	if err != nil {
		return 0, err
	}
	output, err := p.A.Run(ctx, nextPeriod)
	if _, scanErr := fmt.Sscan(output, &rate); errors.Join(err, scanErr) != nil {
		return 0, fmt.Errorf("ib_write_bw gave no rate: %w\n%s", errors.Join(err, scanErr), output)
	}
	return rate, p.KillJobs(ctx)
}

var gapLine = regexp.MustCompile(`longest gap ([\d.]+) ms`)

// ncclStall measures the receiver's longest wait for a message. If NCCL fails without the library, it is the time until
// that.
func (b *bench) ncclStall(prefix string) func(context.Context, *guest.Pair) (float64, error) {
	isProtected := strings.HasPrefix(prefix, underNicd)
	return func(ctx context.Context, p *guest.Pair) (stall float64, _ error) {
		var driver, before string
		err := inOrder(
			func() error { return prepareStock(ctx, p) },
			func() (err error) { driver, err = p.AddNCCL(ctx, b.nccl); return err },
			func() error { return p.StartNCCL(ctx, prefix+driver) },
			func() error { return awaitNCCL(ctx, p, isProtected) },
			func() (err error) { before, err = p.B.Run(ctx, "cat /run/job"); return err },
			func() error { return p.A.SetCable(ctx, 0, false) },
			func() (err error) { stall, err = longestGap(ctx, p, len(before), !isProtected); return err },
		)
		return stall, errors.Join(err, p.A.SetCable(ctx, 0, true), p.KillJobs(ctx))
	}
}

// awaitNCCL waits until messages flow, and then until the guests are quiet again.
func awaitNCCL(ctx context.Context, p *guest.Pair, isProtected bool) error {
	output, err := p.B.AwaitJob(ctx, "^received [1-9]")
	if err != nil || strings.Contains(output, "exit ") {
		return fmt.Errorf("NCCL did not start: %w\n%s", err, output)
	}
	if isProtected {
		err = awaitProtected(ctx, p)
	}
	return errors.Join(err, lab.Pause(ctx, 2*time.Second))
}

// longestGap is called once the fault has begun. It reads the receiver's reports after an offset, until the receiver
// has gone on or a job has ended. Only a report that comes after the first reading is sure to follow the fault.
func longestGap(ctx context.Context, p *guest.Pair, offset int, mayFail bool) (longest float64, _ error) {
	began, atFirst, lastAlive := time.Now(), -1, time.Duration(0)
	for {
		// Reading the reports disturbs a guest, so it is done seldom.
		pauseErr := lab.Pause(ctx, 2*time.Second)
		asked := time.Since(began)
		received, receiverErr := p.B.Run(ctx, "cat /run/job")
		sent, senderErr := p.A.Run(ctx, "cat /run/job")
		if err := errors.Join(pauseErr, receiverErr, senderErr); err != nil {
			return 0, err
		}
		reports := gapLine.FindAllStringSubmatch(received[offset:], -1)
		switch hasEnded := strings.Contains(sent+received, "exit "); {
		case hasEnded && mayFail:
			return milliseconds(lastAlive), nil
		case hasEnded:
			return 0, fmt.Errorf("NCCL failed:\n%s%s", sent, received[offset:])
		case atFirst < 0:
			atFirst = len(reports)
		case len(reports) > atFirst:
			for _, report := range reports {
				gap, _ := strconv.ParseFloat(report[1], 64)
				longest = max(longest, gap)
			}
			return longest, nil
		}
		lastAlive = asked
	}
}
