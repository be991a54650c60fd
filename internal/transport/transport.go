// Package transport carries probes and authenticated messages to peers, each by the path it is told to take.
package transport

import (
	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/clusterkey"
	"github.com/nicd/nicd/internal/wire"
)

// Options describe the packets that a Transport sends.
type Options struct {
	Port uint16
	DSCP uint8
	// Mark is the firewall mark that takes a packet past nicd's own routing rules.
	Mark uint32
	Keys []clusterkey.Key
}

// A Transport is a node's sockets and its sessions with its peers.
// Receive and Carry may run beside the other methods, which must be called one at a time.
type Transport struct {
	view      *cluster.View
	options   Options
	sealer    *wire.Sealer
	sessions  []wire.Session
	outlets   []outlet // by local port
	inlets    []inlet
	mtus      []pathMTU
	forgeries *rate.Limiter
	letters   []letter
	batches   chan []letter
}

// Open opens the sockets. Nothing leaves by a port until it is bound.
func Open(view *cluster.View, options Options) (*Transport, error) {
	sealer, err := wire.NewSealer(view.Self.Name, options.Keys)
	if err != nil {
		return nil, err
	}
	t := &Transport{view: view, options: options, sealer: sealer, mtus: make([]pathMTU, len(view.Paths)), forgeries: rate.NewLimiter(100, 100), batches: make(chan []letter, 2)}
	for range view.Peers {
		t.sessions = append(t.sessions, wire.NewSession())
	}
	if err := t.openSockets(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Transport) openSockets() error {
	versions := map[bool]struct{}{}
	for _, port := range t.view.Self.Ports {
		out, err := openOutlet(port.Address, t.options.Mark)
		if err != nil {
			return err
		}
		t.outlets = append(t.outlets, out)
		versions[port.Address.Is4()] = struct{}{}
	}
	for is4 := range versions {
		in, err := openInlet(is4, t.options)
		if err != nil {
			return err
		}
		t.inlets = append(t.inlets, in)
	}
	return nil
}

// Close closes the sockets, after Receive and Carry have returned.
func (t *Transport) Close() {
	for _, out := range t.outlets {
		out.close()
	}
	for _, in := range t.inlets {
		in.Close()
	}
}

// Bind gives a local port its device, or none with zero.
func (t *Transport) Bind(port, ifindex int) { t.outlets[port].bind(ifindex) }

// Probe sends a payload for the far end's kernel to reflect.
func (t *Transport) Probe(path cluster.PathID, payload []byte) { t.emit(path, path, payload) }

// Sample sends a probe in a packet of a given size, or of the least that is still a sample.
func (t *Transport) Sample(path cluster.PathID, probe []byte, size int) {
	const leastPadding = 8
	padding := max(size-headersSize(t.view.Remote(path).Address)-len(probe), leastPadding)
	t.emit(path, path, append(probe, make([]byte, padding)...))
}

// Prove sends a message along a path as a link's own traffic would go, in a packet of a given size.
func (t *Transport) Prove(link cluster.LinkID, path cluster.PathID, message wire.Message, size int, routed bool) {
	home := t.view.Home(link)
	local, remote := t.view.Local(path).Address, t.view.Remote(path).Address
	if !routed || home == path {
		t.emit(home, path, t.seal(path, message, size-headersSize(remote)))
		return
	}
	payload := t.seal(path, message, size-headersSize(remote)-cluster.EncapSize(remote))
	inner := t.options.packet(t.view.Local(home).Address, t.view.Remote(home).Address, payload)
	t.outlets[t.view.Paths[path].Local].send(t.options.wrap(local, remote, inner), remote)
}

// Admit judges whether an authentic arrival is fresh, and challenges its sender if that is unclear.
func (t *Transport) Admit(a Arrival) wire.Verdict {
	session := &t.sessions[a.Peer]
	verdict := session.Judge(a.header, a.Message)
	if verdict != wire.Challenge {
		return verdict
	}
	for _, out := range t.outlets {
		if path, ok := t.view.FindPath(out.address, a.from); ok && out.ifindex == a.Ifindex {
			t.emit(path, path, t.sealer.Seal(t.view.Peers[a.Peer].Name, session.Challenge(a.header), wire.Message{}, 0))
		}
	}
	return verdict
}

func (t *Transport) seal(path cluster.PathID, message wire.Message, size int) []byte {
	peer := t.view.Paths[path].Peer
	return t.sealer.Seal(t.view.Peers[peer].Name, t.sessions[peer].Next(), message, size)
}

func (t *Transport) emit(home, path cluster.PathID, payload []byte) {
	packet := t.options.packet(t.view.Local(home).Address, t.view.Remote(home).Address, payload)
	t.outlets[t.view.Paths[path].Local].send(packet, t.view.Remote(path).Address)
}
