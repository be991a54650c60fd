// Package render draws a daemon's status for a terminal.
package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// Screenful is how many links are worth showing, unless all are asked for.
const Screenful = 32

// Status returns a summary and tables of the ports and the links, the links with faults first.
func Status(status api.Status, now time.Time, allLinks bool) string {
	ports := [][]string{{"PORT", "ADDRESS", "RAIL", "STATE", "FOR", "WHY"}}
	for _, p := range status.Ports {
		ports = append(ports, []string{
			p.Device, p.Address.String(), cmp.Or(p.Rail, "-"), p.State, age(now, p.Since), p.Reason,
		})
	}

	var footer string
	if status.Truncated != nil {
		footer = fmt.Sprintf("and %d more; --all shows them\n", status.Truncated.Links)
	}
	links := [][]string{{"PEER", "LOCAL", "REMOTE", "VIA", "STANDBY", "STATE", "FOR", "WHY"}}
	for _, l := range status.WorstLinks(len(status.Links)) {
		links = append(links, []string{
			l.Peer, l.Local.String(), l.Remote.String(), l.Via, cmp.Or(l.Standby, "-"),
			l.Severity().String(), age(now, l.Since), l.Reason,
		})
	}
	heading := line("%s", status.Summary())
	if e := status.Etcd; e != nil && e.State != api.StateUp {
		heading += line("etcd is unreachable for %s: %s", age(now, e.Since), e.Reason)
	}
	var warnings strings.Builder
	for _, warning := range slices.Concat(status.Warnings(), status.UncoveredPorts()) {
		warnings.WriteString(line("%s", warning))
	}
	heading += warnings.String()
	return heading + table(ports) + outside(status, now) + rdma(status) + table(links) + footer +
		switches(status, now) + sharing(status, allLinks)
}

// outside returns the table of the protection toward hosts without nicd.
func outside(status api.Status, now time.Time) string {
	if status.Outside == nil {
		return ""
	}
	rows := [][]string{{"OUTSIDE", "VIA", "STANDBY", "WATCH", "STATE", "FOR", "WHY"}}
	for _, p := range status.Outside.Ports {
		state := "UNPROTECTED"
		if p.IsTakenOver() {
			state = "TAKEN OVER"
		} else if p.Protected {
			state = "protected"
		}
		watch := cmp.Or(strings.Trim(fmt.Sprint(p.Watch), "[]"), "-")
		standby := cmp.Or(p.Standby, "-")
		rows = append(rows, []string{p.Device, p.Via, standby, watch, state, age(now, p.Since), p.Reason})
	}
	return table(rows)
}
