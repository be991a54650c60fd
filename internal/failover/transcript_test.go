package failover_test

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/sim/simtest"
	"github.com/nicd/nicd/internal/support/transcript"
	"github.com/nicd/nicd/linkstate"
)

func TestTranscripts(t *testing.T) {
	transcript.Check(t, func(t *testing.T, out io.Writer) func([]string) { return (&script{t: t, out: out}).play })
}

type script struct {
	*world
	t   *testing.T
	out io.Writer
	// stream is the latest that "send" has started.
	stream *stream
	sender *host
}

func (s *script) play(words []string) {
	switch verb, args := words[0], words[1:]; verb {
	case "cluster": // "cluster 2 nodes 3 rails", or "flat" or "routed" for the last word
		s.world = newWorldOn(simtest.Fabric(args[3]), s.number(args[0]), s.number(args[2]), 1)
		s.onEvent = func(h *host, event api.Event) {
			fmt.Fprintf(s.out, "  %7.3fs %s: %s\n", event.Time.Sub(epoch).Seconds(), h.View.Self.Name, event.Message)
		}
	case "run":
		s.run(s.duration(args[0]))
	case "start":
		for _, name := range args {
			s.start(s.host(name))
		}
	case "kill":
		s.host(args[0]).Stop()
	case "freeze":
		s.host(args[0]).thaws = s.Now().Add(s.duration(args[1]))
	case "pause", "resume":
		s.host(args[0]).Engine.SetPaused(s.Now(), verb == "pause")
	case "status":
		s.status(s.host(args[0]))
	case "traffic":
		s.traffic()
	default:
		s.playOnPort(verb, args)
	}
}

func (s *script) playOnPort(verb string, args []string) {
	node, rail := s.port(args[0])
	c := s.hosts[node].cables[rail]
	switch verb {
	case "busy":
		peer, back := s.otherEnd(c.host, cluster.LinkID(rail))
		s.send(c.host, cluster.LinkID(rail), slowStream)
		s.send(peer, back, slowStream)
	case "send":
		peer, far := s.port(args[1])
		link, _ := c.host.View.FindLink(c.Address, s.hosts[peer].cables[far].Address)
		s.stream = s.send(c.host, link, fastStream)
		s.sender = c.host
	case "hold", "release":
		s.setHeld(c, verb == "hold", nil)
	case "job-holds":
		s.setHeld(c, true, s.job())
	case "plan":
		s.planDrain(c.host, s.config[node].Ports[rail].Address, args[0])
	case "active":
		c.host.Engine.SetActive(s.Now(), cluster.LinkID(rail), true)
	case "hint":
		_, backup := s.port(args[1])
		ports := s.config[node].Ports
		ports[rail].Backups = append(ports[rail].Backups, ports[backup].Address)
	case "never-backup":
		s.config[node].Ports[rail].NeverBackup = true
	default:
		s.playFault(c, verb, args[1:])
	}
}

func (s *script) playFault(c *cable, verb string, args []string) {
	switch verb {
	case "cut":
		c.SetState(linkstate.PortNoCarrier)
	case "down":
		c.SetState(linkstate.PortAdminDown)
	case "repair":
		c.faults = faults{}
		c.SetState(linkstate.PortUp)
	case "blackhole":
		c.dropsIn, c.dropsOut = true, true
	case "lose":
		c.loss = float64(s.number(strings.TrimSuffix(args[0], "%"))) / 100
	case "lose-large":
		c.dropsLarge = true
	case "lose-probes":
		c.dropsProbes = true
	case "firewall":
		c.firewalled = true
	case "queue":
		c.queue = s.duration(args[0])
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

// planDrain plans an operator's drain of a port, as its own node sees it.
func (s *script) planDrain(h *host, port netip.Addr, name string) {
	changes := hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true, Label: name}}}
	began := s.Now()
	holds := append(slices.Clone(h.holds), failover.Hold{Port: port})
	plan := h.Engine.PlanSwitch(s.Now(), s.Now(), changes, nil, holds)
	for !plan.Finished() && s.Now().Sub(began) < 2*time.Second {
		s.run(100 * time.Microsecond)
	}
	moves, refusal := plan.End()
	for _, planned := range moves {
		fmt.Fprintf(s.out, "  %s would take %s\n",
			report.Path(h.Engine.PathName(h.View.Home(planned.Link))), report.Path(h.Engine.PathName(planned.To)))
	}
	if refusal := report.Refusal(refusal); refusal != nil {
		fmt.Fprintf(s.out, "  %s: %s\n", refusal.Code, refusal.Message)
	}
	fmt.Fprintf(s.out, "  known after %v\n", s.Now().Sub(began))
}

// traffic prints what has become of the stream so far. A packet that is under way counts as missing.
func (s *script) traffic() {
	near, far := s.ends(s.sender, s.stream.by)
	fmt.Fprintf(s.out, "  %d of %d packets are missing, and the last went from %s/eth%d to %s/eth%d\n",
		s.stream.sent-s.stream.delivered, s.stream.sent,
		near.host.name, railOf(near.Address), far.host.name, railOf(far.Address))
}

func (s *script) status(h *host) {
	status := report.Status(h.Engine, s.Now())
	fmt.Fprintf(s.out, "  %s\n", status.Summary())
	for i, link := range status.Links {
		steered := "steered"
		if h.Forwarding(cluster.LinkID(i)).Active == cluster.NoPath {
			steered = "left to the kernel"
		}
		line := fmt.Sprintf("  %s via %s, %s, standby %q %s", link.Remote, link.Via, steered, link.Standby, link.Reason)
		fmt.Fprintln(s.out, strings.TrimRight(line, " "))
	}
}

func (s *script) host(name string) *host { return s.hosts[name[0]-'a'] }

func (s *script) port(name string) (node, rail int) {
	return int(name[0] - 'a'), s.number(strings.TrimPrefix(name[1:], "/eth"))
}

func (s *script) number(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func (s *script) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}
