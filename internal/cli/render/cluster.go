package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// Cluster returns a summary, and a line for each node.
func Cluster(cluster api.Cluster, all bool) string {
	states, versions, configs := map[string]int{}, map[string]bool{}, map[string]bool{}
	rows := [][]string{{"NODE", "STATE", "VERSION", "CONFIG", "WHY"}}
	for _, node := range cluster.Nodes {
		states[node.State]++
		if node.State != api.NodeUnreachable {
			versions[node.Version] = true
			configs[node.Config] = true
		}
		state := strings.ToUpper(node.State)
		if node.State == api.NodeOK {
			state = node.State
		}
		why := cmp.Or(node.Reason, strings.TrimPrefix(node.Summary, "node "+node.Node+": "))
		rows = append(rows, []string{node.Node, state, cmp.Or(node.Version, "-"), cmp.Or(node.Config, "-"), why})
	}
	var parts []string
	for _, state := range api.NodeStates {
		if states[state] > 0 {
			parts = append(parts, fmt.Sprint(states[state], " ", state))
		}
	}
	if len(versions) > 1 {
		parts = append(parts, fmt.Sprint(len(versions), " VERSIONS"))
	}
	if len(configs) > 1 {
		parts = append(parts, fmt.Sprint(len(configs), " CONFIGURATIONS"))
	}
	var footer string
	if left := len(cluster.Nodes) - Screenful; left > 0 && !all {
		rows, footer = rows[:1+Screenful], line("and %d more; --all shows them", left)
	}
	return line("%s: %s", text.Count(len(cluster.Nodes), "node"), strings.Join(parts, ", ")) + table(rows) + footer
}
