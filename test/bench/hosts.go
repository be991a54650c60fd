package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

func hostFigures() []figure { return append(hostStallFigures(), detourFigures()...) }

func hostStallFigures() (figures []figure) {
	routed := lab.Spec{Topology: lab.Routed}
	for _, host := range []struct {
		setup   hosts.Setup
		variant string
		spec    lab.Spec
	}{
		{setup: hosts.BoundToDevice},
		{setup: hosts.Masquerade},
		{setup: hosts.Firewall},
		{hosts.ReversePathFilter, ", IPv6", lab.Spec{IPv6: true}},
		{setup: hosts.LateSourceRule},
		{setup: hosts.Containers},
		{hosts.Containers, ", routed", routed},
		{setup: hosts.Pods},
		{hosts.Pods, ", routed", routed},
		{setup: hosts.SecondAddresses},
		{setup: hosts.Overlay},
	} {
		for _, f := range []fault{{name: "cut", inject: cut.inject}, silent} {
			figures = append(figures, figure{
				name:   fmt.Sprintf("hosts, TCP stall, %s%s, %s", host.setup.Name, host.variant, f.name),
				unit:   " ms",
				target: 20,
				spec:   host.spec,
				trial:  stallOnHosts(f, host.setup),
			})
		}
	}
	for _, size := range []int{1452, 1472} { // the largest with room for IP in IP, and the largest of all
		figures = append(figures, figure{
			name:   fmt.Sprintf("hosts, UDP outage, routed pods, %d bytes, silent", size),
			unit:   " ms",
			target: silent.udpTarget,
			spec:   routed,
			trial:  outageBetweenPods(size),
		})
	}
	return figures
}

// portsOf lets a flow's ends stand in for ports, since streams and iperf3 need only a namespace and an address.
func portsOf(flow hosts.Flow) (from, to *lab.Port) {
	from = &lab.Port{Node: &lab.Node{Namespace: flow.Client.In}}
	to = &lab.Port{Node: &lab.Node{Namespace: flow.Server.In}, Address: flow.To.Addr()}
	return from, to
}

func outageBetweenPods(size int) trial {
	protect := func(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
		site := hosts.New(ctx, l)
		if err := site.Protect(hosts.Pods); err != nil {
			return nil, nil, err
		}
		from, to = portsOf(site.Flows[0])
		return from, to, nil
	}
	options := lab.UDPOptions{Interval: udpInterval, Unbound: true, Size: size}
	return silent.trial(protect, udpOutageOf(options))
}

// stallOnHosts measures a set-up's first flow.
func stallOnHosts(f fault, setup hosts.Setup) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		site := hosts.New(ctx, l)
		protect := func(context.Context, *lab.Lab) (_, _ *lab.Port, _ error) { return nil, nil, site.Protect(setup) }
		start := func(ctx context.Context, l *lab.Lab, _, _ *lab.Port) (func() (time.Duration, error), error) {
			service, err := hosts.Serve(l, site.Flows[0])
			if err != nil {
				return nil, err
			}
			connection, err := service.Connect(ctx)
			if err != nil {
				return nil, err
			}
			stream := l.StartTCPOver(connection.TCPConn, 0)
			return func() (time.Duration, error) { return longestStall(ctx, stream) }, nil
		}
		return f.trial(protect, start)(ctx, l)
	}
}

// longestStall counts a stream that breaks, or never recovers, as a stall of ten seconds.
func longestStall(ctx context.Context, stream *lab.TCPStream) (time.Duration, error) {
	const never = 10 * time.Second
	patient, cancel := context.WithTimeout(ctx, never)
	defer cancel()
	stall, err := stream.Report(patient)
	if err != nil {
		return never, ctx.Err()
	}
	return stall, nil
}

func detourFigures() []figure {
	share := func(name string, target float64, spec lab.Spec, setups ...hosts.Setup) figure {
		return figure{
			name:   "detour, share of TCP throughput, " + name,
			target: target,
			floor:  true,
			spec:   spec,
			trial:  detourShare(setups),
		}
	}
	routed := lab.Spec{Topology: lab.Routed}
	routed6 := lab.Spec{Topology: lab.Routed, IPv6: true}
	return []figure{
		share("rails", 0.9, lab.Spec{}, hosts.Plain, hosts.WireLike),
		share("routed, IPv4", 0.8, routed, hosts.Plain, hosts.WireLike),
		share("routed, IPv6", 0.8, routed6, hosts.Plain, hosts.WireLike),
		share("routed, VXLAN", 0.8, routed, hosts.Overlay, hosts.WireLike),
		// A router that segments in software would hide what BIG TCP gains.
		share("routed, BIG TCP, IPv4", 0.8, routed, hosts.Plain, hosts.BigTCP),
		share("routed, BIG TCP, IPv6", 0.8, routed6, hosts.Plain, hosts.BigTCP),
		share("routed, prefixes", 0.8, routed, hosts.Pods, hosts.WireLike),
		share("routed, VXLAN between prefixes", 0.8, routed, hosts.LoopbackOverlay, hosts.WireLike),
	}
}

// detourShare runs the first flow of some set-ups at home and on a drain in turn, and divides the rates.
func detourShare(setups []hosts.Setup) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		site := hosts.New(ctx, l)
		if err := site.Protect(setups...); err != nil {
			return 0, err
		}
		from, to := portsOf(site.Flows[0])
		if err := startIperfServer(ctx, l, to); err != nil {
			return 0, err
		}
		rates := map[bool]float64{}
		// In this order, a steady drift of the machine's speed cancels out.
		for _, drained := range []bool{false, true, true, false} {
			request := api.SwitchRequest{Undrain: []string{"a/eth0"}}
			if drained {
				request = api.SwitchRequest{Drain: []string{"a/eth0"}}
			}
			if _, err := l.Nodes[0].Client().Switch(ctx, request); err != nil {
				return 0, err
			}
			rate, err := throughput(ctx, from, to, "--time 1")
			if err != nil {
				return 0, err
			}
			rates[drained] += rate
		}
		return rates[true] / rates[false], nil
	}
}
