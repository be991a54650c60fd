package routes

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
)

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
		if key.destination != hostPrefix(w.view.Remote(path).Address) || r.gateway != w.gatewayOf(home) ||
			position >= len(l.ports) {
			continue
		}
		l.scope = scopeOther
		if r.source.IsValid() {
			w.owned[home] = true
		}
		if slices.ContainsFunc(
			w.rules[familyOf(key)].own,
			func(r rule) bool { return r.table == key.table && r.from.IsValid() },
		) {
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
