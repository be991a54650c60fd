package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

func costFigures() []figure {
	cpu := func(name string, target float64, traffic load) figure {
		return figure{name: "cost, " + name, runs: 3, survey: daemonCost(traffic), rows: []figure{
			{name: "cost, daemon's CPU, " + name, unit: "%", target: target},
			{name: "    its memory at most", unit: " MiB", target: 32},
		}}
	}
	healthy := func(name string, target float64, compare comparison) figure {
		return figure{name: "cost, " + name, target: target, floor: true, interval: true, trial: besideATwin(compare)}
	}
	return []figure{
		healthy("TCP throughput against none, iperf3", 0.98, byIperf("--bytes 300M")),
		healthy("TCP throughput against none, 8 flows", 0.98, byIperf("--bytes 300M --parallel 8")),
		healthy("small packets against none", 0.95, byIperf("--udp --bitrate 0 --length 64 --blockcount 20000")),
		healthy("TCP throughput against none, lasting flows", 0.98, byLastingFlows),
		{name: "cost, BPF", runs: 3, survey: goBenchmark("bpf", "Programs", 2), rows: []figure{
			{name: "cost, BPF, a packet going out", unit: " ns", target: 60},
			{name: "cost, BPF, a packet coming in", unit: " ns", target: 60},
		}},
		{name: "cost, status", runs: 3, survey: goBenchmark("internal/failover", "Status", 1), rows: []figure{
			{name: "cost, longest part of a status, 1024 peers", unit: " ns", target: 1e6},
		}},
		cpu("idle", 0.2, nil),
		cpu("echoed UDP", 1, stream(lab.UDPOptions{Interval: udpInterval})),
		cpu("one-way UDP", 1, stream(lab.UDPOptions{Interval: udpInterval, OneWay: true})),
	}
}

func daemonCost(traffic load) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		from, to, err := withNicd(ctx, l)
		if err == nil && traffic != nil {
			_, err = traffic(ctx, l, from, to)
		}
		if err != nil {
			return nil, err
		}
		shares, err := cpuShares(ctx, 10*time.Second, from.Node)
		memory, memoryErr := peakMemory(from.Node)
		return append(shares, memory), errors.Join(err, memoryErr)
	}
}

// goBenchmark runs a package's own benchmark, which can use unexported code, and returns each result in nanoseconds.
func goBenchmark(dir, name string, results int) survey {
	return func(ctx context.Context, _ *lab.Lab) (costs []float64, _ error) {
		path := "github.com/nicd/nicd/" + dir
		output, err := exec.CommandContext(ctx, "go", "test", "-run", "^$", "-bench", name, path).CombinedOutput()
		for _, match := range regexp.MustCompile(`([\d.]+) ns/op`).FindAllSubmatch(output, -1) {
			cost, _ := strconv.ParseFloat(string(match[1]), 64)
			costs = append(costs, cost)
		}
		if err != nil || len(costs) != results {
			return nil, errors.Join(err, fmt.Errorf("go test: %s", output))
		}
		return costs, nil
	}
}
