package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

// countedLinks caches the counts of some links between two moves, for all the leases that share those links.
type countedLinks struct {
	*failover.LeaseLinks
	counts []int
}

func (c *countedLinks) ByPort() []int { return c.counts }

func (r *run) startSharing() {
	counted := map[*node]map[int]*countedLinks{}
	for _, typed := range r.Leases {
		n, port := r.locate(typed.Port.Address)
		ports := switchover.PoolPorts(n.Engine)
		if counted[n] == nil {
			counted[n] = map[int]*countedLinks{}
			r.shareOn(n, counted[n])
		}
		if counted[n][port] == nil {
			links := n.Engine.LeaseLinks(port, nil)
			counted[n][port] = &countedLinks{links, links.ByPort()}
		}
		for range typed.Count {
			lease := &qos.Lease{
				Owner: typed.Owner,
				Queue: typed.Queue,
				Want:  typed.Amount,
				Paces: typed.Paces,
				Links: counted[n][port],
			}
			n.pool.Add(lease, ports, !typed.Waiting)
		}
	}
}

// shareOn runs a node's rounds: now, at each interval, and just after its links move.
func (r *run) shareOn(n *node, counted map[int]*countedLinks) {
	round := func() {
		for _, c := range counted {
			c.counts = c.LeaseLinks.ByPort()
		}
		r.reportChanges(n, n.pool.Round(r.Now(), switchover.PoolPorts(n.Engine)))
		n.Wake()
	}
	var regular func()
	regular = func() {
		round()
		r.After(r.Share.Interval, regular)
	}
	r.After(0, regular)
	scheduled := false
	n.moved = func() {
		if !scheduled {
			r.After(wireDelay, func() {
				scheduled = false
				round()
			})
		}
		scheduled = true
	}
}

var changeWords = map[string]string{
	"granted":    "granted",
	"limited":    "slowed",
	"raised":     "sped up",
	"warned":     "warned",
	"would-warn": "would have warned",
	"reprieved":  "withdrew its warning of",
	"waiting":    "has no room yet for",
	"evicted":    "evicted",
}

func (r *run) nameOf(c qos.Change) string {
	switch state := c.Grant.State; {
	case state == qos.Warned && r.Share.Observe:
		return "would-warn"
	case state == qos.Granted && c.Before.State == qos.Warned:
		return "reprieved"
	case state != c.Before.State:
		return state.String()
	case c.Grant.Amount[qos.Bandwidth] < c.Before.Amount[qos.Bandwidth]:
		return "limited"
	case c.Grant.Amount[qos.Bandwidth] > c.Before.Amount[qos.Bandwidth]:
		return "raised"
	}
	return ""
}

// reportChanges adds a line for each owner and kind of change.
func (r *run) reportChanges(n *node, changes []qos.Change) {
	type kind struct{ name, owner string }
	counts, rates := map[kind]int{}, map[kind]int64{}
	for _, c := range changes {
		if k := (kind{r.nameOf(c), c.Owner}); k.name != "" && (k.name != "would-warn" || c.Before.State != qos.Warned) {
			counts[k]++
			rates[k] += c.Grant.Amount[qos.Bandwidth]
		}
	}
	byNameAndOwner := func(a, c kind) int { return cmp.Or(cmp.Compare(a.name, c.name), cmp.Compare(a.owner, c.owner)) }
	for _, k := range slices.SortedFunc(maps.Keys(counts), byNameAndOwner) {
		rate := ""
		if rates[k] > 0 {
			rate = ", at " + cluster.Speed(rates[k]).String() + " in all"
		}
		line := Line{
			"event":     k.name,
			"node":      n.View.Self.Name,
			"owner":     k.owner,
			"count":     counts[k],
			"bandwidth": rates[k],
		}
		leases := text.Count(counts[k], "lease")
		r.say(line, "%s: %s %s of %s%s", n.View.Self.Name, changeWords[k.name], leases, k.owner, rate)
	}
}
