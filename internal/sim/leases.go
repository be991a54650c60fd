package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

// A countedBundle is counted once for all the leases that share it, between two moves.
type countedBundle struct {
	*failover.LeaseLinks
	counts []int
}

func (b *countedBundle) ByPort() []int { return b.counts }

func (r *run) startSharing() {
	bundles := map[*node]map[int]*countedBundle{}
	for _, typed := range r.Leases {
		c := r.cables[typed.Port.Address]
		n, ports := c.node, c.node.engine.Capacities()
		if bundles[n] == nil {
			bundles[n] = map[int]*countedBundle{}
			r.shareOn(n, bundles[n])
		}
		if bundles[n][c.port] == nil {
			bundle := n.engine.LeaseLinks(c.port, nil)
			bundles[n][c.port] = &countedBundle{bundle, bundle.ByPort()}
		}
		for range typed.Count {
			lease := &qos.Lease{Owner: typed.Owner, Queue: typed.Queue, Want: typed.Amount, Paces: typed.Paces, Links: bundles[n][c.port]}
			n.pool.Add(lease, ports, !typed.Waiting)
		}
	}
}

// shareOn runs a node's rounds: now, at each interval, and just after its links move.
func (r *run) shareOn(n *node, bundles map[int]*countedBundle) {
	round := func() {
		for _, b := range bundles {
			b.counts = b.LeaseLinks.ByPort()
		}
		r.tellOfChanges(n, n.pool.Round(r.now, n.engine.Capacities()))
		r.wake(n)
	}
	var regular func()
	regular = func() {
		round()
		r.after(r.Share.Interval, regular)
	}
	r.after(0, regular)
	booked := false
	n.moved = func() {
		if !booked {
			r.after(wireDelay, func() { booked = false; round() })
		}
		booked = true
	}
}

var changeWords = map[string]string{
	"granted": "granted", "limited": "slowed", "raised": "sped up", "warned": "warned", "would-warn": "would have warned",
	"reprieved": "withdrew its warning of", "waiting": "has no room yet for", "evicted": "evicted",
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

// tellOfChanges gives a line for each owner and kind of change.
func (r *run) tellOfChanges(n *node, changes []qos.Change) {
	type kind struct{ name, owner string }
	counts, rates := map[kind]int{}, map[kind]int64{}
	for _, c := range changes {
		if k := (kind{r.nameOf(c), c.Owner}); k.name != "" && (k.name != "would-warn" || c.Before.State != qos.Warned) {
			counts[k], rates[k] = counts[k]+1, rates[k]+c.Grant.Amount[qos.Bandwidth]
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(counts), func(a, b kind) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.owner, b.owner)) }) {
		rate := ""
		if rates[k] > 0 {
			rate = ", at " + cluster.Speed(rates[k]).String() + " in all"
		}
		line := Line{"event": k.name, "node": n.view.Self.Name, "owner": k.owner, "count": counts[k], "bandwidth": rates[k]}
		r.say(line, "%s: %s %s of %s%s", n.view.Self.Name, changeWords[k.name], text.Count(counts[k], "lease"), k.owner, rate)
	}
}
