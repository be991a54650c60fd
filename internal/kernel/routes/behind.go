package routes

import (
	"maps"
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
	filter := unix.RtMsg{Table: unix.RT_TABLE_MAIN, Type: unix.RTN_UNICAST}
	listed, count, err := w.socket.listRoutes(filter, func(r listedRoute) bool {
		_, toPeer := w.view.FindPeer(r.gateway)
		return toPeer && r.destination.IsValid() && r.destination.Addr().Is4() == r.gateway.Is4()
	})
	w.mainTableTooLarge = count > maxMainRoutes
	if w.mainTableTooLarge {
		return err
	}
	for _, r := range listed {
		if id, found := w.linkBy(r.ifindex, r.gateway); found {
			w.listedBehind[id] = append(w.listedBehind[id], r.destination)
		}
	}
	return err
}

// findSecondAddresses finds the neighbours that have the MAC address of a link's far port, and another IP address.
func (w *Writer) findSecondAddresses(neighbours map[neighbourKey]neighbour) {
	type farPort struct {
		ifindex int
		mac     bpf.MAC
		ipv4    bool
	}
	links, others := map[farPort]cluster.LinkID{}, map[netip.Addr]farPort{}
	for key, n := range neighbours {
		if !n.isResolved() || !key.address.IsGlobalUnicast() {
			continue
		}
		port := farPort{key.ifindex, n.mac, key.address.Is4()}
		if id, found := w.linkBy(key.ifindex, key.address); found {
			links[port] = id
		} else if _, isPort := w.view.Place(key.address); !isPort {
			others[key.address] = port
		}
	}
	found := map[cluster.LinkID][]netip.Prefix{}
	for _, address := range slices.SortedFunc(maps.Keys(others), netip.Addr.Compare) {
		if id, isPeers := links[others[address]]; isPeers {
			found[id] = append(found[id], hostPrefix(address))
		}
	}
	for _, either := range []map[cluster.LinkID][]netip.Prefix{found, w.secondAddresses} {
		for id := range either {
			if !slices.Equal(found[id], w.secondAddresses[id]) {
				w.invalidateLink(id)
			}
		}
	}
	w.secondAddresses = found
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
	l, behind := &w.links[id], slices.Clone(w.listedBehind[id])
	for _, prefix := range w.secondAddresses[id] {
		if w.isInMainTable(prefix.Addr(), w.ports[w.homePort(id)]) {
			behind = append(behind, prefix)
		}
	}
	slices.SortFunc(behind, netip.Prefix.Compare)
	behind = slices.Compact(behind)
	if !slices.Equal(behind, l.behind) && !w.mayForget(id) {
		behind = append(behind, l.behind...)
		slices.SortFunc(behind, netip.Prefix.Compare)
		behind = slices.Compact(behind)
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
