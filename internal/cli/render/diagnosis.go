package render

import (
	"cmp"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// Findings lists each finding with its fix.
func Findings(findings []api.Finding) string {
	var out strings.Builder
	for _, f := range findings {
		out.WriteString(line("%s: %s", f.Level, f.Message) + line("    fix: %s", f.Fix))
	}
	return cmp.Or(out.String(), "found nothing that would defeat a failover\n")
}

// Plan lists the changes and the openings.
func Plan(plan api.Plan) string {
	var out strings.Builder
	section := func(title string, items []string) {
		out.WriteString(title)
		for _, item := range items {
			out.WriteString(line("  %s", item))
		}
	}
	section("Changes to the kernel:\n", plan.Changes)
	section("\nFirewalls must let in:\n", plan.Openings)
	return out.String()
}

// Explanation gives a table for each link, and a table of the moves.
func Explanation(e api.Explanation, now time.Time) string {
	var out strings.Builder
	out.WriteString(line("%s", strings.TrimSuffix("peer "+e.Peer.Name+" is "+e.Peer.State+": "+e.Peer.Reason, ": ")))
	if e.Observing {
		out.WriteString("ONLY OBSERVING: this is what nicd would have done. No link has moved.\n")
	}
	for _, link := range e.Links {
		rows := [][]string{{"  PORT", "TO", "ROLE", "RTT", "WHY"}}
		for _, p := range link.Paths {
			rtt := "-"
			if p.DelayMS > 0 {
				rtt = text.Milliseconds(time.Duration(p.DelayMS * float64(time.Millisecond)))
			}
			rows = append(rows, []string{"  " + p.Device, p.Remote.String(), p.Role, rtt, p.Reason})
		}
		out.WriteString("\n" + line("%s to %s: %s", link.Local, link.Remote, link.Severity()))
		out.WriteString(strings.TrimPrefix(table(rows), "\n"))
	}
	moves := [][]string{{"MOVED", "LINK", "FROM", "TO", "WHY"}}
	for _, m := range e.Moves {
		link := m.Local.String() + " to " + m.Remote.String()
		moves = append(moves, []string{age(now, m.Time) + " ago", link, m.From, m.To, m.Reason})
	}
	return out.String() + table(moves)
}
