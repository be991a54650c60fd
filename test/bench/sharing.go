package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/crowd"
)

const shapedQueues = `
[[queue]]
name = "training"
guaranteed = 75
match = { dscp = [46] }
[[queue]]
name = "uploads"
guaranteed = 25
match = { dscp = [8] }
`

func sharingFigures() []figure {
	shaped := func(speed string) lab.Spec {
		keys := "speed = '" + speed + "'"
		return lab.Spec{Settings: shapedQueues, PortKeys: map[int]string{0: keys, 1: keys}}
	}
	ceiling := func(name, prepare string) figure {
		return figure{
			name: "sharing, most that passes HTB, " + name, unit: " Gbit/s", floor: true, runs: 3,
			spec: shaped("800Gbit"), trial: mostThroughput(prepare),
			rivals: []rival{{name: "without HTB", trial: mostThroughput(prepare)}},
		}
	}
	packets := func(name string, threads int) figure {
		return figure{
			name: "sharing, most that passes HTB, small packets, " + name, unit: " M/s", floor: true, runs: 5,
			spec: shaped("800Gbit"), trial: packetRate(threads),
			rivals: []rival{{name: "without HTB", trial: packetRate(threads)}},
		}
	}
	return []figure{
		{name: "sharing, 200 Mbit/s", runs: 3, spec: shaped("200Mbit"), survey: shareSurvivingPort, rows: []figure{
			{name: "sharing, 200 Mbit/s: points off 75 to 25", target: 5},
			{name: "    the 25% queue alone, of the port", unit: "%", target: 90, floor: true},
		}},
		ceiling("64 KiB at a time", ""),
		ceiling("1,500 bytes at a time", "ip link set eth0 gso_max_segs 1"),
		packets("1 core", 1), packets("2 cores", 2),
		{
			name: "simulate, 1,024 nodes of 8 ports, one fault", unit: " s", target: 10, runs: 3,
			spec: lab.Spec{Rails: 8}, trial: simulateOneFault,
		},
	}
}

func shareSurvivingPort(ctx context.Context, l *lab.Lab) ([]float64, error) {
	from, to, err := withNicd(ctx, l)
	second := exec.Command("iperf3", "--server", "--port", "5202")
	err = errors.Join(err, l.StartUntilClose(to.Node.Namespace, second), startIperfServer(ctx, l, to), from.Cut())
	if err != nil {
		return nil, err
	}
	var rates [2]float64
	var flows errgroup.Group
	for i, flags := range []string{"--dscp 46", "--dscp 8 --port 5202"} {
		flows.Go(func() (err error) {
			rates[i], err = throughput(ctx, from, to, "--time 3 "+flags)
			return err
		})
	}
	err = flows.Wait()
	alone, aloneErr := throughput(ctx, from, to, "--time 2 --dscp 8")
	return []float64{math.Abs(100*rates[0]/(rates[0]+rates[1]) - 75), 100 * alone / 200e6}, errors.Join(err, aloneErr)
}

// mostThroughput measures TCP throughput in Gbit/s. It first runs prepare, if not empty, on the sender.
func mostThroughput(prepare string) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		from, to, err := withNicd(ctx, l)
		if prepare != "" {
			err = errors.Join(err, runAll(ctx, from.Node.Namespace, prepare))
		}
		err = errors.Join(err, startIperfServer(ctx, l, to))
		rate, runErr := throughput(ctx, from, to, "--time 1 --dscp 46 --affinity 0,1")
		return rate / 1e9, errors.Join(err, runErr)
	}
}

func simulateOneFault(ctx context.Context, l *lab.Lab) (float64, error) {
	path := filepath.Join(l.Dir, "scenario.toml")
	scenario := fmt.Appendf(nil, "%s[[event]]\nat = '1s'\nfail = 'a/eth0'\n", crowd.Config(l, 1023))
	if err := os.WriteFile(path, scenario, 0o600); err != nil {
		return 0, err
	}
	began := time.Now()
	err := exec.CommandContext(ctx, l.Binary, "simulate", path).Run()
	return time.Since(began).Seconds(), err
}
