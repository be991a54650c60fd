package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/lab"
)

// A congestion prepares a lab's switches, and starts any other traffic. Node c is a third party without nicd.
type congestion func(context.Context, *lab.Lab) error

// congestionFigures compare a TCP flow on each rail with the same flows in a twin lab without nicd. Both labs run at
// the same time. So do all kinds of congestion, since their rates are low.
func (b *bench) congestionFigures() (figures []figure) {
	for _, c := range []struct {
		name    string
		flags   string
		congest congestion
	}{
		{"20 ms bursts", "--bitrate 80M", bursts(20 * time.Millisecond)},
		{"50 ms bursts", "--bitrate 80M", bursts(50 * time.Millisecond)},
		{"incast", "", incast},
		{"a policer", "", police},
		{"a shallow queue", "", shapeReceiver("limit 6k")},
	} {
		name := "congestion, " + c.name
		figures = append(figures, figure{
			name: name, runs: 1, group: "congestion", spec: lab.Spec{Nodes: 3},
			survey: b.underCongestion(c.congest, c.flags),
			rows: []figure{
				{name: name + ", moves"},
				{name: "    throughput against none", target: 0.95, floor: true},
			},
		})
	}
	return append(figures,
		figure{
			name: "congestion, needless repairs", runs: 1, spec: lab.Spec{Nodes: 3}, survey: needlessRepairs,
			rows: []figure{
				{name: "congestion, datagrams lost in needless repairs"},
				{name: "    reordered, for each repair", target: noTarget},
			},
		},
		figure{name: "dead trunk member, TCP stall", unit: " ms", target: 1000, trial: stallOnDeadMember},
		figure{name: "dead trunk member, time to move", unit: " ms", target: 1000, trial: moveOffDeadMember},
	)
}

// shapeReceiver limits b's switch ports to 100 Mbit/s. The queue is given as arguments of tbf.
func shapeReceiver(queue string) congestion {
	return func(ctx context.Context, l *lab.Lab) (err error) {
		for _, port := range l.Nodes[1].Ports {
			line := fmt.Sprintf("tc qdisc add dev %s root tbf rate 100mbit burst 16k %s", port.SwitchPort(), queue)
			err = errors.Join(err, runAll(ctx, l.Fabric, line))
		}
		return err
	}
}

// bursts has c add to the queue before b's first port every 2 s. The queue is deep enough to lose nothing.
func bursts(length time.Duration) congestion {
	return func(ctx context.Context, l *lab.Lab) error {
		const size, eachTakes = 1400, 115 * time.Microsecond
		options := lab.UDPOptions{
			Interval: time.Microsecond, Size: size, OneWay: true, Burst: int(length / eachTakes), Rest: 2 * time.Second,
		}
		if err := shapeReceiver("limit 8m")(ctx, l); err != nil {
			return err
		}
		_, err := l.StartUDP(l.Nodes[2].Ports[0], l.Nodes[1].Ports[0], options)
		return err
	}
}

// incast has eight of c's senders overflow a 5 ms queue before b's first port, ten times a second.
func incast(ctx context.Context, l *lab.Lab) error {
	err := shapeReceiver("limit 62500")(ctx, l)
	options := lab.UDPOptions{
		Interval: time.Microsecond, Size: 1400, OneWay: true, Burst: 16, Rest: 100 * time.Millisecond,
	}
	for range 8 {
		_, startErr := l.StartUDP(l.Nodes[2].Ports[0], l.Nodes[1].Ports[0], options)
		err = errors.Join(err, startErr)
	}
	return err
}

// dropAtSwitch drops the frames from a port that match an nft expression.
func dropAtSwitch(ctx context.Context, l *lab.Lab, from *lab.Port, words string) error {
	const script = `nft 'table netdev faults { chain %s {
		type filter hook ingress device "%s" priority 0; %s drop; }; }'`
	_, err := l.Fabric.Shell(ctx, fmt.Sprintf(script, from.Device, from.SwitchPort(), words))
	return err
}

// police holds each of a's ports to 100 Mbit/s, with no queue. The policer sees single frames, as a switch's does.
func police(ctx context.Context, l *lab.Lab) (err error) {
	for _, port := range l.Nodes[0].Ports {
		err = errors.Join(err, runAll(ctx, port.Node.Namespace, "ethtool --offload "+port.Device+" tso off"),
			dropAtSwitch(ctx, l, port, "limit rate over 12500 kbytes/second"))
	}
	return err
}

// protectFirstTwo leaves any further node out of the cluster.
func protectFirstTwo(ctx context.Context, l *lab.Lab) error {
	all := l.Nodes
	l.Nodes = all[:2]
	defer func() { l.Nodes = all }()
	if err := l.WriteConfig(l.Config()); err != nil {
		return err
	}
	return l.Protect(ctx)
}

func (b *bench) underCongestion(congest congestion, flags string) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		bare, err := lab.New(l.Spec)
		if err != nil {
			return nil, err
		}
		defer bare.Close()
		if err := errors.Join(protectFirstTwo(ctx, l), congest(ctx, l), congest(ctx, bare)); err != nil {
			return nil, err
		}
		var rates [2][2]float64 // by lab and rail
		var flows errgroup.Group
		for i, in := range []*lab.Lab{l, bare} {
			for rail, to := range in.Nodes[1].Ports {
				if err := startIperfServer(ctx, in, to); err != nil {
					return nil, err
				}
				flows.Go(func() (err error) {
					flags := fmt.Sprintf("--time %.0f --interval 0 %s", b.steady.Seconds(), flags)
					rates[i][rail], err = throughput(ctx, in.Nodes[0].Ports[rail], to, flags)
					return err
				})
			}
		}
		err = flows.Wait()
		moves, movesErr := countMoves(ctx, l.Nodes[:2])
		return []float64{moves, (rates[0][0] + rates[0][1]) / (rates[1][0] + rates[1][1])}, errors.Join(err, movesErr)
	}
}

// needlessRepairs fails if a datagram arrives twice.
func needlessRepairs(ctx context.Context, l *lab.Lab) ([]float64, error) {
	if err := errors.Join(protectFirstTwo(ctx, l), bursts(20*time.Millisecond)(ctx, l)); err != nil {
		return nil, err
	}
	options := lab.UDPOptions{Interval: udpInterval, OneWay: true}
	stream, err := l.StartUDP(l.Nodes[0].Ports[0], l.Nodes[1].Ports[0], options)
	if err := errors.Join(err, lab.Pause(ctx, 20*time.Second)); err != nil {
		return nil, err
	}
	report, err := stream.Report(ctx)
	status, statusErr := l.Nodes[0].Client().Status(ctx)
	reordered := float64(report.Reordered) / float64(max(status.Repairs, 1))
	return []float64{float64(report.Lost), reordered}, errors.Join(err, report.Err, statusErr)
}

// killMember starts a stream that keeps the path alive, and a TCP flow. It then drops a quarter of the source ports,
// and with them that flow.
func killMember(ctx context.Context, l *lab.Lab) (*lab.TCPStream, error) {
	const sourcePort = 30000
	from, to, err := withNicd(ctx, l)
	if err != nil {
		return nil, err
	}
	stream, err := l.StartTCPFrom(ctx, from.Node, &net.TCPAddr{Port: sourcePort}, to, 0)
	if err != nil {
		return nil, err
	}
	_, err = l.StartTCPFrom(ctx, from.Node, &net.TCPAddr{Port: sourcePort + 1}, to, time.Millisecond)
	_, reportErr := stream.Report(ctx)
	dropErr := dropAtSwitch(ctx, l, from, "meta l4proto { tcp, udp } th sport & 3 == 0")
	return stream, errors.Join(err, reportErr, dropErr)
}

func stallOnDeadMember(ctx context.Context, l *lab.Lab) (float64, error) {
	stream, err := killMember(ctx, l)
	if err := errors.Join(err, lab.Pause(ctx, time.Second)); err != nil {
		return 0, err
	}
	stall, err := stream.Report(ctx)
	return milliseconds(stall), err
}

func moveOffDeadMember(ctx context.Context, l *lab.Lab) (float64, error) {
	if _, err := killMember(ctx, l); err != nil {
		return 0, err
	}
	began := time.Now()
	err := lab.Await(ctx, func() bool {
		status, err := l.Nodes[0].Client().Status(ctx)
		return err == nil && status.Moves > 0
	})
	return milliseconds(time.Since(began)), err
}
