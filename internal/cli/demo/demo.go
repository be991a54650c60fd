// Package demo shows failovers and planned switches on a small cluster of namespaces.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	// dwell is how long each state lasts, so that it shows on the timeline.
	dwell = 1500 * time.Millisecond
	// timeLimit ends the demo if a stream never recovers.
	timeLimit = 90 * time.Second
)

type show struct {
	out      io.Writer
	lab      *lab.Lab
	udp      *lab.UDPStream
	tcp      []*lab.TCPStream
	timeline timeline
}

// Run runs the demo with the given nicd binary, and fails if a stream broke.
func Run(ctx context.Context, binary string, out io.Writer) error {
	cluster, err := lab.New(lab.Spec{Nodes: 3, Rails: 2, Binary: binary, Settings: "[failback]\nhold_down = \"1s\""})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := cluster.AddQueues(); err != nil {
		return err
	}

	bounded, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	s := &show{out: out, lab: cluster}
	switch err := s.run(bounded); {
	case ctx.Err() != nil:
		return errors.New("interrupted; the demo's cluster is removed")
	case err != nil:
		return fmt.Errorf("the demo failed: %s", err.Error()) // not wrapped, or the exit status would say "timed out"
	}
	return nil
}

func (s *show) run(ctx context.Context) error {
	fmt.Fprint(s.out, `Three nodes, a, b and c, each have eth0 on rail 0 and eth1 on rail 1.
Their eth0 addresses carry TCP between every two, and 10,000 UDP echoes a second from a to b.

`)
	if err := s.startTraffic(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	sampling, stopSampling := context.WithCancel(ctx)
	group.Go(func() error { return s.timeline.sample(sampling, s.lab.Nodes[0].Ports) })
	group.Go(func() error {
		defer stopSampling()
		return s.playScenes(ctx)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\n%s\nThe log of node a:\n%s\nEvery stream survived. The links are veth pairs, not hardware.\n",
		s.timeline.draw(), indent(s.lab.Nodes[0].Log()))
	return nil
}

func (s *show) startTraffic(ctx context.Context) (err error) {
	nodes := s.lab.Nodes
	options := lab.UDPOptions{Interval: 100 * time.Microsecond}
	if s.udp, err = s.lab.StartUDP(nodes[0].Ports[0], nodes[1].Ports[0], options); err != nil {
		return err
	}
	for i, from := range nodes {
		stream, err := s.lab.StartTCP(ctx, from, nodes[(i+1)%len(nodes)].Ports[0], time.Millisecond)
		if err != nil {
			return err
		}
		s.tcp = append(s.tcp, stream)
	}
	return lab.Pause(ctx, dwell/2)
}

// A scene changes the cluster, waits for the outcome, and measures what the streams suffered.
type scene struct {
	title  string
	change func(context.Context) error
}

func (s *show) scenes() []scene {
	cable := s.lab.Nodes[0].Ports[0]
	then := func(change func() error, await func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if err := change(); err != nil {
				return err
			}
			return await(ctx)
		}
	}
	hold := func(ctx context.Context) error { return lab.Pause(ctx, dwell) }
	replug := func(ctx context.Context) error { return errors.Join(hold(ctx), cable.Plug()) }
	killAndBlackhole := func() error {
		for _, node := range s.lab.Nodes {
			node.Kill()
		}
		return s.lab.BlackholeRail(0, lab.BothWays)
	}
	restart := func() (err error) {
		for _, node := range s.lab.Nodes {
			err = errors.Join(err, node.StartDaemon())
		}
		return err
	}
	mend := func(ctx context.Context) error {
		return errors.Join(hold(ctx), hold(ctx), s.lab.BlackholeRail(0, lab.Neither), s.lab.AwaitHome(ctx))
	}
	drain := s.leadSwitch("drain a/eth0", "drained", api.SwitchRequest{Drain: []string{"a/eth0"}})
	drainTooMuch := s.leadSwitch("drain b/eth1", "", api.SwitchRequest{Drain: []string{"b/eth1"}})
	undrain := s.leadSwitch("undrain a/eth0", "undrained", api.SwitchRequest{Undrain: []string{"a/eth0"}})
	return []scene{
		{"Without nicd, pull a's eth0 cable for 1.5 s", then(cable.Cut, replug)},
		{"Start nicd on every node", s.lab.Protect},
		{"Pull the same cable", then(cable.Cut, s.showStatus)},
		{"Plug it in; the links go home", then(cable.Plug, s.lab.AwaitHome)},
		{"Kill every daemon; blackhole rail 0", then(killAndBlackhole, hold)},
		{"Start them; mend rail 0; the links go home", then(restart, mend)},
		{"Drain a's eth0, as for maintenance", drain},
		{"Ask to drain b's eth1 too: refused", drainTooMuch},
		{"Undrain; the links go home", undrain},
	}
}

// leadSwitch has node c lead a switch. If done is empty, the switch is expected to be refused.
func (s *show) leadSwitch(typed, done string, request api.SwitchRequest) func(context.Context) error {
	return func(ctx context.Context) error {
		result, err := s.lab.Nodes[2].Client().Switch(ctx, request)
		output := render.SwitchResult(result, done)
		if refusal, refused := errors.AsType[*api.Refusal](err); refused && done == "" {
			output = "nicd: " + refusal.Message + "\n"
		} else if err != nil || done == "" {
			return cmp.Or(err, errors.New("a switch that leaves a link no path was not refused"))
		}
		fmt.Fprintf(s.out, "\n%s\n", indent("$ nicd "+typed+"\n"+output))
		return nil
	}
}

func (s *show) playScenes(ctx context.Context) error {
	if _, _, err := s.measure(ctx); err != nil {
		return err
	}
	for i, scene := range s.scenes() {
		if err := lab.Pause(ctx, dwell/2); err != nil {
			return err
		}
		fmt.Fprintf(s.out, "%d. %s\n", i+1, scene.title)
		s.timeline.begin(scene.title)
		if err := scene.change(ctx); err != nil {
			return err
		}
		outage, stall, err := s.measure(ctx)
		if err != nil {
			return err
		}
		s.timeline.conclude(fmt.Sprintf("%10s %16s", text.Milliseconds(outage), text.Milliseconds(stall)))
	}
	return lab.Pause(ctx, dwell/2)
}

func (s *show) measure(ctx context.Context) (outage, stall time.Duration, err error) {
	report, err := s.udp.Report(ctx)
	for _, stream := range s.tcp {
		longest, tcpErr := stream.Report(ctx)
		stall, err = max(stall, longest), errors.Join(err, tcpErr)
	}
	return report.Outage, stall, err
}

func (s *show) showStatus(ctx context.Context) error {
	if err := lab.Pause(ctx, dwell); err != nil {
		return err
	}
	status, err := s.lab.Nodes[0].Client().Status(ctx)
	if err == nil {
		fmt.Fprintf(s.out, "\n%s\n", indent("$ nicd status\n"+render.Status(status, time.Now(), true)))
	}
	return err
}

func indent(lines string) string {
	var out strings.Builder
	for line := range strings.Lines(lines) {
		if line != "\n" {
			out.WriteString("   ")
		}
		out.WriteString(line)
	}
	return out.String()
}
