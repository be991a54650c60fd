package switchover

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

// reattachWithin is how long a group's holds wait for its runtimes after the daemon has restarted.
const reattachWithin = 10 * time.Second

// A group lasts from its first session on this node to the end of its last.
type group struct {
	*cluster.Group
	ports    []netip.Addr
	sessions int
	// permanent: it is the configuration's. Of a restored one only the ports are known, and not the ranks.
	permanent, restored bool
	// graceUntil keeps a restored group alive for the ranks that are slower to return.
	graceUntil time.Time
}

func (b *Manager) restoreGroups() {
	b.groups = map[string]*group{cluster.DefaultGroup: {Group: b.settings.DefaultGroup, permanent: true}}
	for _, name := range slices.Sorted(maps.Keys(b.records.Groups)) {
		ports := b.records.Groups[name]
		g := &group{Group: cluster.NewGroup(name, ports), ports: ports, restored: true, graceUntil: b.queue.Now().Add(reattachWithin)}
		b.groups[name] = g
		b.queue.After(reattachWithin, func() { b.endIfEmpty(g) })
	}
}

func (b *Manager) enter(joined *cluster.Group) (*group, *commands.Failure) {
	g := b.groups[joined.Name]
	switch {
	case g == nil || g.restored:
		if g == nil {
			g = &group{}
		}
		g.Group, g.ports, g.restored = joined, joined.Ports(), false
		b.groups[joined.Name] = g
	case g.Digest != joined.Digest:
		return nil, commands.Failf(commands.Para, "%s is attached already, with other addresses", joined.Name)
	}
	g.sessions++
	return g, nil
}

func (b *Manager) endIfEmpty(g *group) {
	if g.sessions > 0 || g.permanent || b.queue.Now().Before(g.graceUntil) || b.groups[g.Name] != g {
		return
	}
	delete(b.groups, g.Name)
	before := b.records.Set
	b.records.Set = before.Without(func(h hold.Hold) bool { return h.Owner == g.Name })
	if lifted := len(before.Holds) - len(b.records.Holds); lifted > 0 {
		b.announcef(api.EventHoldsEnded, "%s has ended, and with it %s", g.Name, text.Count(lifted, "hold"))
		b.save(func(error) {}) // if it fails, the holds end again after a restart
	}
	b.Enforce()
}

// scope returns the group whose links an owner's switch covers, or nil for all links.
func (b *Manager) scope(claim hold.Claim) *cluster.Group {
	if claim.ByOperator() {
		return nil
	}
	if g := b.groups[claim.Owner]; g != nil {
		return g.Group
	}
	return cluster.NewGroup(claim.Owner, nil)
}
