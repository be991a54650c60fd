package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

// linksOn counts the links that each of a node's ports carries. A link that is not simulated counts as at home.
func (r *run) linksOn(n *node) []int64 {
	counts, simulated := make([]int64, len(n.Ports)), map[string]bool{n.View.Self.Name: true}
	for link := range n.View.LinkIDs() {
		home := n.View.Paths[n.View.Home(link)]
		simulated[n.View.Peers[home.Peer].Name] = true
		if state := n.Engine.Report(link); !state.NoPath && state.Cause != failover.NoLink {
			counts[n.View.Paths[state.Active].Local]++
		}
	}
	for _, other := range r.Nodes {
		for i := 0; i < len(counts) && !simulated[other.Name]; i++ {
			for _, remote := range other.Ports {
				if n.View.Self.Ports[i].MayReach(remote) {
					counts[i]++
				}
			}
		}
	}
	return counts
}

func (n *node) load(port int) qos.Amount {
	if len(n.pool.Leases) == 0 {
		return qos.Amount{}
	}
	return n.pool.Load(port)
}

func (r *run) figures(e config.Expectation) (subject string, figures map[string]int64) {
	figures = map[string]int64{}
	if r.Port(e.Port) != nil {
		n, port := r.locate(e.Port)
		place, _ := r.Place(e.Port)
		return place.String(), map[string]int64{
			"links": r.linksOn(n)[port],
			"load":  n.load(port)[qos.Bandwidth],
		}
	}
	for _, n := range r.nodes {
		for _, l := range n.pool.Leases {
			if l.Owner == e.Owner {
				figures[l.Grant.State.String()]++
				figures["rate"] += l.Grant.Amount[qos.Bandwidth]
			}
		}
		for link := range n.View.LinkIDs() {
			home := n.View.Paths[n.View.Home(link)]
			// Each link is counted at one end.
			if state := n.Engine.Report(link); n.View.Self.Name > n.View.Peers[home.Peer].Name {
				continue
			} else if state.NoPath {
				figures["cut_off"]++
			} else if state.Active != n.View.Home(link) {
				figures["on_backup"]++
			}
		}
	}
	if e.Owner == "" {
		return "the cluster", figures
	}
	return e.Owner, figures
}

// check tests an expectation. A speed may be off by a thousandth, which is the precision that speeds are printed with.
func (r *run) check(e config.Expectation) {
	subject, figures := r.figures(e)
	for _, key := range slices.Sorted(maps.Keys(e.Figures)) {
		want, got := e.Figures[key], figures[key]
		met, show := got == want, func(figure int64) any { return figure }
		if key == "load" || key == "rate" {
			met, show = max(got-want, want-got) <= want/1000, func(figure int64) any { return cluster.Speed(figure) }
		}
		line := Line{"event": "expectation", "subject": subject, "key": key, "want": want, "got": got, "met": met}
		if met {
			r.say(line, "as expected, %s has %s = %v", subject, key, show(got))
		} else {
			r.failed++
			r.say(line, "FAILED: %s has %s = %v, not %v", subject, key, show(got), show(want))
		}
	}
}

// reportPorts adds a line for each port of the featured nodes or, in a small cluster, of all nodes.
func (r *run) reportPorts() {
	const small = 8
	for _, n := range r.nodes {
		if !n.featured && len(r.nodes) > small {
			continue
		}
		links, status := r.linksOn(n), report.Status(n.Engine, r.Now())
		for i, port := range n.View.Self.Ports {
			name := n.View.Self.Name + "/" + port.Name()
			load, speed := n.load(i), speedOf(port)
			state := status.Ports[i].State
			if status.Ports[i].Held {
				state = "drained"
			} else if n.Ports[i].Silent {
				state = "silent"
			}
			words := fmt.Sprintf("%s is %s, with %s", name, state, text.Count(int(links[i]), "link"))
			if r.Leases != nil {
				words += fmt.Sprintf(" and %v of %v granted", cluster.Speed(load[qos.Bandwidth]), speed)
			}
			r.say(Line{
				"event":       "port",
				"port":        name,
				"state":       state,
				"links":       links[i],
				"load":        load[qos.Bandwidth],
				"queue_pairs": load[qos.QueuePairs],
				"speed":       speed,
			}, "%s", words)
		}
	}
}
