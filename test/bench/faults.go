package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/mpi"
)

const udpInterval = 100 * time.Microsecond

type fault struct {
	name      string
	udpTarget float64
	// node is the one whose eth0 is hit. Traffic starts at node 0.
	node        int
	inject      func(*lab.Port) error
	lateCarrier bool
}

func blackhole(directions lab.Direction) func(*lab.Port) error {
	return func(p *lab.Port) error { return p.Blackhole(directions) }
}

var (
	cut      = fault{name: "carrier loss, sender", udpTarget: 1, inject: (*lab.Port).Cut}
	heldBack = fault{name: "carrier loss, event held back", udpTarget: 10, inject: cutAfterAnother, lateCarrier: true}
	outbound = fault{name: "one-way, outbound", udpTarget: 10, inject: blackhole(lab.Outbound)}
	silent   = fault{name: "silent", udpTarget: 10, inject: blackhole(lab.BothWays)}

	faults = []fault{
		cut,
		{name: "carrier loss, receiver", udpTarget: 1, node: 1, inject: (*lab.Port).Cut},
		heldBack,
		{name: "admin down, sender", udpTarget: 1, inject: (*lab.Port).SetDown},
		{name: "admin down, receiver", udpTarget: 1, node: 1, inject: (*lab.Port).SetDown},
		silent,
		outbound,
		{name: "one-way, inbound", udpTarget: 10, inject: blackhole(lab.Inbound)},
	}
)

// cutAfterAnother makes sure that the kernel has just reported a carrier change, and so holds this one back.
func cutAfterAnother(p *lab.Port) error {
	if err := p.Node.SpendCarrierEvent(); err != nil {
		return err
	}
	return p.Cut()
}

// A protector starts the failover method under test, and returns the ends for traffic to use.
type protector func(context.Context, *lab.Lab) (from, to *lab.Port, err error)

func withNicd(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	return l.Nodes[0].Ports[0], l.Nodes[1].Ports[0], l.Protect(ctx)
}

func withDeadDaemons(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	from, to, err = withNicd(ctx, l)
	for _, node := range l.Nodes {
		node.Kill()
	}
	return from, to, err
}

// A meter starts a stream, and returns a function that reads the stream's outage since the last reading.
type meter func(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() (time.Duration, error), error)

var (
	udpOutage    = udpOutageEvery(udpInterval)
	oneWayOutage = udpOutageOf(lab.UDPOptions{Interval: udpInterval, OneWay: true})
)

func udpOutageEvery(interval time.Duration) meter {
	return udpOutageOf(lab.UDPOptions{Interval: interval})
}

func udpOutageOf(options lab.UDPOptions) meter {
	return func(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() (time.Duration, error), error) {
		stream, err := l.StartUDP(from, to, options)
		return func() (time.Duration, error) {
			report, err := stream.Report(ctx)
			return report.Outage, err
		}, err
	}
}

func tcpStall(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() (time.Duration, error), error) {
	stream, err := l.StartTCP(ctx, from.Node, to, 0)
	return func() (time.Duration, error) {
		// A stream that never recovers is a result too.
		const never = 10 * time.Second
		patient, cancel := context.WithTimeout(ctx, never)
		defer cancel()
		stall, err := stream.Report(patient)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return never, nil
		}
		return stall, err
	}, err
}

func (f fault) trial(protect protector, start meter) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		if err := l.AddQueues(); err != nil {
			return 0, err
		}
		from, to, err := protect(ctx, l)
		if err != nil {
			return 0, err
		}
		read, err := start(ctx, l, from, to)
		if err != nil {
			return 0, err
		}
		err = inOrder(
			func() error { return l.Nodes[f.node].Ports[0].Blackhole(lab.Neither) },
			func() error { return lab.Pause(ctx, 50*time.Millisecond) },
			func() error { _, err := read(); return err },
			// The fault falls at any phase of any timer.
			func() error { return lab.Pause(ctx, rand.N(50*time.Millisecond)) },
			func() error { return f.inject(l.Nodes[f.node].Ports[0]) },
			func() error { return lab.Pause(ctx, 20*time.Millisecond) },
		)
		if err != nil {
			return 0, err
		}
		outage, err := read()
		return milliseconds(outage), err
	}
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) faultFigures() (figures []figure) {
	for _, f := range faults {
		v4, v6 := lab.Spec{LateCarrier: f.lateCarrier}, lab.Spec{LateCarrier: f.lateCarrier, IPv6: true}
		udp, tcp := f.trial(withNicd, udpOutage), f.trial(withNicd, tcpStall)
		figures = append(figures,
			figure{name: "UDP outage, IPv4, " + f.name, unit: " ms", target: f.udpTarget, spec: v4, trial: udp},
			figure{name: "UDP outage, IPv6, " + f.name, unit: " ms", target: f.udpTarget, spec: v6, trial: udp},
			figure{
				name: "TCP stall, IPv4, " + f.name, unit: " ms", target: 50, always: true, runs: b.faults,
				spec: v4, trial: tcp,
			},
			figure{name: "TCP stall, IPv6, " + f.name, unit: " ms", target: 35, spec: v6, trial: tcp},
		)
	}
	for _, f := range []fault{cut, silent} {
		figures = append(figures, figure{
			name: "slowest MPI round, " + f.name, unit: " ms", target: 250, always: true,
			spec: lab.Spec{Nodes: 3}, trial: f.mpiTrial,
		})
	}
	return figures
}

func (f fault) mpiTrial(ctx context.Context, l *lab.Lab) (float64, error) {
	var job *mpi.Job
	startJob := func(ctx context.Context, l *lab.Lab, _, _ *lab.Port) (_ func() (time.Duration, error), err error) {
		job, err = mpi.Start(ctx, l)
		return func() (time.Duration, error) { return job.Advance(ctx) }, err
	}
	slowest, err := f.trial(withNicd, startJob)(ctx, l)
	if err != nil {
		return 0, err
	}
	return slowest, job.Finish()
}
