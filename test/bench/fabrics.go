package main

import (
	"context"
	"errors"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func fabricFigures() (figures []figure) {
	for _, version := range []string{"IPv4", "IPv6"} {
		spec := lab.Spec{Topology: lab.Routed, IPv6: version == "IPv6"}
		figures = append(figures,
			figure{
				name: "routed, UDP outage, silent, " + version, unit: " ms", target: 10,
				spec: spec, trial: silent.trial(withNicd, udpOutage),
			},
			figure{
				name: "routed, lost in 20 drains and undrains, " + version,
				spec: spec, trial: lostInSwitches(drainAndUndrain),
			},
		)
	}
	return append(figures,
		figure{
			name: "flat, UDP outage, silent", unit: " ms", target: 10,
			spec: lab.Spec{Topology: lab.Flat}, trial: silent.trial(withNicd, udpOutage),
		},
		figure{
			name: "grey, time to leave 10% loss one way", unit: " ms", target: 1000, always: true,
			trial: timeToLeave(0.1, 0),
		},
		figure{name: "grey, time to leave 2% loss one way", unit: " ms", target: noTarget, trial: timeToLeave(0.02, 0)},
		figure{
			name: "grey, time to leave lost large frames", unit: " ms", target: 3000, always: true,
			trial: timeToLeave(1, 1000),
		},
	)
}

func timeToLeave(share float64, longerThan int32) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		from, to, err := withNicd(ctx, l)
		if err == nil {
			_, err = l.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond})
		}
		err = errors.Join(err, lab.Pause(ctx, time.Second), from.Lose(lab.Outbound, share, longerThan))
		if err != nil {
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
