// Package routes keeps a link's packets coming to the egress program, whatever happens to its home port.
//
// The host's own routes do that while the port is set up and has its address. Without them, fallback routes apply. A
// fallback route loses to every route of the host's but a default route, and leads to the egress program of another
// port. The package also keeps the home's address alive, and its next hops resolved. Since that hides a dead gateway
// from the host, substitute routes take the host's traffic to the router that it would have turned to.
package routes

import (
	"errors"
	"net/netip"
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

	// This group is nicd's part of the kernel, as last read and since written. Routes are by peer, then the rest.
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
	// dead are the gateways that had stopped answering at the last Resync.
	dead        map[bpf.Gateway]bool
	substitutes substitutes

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

// RemoveSubstitutes removes the substitute routes. Call it when the daemon stops, since a substitute must not outrank a
// later route of the host's.
func (w *Writer) RemoveSubstitutes() {
	if len(w.substitutes.routes) > 0 {
		_ = w.socket.syncSubstitutes(nil) // the next daemon, or cleanup, tries again
	}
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

// Resync reads the kernel afresh, ignoring what the Writer remembers, and then applies the plan.
func (w *Writer) Resync() error {
	if err := w.read(); err != nil {
		return err
	}
	w.invalidate()
	return errors.Join(w.writeSubstitutes(), w.listBehind(), w.putPlaceholderGateways(), w.Apply())
}

// SyncNeighbours keeps nicd's neighbour entries right, and takes up the peers' second addresses.
func (w *Writer) SyncNeighbours() error {
	neighbours, err := listNeighbours()
	if err != nil {
		return err
	}
	w.neighbourCount.Store(int64(len(neighbours)))
	w.findSecondAddresses(neighbours)
	// A gateway may have been resolved before the programs were there to see it.
	w.gatewaysChanged = true
	return errors.Join(w.putPlaceholderGateways(), w.Apply(), w.replacePlaceholders(neighbours))
}
