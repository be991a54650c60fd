package routes

import (
	"errors"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// The first release recorded each link's paths as host routes, in a table that a rule chose by the home's address.
// This file migrates that record to the maps.
const (
	version1Active  = 1 // the metric of the active path's route
	version1Standby = 2
	// Where a detour's gateway is a router, a throw route's metric is this bit and a hash of the far port's address.
	version1Marker = 1 << 31
	// version1Settles is time for a packet that has taken one of those routes to reach the egress program.
	version1Settles = 100 * time.Millisecond
)

type version1 struct {
	routes map[routeKey]route
	rules  []rule
	// tables are by the home's address.
	tables map[netip.Addr]int
}

// splitVersion1 takes the first release's rules and routes out of all that are installed.
func splitVersion1(found *installed) version1 {
	v := version1{routes: map[routeKey]route{}, tables: map[netip.Addr]int{}}
	for key, r := range found.routes {
		if key.metric < firstMetric || key.metric >= version1Marker {
			v.routes[key] = r
			delete(found.routes, key)
		}
	}
	for family, list := range found.rules {
		// Today's rules start with one that ignores short prefixes, and the first release's all lie before that.
		first := slices.IndexFunc(
			list.own,
			func(r rule) bool { return r.minLength > 0 || r.priority == list.mainPriority-1 },
		)
		if first < 0 {
			first = len(list.own)
		}
		v.rules = append(v.rules, list.own[:first]...)
		list.own = list.own[first:]
		found.rules[family] = list
	}
	for _, r := range v.rules {
		if r.from.IsSingleIP() && !r.from.Addr().IsUnspecified() {
			v.tables[r.from.Addr()] = r.table
		}
	}
	return v
}

// inUse returns the key of the route that carries a link. That is the standby's if the active path's device is down.
func (v version1) inUse(table int, destination netip.Prefix, hasCarrier func(ifindex int) bool) (routeKey, bool) {
	activeKey, standbyKey := routeKey{table, destination, version1Active}, routeKey{table, destination, version1Standby}
	active, hasActive := v.routes[activeKey]
	if _, hasStandby := v.routes[standbyKey]; hasStandby && (!hasActive || !hasCarrier(active.ifindex)) {
		return standbyKey, true
	}
	return activeKey, hasActive
}

func (v version1) detours(hasCarrier func(ifindex int) bool) int {
	homes := slices.Collect(maps.Values(v.tables))
	detours := map[routeKey]bool{}
	for key := range v.routes {
		if used, _ := v.inUse(
			key.table,
			key.destination,
			hasCarrier,
		); v.routes[used].onLink &&
			slices.Contains(homes, key.table) {
			detours[used] = true
		}
	}
	return len(detours)
}

// adoptVersion1 gives the programs the links' paths, and the MAC addresses that the first release sent by.
func (w *Writer) adoptVersion1() error {
	if len(w.version1.tables) == 0 {
		return nil
	}
	hasCarrier := func(ifindex int) bool {
		return slices.ContainsFunc(
			w.ports,
			func(p linkstate.Port) bool { return p.Index == ifindex && p.State == linkstate.PortUp },
		)
	}
	neighbours, err := listNeighbours()
	for id := range w.view.LinkIDs() {
		home := w.view.Home(id)
		table := w.version1.tables[w.view.Local(home).Address]
		key, steered := w.version1.inUse(table, hostPrefix(w.view.Remote(home).Address), hasCarrier)
		if !steered {
			continue
		}
		forwarding := cluster.Forwarding{Active: w.version1Path(id, key), Standby: cluster.NoPath}
		if forwarding.Active == cluster.NoPath {
			forwarding.Active = home
		}
		if key.metric == version1Active {
			forwarding.Standby = w.version1Path(id, routeKey{table, key.destination, version1Standby})
		}
		w.owned[w.homePort(id)] = true
		if w.ports[w.homePort(id)].State != linkstate.PortUp {
			w.links[id].scope = scopeOther
		}
		w.options.Datapath.Steer(id, forwarding)
		w.options.Datapath.SetPeering(id, cluster.Peering{Accepts: true, HasProved: true})
		for _, path := range []cluster.PathID{home, forwarding.Active, forwarding.Standby} {
			err = errors.Join(err, w.trustNeighbour(path, neighbours))
		}
	}
	return err
}

// version1Path returns the path that a link's route stands for, or NoPath if the configuration has none such.
func (w *Writer) version1Path(id cluster.LinkID, key routeKey) cluster.PathID {
	r, exists := w.version1.routes[key]
	if !exists {
		return cluster.NoPath
	}
	if !r.onLink {
		return w.view.Home(id)
	}
	port := w.portOn(r.ifindex, key.destination.Addr().Is4())
	for path := range w.view.PathsOf(w.view.Paths[w.view.Home(id)].Peer) {
		far, marker := w.view.Remote(path).Address, key
		marker.metric = version1Marker | crc32.ChecksumIEEE(append(far.AsSlice(), byte(key.metric)))
		if _, marked := w.version1.routes[marker]; w.view.Paths[path].Local == port && (r.gateway == far || marked) {
			return path
		}
	}
	return cluster.NoPath
}

func (w *Writer) trustNeighbour(path cluster.PathID, neighbours map[neighbourKey]neighbour) error {
	if path == cluster.NoPath {
		return nil
	}
	w.lookUpGateways(path)
	nextHop := w.view.Remote(path).Address
	if gateways := w.gateways[path]; gateways != nil {
		nextHop = gateways[0]
	}
	n := neighbours[neighbourKey{w.ports[w.view.Paths[path].Local].Index, nextHop}]
	if !n.isResolved() || n.mac == (bpf.MAC{}) {
		return nil
	}
	return w.options.Datapath.TrustMAC(path, n.mac)
}

// RemoveVersion1 removes the first release's rules and routes, once this release's programs are on every port.
func (w *Writer) RemoveVersion1() error {
	if len(w.version1.rules)+len(w.version1.routes) == 0 {
		return nil
	}
	if err := w.socket.removeRules(w.version1.rules); err != nil {
		return err
	}
	time.Sleep(version1Settles)
	for key := range w.version1.routes {
		if err := w.socket.removeRoute(key); err != nil {
			return err
		}
	}
	return w.Resync()
}
