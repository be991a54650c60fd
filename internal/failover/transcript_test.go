package failover

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

var update = flag.Bool("update", false, "rewrite the transcripts' expectations, for review")

// A transcript is commands, each followed by the indented lines that it gives.
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no transcripts")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			s := script{t: t}
			for line := range strings.Lines(string(want)) {
				s.play(line)
			}
			if *update {
				if err := os.WriteFile(file, []byte(s.out.String()), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), s.out.String()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

type script struct {
	*world
	t   *testing.T
	out strings.Builder
}

func (s *script) play(line string) {
	if strings.HasPrefix(line, " ") {
		return
	}
	s.out.WriteString(line)
	words := strings.Fields(line)
	if len(words) == 0 || words[0] == "#" {
		return
	}
	switch verb, args := words[0], words[1:]; verb {
	case "cluster":
		s.world = newWorld(s.number(args[0]), s.number(args[2]), 1)
		s.onEvent = func(h *host, event api.Event) {
			fmt.Fprintf(&s.out, "  %7.3fs %s: %s\n", event.Time.Sub(epoch).Seconds(), h.view.Self.Name, event.Message)
		}
	case "run":
		s.run(s.duration(args[0]))
	case "start":
		for _, name := range args {
			s.start(s.host(name))
		}
	case "kill":
		s.host(args[0]).engine = nil
	case "freeze":
		s.host(args[0]).thaws = s.now.Add(s.duration(args[1]))
	case "status":
		s.status(s.host(args[0]))
	default:
		s.playOnPort(verb, args)
	}
}

func (s *script) playOnPort(verb string, args []string) {
	node, rail := s.port(args[0])
	c := s.hosts[node].cables[rail]
	switch verb {
	case "cut":
		s.setState(c, linkstate.PortNoCarrier)
	case "repair":
		*c = cable{host: c.host, rail: rail}
		s.setState(c, linkstate.PortUp)
	case "blackhole":
		c.dropsIn, c.dropsOut = true, true
	case "firewall":
		c.firewalled = true
	case "queue":
		c.queue = s.duration(args[1])
	case "send":
		peer, _ := s.port(args[1])
		link, _ := c.host.view.FindPair(s.config[node].Ports[rail].Address, s.config[peer].Ports[rail].Address)
		s.keepSending(c.host, link)
	case "hint":
		_, backup := s.port(args[1])
		s.config[node].Ports[rail].Backups = append(s.config[node].Ports[rail].Backups, s.config[node].Ports[backup].Address)
	case "never-backup":
		s.config[node].Ports[rail].NeverBackup = true
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

func (s *script) status(h *host) {
	status := h.engine.Status(s.now)
	fmt.Fprintf(&s.out, "  %s\n", status.Summary())
	for i, link := range status.Links {
		steered := "steered"
		if h.courses[i].Via == cluster.None {
			steered = "left to the kernel"
		}
		line := fmt.Sprintf("  %s via %s, %s, standby %q %s", link.Remote, link.Via, steered, link.Standby, link.Reason)
		fmt.Fprintln(&s.out, strings.TrimRight(line, " "))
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
