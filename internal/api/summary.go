package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/support/text"
)

// Summary is the status in one line.
func (s Status) Summary() string {
	if s.Truncated != nil {
		return s.Truncated.Summary
	}
	var links, protected, onBackup, down, absent int
	count := func(total *int, counts bool) {
		if counts {
			*total++
		}
	}
	for _, link := range s.Links {
		count(&links, link.State != StateAbsent)
		count(&protected, link.Protected)
		count(&onBackup, link.OnBackup)
		count(&down, link.State == StateDown)
	}
	for _, peer := range s.Peers {
		count(&absent, peer.State == StateAbsent)
	}

	parts := []string{fmt.Sprintf("%d of %s protected", protected, text.Count(links, "link"))}
	if links == 0 {
		parts = []string{"no links"}
	}
	if onBackup > 0 {
		parts = append(parts, fmt.Sprintf("%d on a backup", onBackup))
	}
	if down > 0 {
		parts = append(parts, fmt.Sprintf("%d with no path", down))
	}
	if absent > 0 {
		parts = append(parts, text.Count(absent, "peer")+" absent")
	}
	moves := s.Moves
	if s.Outside != nil {
		parts = append(parts, s.Outside.summary()...)
		moves += s.Outside.Moves
	}
	parts = append(parts, s.remarks()...)
	return fmt.Sprintf("node %s: %s, %s", s.Node, strings.Join(parts, ", "), text.Count(moves, "move"))
}

// remarks are the parts of the summary that do not count links.
func (s Status) remarks() (parts []string) {
	if count := s.unprotectedQueuePairs(); count > 0 {
		parts = append(parts, text.Count(count, "RDMA queue pair")+" UNPROTECTED")
	}
	if count := len(s.UncoveredPorts()); count > 0 {
		parts = append(parts, "traffic NOT COVERED on "+text.Count(count, "port"))
	}
	if s.Observing {
		parts = append(parts, "ONLY OBSERVING")
	}
	if s.Paused {
		parts = append(parts, "PAUSED")
	}
	if s.Etcd != nil && s.Etcd.State != StateUp {
		parts = append(parts, "etcd unreachable")
	}
	if s.RoutesError != "" {
		parts = append(parts, "FALLBACK ROUTES FAILING")
	}
	if s.DiskError != "" {
		parts = append(parts, "STATE DIRECTORY FAILING")
	}
	if s.RefusedReload != nil {
		parts = append(parts, "RELOAD REFUSED")
	}
	if slices.ContainsFunc(s.Switches, func(sw Switch) bool { return sw.State == SwitchInDoubt }) {
		parts = append(parts, "a switch in doubt")
	}
	if s.Repairs > 0 {
		parts = append(parts, text.Count(int(s.Repairs), "local repair"))
	}
	return parts
}
