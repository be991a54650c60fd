// Package routes keeps a link's packets coming to the egress program, whatever happens to its home port.
//
// The host's own routes do that while the port is set up and has its address. Without them, fallback routes apply. A
// fallback route loses to every route of the host's but a default route, and leads to the egress program of another
// port. The package also keeps the home's address alive, and its next hops resolved.
package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// Options say where in the kernel a Writer works.
type Options struct {
	TableBase int
	Datapath  *bpf.Datapath
	// Observe installs nothing.
	Observe bool
	// Routed is told whether the host has a route for a path that crosses a router. It must not block.
	Routed func(path cluster.PathID, exists bool)
}

// Removed counts what other programs have taken away.
type Removed struct{ Rules, Routes int }

// A Writer makes the kernel match a plan. It belongs to one goroutine at a time.
type Writer struct {
	plan
	options Options
	socket  socket

	routeEvents, neighbourEvents *nl.NetlinkSocket
	neighbourCount               atomic.Int64

	// This group is nicd's part of the kernel, as last read and since written. The routes are by peer, and then the rest.
	routes   []map[routeKey]route
	rules    map[int]ruleList
	kept     []netip.Addr
	version1 version1

	// stale marks the parts of routes whose plan may have changed.
	stale []bool
	// Removed grows until the caller clears it.
	Removed Removed

	gateways        map[cluster.PathID][]netip.Addr
	gatewaysChanged bool
	gatewayProbed   map[neighbourKey]time.Time

	// listedBehind and secondAddresses are what the host's routes, and its neighbours, last gave each link.
	secondAddresses   map[cluster.LinkID][]netip.Prefix
	listedBehind      map[cluster.LinkID][]netip.Prefix
	behindChanged     bool
	mainTableTooLarge bool

	// confirmedUp holds mayForget's answers, by port, for the length of one pass.
	confirmedUp map[int]bool
}

// Open reads what an earlier daemon left. It changes no route, but may give links their paths in the Datapath.
func Open(view *cluster.View, ports []linkstate.Port, options Options) (*Writer, error) {
	w := &Writer{
		plan: plan{
			view: view, tableBase: options.TableBase, ports: ports,
			links: make([]link, len(view.Links)), owned: make([]bool, len(ports)),
		},
		options:       options,
		stale:         make([]bool, len(view.Peers)+1),
		gateways:      map[cluster.PathID][]netip.Addr{},
		gatewayProbed: map[neighbourKey]time.Time{},
		listedBehind:  map[cluster.LinkID][]netip.Prefix{},
		confirmedUp:   map[int]bool{},
	}
	for port := range ports {
		w.portNumbers = append(w.portNumbers, options.Datapath.PortNumber(port))
	}
	var err error
	w.socket, err = openSocket()
	if err != nil {
		return nil, err
	}
	w.routeEvents, err = subscribe(w.socket, routeGroups...)
	if err == nil {
		w.neighbourEvents, err = subscribe(w.socket, unix.RTNLGRP_NEIGH)
	}
	if err == nil {
		err = w.adopt()
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close releases the sockets.
func (w *Writer) Close() {
	w.socket.Close()
	for _, events := range []*nl.NetlinkSocket{w.routeEvents, w.neighbourEvents} {
		if events != nil {
			events.Close()
		}
	}
}

// CheckTables refuses if a rule of the host's uses one of nicd's tables.
func CheckTables(base int) error {
	for _, family := range families {
		list, err := listRules(family)
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(list.tables, func(t int) bool { return t >= base && t < base+tableCount }); at >= 0 {
			return fmt.Errorf("network.table_base: nicd needs tables %d to %d, but another rule uses table %d",
				base, base+tableCount-1, list.tables[at])
		}
	}
	return nil
}

// adopt learns from the installed routes what the host's own routes can no longer tell, if a home port is down.
func (w *Writer) adopt() error {
	if err := w.read(); err != nil {
		return err
	}
	if err := w.adoptVersion1(); err != nil {
		return err
	}
	for i, port := range w.view.Self.Ports {
		w.owned[i] = w.owned[i] || slices.Contains(w.kept, port.Address)
	}
	behind, err := w.options.Datapath.Fallbacks()
	for id := range w.view.LinkIDs() {
		l := &w.links[id]
		l.forwarding = w.options.Datapath.Forwarding(id)
		l.lostRoute = w.options.Datapath.StackRoute(id).Rerouted
		l.behind = behind[id]
		w.adoptRoutes(id)
	}
	wanted := w.placeholderGateways()
	return errors.Join(err, w.socket.removePlaceholders(func(key neighbourKey, n neighbour) bool {
		return n.state == unix.NUD_PERMANENT && wanted[key] != n
	}))
}

func (w *Writer) adoptRoutes(id cluster.LinkID) {
	l, path, home := &w.links[id], w.view.Home(id), w.homePort(id)
	l.ports = [2]int{bpf.NoPort, bpf.NoPort}
	for key, r := range w.routes[w.view.Paths[path].Peer] {
		position := int(key.metric) - firstMetric
		if key.destination != hostPrefix(w.view.Remote(path).Address) || r.gateway != w.gatewayOf(home) || position >= len(l.ports) {
			continue
		}
		l.scope = scopeOther
		if r.source.IsValid() {
			w.owned[home] = true
		}
		if slices.ContainsFunc(w.rules[familyOf(key)].own, func(r rule) bool { return r.table == key.table && r.from.IsValid() }) {
			l.scope = scopeSource
		}
		l.metrics = r.metrics
		l.ports[position] = w.portOn(r.ifindex, r.gateway.Is4())
	}
}

// portOn returns a device's port of one IP version, or bpf.NoPort.
func (w *Writer) portOn(ifindex int, ipv4 bool) int {
	for i, port := range w.ports {
		if port.Index == ifindex && ifindex != 0 && w.view.Self.Ports[i].Address.Is4() == ipv4 {
			return i
		}
	}
	return bpf.NoPort
}

// read lists nicd's routes, rules and addresses, and counts those that have gone since they were written.
func (w *Writer) read() error {
	found, err := w.socket.readInstalled()
	if err != nil {
		return err
	}
	routes := make([]map[routeKey]route, len(w.stale))
	for part, had := range w.routes {
		routes[part] = make(map[routeKey]route, len(had))
		for key := range had {
			r, present := found.routes[key]
			if present {
				routes[part][key] = r
			} else {
				w.Removed.Routes++
			}
			delete(found.routes, key)
		}
	}
	for key, r := range found.routes {
		part, toPeer := w.view.FindPeer(key.destination.Addr())
		if !toPeer {
			part = len(w.view.Peers)
		}
		if routes[part] == nil {
			routes[part] = map[routeKey]route{}
		}
		routes[part][key] = r
	}
	for family, had := range w.rules {
		w.Removed.Rules += max(len(had.own)-len(found.rules[family].own), 0)
	}
	w.routes = routes
	w.rules = found.rules
	w.kept = found.kept
	w.version1 = found.version1
	return nil
}

// SetPorts reports the local ports. With replan, every link's routes are looked up again.
func (w *Writer) SetPorts(ports []linkstate.Port, replan bool) {
	w.ports = ports
	if replan {
		w.invalidate()
	}
}

// SetForwarding reports a link's paths.
func (w *Writer) SetForwarding(id cluster.LinkID, forwarding cluster.Forwarding) {
	w.links[id].forwarding = forwarding
	w.invalidateLink(id)
}

func (w *Writer) invalidateLink(id cluster.LinkID) {
	w.links[id].lookedUp = false
	w.stale[w.view.Paths[w.view.Home(id)].Peer] = true
}

func (w *Writer) invalidate() {
	for id := range w.links {
		w.links[id].lookedUp = false
	}
	for part := range w.stale {
		w.stale[part] = true
	}
}

// Resync trusts nothing that it remembers of the kernel: it reads that, and then applies the plan.
func (w *Writer) Resync() error {
	if err := w.read(); err != nil {
		return err
	}
	w.invalidate()
	return errors.Join(w.listBehind(), w.putPlaceholderGateways(), w.Apply())
}

// SyncNeighbours puts back the placeholder gateways, and takes up the peers' second addresses.
func (w *Writer) SyncNeighbours() error {
	neighbours, err := listNeighbours()
	if err != nil {
		return err
	}
	w.neighbourCount.Store(int64(len(neighbours)))
	w.findSecondAddresses(neighbours)
	return errors.Join(w.putPlaceholderGateways(), w.Apply())
}

// Apply writes the difference between the plan and what is installed. A failure does not stop the rest, and calls for
// a Resync.
func (w *Writer) Apply() error {
	kept := w.keptAddresses()
	if w.options.Observe {
		kept = nil
	}
	// A route may name a kept address as its source, so those come first and go last.
	err := w.keepAddresses(kept)
	// A change to a fallback that is in use changes what the look-ups find, so it takes a further pass.
	const passes = 3
	for pass := 0; pass < passes && slices.Contains(w.stale, true); pass++ {
		err = cmp.Or(err, w.applyStale())
	}
	return errors.Join(err, w.writeGateways(), w.dropAddresses(kept))
}

func (w *Writer) applyStale() (err error) {
	clear(w.confirmedUp)
	var unwanted []func() error
	for part, stale := range w.stale {
		if !stale {
			continue
		}
		w.stale[part] = false
		wanted, planErr := w.planPart(part)
		changed, removals, writeErr := w.putRoutes(part, wanted)
		unwanted = append(unwanted, removals...)
		err = cmp.Or(err, planErr, writeErr)
		if changed && part < len(w.view.Peers) {
			w.lookUpAgain(part)
		}
	}
	err = cmp.Or(err, w.writeBehind(), w.writeRules())
	for _, remove := range unwanted {
		err = cmp.Or(err, remove())
	}
	return err
}

// lookUpAgain marks those of a peer's links that the host does not route by their home.
func (w *Writer) lookUpAgain(peer int) {
	for id := range w.view.LinksOf(peer) {
		if l := &w.links[id]; !l.byHome && l.forwarding != cluster.Unsteered {
			w.invalidateLink(id)
		}
	}
}

// planPart returns the routes that one part should have.
func (w *Writer) planPart(part int) (_ map[routeKey]route, err error) {
	wanted := map[routeKey]route{}
	if part == len(w.view.Peers) {
		if !w.options.Observe {
			w.addPortRoutes(wanted)
		}
		return wanted, nil
	}
	for id := range w.view.LinksOf(part) {
		if !w.links[id].lookedUp {
			w.links[id].lookedUp = true
			w.lookUpGateways(w.view.Home(id))
			w.lookUpLink(id)
			err = cmp.Or(err, w.resolveHome(id))
		}
		w.addLinkRoutes(wanted, id)
	}
	return wanted, err
}

// putRoutes writes one part's routes, and returns the removals of those that it no longer wants.
func (w *Writer) putRoutes(part int, wanted map[routeKey]route) (changed bool, removals []func() error, err error) {
	had := w.routes[part]
	w.routes[part] = wanted
	for key, r := range wanted {
		// A destination behind a port is not known by its address, so it is first found among the rest.
		before, exists := had[key]
		if rest := w.routes[len(w.view.Peers)]; !exists && part != len(w.view.Peers) {
			before = rest[key]
			delete(rest, key)
		}
		if before == r {
			continue
		}
		changed = true
		if putErr := w.socket.putRoute(key, r); putErr != nil {
			delete(wanted, key)
			err = cmp.Or(err, putErr)
		}
	}
	for key := range had {
		if _, isWanted := wanted[key]; !isWanted {
			changed = true
			removals = append(removals, func() error { return w.removeUnwanted(key) })
		}
	}
	return changed, removals, err
}

// removeUnwanted spares a route that has passed from one peer to another.
func (w *Writer) removeUnwanted(key routeKey) error {
	if _, toPeer := w.view.FindPeer(key.destination.Addr()); !toPeer {
		for _, part := range w.routes {
			if _, wanted := part[key]; wanted {
				return nil
			}
		}
	}
	return w.socket.removeRoute(key)
}

// writeRules adds a whole new set after the old one, because the order within a priority is that of adding.
func (w *Writer) writeRules() error {
	for _, family := range families {
		list := w.rules[family]
		wanted := w.plan.rules(family, list.mainPriority)
		if w.options.Observe {
			wanted = nil
		}
		if slices.Equal(list.own, wanted) && !list.outranked {
			continue
		}
		for _, r := range wanted {
			if err := w.socket.addRule(r); err != nil {
				return err
			}
		}
		if err := w.socket.removeRules(list.own); err != nil {
			return err
		}
		w.rules[family] = ruleList{own: wanted, mainPriority: list.mainPriority}
		for peer := range w.view.Peers {
			w.lookUpAgain(peer)
		}
	}
	return nil
}

func (w *Writer) keepAddresses(wanted []netip.Addr) error {
	for _, address := range wanted {
		if slices.Contains(w.kept, address) {
			continue
		}
		if err := w.socket.keepAddress(address); err != nil {
			return err
		}
		w.kept = append(w.kept, address)
	}
	return nil
}

func (w *Writer) dropAddresses(wanted []netip.Addr) (first error) {
	w.kept = slices.DeleteFunc(w.kept, func(address netip.Addr) bool {
		if slices.Contains(wanted, address) {
			return false
		}
		err := w.socket.dropAddress(address)
		first = cmp.Or(first, err)
		return err == nil
	})
	return first
}
