package switchover

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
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

// groups has the groups that are attached, or are waited for.
type groups struct {
	*env
	byName map[string]*group
	// ended is called once a group has been removed.
	ended func(name string)
}

// restore makes the configuration's group, and the stored groups.
func (gs *groups) restore(stored map[string][]netip.Addr) {
	gs.byName = map[string]*group{cluster.DefaultGroup: {Group: gs.settings.DefaultGroup, permanent: true}}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		ports := stored[name]
		g := &group{Group: cluster.NewGroup(name, ports), ports: ports}
		gs.byName[name] = g
		gs.awaitReturn(g)
	}
}

// enter counts a session into its group, and makes the group if it is new.
func (gs *groups) enter(joined *cluster.Group) (*group, *commands.Failure) {
	g := gs.byName[joined.Name]
	switch {
	case g == nil || g.restored:
		if g == nil {
			g = &group{}
		}
		g.Group, g.ports = joined, joined.Ports()
		g.restored = false
		gs.byName[joined.Name] = g
	case g.Digest != joined.Digest:
		return nil, commands.Failf(commands.Para, "%s is attached already, with other addresses", joined.Name)
	}
	g.sessions++
	return g, nil
}

// leave counts a session out of its group.
func (gs *groups) leave(g *group) {
	g.sessions--
	gs.endIfEmpty(g)
}

// awaitReturn keeps a group, and so its holds, for as long as after a restart.
func (gs *groups) awaitReturn(g *group) {
	g.restored = !g.permanent
	g.graceUntil = gs.queue.Now().Add(reattachWithin)
	gs.queue.After(reattachWithin, func() { gs.endIfEmpty(g) })
}

// endIfEmpty ends a group that has no session left.
func (gs *groups) endIfEmpty(g *group) {
	if g.sessions > 0 || g.permanent || gs.queue.Now().Before(g.graceUntil) || gs.byName[g.Name] != g {
		return
	}
	delete(gs.byName, g.Name)
	gs.ended(g.Name)
}

// scope returns the group whose links an owner's switch covers, or nil for all links.
func (gs *groups) scope(claim hold.Claim) *cluster.Group {
	if claim.ByOperator() {
		return nil
	}
	if g := gs.byName[claim.Owner]; g != nil {
		return g.Group
	}
	return cluster.NewGroup(claim.Owner, nil)
}
