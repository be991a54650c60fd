package routes

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

const (
	learnt = unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PROBE
	static = unix.NUD_PERMANENT | unix.NUD_NOARP
	// gatewayProbeInterval spaces the probes of a gateway, which all of a port's paths would ask for.
	gatewayProbeInterval = time.Second
)

type neighbourKey struct {
	ifindex int
	address netip.Addr
}

type neighbour struct {
	state int
	mac   bpf.MAC
}

func (k neighbourKey) parts(state int) []nl.NetlinkRequestData {
	header := &netlink.Ndmsg{Family: uint8(rtnl.Family(k.address)), Index: uint32(k.ifindex), State: uint16(state)}
	return []nl.NetlinkRequestData{header, addressAttr(unix.NDA_DST, k.address)}
}

func neighbourFrom(in netlink.Neigh) neighbour {
	n := neighbour{state: in.State}
	copy(n.mac[:], in.HardwareAddr)
	return n
}

// getNeighbour returns the zero neighbour if there is no entry.
func (s socket) getNeighbour(key neighbourKey) neighbour {
	answer, err := s.execute(unix.RTM_GETNEIGH, 0, key.parts(0)...)
	if err != nil {
		return neighbour{}
	}
	parsed, err := netlink.NeighDeserialize(answer)
	if err != nil {
		return neighbour{}
	}
	return neighbourFrom(*parsed)
}

func (s socket) putNeighbour(key neighbourKey, n neighbour) error {
	parts := append(key.parts(n.state), nl.NewRtAttr(unix.NDA_LLADDR, n.mac[:]))
	_, err := s.execute(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK, parts...)
	if err != nil {
		return fmt.Errorf("neighbour %s: %w", key.address, err)
	}
	return nil
}

func listNeighbours() (map[neighbourKey]neighbour, error) {
	listed, err := rtnl.Whole(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	neighbours := make(map[neighbourKey]neighbour, len(listed))
	for _, in := range listed {
		neighbours[neighbourKey{in.LinkIndex, rtnl.Addr(in.IP)}] = neighbourFrom(in)
	}
	return neighbours, nil
}

// removePlaceholders deletes the neighbour entries that have a placeholder for their MAC address, if unwanted says so.
func (s socket) removePlaceholders(unwanted func(neighbourKey, neighbour) bool) error {
	neighbours, err := listNeighbours()
	for key, n := range neighbours {
		if !bpf.IsPlaceholder(n.mac) || !unwanted(key, n) {
			continue
		}
		_, deleteErr := s.execute(unix.RTM_DELNEIGH, unix.NLM_F_ACK, key.parts(0)...)
		if !errors.Is(deleteErr, unix.ENOENT) {
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

// placeholderGateways returns the permanent entries that each port needs: one for each home of its IP version.
func (w *Writer) placeholderGateways() map[neighbourKey]neighbour {
	wanted := map[neighbourKey]neighbour{}
	for i, port := range w.ports {
		for home, config := range w.view.Self.Ports {
			if port.Receives() && config.Address.Is4() == w.view.Self.Ports[i].Address.Is4() && !w.options.Observe {
				key := neighbourKey{port.Index, w.gatewayOf(home)}
				wanted[key] = neighbour{unix.NUD_PERMANENT, w.options.Datapath.PortPlaceholder(home)}
			}
		}
	}
	return wanted
}

func (w *Writer) putPlaceholderGateways() (err error) {
	for key, n := range w.placeholderGateways() {
		err = errors.Join(err, w.socket.putNeighbour(key, n))
	}
	return err
}

// writeGateways tells the programs of the routed paths' gateways. A port whose paths have not been looked up, as it
// has been down since this process started, keeps those of an earlier one. A gateway that a substitute route hides
// from the look-ups is kept too.
func (w *Writer) writeGateways() error {
	if !w.gatewaysChanged {
		return nil
	}
	earlier, err := w.options.Datapath.Gateways()
	if err != nil {
		return err
	}
	macs, lookedUp := map[bpf.Gateway]bpf.MAC{}, make([]bool, len(w.ports))
	for path, addresses := range w.gateways {
		port := w.view.Paths[path].Local
		lookedUp[port] = true
		for _, address := range addresses {
			macs[bpf.Gateway{Port: port, Address: address}] = bpf.MAC{}
		}
	}
	for gateway := range earlier {
		if !lookedUp[gateway.Port] || w.substitutes.avoided[w.neighbourOf(gateway)] {
			macs[gateway] = bpf.MAC{}
		}
	}
	for gateway := range macs {
		if n := w.socket.getNeighbour(neighbourKey{w.ports[gateway.Port].Index, gateway.Address}); n.isResolved() {
			macs[gateway] = n.mac
		}
	}
	err = w.options.Datapath.SetGateways(macs)
	w.gatewaysChanged = err != nil
	return err
}

func (n neighbour) isResolved() bool {
	return n.state&(learnt|static) != 0 && !bpf.IsPlaceholder(n.mac)
}

// nextHops returns the neighbours that a path leaves by, each with the address that the egress program answers for it.
func (w *Writer) nextHops(path cluster.PathID) map[neighbourKey]bpf.MAC {
	port := w.view.Paths[path].Local
	ifindex := w.ports[port].Index
	// A tentative address brings its route back, and the stack cannot ask for a neighbour until it is confirmed.
	if !w.ports[port].Receives() && w.ports[port].State != linkstate.PortNoAddress {
		return nil
	}
	if !w.options.Datapath.Routed(path) {
		return map[neighbourKey]bpf.MAC{{ifindex, w.view.Remote(path).Address}: w.options.Datapath.PeerMAC(path)}
	}
	hops := map[neighbourKey]bpf.MAC{}
	for _, address := range w.gateways[path] {
		hops[neighbourKey{ifindex, address}] = w.options.Datapath.GatewayMAC(bpf.Gateway{Port: port, Address: address})
	}
	return hops
}

// resolveHome completes the home port's entries for a link that is on a backup. The egress program answers the
// stack's next request, but that may be a second away, and the link's packets would wait for it.
func (w *Writer) resolveHome(id cluster.LinkID) (err error) {
	if active := w.links[id].forwarding.Active; active == cluster.NoPath || active == w.view.Home(id) {
		return nil
	}
	for key, mac := range w.nextHops(w.view.Home(id)) {
		if w.socket.getNeighbour(key).state&(learnt|static) == 0 {
			err = errors.Join(err, w.socket.putNeighbour(key, neighbour{unix.NUD_STALE, mac}))
		}
	}
	return err
}

// replacePlaceholders gives a next hop that the egress program could only answer for with a placeholder the address
// that it has announced since. The stack ignores a second answer that comes so soon after the first.
func (w *Writer) replacePlaceholders(neighbours map[neighbourKey]neighbour) (err error) {
	for key, n := range neighbours {
		port := w.portOn(key.ifindex, key.address.Is4())
		if n.state&learnt == 0 || !bpf.IsPlaceholder(n.mac) || port == bpf.NoPort {
			continue
		}
		mac := w.options.Datapath.GatewayMAC(bpf.Gateway{Port: port, Address: key.address})
		if id, isPeer := w.linkBy(key.ifindex, key.address); isPeer && bpf.IsPlaceholder(mac) {
			mac = w.options.Datapath.PeerMAC(w.view.Home(id))
		}
		if !bpf.IsPlaceholder(mac) {
			err = errors.Join(err, w.socket.putNeighbour(key, neighbour{unix.NUD_STALE, mac}))
		}
	}
	return err
}

// ReplaceMACs follows peers' ports to their new MAC addresses, which it is given by the old ones. The stack would keep
// an old one for up to a minute, and a link that has come home would lose its packets for that long.
func (w *Writer) ReplaceMACs(replacements map[bpf.MAC]bpf.MAC) {
	// After a failure the stack still finds the new address by itself.
	neighbours, _ := listNeighbours()
	for key, n := range neighbours {
		mac, isReplaced := replacements[n.mac]
		if isReplaced && n.state&learnt != 0 && w.portOn(key.ifindex, key.address.Is4()) != bpf.NoPort {
			_ = w.socket.putNeighbour(key, neighbour{unix.NUD_STALE, mac})
		}
	}
}

// ProbeNeighbour has the stack check the next hop of a silent path, whose MAC address may have changed. The entry
// stays valid meanwhile, and takes the latest address that the next hop has announced.
func (w *Writer) ProbeNeighbour(path cluster.PathID) {
	for key, announced := range w.nextHops(path) {
		if slices.Contains(w.gateways[path], key.address) {
			if time.Since(w.gatewayProbed[key]) < gatewayProbeInterval {
				continue
			}
			w.gatewayProbed[key] = time.Now()
		}
		n := w.socket.getNeighbour(key)
		if n.state&learnt == 0 {
			continue
		}
		if !bpf.IsPlaceholder(announced) {
			n.mac = announced
		}
		// The device may have gone. The path is probed again in any case.
		_ = w.socket.putNeighbour(key, neighbour{unix.NUD_PROBE, n.mac})
	}
}

// solicit has the stack send a request for a neighbour now, unless its entry is static. A valid entry stays so.
func (s socket) solicit(key neighbourKey) {
	// The device may have gone, and the caller comes again in any case.
	switch n := s.getNeighbour(key); {
	case n.state&learnt != 0:
		_ = s.putNeighbour(key, neighbour{unix.NUD_PROBE, n.mac})
	case n.state&static == 0:
		parts := key.parts(unix.NUD_NONE)
		parts[0].(*netlink.Ndmsg).Flags = unix.NTF_USE
		_, _ = s.execute(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE|unix.NLM_F_ACK, parts...)
	}
}
