package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/crowd"
)

func (b *bench) scaleFigures() []figure {
	const rails = 8
	growth := func(peers int, topology lab.Topology) figure {
		name, links := fmt.Sprintf("scale, %d peers on %d rails", peers, rails), peers*rails
		if topology == lab.Flat {
			name, links = fmt.Sprintf("scale, %d peers with %d ports, flat", peers, rails), links*rails
		}
		f := figure{name: name, runs: min(b.runs, 5), spec: lab.Spec{Rails: rails, Topology: topology}, survey: withCrowd(peers), rows: []figure{
			{name: fmt.Sprintf("%s (%d links): protected after", name, links), unit: " s", target: 10},
			{name: "    CPU, idle", unit: "%", target: 5},
			{name: "    packets sent a second, idle", target: noTarget},
			{name: "    nicd status", unit: " ms", target: 200},
			{name: "    cable pulled: last datagram lost after", unit: " ms", target: 2},
			{name: "    cable pulled: last notice out after", unit: " ms", target: 20},
			{name: "    memory at most", unit: " MiB", target: 100},
		}}
		for i := range f.rows {
			if peers != 1024 {
				f.rows[i].target, f.runs = noTarget, 1
			}
		}
		return f
	}
	return []figure{
		{name: "scale, 32 daemons", runs: min(b.runs, 5), spec: lab.Spec{Nodes: 32}, survey: withManyDaemons, rows: []figure{
			{name: "scale, 32 daemons: the busiest one's CPU, idle", unit: "%", target: 1},
			{name: "    cable pulled: the longest outage of any peer", unit: " ms", target: 10},
		}},
		growth(100, lab.Switched), growth(1024, lab.Switched), growth(10000, lab.Switched), growth(100, lab.Flat), growth(1000, lab.Flat),
	}
}

// withManyDaemons has every other node send to the first, whose cable is then pulled.
func withManyDaemons(ctx context.Context, l *lab.Lab) ([]float64, error) {
	if err := errors.Join(l.Protect(ctx), lab.Pause(ctx, 3*time.Second)); err != nil {
		return nil, err
	}
	shares, err := cpuShares(ctx, 10*time.Second, l.Nodes...)
	victim := l.Nodes[0].Ports[0]
	var streams []*lab.UDPStream
	for _, node := range l.Nodes[1:] {
		stream, startErr := l.StartUDP(node.Ports[0], victim, lab.UDPOptions{Interval: time.Millisecond})
		streams, err = append(streams, stream), errors.Join(err, startErr)
	}
	if err := errors.Join(err, lab.Pause(ctx, time.Second), cutAtOnce(victim), lab.Pause(ctx, time.Second)); err != nil {
		return nil, err
	}
	var longest time.Duration
	for _, stream := range streams {
		report, reportErr := stream.Report(ctx)
		longest, err = max(longest, report.Outage), errors.Join(err, reportErr)
	}
	return []float64{slices.Max(shares), milliseconds(longest)}, err
}

func withCrowd(peers int) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		node := l.Nodes[0]
		others, err := crowd.Gather(l, peers)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if err := errors.Join(node.StartDaemon(), node.AwaitProtected(ctx)); err != nil {
			return nil, err
		}
		startUp := time.Since(began)
		cpu, packets, idleErr := idleCost(ctx, node, others.Links())

		began = time.Now()
		statusErr := exec.CommandContext(ctx, l.Binary, "status", "--run-dir", node.RunDir()).Run()
		status := time.Since(began)

		outage, notices, cutErr := pullCable(ctx, l, others, peers)
		memory, memoryErr := peakMemory(node)
		return []float64{startUp.Seconds(), cpu, packets, milliseconds(status), milliseconds(outage), milliseconds(notices), memory},
			errors.Join(idleErr, statusErr, cutErr, memoryErr)
	}
}

func idleCost(ctx context.Context, node *lab.Node, links int) (cpu, packetsPerSecond float64, err error) {
	// The first round of routine probes is not like the rest, and a round takes a millisecond for each link.
	const period = 15 * time.Second
	settle := 2*time.Second + time.Duration(links)*time.Millisecond
	count := func(sign float64) {
		for _, port := range node.Ports {
			sent, sentErr := port.Sent()
			packetsPerSecond, err = packetsPerSecond+sign*float64(sent)/period.Seconds(), errors.Join(err, sentErr)
		}
	}
	err = lab.Pause(ctx, settle)
	count(-1)
	shares, cpuErr := cpuShares(ctx, period, node)
	count(1)
	return shares[0], packetsPerSecond, errors.Join(err, cpuErr)
}

// pullCable times both from just before the request that pulls it.
func pullCable(ctx context.Context, l *lab.Lab, others *crowd.Crowd, peers int) (outage, notices time.Duration, _ error) {
	traffic, err := others.StartTraffic()
	if err != nil {
		return 0, 0, err
	}
	if err := errors.Join(traffic.AwaitAway(ctx, false), lab.Pause(ctx, 500*time.Millisecond)); err != nil {
		return 0, 0, err
	}
	began := time.Now()
	err = errors.Join(l.Nodes[0].Ports[0].Cut(), lab.Pause(ctx, time.Second), lab.Await(ctx, func() bool { return len(others.Notices()) == peers }))
	if l.Topology != lab.Flat { // where all rails are one
		err = errors.Join(err, traffic.AwaitAway(ctx, true))
	}
	if err != nil {
		return 0, 0, err
	}
	return traffic.Outage(began), others.Notices()[peers-1].Sub(began), nil
}
