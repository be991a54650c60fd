package steering

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A shadow is the route that the kernel would use for a path without nicd. With none, its ifindex is zero.
type shadow struct {
	route
	// plain: it is no more than a device and a gateway, so nicd can copy it.
	plain bool
}

// lookUp asks the kernel for the route to an address. The source and the device may be left zero.
func (s routeSocket) lookUp(source, destination netip.Addr, ifindex int, flags uint32) (route, map[uint16][]byte) {
	header := hostHeader(destination)
	header.Flags = flags
	parts := []nl.NetlinkRequestData{header, addressAttr(unix.RTA_DST, destination), numberAttr(unix.RTA_OIF, ifindex), numberAttr(unix.RTA_MARK, BypassMark)}
	if source.IsValid() {
		header.Src_len, parts = header.Dst_len, append(parts, addressAttr(unix.RTA_SRC, source))
	}
	answer, err := s.execute(unix.RTM_GETROUTE, 0, parts...)
	if err != nil {
		return route{}, nil
	}
	attributes, err := rtnl.Attributes(answer, unix.SizeofRtMsg)
	if err != nil {
		return route{}, nil
	}
	return parseRoute(nl.DeserializeRtMsg(answer), attributes), attributes
}

func (s routeSocket) shadowed(source, destination netip.Addr, ifindex int) shadow {
	r, attributes := s.lookUp(source, destination, ifindex, unix.RTM_F_FIB_MATCH)
	if r.ifindex != ifindex && source.Is6() { // given a source, IPv6 takes the device as a mere hint
		source = netip.Addr{}
		r, attributes = s.lookUp(source, destination, ifindex, unix.RTM_F_FIB_MATCH)
	}
	plain := r.ifindex == ifindex && !r.onLink && attributes[unix.RTA_ENCAP] == nil
	if attributes[unix.RTA_MULTIPATH] != nil || attributes != nil && r.ifindex == 0 {
		chosen, _ := s.lookUp(source, destination, ifindex, 0)
		r.ifindex, r.gateway, plain = chosen.ifindex, chosen.gateway, false
	}
	if r.kind != unix.RTN_UNICAST || r.ifindex != ifindex {
		return shadow{}
	}
	return shadow{r, plain}
}

// lookUpShadows covers the paths in use, and all that cross a router, since only their routes say whether they exist.
func (w *writer) lookUpShadows(peer int) {
	for link := range w.view.PathsOf(peer) {
		if course := w.courses[link]; course != cluster.Unsteered {
			w.lookUpSource(link)
			w.lookUpShadow(link)
			w.lookUpShadow(course.Active)
			w.lookUpShadow(course.Standby)
		} else if w.routed(link) {
			w.lookUpShadow(link)
		}
	}
}

// lookUpShadow keeps the last answer for a port that is down, so that a detour keeps its home's metrics.
func (w *writer) lookUpShadow(path cluster.PathID) {
	if path == cluster.NoPath || w.lookedUp[path] {
		return
	}
	port, before := w.ports[w.view.Paths[path].Local], w.shadows[path]
	if port.State != linkstate.PortUp {
		return
	}
	found := w.socket.shadowed(w.view.Local(path).Address, w.view.Remote(path).Address, port.Index)
	if found.ifindex == 0 {
		found.metrics = before.metrics
	}
	w.lookedUp[path], w.shadows[path] = true, found
	if found.gateway != before.gateway || found.ifindex != before.ifindex {
		w.options.Routed(Route{Path: path, Exists: found.ifindex != 0, NextHop: w.nextHop(path)})
	}
}

// lookUpSource notes the address that the kernel would give an unbound socket. It keeps the first, from before any fault.
func (w *writer) lookUpSource(link cluster.PathID) {
	if remote := w.view.Remote(link).Address; !w.sources[remote].IsValid() {
		r, _ := w.socket.lookUp(netip.Addr{}, remote, 0, 0)
		w.sources[remote] = r.source
	}
}

// forgetNeighbour has a path's far end resolved afresh, unless an administrator has fixed its entry.
func (w *writer) forgetNeighbour(path cluster.PathID) {
	remote := w.view.Remote(path).Address
	header := &netlink.Ndmsg{Family: uint8(rtnl.Family(remote)), Index: uint32(w.ports[w.view.Paths[path].Local].Index)}
	answer, err := w.socket.execute(unix.RTM_GETNEIGH, 0, header, addressAttr(unix.NDA_DST, remote))
	if err != nil || len(answer) < unix.SizeofNdMsg {
		return
	}
	const learnt, stateOffset = unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PROBE, 8
	if nl.NativeEndian().Uint16(answer[stateOffset:])&learnt != 0 {
		// Emptied and not deleted, so that packets wait for the answer and none is lost with the entry. It may have gone by itself.
		_, _ = w.socket.execute(unix.RTM_NEWNEIGH, unix.NLM_F_REPLACE|unix.NLM_F_ACK, header, addressAttr(unix.NDA_DST, remote))
	}
}
