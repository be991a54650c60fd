package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// withTakeovers protects the first node of a flat lab alone.
func withTakeovers(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	from, to, err = hosts.StandAlone(ctx, l)
	if err == nil {
		err = from.Node.StartDaemon()
	}
	if err != nil {
		return nil, nil, err
	}
	return from, to, from.Node.AwaitProtected(ctx)
}

// withTakeoversOfAPod gives the pod a process, by which the daemon finds its namespace.
func withTakeoversOfAPod(ctx context.Context, l *lab.Lab) (pod, to *lab.Port, err error) {
	pod, err = hosts.AddPod(ctx, l, l.Nodes[0].Ports[0], "10.0.9.1/16", "bridge")
	if err == nil {
		err = l.StartUntilClose(pod.Node.Namespace, exec.Command("sleep", "infinity"))
	}
	if err == nil {
		_, to, err = withTakeovers(ctx, l)
	}
	return pod, to, err
}

func takeoverFigures() (figures []figure) {
	row := func(kind string, f fault, protect protector, start meter) figure {
		return figure{
			name: kind + ", " + f.name + towardAHostWithoutNicd, unit: " ms", target: noTarget, runs: 5,
			spec: lab.Spec{Topology: lab.Flat}, trial: f.trial(protect, start),
		}
	}
	return []figure{
		row("UDP outage", cut, withTakeovers, udpOutage), row("UDP outage", silent, withTakeovers, udpOutage),
		row("one-way UDP outage", silent, withTakeovers, oneWayOutage),
		row("a macvlan pod's UDP outage", cut, withTakeoversOfAPod, udpOutage),
	}
}

// falseTakeovers counts the changes of cable under a stream that nothing answers, and so is probed all the time.
func (b *bench) falseTakeovers(ctx context.Context, l *lab.Lab) (float64, error) {
	from, to, err := withTakeovers(ctx, l)
	if err != nil {
		return 0, err
	}
	_, err = l.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond, OneWay: true})
	if err := errors.Join(err, lab.Pause(ctx, b.steady)); err != nil {
		return 0, err
	}
	status, err := from.Node.Client().Status(ctx)
	if err != nil {
		return 0, err
	}
	if status.Outside.Moves > 0 {
		fmt.Printf("log of %s:\n%.2000s\n", from.Node.Name, from.Node.Log())
	}
	return float64(status.Outside.Moves), nil
}
