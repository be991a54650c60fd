package routes

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
)

// maxMainRoutes is the largest main table that is read for the routes by way of peers. It is read after every change,
// which a full BGP table would make too costly.
const maxMainRoutes = bpf.MaxFallbacks / 2

// listBehind finds the destinations that the main table routes by way of each link's far port, such as a node's pods.
func (w *Writer) listBehind() error {
	clear(w.listedBehind)
	if w.mainTableTooLarge {
		return nil
	}
	count := 0
	filter := unix.RtMsg{Table: unix.RT_TABLE_MAIN, Type: unix.RTN_UNICAST}
	listed, err := w.socket.listRoutes(filter, func(r listedRoute) bool {
		count++
		_, toPeer := w.view.FindPeer(r.gateway)
		return toPeer && count <= maxMainRoutes && r.destination.IsValid() && r.destination.Addr().Is4() == r.gateway.Is4()
	})
	w.mainTableTooLarge = count > maxMainRoutes
	for _, r := range listed {
		if id, found := w.linkBy(r.ifindex, r.gateway); found {
			w.listedBehind[id] = append(w.listedBehind[id], r.destination)
		}
	}
	return err
}

// linkBy returns the link between the port on a device and a peer's address.
func (w *Writer) linkBy(ifindex int, remote netip.Addr) (cluster.LinkID, bool) {
	for i, port := range w.ports {
		if id, found := w.view.FindLink(w.view.Self.Ports[i].Address, remote); found && port.Index == ifindex {
			return id, true
		}
	}
	return 0, false
}

// updateBehind keeps the destinations whose routes have gone only because the home port's did.
func (w *Writer) updateBehind(id cluster.LinkID) {
	l, listed := &w.links[id], w.listedBehind[id]
	behind := slices.Clone(listed)
	for _, prefix := range l.behind {
		if !slices.Contains(listed, prefix) && !w.mayForget(id) {
			behind = append(behind, prefix)
		}
	}
	if !slices.Equal(behind, l.behind) {
		l.behind = behind
		w.behindChanged = true
	}
}

func (w *Writer) writeBehind() error {
	if !w.behindChanged {
		return nil
	}
	fallbacks := bpf.Fallbacks{}
	for id := range w.view.LinkIDs() {
		if behind := w.links[id].behind; behind != nil {
			fallbacks[id] = behind
		}
	}
	err := w.options.Datapath.SetFallbacks(fallbacks)
	w.behindChanged = err != nil
	return err
}
