package routes

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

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

// lookUpAgain marks for a new look-up each of a peer's links that the host does not route by the link's home port.
func (w *Writer) lookUpAgain(peer int) {
	for id := range w.view.LinksOf(peer) {
		if l := &w.links[id]; (!l.byHome || l.onFallback) && l.forwarding != cluster.Unsteered {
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
		wanted := slices.Concat(w.substitutes.rules[family], w.plan.rules(family, list.mainPriority))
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
		list.own = wanted
		list.outranked = false
		w.rules[family] = list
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
