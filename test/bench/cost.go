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
	return []figure{
		{name: "cost, TCP throughput against none, iperf3", target: 0.97, floor: true, interval: true, trial: besideATwin(byIperf)},
		{name: "cost, TCP throughput against none, lasting flows", target: 0.97, floor: true, interval: true, trial: besideATwin(byLastingFlows)},
		{name: "cost, BPF", runs: 3, survey: programCost, rows: []figure{
			{name: "cost, BPF, a packet going out", unit: " ns", target: 100},
			{name: "cost, BPF, a packet coming in", unit: " ns", target: 100},
		}},
		cpu("idle", 0.5, nil),
		cpu("echoed UDP", 3, stream(lab.UDPOptions{Interval: udpInterval})),
		cpu("one-way UDP", 3, stream(lab.UDPOptions{Interval: udpInterval, OneWay: true})),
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

// programCost runs the bpf package's own benchmark, which alone can reach the programs.
func programCost(ctx context.Context, _ *lab.Lab) (costs []float64, _ error) {
	const programs = "github.com/nicd/nicd/bpf"
	output, err := exec.CommandContext(ctx, "go", "test", "-run", "^$", "-bench", "Programs", programs).CombinedOutput()
	for _, match := range regexp.MustCompile(`([\d.]+) ns/op`).FindAllSubmatch(output, -1) {
		cost, _ := strconv.ParseFloat(string(match[1]), 64)
		costs = append(costs, cost)
	}
	if err != nil || len(costs) != 2 {
		return nil, errors.Join(err, fmt.Errorf("go test: %s", output))
	}
	return costs, nil
}
