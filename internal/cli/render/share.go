package render

import (
	"fmt"
	"strings"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
)

func amount(a api.Amount) string {
	if a.QueuePairs == 0 {
		return cluster.Speed(a.Bandwidth).String()
	}
	return fmt.Sprintf("%v, %d qp", cluster.Speed(a.Bandwidth), a.QueuePairs)
}

// sharing shows the queues and the leases. Unless all are wanted, a long list keeps only what is in use.
func sharing(status api.Status, all bool) string {
	queues := [][]string{{"QUEUE", "PORT", "GUARANTEE", "MAX", "ASKED", "USE", "GRANT"}}
	for _, q := range status.Queues {
		if all || len(status.Queues) <= Screenful || q.Asked != (api.Amount{}) || q.Use != (api.Amount{}) {
			queues = append(queues, []string{
				q.Name, q.Device,
				amount(q.Guarantee), amount(q.Max), amount(q.Asked), amount(q.Use), amount(q.Grant),
			})
		}
	}
	var idle string
	if hidden := len(status.Queues) + 1 - len(queues); hidden > 0 {
		idle = fmt.Sprintf("%d idle queues of ports are left out; --all shows them\n", hidden)
	}
	leases := [][]string{{"LEASE", "RANK", "QUEUE", "PROFILE", "STATE", "GRANT", "WHY"}}
	for _, l := range status.Leases {
		state := l.State
		if l.Observed {
			state = "would be " + state
		}
		row := []string{l.Group, fmt.Sprint(l.Rank), l.Queue, l.Profile, state, amount(l.Grant), l.Reason}
		leases = append(leases, row)
	}
	return table(queues) + idle + table(leases)
}

// Profiles returns a table of profiles.
func Profiles(profiles []api.Profile) string {
	rows := [][]string{{"PROFILE", "BANDWIDTH", "QUEUE PAIRS"}}
	for _, p := range profiles {
		rows = append(rows, []string{p.Name, cluster.Speed(p.Bandwidth).String(), fmt.Sprint(p.QueuePairs)})
	}
	return strings.TrimPrefix(table(rows), "\n")
}
