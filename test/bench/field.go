package main

import (
	"context"
	"errors"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func fieldFigures() (figures []figure) {
	for _, version := range []string{"IPv4", "IPv6"} {
		spec := lab.Spec{Topology: lab.Routed, IPv6: version == "IPv6"}
		figures = append(figures,
			figure{name: "routed, TCP throughput lost on a detour, " + version, unit: "%", target: 25, spec: spec, trial: detourCost},
			figure{name: "routed, UDP outage, silent, " + version, unit: " ms", target: 10, spec: spec, trial: silent.trial(withNicd, udpOutage)},
			figure{name: "routed, lost in 20 drains and undrains, " + version, spec: spec, trial: lostInSwitches(drainAndUndrain)},
		)
	}
	return append(figures,
		figure{name: "flat, UDP outage, silent", unit: " ms", target: 10, spec: lab.Spec{Topology: lab.Flat}, trial: silent.trial(withNicd, udpOutage)},
		figure{name: "grey, time to leave 10% loss one way", unit: " ms", target: 1000, always: true, trial: timeToLeave(0.1, 0)},
		figure{name: "grey, time to leave 2% loss one way", unit: " ms", target: noTarget, trial: timeToLeave(0.02, 0)},
		figure{name: "grey, time to leave lost large frames", unit: " ms", target: 3000, always: true, trial: timeToLeave(1, 1000)},
	)
}

func timeToLeave(share float64, longerThan int32) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		from, to, err := withNicd(ctx, l)
		if err == nil {
			_, err = l.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond})
		}
		if err := errors.Join(err, lab.Pause(ctx, time.Second), from.Lose(lab.Outbound, share, longerThan)); err != nil {
			return 0, err
		}
		began := time.Now()
		var status api.Status
		err = lab.Await(ctx, func() bool {
			status, _ = from.Node.Client().Status(ctx)
			return status.Moves > 0
		})
		return milliseconds(time.Since(began)), err
	}
}

// makeWireLike has the router segment and checksum in software, and the nodes merge what they receive.
func makeWireLike(ctx context.Context, l *lab.Lab) (err error) {
	for _, node := range l.Nodes {
		for _, port := range node.Ports {
			_, routerErr := runIn(ctx, l.Fabric, "ethtool -K "+port.SwitchPort()+" tx off tso off gso off")
			_, nodeErr := runIn(ctx, node.Namespace, "ethtool -K "+port.Device+" gro on")
			err = errors.Join(err, routerErr, nodeErr)
		}
	}
	return err
}

// detourCost takes the healthy path and the detour in turn, twice each.
func detourCost(ctx context.Context, l *lab.Lab) (float64, error) {
	from, to := l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	if err := errors.Join(makeWireLike(ctx, l), startIperfServer(ctx, l, to), l.Protect(ctx)); err != nil {
		return 0, err
	}
	var rates [2]float64
	for round := range 4 {
		request := []api.SwitchRequest{{Default: api.Ranks{0}}, {Backup: api.Ranks{0}}}[round%2]
		_, switchErr := from.Node.Client().Switch(ctx, request)
		rate, err := throughput(ctx, from, to, "--time 1")
		if err := errors.Join(switchErr, err); err != nil {
			return 0, err
		}
		rates[round%2] += rate
	}
	return 100 * (1 - rates[1]/rates[0]), nil
}
