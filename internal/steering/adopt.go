package steering

import (
	"hash/crc32"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/rtnl"
)

// A detour's route names its far port as its gateway, unless that is a router. A note then says which port it is:
// a throw route to the same address, which can never take a packet, with a hash of the port's address in its metric.
const noteBit = 1 << 31

func noteKey(noted routeKey, farPort netip.Addr) routeKey {
	noted.metric = noteBit | crc32.ChecksumIEEE(append(farPort.AsSlice(), byte(noted.metric)))
	return noted
}

func note(destination netip.Addr) route {
	if destination.Is6() {
		return route{kind: unix.RTN_THROW, ifindex: rtnl.Loopback}
	}
	return route{kind: unix.RTN_THROW}
}

// adopt reads the links' paths from the routes that an earlier daemon left.
func (p *plan) adopt(found installed) map[cluster.LinkID]cluster.Forwarding {
	adopted, tables := map[cluster.LinkID]cluster.Forwarding{}, homeTables(found.rules)
	for link := range p.view.PathIDs() {
		pair := p.view.Paths[link]
		remote := p.view.Remote(link).Address
		key, steered := found.inUse(tables[p.view.Local(link).Address], remote, p.isUp)
		if !steered {
			continue
		}
		r, via := found.routes[key], link
		if r.onLink {
			via = p.detourOf(found, link, key)
		}
		if via != link && r.metrics.mtu() != 0 { // until the path has been measured again
			if p.mtus[via] = r.metrics.mtu(); p.routed(via) {
				p.mtus[via] += cluster.EncapSize(remote)
			}
		}
		p.courses[link].Active = via
		p.shadows[link] = shadow{route: route{metrics: r.metrics}}
		adopted[cluster.LinkID(link)] = p.courses[link]
		if p.owned[pair.Local] = true; found.routes[routeKey{p.layout.base + tableUnbound, remote, key.metric}].source == p.view.Local(link).Address {
			p.sources[remote] = p.view.Local(link).Address
		}
	}
	return adopted
}

// detourOf gives the link's home path if the configuration no longer has the detour.
func (p *plan) detourOf(found installed, link cluster.PathID, key routeKey) cluster.PathID {
	r := found.routes[key]
	for i, local := range p.view.Self.Ports {
		for _, far := range p.view.Peers[p.view.Paths[link].Peer].Ports {
			_, noted := found.routes[noteKey(key, far.Address)]
			if path, ok := p.view.FindPath(local.Address, far.Address); ok && p.ports[i].Index == r.ifindex && (r.gateway == far.Address || noted) {
				return path
			}
		}
	}
	return link
}
