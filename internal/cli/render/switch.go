package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

func switches(status api.Status, now time.Time) string {
	open := [][]string{{"SWITCH", "STATE", "FOR", "WHAT"}}
	for _, s := range status.Switches {
		open = append(open, []string{s.ID, s.State, age(now, s.Since), s.Summary})
	}
	attached := [][]string{{"RUNTIME", "RANK", "PID", "VOTES"}}
	for _, r := range status.Runtimes[:min(len(status.Runtimes), Screenful)] {
		votes := "no"
		if r.Votes {
			votes = "yes"
		}
		attached = append(attached, []string{r.Group, fmt.Sprint(r.Rank), fmt.Sprint(r.PID), votes})
	}
	return table(open) + table(attached) + more(len(status.Runtimes))
}

func more(count int) string {
	if count <= Screenful {
		return ""
	}
	return fmt.Sprintf("and %d more; --json shows them\n", count-Screenful)
}

func line(format string, args ...any) string {
	return text.Printable(fmt.Sprintf(format, args...)) + "\n"
}

// SwitchResult says what a switch did, or would do. The word for success, such as "drained", is done.
func SwitchResult(result api.SwitchResult, done string) string {
	var out strings.Builder
	moved := text.Count(len(result.Moves), "link")
	switch {
	case !result.Changed && result.DryRun:
		out.WriteString("dry run: nothing would change\n")
	case !result.Changed:
		out.WriteString("nothing changed\n")
	case result.DryRun && len(result.Moves) == 0:
		out.WriteString("dry run: would succeed, and move no link\n")
	case result.DryRun:
		out.WriteString("dry run: would move " + moved + "\n")
	case len(result.Moves) == 0:
		out.WriteString(done + "\n")
	default:
		out.WriteString(done + ": moved " + moved + "\n")
	}
	out.WriteString(mtuDrops(result))
	for _, h := range result.StillHeld {
		out.WriteString(line("%s is still held by %s", h.Port, h.Owner))
	}
	for _, refusal := range result.Overridden {
		out.WriteString(line("forced, although %s", refusal))
	}
	if len(result.Skipped) > 0 {
		skipped := text.List(result.Skipped)
		out.WriteString(line("left out, being down: %s; repeat the command when that is over", skipped))
	}
	shown := result.Moves[:min(len(result.Moves), Screenful)]
	return out.String() + unconfirmed(result.Unconfirmed) + moves(shown) + more(len(result.Moves))
}

// mtuDrops has a line for each way in which a switch lowers an MTU.
func mtuDrops(result api.SwitchResult) string {
	verb := "lowered"
	if result.DryRun {
		verb = "would lower"
	}
	counts := map[api.MTUDrop]int{}
	for _, m := range result.Moves {
		counts[m.MTU]++
	}
	delete(counts, api.MTUDrop{})
	var lines []string
	for drop, count := range counts {
		links := text.Count(count, "link")
		lines = append(lines, line("%s the MTU of %s from %d to %d", verb, links, drop.From, drop.To))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func unconfirmed(nodes []string) string {
	if len(nodes) == 0 {
		return ""
	}
	return line("not confirmed by %s, where nicd will ask for the verdict", text.List(nodes))
}

// moves has one row for the links of the same two devices, such as IPv4's and IPv6's.
func moves(all []api.SwitchMove) string {
	rows, alike := [][]string{{"LINK", "FROM", "TO"}}, map[api.SwitchMove]int{}
	var ports []api.SwitchMove // without the MTUs, which differ between IPv4 and IPv6
	for _, m := range all {
		ports = append(ports, api.SwitchMove{Link: m.Link, From: m.From, To: m.To})
	}
	for _, m := range ports {
		alike[m]++
	}
	for _, m := range ports {
		row := []string{strings.Join(m.Link[:], " - "), strings.Join(m.From[:], " - "), strings.Join(m.To[:], " - ")}
		if alike[m] > 1 {
			row = append(row, "("+text.Count(alike[m], "link")+")")
		}
		if alike[m] > 0 {
			rows = append(rows, row)
		}
		delete(alike, m)
	}
	return table(rows)
}

// Resolutions says how some switches were settled.
func Resolutions(resolved []api.Resolution) string {
	var out strings.Builder
	for _, r := range resolved {
		out.WriteString(line("switch %s: %s", r.ID, r.Verdict) + unconfirmed(r.Unconfirmed))
	}
	return cmp.Or(out.String(), "no node that answers is in doubt\n")
}

// Holds lists the holds, and says where automatic moves are paused.
func Holds(holds api.Holds, now time.Time) string {
	rows := [][]string{{"PORT", "OWNER", "SINCE", "FOR", "REASON"}}
	for _, h := range holds.Holds {
		since := h.Since.Local().Format(time.DateTime)
		rows = append(rows, []string{h.Port, h.Owner, since, age(now, h.Since), h.Reason})
	}
	out := cmp.Or(strings.TrimPrefix(table(rows), "\n"), "no holds\n")
	if len(holds.Pauses) > 0 {
		var nodes []string
		for _, pause := range holds.Pauses {
			nodes = append(nodes, pause.Node)
		}
		first := holds.Pauses[0]
		words := fmt.Sprintf("automatic moves are paused on %s, by %s for %s: %s",
			text.List(nodes), first.Owner, age(now, first.Since), first.Reason)
		out += line("%s", strings.TrimSuffix(words, ": "))
	}
	if len(holds.FromEtcd) > 0 {
		out += line("no answer from %s: showing what etcd was last told", text.List(holds.FromEtcd))
	}
	isFromEtcd := func(node string) bool { return slices.Contains(holds.FromEtcd, node) }
	if unknown := slices.DeleteFunc(slices.Clone(holds.Unreachable), isFromEtcd); len(unknown) > 0 {
		out += line("no answer from %s, so there may be more", text.List(unknown))
	}
	return out
}
