package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const oneMillisecond = "[detect]\nsilence = \"1ms\"\n"

// A load starts traffic on a healthy path. It returns a check that the traffic did what it was meant to, or nil.
type load func(ctx context.Context, l *lab.Lab, from, to *lab.Port) (check func() error, err error)

// steadyFigures look for false moves. All the trials share the machine, so each is under CPU stress too.
func (b *bench) steadyFigures() []figure {
	row := func(name string, spec lab.Spec, start load) figure {
		return figure{name: "false moves, " + name, runs: 1, group: "steady", spec: spec, trial: b.movesUnder(start)}
	}
	figures := []figure{
		row("CPU stress", lab.Spec{}, stressCPU),
		row("CPU stress, silence 1 ms", lab.Spec{Settings: oneMillisecond}, mixedTraffic),
	}
	for _, peer := range []bird{{interval: time.Millisecond}, {interval: 10 * time.Millisecond}} {
		figures = append(figures, figure{
			name: "false moves, CPU stress, " + peer.String(), target: noTarget, runs: 1, group: "steady",
			trial: peer.movesWithin(b.steady),
		})
	}
	return append(figures,
		row("a saturated link", lab.Spec{}, saturate),
		row("bursts in a 5 ms queue", lab.Spec{Nodes: 3}, fillQueue(false)),
		row("bursts in a 5 ms queue, one-way UDP", lab.Spec{Nodes: 3}, fillQueue(true)),
		row("one-way UDP", lab.Spec{}, stream(lab.UDPOptions{Interval: time.Millisecond, OneWay: true})),
		row("an application that pauses", lab.Spec{}, pausingApplication),
		figure{
			name: "false moves, CPU stress" + towardAHostWithoutNicd, runs: 1, group: "steady",
			spec: lab.Spec{Topology: lab.Flat}, trial: b.falseTakeovers,
		},
	)
}

// movesUnder counts the moves of the first two nodes, which are the only ones with a daemon.
func (b *bench) movesUnder(start load) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		if err := protectFirstTwo(ctx, l); err != nil {
			return 0, err
		}
		check, err := start(ctx, l, l.Nodes[0].Ports[0], l.Nodes[1].Ports[0])
		if err == nil {
			err = lab.Pause(ctx, b.steady)
		}
		if err == nil && check != nil {
			err = check()
		}
		moves, movesErr := countMoves(ctx, l.Nodes[:2])
		return moves, errors.Join(err, movesErr)
	}
}

func countMoves(ctx context.Context, nodes []*lab.Node) (moves float64, _ error) {
	for _, node := range nodes {
		status, err := node.Client().Status(ctx)
		if err != nil {
			return 0, err
		}
		moves += float64(status.Moves)
		if status.Moves > 0 {
			fmt.Printf("log of %s:\n%.2000s\n", node.Name, node.Log())
		}
	}
	return moves, nil
}

func stream(options lab.UDPOptions) load {
	return func(_ context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
		_, err := l.StartUDP(from, to, options)
		return nil, err
	}
}

// mixedTraffic is TCP and echoed UDP on one rail, and one-way UDP on the other.
func mixedTraffic(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
	_, echoedErr := l.StartUDP(from, to, lab.UDPOptions{Interval: udpInterval})
	oneWay := lab.UDPOptions{Interval: time.Millisecond, OneWay: true}
	_, oneWayErr := l.StartUDP(to.Node.Ports[1], from.Node.Ports[1], oneWay)
	_, tcpErr := l.StartTCP(ctx, from.Node, to, time.Millisecond)
	return nil, errors.Join(echoedErr, oneWayErr, tcpErr)
}

func stressCPU(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
	stress := exec.Command("stress-ng", "--cpu", "8", "--timeout", "0")
	stress.Dir = l.Dir
	_, err := mixedTraffic(ctx, l, from, to)
	return nil, errors.Join(err, l.StartUntilClose(l.Fabric, stress))
}

// overflows checks that a stream has lost datagrams to a full queue.
func overflows(ctx context.Context, flood *lab.UDPStream) func() error {
	return func() error {
		report, err := flood.Report(ctx)
		if err == nil && report.Lost == 0 {
			return errors.New("the queue never overflowed")
		}
		return err
	}
}

// saturate offers a 50 Mbit/s switch port with a 50 ms queue more than it can carry, by UDP and by TCP both ways.
func saturate(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
	for _, port := range []*lab.Port{from, to} {
		shape := "tc qdisc add dev " + port.SwitchPort() + " root tbf rate 50mbit burst 16k latency 50ms"
		if err := runAll(ctx, l.Fabric, shape); err != nil {
			return nil, err
		}
	}
	if err := startIperfServer(ctx, l, to); err != nil {
		return nil, err
	}
	flood, err := l.StartUDP(from, to, lab.UDPOptions{Interval: 300 * time.Microsecond, Size: 1400, OneWay: true})
	client := exec.Command("iperf3", "--client", to.Address.String(), "--time", "0", "--parallel", "4", "--bidir")
	return overflows(ctx, flood), errors.Join(err, l.StartUntilClose(from.Node.Namespace, client))
}

// fillQueue has a third node overflow the receiver's switch port, which holds 5 ms at 100 Mbit/s,
// with rests between that are long enough for the daemons to forget.
func fillQueue(oneWay bool) load {
	return func(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
		shape := "tc qdisc add dev " + to.SwitchPort() + " root tbf rate 100mbit burst 8k limit 62500"
		if err := runAll(ctx, l.Fabric, shape); err != nil {
			return nil, err
		}
		_, err := l.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond, OneWay: oneWay})
		flood, floodErr := l.StartUDP(l.Nodes[2].Ports[0], to, lab.UDPOptions{
			Interval: 20 * time.Microsecond, Size: 1400, OneWay: true, Burst: 2000, Rest: 3 * time.Second,
		})
		return overflows(ctx, flood), errors.Join(err, floodErr)
	}
}

// pausingApplication starts TCP to a receiver that is stopped half the time, and UDP in bursts.
func pausingApplication(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() error, error) {
	const script = `iperf3 --server --bind "$0" >/dev/null & ` +
		`while sleep 0.7; do kill -STOP $!; sleep 0.7; kill -CONT $!; done`
	server := exec.Command("sh", "-c", script, to.Address.String())
	startErr := l.StartUntilClose(to.Node.Namespace, server)
	if err := errors.Join(startErr, lab.Pause(ctx, 300*time.Millisecond)); err != nil {
		return nil, err
	}
	client := exec.Command("iperf3", "--client", to.Address.String(), "--time", "0", "--bitrate", "100M")
	_, err := l.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond, Burst: 100, Rest: 400 * time.Millisecond})
	return nil, errors.Join(err, l.StartUntilClose(from.Node.Namespace, client))
}

func movesWhileStopped(ctx context.Context, l *lab.Lab) (float64, error) {
	from, to, err := withNicd(ctx, l)
	if err == nil {
		_, err = mixedTraffic(ctx, l, from, to)
	}
	for i := 0; i < len(l.Nodes) && err == nil; i++ {
		daemon := l.Nodes[i].Process()
		err = errors.Join(
			daemon.Signal(syscall.SIGSTOP), lab.Pause(ctx, 3*time.Second),
			daemon.Signal(syscall.SIGCONT), lab.Pause(ctx, time.Second),
		)
	}
	moves, movesErr := countMoves(ctx, l.Nodes)
	return moves, errors.Join(err, movesErr)
}
