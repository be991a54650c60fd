package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/crowd"
)

func (b *bench) scaleFigures() []figure {
	const rails = 8
	growth := func(peers int, topology lab.Topology) []figure {
		name := fmt.Sprintf("scale, %d peers on %d rails", peers, rails)
		links := peers * rails
		if topology == lab.Flat {
			name = fmt.Sprintf("scale, %d peers with %d ports, flat", peers, rails)
			links *= rails
		}
		spec := lab.Spec{Rails: rails, Topology: topology}
		runs := 1
		target := func(float64) float64 { return noTarget }
		if peers == 1024 {
			runs = min(b.runs, 5)
			target = func(target float64) float64 { return target }
		}
		rows := []figure{
			{name: fmt.Sprintf("%s (%d links): protected after", name, links), unit: " s", target: target(10)},
			{name: "    nicd status", unit: " ms", target: target(200)},
			{name: "    nicd status --json", unit: " ms", target: target(200)},
			{name: "    cable pulled: last datagram lost after", unit: " ms", target: target(2)},
			{name: "    cable pulled: last update sent after", unit: " ms", target: target(20)},
			{name: "    memory at most", unit: " MiB", target: target(100)},
			{name: "    repaired: all links home after", unit: " s", target: noTarget},
			{name: "    port silent: last datagram lost after", unit: " ms", target: target(10)},
		}
		if peers == 10000 {
			rows[0].target = 30
			rows[6].target = 60
		}
		return []figure{
			{name: name + ", in faults", runs: runs, spec: spec, survey: withCrowd(peers, inFaults), rows: rows},
			{name: name + ", idle", runs: 1, spec: spec, survey: withCrowd(peers, atRest), rows: []figure{
				{name: "    CPU, idle", unit: "%", target: target(5)},
				{name: "    packets sent a second, idle", target: noTarget},
			}},
		}
	}
	manyDaemons := figure{
		name: "scale, 32 daemons", runs: min(b.runs, 5), spec: lab.Spec{Nodes: 32}, survey: withManyDaemons,
		rows: []figure{
			{name: "scale, 32 daemons: the busiest one's CPU, idle", unit: "%", target: 1},
			{name: "    cable pulled: the longest outage of any peer", unit: " ms", target: 10},
		},
	}
	return slices.Concat([]figure{manyDaemons},
		growth(100, lab.Switched), growth(1024, lab.Switched), growth(10000, lab.Switched),
		growth(25, lab.Flat), growth(100, lab.Flat))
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
		streams = append(streams, stream)
		err = errors.Join(err, startErr)
	}
	err = errors.Join(err, lab.Pause(ctx, time.Second), cutAtOnce(victim), lab.Pause(ctx, time.Second))
	if err != nil {
		return nil, err
	}
	var longest time.Duration
	for _, stream := range streams {
		report, reportErr := stream.Report(ctx)
		longest = max(longest, report.Outage)
		err = errors.Join(err, reportErr)
	}
	return []float64{slices.Max(shares), milliseconds(longest)}, err
}

// A crowded is a lab whose first node is protected toward a crowd.
type crowded struct {
	*lab.Lab
	others  *crowd.Crowd
	peers   int
	startUp time.Duration
}

func withCrowd(peers int, take func(context.Context, crowded) ([]float64, error)) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		others, err := crowd.Gather(l, peers)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		// A large status takes a second, and "nicd wait" rests between two. So first watch the peer that is met last.
		node := l.Nodes[0]
		err = errors.Join(node.StartDaemon(), awaitPeer(ctx, node, crowd.Name(peers-1)), node.AwaitProtected(ctx))
		if err != nil {
			return nil, err
		}
		return take(ctx, crowded{l, others, peers, time.Since(began)})
	}
}

// awaitPeer waits until a node's links to one peer are protected.
func awaitPeer(ctx context.Context, node *lab.Node, peer string) error {
	isUnprotected := func(link api.ExplainedLink) bool { return !link.Protected }
	return lab.Await(ctx, func() bool {
		explanation, _ := node.Client().Explain(ctx, peer)
		if len(explanation.Links) > 0 && !slices.ContainsFunc(explanation.Links, isUnprotected) {
			return true
		}
		time.Sleep(20 * time.Millisecond)
		return false
	})
}

// atRest waits out the first poll interval, which is not typical. It then measures over one proof interval, or most of
// one.
func atRest(ctx context.Context, c crowded) ([]float64, error) {
	node := c.Nodes[0]
	pollInterval := max(time.Duration(c.others.Links())*time.Millisecond, 3*time.Second)
	period := min(10*pollInterval, 80*time.Second)
	packets := 0.0
	err := lab.Pause(ctx, pollInterval)
	count := func(sign float64) {
		for _, port := range node.Ports {
			sent, sentErr := port.Sent()
			packets += sign * float64(sent)
			err = errors.Join(err, sentErr)
		}
	}
	count(-1)
	shares, cpuErr := cpuShares(ctx, period, node)
	count(1)
	return append(shares, packets/period.Seconds()), errors.Join(err, cpuErr)
}

// inFaults times each fault from just before the request that makes it.
func inFaults(ctx context.Context, c crowded) ([]float64, error) {
	node, port := c.Nodes[0], c.Nodes[0].Ports[0]
	time.Sleep(2 * time.Second) // for the last routes to be written
	var statusErr error
	timeStatus := func(flag string) float64 {
		began := time.Now()
		command := exec.CommandContext(ctx, c.Binary, "status", flag, "--run-dir", node.RunDir())
		statusErr = errors.Join(statusErr, command.Run())
		return milliseconds(time.Since(began))
	}
	status, statusJSON := timeStatus("--json=false"), timeStatus("--json")
	var began time.Time
	traffic, err := c.others.StartTraffic()
	if err := errors.Join(statusErr, err, port.Blackhole(lab.Neither)); err != nil {
		return nil, err
	}
	suffer := func(fault func() error) (time.Duration, error) {
		settled := errors.Join(traffic.AwaitAway(ctx, false), lab.Pause(ctx, 2*time.Second))
		began = time.Now()
		err := errors.Join(settled, fault(), lab.Pause(ctx, 2*time.Second), traffic.AwaitRecovery(ctx))
		return traffic.Outage(began), err
	}
	pulled, err := suffer(port.Cut)
	allUpdated := func() bool { return len(c.others.Notices()) == c.peers }
	if err := errors.Join(err, lab.Await(ctx, allUpdated)); err != nil {
		return nil, err
	}
	notices := c.others.Notices()[c.peers-1].Sub(began)
	values := []float64{c.startUp.Seconds(), status, statusJSON, milliseconds(pulled), milliseconds(notices)}
	began = time.Now()
	repairErr := errors.Join(port.Plug(), traffic.AwaitAway(ctx, false))
	repaired := time.Since(began)
	repairErr = errors.Join(repairErr, c.AwaitHome(ctx))
	// On a flat fabric a detour ends at the peer's same port, so only the status shows where the links are.
	if c.Topology == lab.Flat {
		repaired = time.Since(began)
	}
	silent, silentErr := suffer(func() error { return port.Blackhole(lab.BothWays) })
	memory, memoryErr := peakMemory(node)
	values = append(values, memory, repaired.Seconds(), milliseconds(silent))
	return values, errors.Join(repairErr, silentErr, memoryErr)
}
