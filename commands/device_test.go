package commands

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/support/transcript"
)

func TestTranscripts(t *testing.T) {
	transcript.Check(t, func(t *testing.T, out io.Writer) func([]string) {
		s := &script{t: t, out: out, device: Device{Timeout: 10 * time.Second}, now: time.Unix(0, 0)}
		return s.play
	})
}

// A script is both the host and the link table, which has two links to rank 1.
type script struct {
	t      *testing.T
	out    io.Writer
	device Device
	now    time.Time
}

func (s *script) play(words []string) {
	switch words[0] {
	case "moved":
		remote := netip.MustParseAddr("10.0.0.2")
		s.device.Reserve([]ReservedLink{
			{Local: netip.MustParseAddr("10.0.0.1"), Remote: remote},
			{Local: netip.MustParseAddr("10.0.0.11"), Remote: remote},
		})
	case "done":
		s.show(s.device.Done(s.now, nil))
	case "cannot":
		s.show(s.device.Done(s.now, Failf(Internal, "%s", strings.Join(words[1:], " "))))
	case "after":
		d, err := time.ParseDuration(words[1])
		if err != nil {
			s.t.Fatal(err)
		}
		s.now = s.now.Add(d)
		s.show(s.device.Expire(s.now))
	case "never-time-out":
		s.device.Timeout = 0
	default:
		number, err := strconv.ParseUint(words[0], 10, 64)
		if err == nil {
			words = words[1:]
		}
		order, err := ParseOrder(strings.Join(words, " "))
		if err != nil {
			s.t.Fatal(err)
		}
		order.Number, order.Request = number, order.Request.Sorted()
		s.show(s.device.Handle(s.now, order))
	}
}

func (s *script) show(step Step) {
	switch step.Action {
	case Move:
		fmt.Fprintln(s.out, "  move")
	case Keep:
		fmt.Fprintln(s.out, "  keep")
	case Restore:
		fmt.Fprintf(s.out, "  restore %d links\n", len(s.device.Reserved()))
	case NoAction:
	}
	if step.Reply != nil {
		fmt.Fprintf(s.out, "  #%d %s\n", step.Reply.Number, step.Reply)
	}
}

func TestNumbersAreHCCLs(t *testing.T) {
	got := fmt.Sprintf("%d %d %d", []Command{None, Switch, Wait, AllSwitched, Fail},
		[]Status{Idle, PlanSwitch, SwitchError, WaitResult, SwitchSuccess, SwitchFail},
		[]Result{Success, Para, Ptr, Internal, NotSupport, Timeout, Again})
	if want := "[0 12 13 14 15] [0 9 10 11 12 13] [0 1 2 4 5 9 20]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzParseOrder(f *testing.F) {
	for _, line := range []string{
		"switch 0=backup 1=default", " WAIT\r", "set-ports 4294967295=Backup",
		"switch 1", "fail now", "switch -1=backup",
	} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		order, err := ParseOrder(line)
		if err != nil {
			return
		}
		again, err := ParseOrder(order.Command.String() + " " + strings.Trim(fmt.Sprint(order.Request), "[]"))
		if err != nil || again.Command != order.Command || !slices.Equal(again.Request, order.Request) {
			t.Errorf("%q gave %v, which reads back as %v, %v", line, order, again, err)
		}
	})
}
