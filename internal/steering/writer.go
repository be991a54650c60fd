package steering

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// installed is nicd's part of the kernel, as last read and since written.
type installed struct {
	routes  map[routeKey]route
	rules   []rule
	anchors []netip.Addr
}

func (s routeSocket) readInstalled() (in installed, foreign []rule, err error) {
	var routesErr, rulesErr, anchorsErr error
	in.routes, routesErr = s.list()
	in.rules, foreign, rulesErr = listRules()
	in.anchors, anchorsErr = listAnchors()
	return in, foreign, errors.Join(routesErr, rulesErr, anchorsErr)
}

// inUse returns the route that carries a link. If the first one's device is
// down, the kernel or the egress program has turned to the standby by itself.
func (in *installed) inUse(table int, destination netip.Addr, isUp func(ifindex int) bool) (routeKey, bool) {
	viaKey, standbyKey := routeKey{table, destination, metricVia}, routeKey{table, destination, metricStandby}
	via, hasVia := in.routes[viaKey]
	if _, hasStandby := in.routes[standbyKey]; hasStandby && (!hasVia || !isUp(via.ifindex)) {
		return standbyKey, true
	}
	return viaKey, hasVia
}

// A writer carries out a plan. It belongs to one goroutine at a time.
type writer struct {
	plan
	socket  routeSocket
	notices *nl.NetlinkSocket
	ledger  *ledger
	options Options

	installed installed
	keys      [][]routeKey // of the routes that are installed, by part
	stale     []bool       // the parts whose plan may have changed
	lookedUp  []bool       // the paths whose shadows are fresh
	equipped  map[int]bool // the devices that have had the programs
	damage    Damage
}

func openWriter(view *cluster.View, ports []linkstate.Port, options Options) (_ *writer, adopted map[cluster.LinkID]cluster.Forwarding, err error) {
	w := &writer{options: options, equipped: map[int]bool{}, plan: plan{
		view: view, tuning: tuningFor(options.RTOMin), ports: ports,
		courses: slices.Repeat([]cluster.Forwarding{cluster.Unsteered}, len(view.Paths)),
		mtus:    make([]int, len(view.Paths)), shadows: make([]shadow, len(view.Paths)), sources: map[netip.Addr]netip.Addr{},
		owned: make([]bool, len(ports)), merged: map[mergeKey]metrics{},
	}}
	w.keys, w.stale, w.lookedUp = make([][]routeKey, w.lastPart()+1), make([]bool, w.lastPart()+1), make([]bool, len(view.Paths))
	if w.ledger, err = openLedger(options.StateDir); err != nil {
		return nil, nil, err
	}
	if w.socket, err = openRouteSocket(); err != nil {
		return nil, nil, err
	}
	if w.notices, err = subscribeToDrift(w.socket); err != nil {
		w.socket.Close()
		return nil, nil, err
	}
	found, foreign, err := w.socket.readInstalled()
	w.layout = newLayout(options.RulePriority, options.TableBase, view.Self.Ports, found.rules)
	if err = errors.Join(err, w.layout.checkClashes(foreign), refuseOverflow(NeighbourTables(view, ports)), w.checkShaping()); err != nil {
		w.close()
		return nil, nil, err
	}
	for i, port := range view.Self.Ports {
		w.owned[i] = slices.Contains(found.anchors, port.Address)
	}
	return w, w.adopt(found), nil
}

func (w *writer) close() {
	w.socket.Close()
	w.notices.Close()
}

// review trusts nothing that it remembers: it reads the kernel, and then applies the plan.
func (w *writer) review() error {
	found, _, err := w.socket.readInstalled()
	if err != nil {
		return err
	}
	w.damage.assess(w.installed, found)
	w.installed = found
	clear(w.lookedUp)
	for part := range w.keys {
		w.keys[part], w.stale[part] = w.keys[part][:0], true
	}
	for key := range found.routes {
		part := w.partOf(key)
		w.keys[part] = append(w.keys[part], key)
	}
	return errors.Join(w.apply(), w.equipDevices())
}

// apply writes the difference between the plan and what is installed. A failure does not stop the rest.
func (w *writer) apply() error {
	anchors, rules := w.wantedAnchors(), w.layout.rules(w.view.Self.Ports)
	if w.options.Observe {
		anchors, rules = nil, nil
	}

	// Routes may name an anchor as their source, and a rule must find its routes in place.
	anchorErr := addMissing(&w.installed.anchors, anchors, w.socket.addAnchor)
	extra, routeErr := w.addRoutes()
	return errors.Join(
		anchorErr, routeErr,
		addMissing(&w.installed.rules, rules, rule.add),
		removeExtra(&w.installed.rules, rules, rule.remove),
		w.installed.removeRoutes(w.socket, extra),
		removeExtra(&w.installed.anchors, anchors, w.socket.removeAnchor),
	)
}

func (w *writer) wantedAnchors() []netip.Addr {
	var anchors []netip.Addr
	for i, port := range w.ports {
		if port.Subnet.IsValid() {
			w.owned[i] = true
		} else if w.owned[i] {
			anchors = append(anchors, w.view.Self.Ports[i].Address)
		}
	}
	return anchors
}

// planPart gives the routes that one part should have.
func (w *writer) planPart(wanted map[routeKey]route, part int) {
	clear(wanted)
	if part == w.lastPart() {
		w.addLocalRoutes(wanted)
	} else {
		w.lookUpShadows(part)
		w.addPeerRoutes(wanted, part)
	}
	if w.options.Observe {
		clear(wanted)
	}
}

// addRoutes writes the stale parts, and returns the routes that they no longer want. After a failure, only a review knows what is left.
func (w *writer) addRoutes() (extra []routeKey, first error) {
	wanted, newToIPv6 := map[routeKey]route{}, false
	for part, stale := range w.stale {
		if !stale {
			continue
		}
		w.planPart(wanted, part)
		extra = append(extra, slices.DeleteFunc(w.keys[part], func(key routeKey) bool { return wanted[key] != route{} })...)
		w.stale[part], w.keys[part] = false, w.keys[part][:0]
		for key, r := range wanted {
			w.keys[part] = append(w.keys[part], key)
			before, existed := w.installed.routes[key]
			if before == r {
				continue
			}
			if err := w.socket.replace(key, r); err != nil {
				first = cmp.Or(first, err)
				continue
			}
			w.installed.routes[key] = r
			newToIPv6 = newToIPv6 || !existed && key.destination.Is6() && key.metric == metricVia
		}
	}
	if newToIPv6 {
		// A connected IPv6 socket keeps its route until its own table changes, or a rule does.
		nudge := rule{family: unix.AF_INET6, priority: w.layout.priority + priorityEnd, mark: BypassMark}
		first = errors.Join(first, nudge.add(), nudge.remove())
	}
	return extra, first
}

func (in *installed) removeRoutes(socket routeSocket, keys []routeKey) error {
	var first error
	for _, key := range keys {
		if err := socket.remove(key); err != nil {
			first = cmp.Or(first, err)
			continue
		}
		delete(in.routes, key)
	}
	return first
}

func addMissing[T comparable](present *[]T, wanted []T, add func(T) error) error {
	for _, item := range wanted {
		if slices.Contains(*present, item) {
			continue
		}
		if err := add(item); err != nil {
			return err
		}
		*present = append(*present, item)
	}
	return nil
}

func removeExtra[T comparable](present *[]T, wanted []T, remove func(T) error) (first error) {
	*present = slices.DeleteFunc(*present, func(item T) bool {
		if slices.Contains(wanted, item) {
			return false
		}
		err := remove(item)
		first = cmp.Or(first, err)
		return err == nil
	})
	return first
}
