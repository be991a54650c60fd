package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

func runIn(ctx context.Context, in *lab.Namespace, line string) ([]byte, error) {
	var output bytes.Buffer
	words := strings.Fields(line)
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Stdout, command.Stderr = &output, &output
	if err := in.Start(command); err != nil {
		return nil, err
	}
	if err := command.Wait(); err != nil {
		return nil, fmt.Errorf("%s: %w: %s", line, err, &output)
	}
	return output.Bytes(), nil
}

func runAll(ctx context.Context, in *lab.Namespace, lines ...string) error {
	for _, line := range lines {
		if _, err := runIn(ctx, in, line); err != nil {
			return err
		}
	}
	return nil
}

// startIperfServer leaves the node's other addresses to other servers.
func startIperfServer(ctx context.Context, l *lab.Lab, at *lab.Port) error {
	server := exec.Command("iperf3", "--server", "--bind", at.Address.String())
	return errors.Join(l.StartUntilClose(at.Node.Namespace, server), lab.Pause(ctx, 100*time.Millisecond))
}

// throughput runs iperf3 with some flags, and returns bits a second.
func throughput(ctx context.Context, from, to *lab.Port, flags string) (float64, error) {
	time.Sleep(20 * time.Millisecond) // for the server to listen again
	output, err := runIn(ctx, from.Node.Namespace, fmt.Sprintf("iperf3 --json --client %s %s", to.Address, flags))
	var report struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	err = errors.Join(err, json.Unmarshal(output, &report))
	return report.End.Received.Rate, err
}

// cpuShares returns the percentage of a core that each node's daemon takes over a period.
func cpuShares(ctx context.Context, period time.Duration, nodes ...*lab.Node) (shares series, err error) {
	shares = make(series, len(nodes))
	add := func(sign float64) {
		for i, node := range nodes {
			// A process's CPU clock is exact, unlike /proc.
			const schedulerClock = 2
			var used unix.Timespec
			err = errors.Join(err, unix.ClockGettime(int32(^node.Process().Pid<<3|schedulerClock), &used))
			shares[i] += sign * 100 * float64(used.Nano()) / float64(period)
		}
	}
	add(-1)
	pauseErr := lab.Pause(ctx, period)
	add(1)
	return shares, errors.Join(err, pauseErr)
}

// peakMemory returns the most that a node's daemon has had resident, in MiB.
func peakMemory(node *lab.Node) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.Process().Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, scanErr := fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024, errors.Join(err, scanErr)
}

// cutAtOnce pulls a cable from a thread that no daemon can preempt. If the thread were preempted halfway, the port
// would drop every frame and keep its carrier.
func cutAtOnce(port *lab.Port) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	realTime := &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 2, Flags: unix.SCHED_FLAG_RESET_ON_FORK}
	if err := unix.SchedSetAttr(0, realTime, 0); err != nil {
		return err
	}
	return errors.Join(port.Cut(), unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0))
}
