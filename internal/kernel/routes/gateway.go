package routes

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

const (
	// substituteProtocol marks the substitute routes, which are nicd's only routes in the host's tables.
	substituteProtocol = 75
	// A gateway is dead after this many requests that only the egress program answered. The kernel also tries three.
	missesToDie = 3
)

// CheckGateways has the stack send a request to each gateway that the egress program answers for, or that is dead. It
// calls changed if a Resync is due, since a gateway has died or come back.
func (w *Writer) CheckGateways(changed func()) error {
	misses, err := w.options.Datapath.Gateways()
	if err != nil || len(misses) == 0 {
		return err
	}
	dead := deadAmong(misses)
	if !maps.Equal(dead, w.dead) {
		changed()
	}
	hasDetours := make([]bool, len(w.ports))
	for id := range w.view.LinkIDs() {
		if active := w.links[id].forwarding.Active; active != cluster.NoPath && active != w.view.Home(id) {
			hasDetours[w.homePort(id)] = true
		}
	}
	for gateway := range misses {
		if (hasDetours[gateway.Port] || w.avoided[gateway]) && w.ports[gateway.Port].Receives() {
			w.socket.solicit(w.neighbourOf(gateway))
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
func (w *Writer) writeSubstitutes() error {
	misses, err := w.options.Datapath.Gateways()
	if err != nil {
		return err
	}
	w.dead = deadAmong(misses)
	dead := map[neighbourKey]bool{}
	for gateway := range w.dead {
		dead[w.neighbourOf(gateway)] = true
	}
	var hosts []listedRoute
	if len(dead) > 0 && !w.mainTableTooLarge && !w.options.Observe {
		hosts, _, err = w.socket.listRoutes(unix.RtMsg{}, isPlainHostRoute)
	}
	if err != nil {
		return err
	}
	substitutes, avoided := planSubstitutes(hosts, dead, readRouterChoice())
	w.avoided = map[bpf.Gateway]bool{}
	for gateway := range w.dead {
		w.avoided[gateway] = avoided[w.neighbourOf(gateway)]
	}
	return w.socket.syncSubstitutes(substitutes)
}

func isPlainHostRoute(r listedRoute) bool {
	isOwn := r.protocol == protocol || r.protocol == substituteProtocol
	return slices.Contains(families, r.family) && !isOwn && !r.isSelective
}

func readRouterChoice() routerChoice {
	read := func(name string) string {
		content, _ := os.ReadFile("/proc/sys/net/" + name) // a kernel without the feature has no such file
		return strings.TrimSpace(string(content))
	}
	return routerChoice{
		ipv4Multipath: read("ipv4/fib_multipath_use_neigh") == "1",
		ipv6:          read("ipv6/conf/all/forwarding") == "0",
	}
}

// syncSubstitutes never replaces a route, since the kernel might take the host's for the one to replace.
func (s socket) syncSubstitutes(wanted map[routeKey]substitute) error {
	isSubstitute := func(r listedRoute) bool { return r.protocol == substituteProtocol }
	installed, _, err := s.listRoutes(unix.RtMsg{Protocol: substituteProtocol}, isSubstitute)
	if err != nil {
		return err
	}
	missing := maps.Clone(wanted)
	for _, r := range installed {
		if want, isWanted := missing[r.key()]; isWanted && want.equal(substituteFor(r, r.nextHops)) {
			delete(missing, r.key())
		} else {
			err = errors.Join(err, s.removeRouteOf(substituteProtocol, r.key()))
		}
	}
	for key, r := range missing {
		header := headerFor(key.destination)
		header.Type = unix.RTN_UNICAST
		parts := append(key.parts(header, substituteProtocol), nextHopAttr(familyOf(key), r.nextHops))
		err = errors.Join(err, s.writeRoute(key, 0, append(parts, r.settings()...)))
	}
	return err
}

// substitutedRoute describes a substitute route for a link's own addresses. If the route avoids the home port's
// gateway, the packets are still the link's.
func (w *Writer) substitutedRoute(id cluster.LinkID, r listedRoute) bpf.StackRoute {
	home := w.homePort(id)
	port := slices.IndexFunc(w.ports, func(port linkstate.Port) bool { return r.leavesBy(port.Index) })
	if port < 0 || r.leavesBy(w.ports[home].Index) || w.links[id].forwarding == cluster.Unsteered {
		return bpf.StackRoute{Port: bpf.NoPort}
	}
	for gateway, isAvoided := range w.avoided {
		if isAvoided && gateway.Port == home {
			return bpf.StackRoute{Port: w.portOn(w.ports[port].Index, r.family == unix.AF_INET)}
		}
	}
	return bpf.StackRoute{Port: bpf.NoPort}
}
