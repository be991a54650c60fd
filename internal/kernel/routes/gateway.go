package routes

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
)

const (
	// substituteProtocol marks the substitute routes, and the rules that look them up.
	substituteProtocol = 75
	// A gateway is dead after this many requests that only the egress program answered. The kernel also tries three.
	missesToDie = 3
)

// CheckGateways has the stack send a request to each gateway that the egress program answers for, or that a
// substitute avoids. It calls changed if a Resync is due: a gateway has died or come back, or substitutes depend on
// links and routers that may have changed.
func (w *Writer) CheckGateways(changed func()) error {
	misses, err := w.options.Datapath.Gateways()
	if err != nil || len(misses) == 0 {
		return err
	}
	if w.substitutes.hasChoice || !maps.Equal(deadAmong(misses), w.dead) {
		changed()
	}
	hasDetours := make([]bool, len(w.ports))
	for id := range w.view.LinkIDs() {
		if active := w.links[id].forwarding.Active; active != cluster.NoPath && active != w.view.Home(id) {
			hasDetours[w.homePort(id)] = true
		}
	}
	for gateway := range misses {
		key := w.neighbourOf(gateway)
		if (hasDetours[gateway.Port] || w.substitutes.avoided[key]) && w.ports[gateway.Port].Receives() {
			w.socket.solicit(key)
		}
	}
	return nil
}

func deadAmong(misses map[bpf.Gateway]int) map[bpf.Gateway]bool {
	dead := map[bpf.Gateway]bool{}
	for gateway, count := range misses {
		if count >= missesToDie {
			dead[gateway] = true
		}
	}
	return dead
}

func (w *Writer) neighbourOf(gateway bpf.Gateway) neighbourKey {
	return neighbourKey{w.ports[gateway.Port].Index, gateway.Address}
}

// writeSubstitutes takes the host's traffic off the dead gateways, where the kernel would have if it had seen them die.
// The rules for that are left to Apply.
func (w *Writer) writeSubstitutes() error {
	misses, err := w.options.Datapath.Gateways()
	if err != nil {
		return err
	}
	w.dead = deadAmong(misses)
	var state routerState
	if len(w.dead) > 0 && !w.mainTableTooLarge && !w.options.Observe {
		state, err = w.readRouterState()
	}
	if err != nil {
		return err
	}
	w.substitutes = state.plan(w.tableBase)
	return w.socket.syncSubstitutes(w.substitutes.routes)
}

func (w *Writer) readRouterState() (routerState, error) {
	state := routerState{
		rules:              slices.Concat(w.rules[unix.AF_INET].plain, w.rules[unix.AF_INET6].plain),
		dead:               map[neighbourKey]bool{},
		unresolved:         map[neighbourKey]bool{},
		picksIPv4Multipath: readSysctl("ipv4/fib_multipath_use_neigh") == "1",
		picksIPv6:          readSysctl("ipv6/conf/all/forwarding") == "0",
		linked:             w.linkedPrefixes(),
	}
	for gateway := range w.dead {
		state.dead[w.neighbourOf(gateway)] = true
	}
	neighbours, err := listNeighbours()
	if err != nil {
		return state, err
	}
	for key, n := range neighbours {
		if n.state&(unix.NUD_FAILED|unix.NUD_INCOMPLETE) != 0 {
			state.unresolved[key] = true
		}
	}
	state.routes, _, err = w.socket.listRoutes(unix.RtMsg{}, func(r listedRoute) bool {
		looksUp := func(hosts rule) bool { return hosts.family == r.family && hosts.table == r.table }
		return !r.isSelective && slices.ContainsFunc(state.rules, looksUp)
	})
	return state, err
}

func (w *Writer) linkedPrefixes() (linked []linkedPrefix) {
	for id := range w.view.LinkIDs() {
		if w.links[id].forwarding.Active == cluster.NoPath {
			continue
		}
		remote := w.view.Remote(w.view.Home(id))
		own := []netip.Prefix{hostPrefix(remote.Address)}
		for _, prefix := range slices.Concat(own, remote.Prefixes, w.links[id].behind) {
			linked = append(linked, linkedPrefix{prefix, w.ports[w.homePort(id)].Index})
		}
	}
	return linked
}

// readSysctl gives "" for a feature that the kernel lacks.
func readSysctl(name string) string {
	content, _ := os.ReadFile("/proc/sys/net/" + name)
	return strings.TrimSpace(string(content))
}

// syncSubstitutes writes an exception before the substitute route that it applies to, and removes the exception after
// that route.
func (s socket) syncSubstitutes(wanted map[routeKey]substitute) error {
	isSubstitute := func(r listedRoute) bool { return r.protocol == substituteProtocol }
	listed, _, err := s.listRoutes(unix.RtMsg{Protocol: substituteProtocol}, isSubstitute)
	if err != nil {
		return err
	}
	installed := map[routeKey]substitute{}
	for _, r := range listed {
		installed[routeKey{r.table, r.prefix(), r.metric}] = substituteFor(r, r.nextHops)
	}
	shortestFirst := func(a, b routeKey) int { return a.destination.Compare(b.destination) }
	for _, key := range slices.Backward(slices.SortedFunc(maps.Keys(wanted), shortestFirst)) {
		if !wanted[key].equal(installed[key]) {
			err = errors.Join(err, s.putSubstitute(key, wanted[key]))
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(installed), shortestFirst) {
		if _, isWanted := wanted[key]; !isWanted {
			err = errors.Join(err, s.removeRouteOf(substituteProtocol, key))
		}
	}
	return err
}

func (s socket) putSubstitute(key routeKey, r substitute) error {
	header := headerFor(key.destination)
	header.Type = r.kind
	parts := append(key.parts(header, substituteProtocol), r.settings()...)
	if r.kind == unix.RTN_UNICAST {
		parts = append(parts, nextHopAttr(familyOf(key), r.nextHops))
	}
	return s.writeRoute(key, parts)
}
