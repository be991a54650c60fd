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
	// permanent marks the configuration's group, which never ends.
	permanent bool
	// restored marks a group that waits for its runtimes to attach again. Only its ports count, not its ranks.
	restored bool
	// graceUntil keeps a restored group alive for the ranks that are slower to return.
	graceUntil time.Time
}

func (m *Manager) restoreGroups() {
	m.groups = map[string]*group{cluster.DefaultGroup: {Group: m.settings.DefaultGroup, permanent: true}}
	for _, name := range slices.Sorted(maps.Keys(m.records.Groups)) {
		ports := m.records.Groups[name]
		g := &group{
			Group: cluster.NewGroup(name, ports), ports: ports,
			restored: true, graceUntil: m.queue.Now().Add(reattachWithin),
		}
		m.groups[name] = g
		m.queue.After(reattachWithin, func() { m.endIfEmpty(g) })
	}
}

func (m *Manager) enter(joined *cluster.Group) (*group, *commands.Failure) {
	g := m.groups[joined.Name]
	switch {
	case g == nil || g.restored:
		if g == nil {
			g = &group{}
		}
		g.Group, g.ports = joined, joined.Ports()
		g.restored = false
		m.groups[joined.Name] = g
	case g.Digest != joined.Digest:
		return nil, commands.Failf(commands.Para, "%s is attached already, with other addresses", joined.Name)
	}
	g.sessions++
	return g, nil
}

// endIfEmpty ends a group that has no session left, and lifts its holds.
func (m *Manager) endIfEmpty(g *group) {
	if g.sessions > 0 || g.permanent || m.queue.Now().Before(g.graceUntil) || m.groups[g.Name] != g {
		return
	}
	delete(m.groups, g.Name)
	before := m.records.Set
	m.records.Set = before.Without(func(h hold.Hold) bool { return h.Owner == g.Name })
	if lifted := len(before.Holds) - len(m.records.Holds); lifted > 0 {
		m.announcef(api.EventHoldsEnded, "%s has ended, and with it %s", g.Name, text.Count(lifted, "hold"))
		m.save(func(error) {}) // if it fails, the holds end again after a restart
	}
	m.Enforce()
}

// scope returns the group whose links an owner's switch covers, or nil for all links.
func (m *Manager) scope(claim hold.Claim) *cluster.Group {
	if claim.ByOperator() {
		return nil
	}
	if g := m.groups[claim.Owner]; g != nil {
		return g.Group
	}
	return cluster.NewGroup(claim.Owner, nil)
}
