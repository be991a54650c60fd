// Package transport carries probes and authenticated messages to peers, each by the path it is told to take.
package peer

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/peer/wire"
)

// Options describe the packets that a Transport sends.
type Options struct {
	Port uint16
	DSCP uint8
	// Mark is the firewall mark that keeps a packet off nicd's fallback routes.
	Mark uint32
	Keys []clusterkey.Key
	// Gateway returns the neighbour that a path's packets are to be sent to, if that is not to be left to the routes.
	Gateway func(cluster.PathID) netip.Addr
}

// A Sockets is a node's sockets and its sessions with its peers.
// Receive and Carry may run beside the other methods, which must be called one at a time.
type Sockets struct {
	view          *cluster.View
	options       Options
	authenticator *wire.Authenticator
	sessions      []wire.ReplayWindow
	txSockets     []txSocket // by local port
	rxSockets     []rxSocket
	mtus          []pathMTU
	// errnos are by path: why the stack refused the latest probe or message, or zero.
	errnos    []atomic.Uint32
	forgeries *rate.Limiter
	queued    []outgoing
	batches   chan []outgoing
}

// Open opens the sockets. Nothing leaves by a port until it is bound. It shares those that receive with an earlier
// Transport, if there is one, so that no datagram falls between the two.
func Open(view *cluster.View, options Options, earlier *Sockets) (*Sockets, error) {
	authenticator, err := wire.NewAuthenticator(view.Self.Name, options.Keys)
	if err != nil {
		return nil, err
	}
	t := &Sockets{
		view:          view,
		options:       options,
		authenticator: authenticator,
		mtus:          make([]pathMTU, len(view.Paths)),
		errnos:        make([]atomic.Uint32, len(view.Paths)),
		forgeries:     rate.NewLimiter(100, 100),
		batches:       make(chan []outgoing, 2),
	}
	for range view.Peers {
		t.sessions = append(t.sessions, wire.NewReplayWindow())
	}
	if err := t.openSockets(earlier); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Continue takes over the sessions of an earlier Transport that is no longer in use, so that no peer needs a handshake.
func (t *Sockets) Continue(earlier *Sockets) {
	for i, out := range t.txSockets {
		if at := slices.IndexFunc(earlier.txSockets, func(o txSocket) bool { return o.address == out.address }); at >= 0 {
			t.txSockets[i].refused = earlier.txSockets[at].refused
		}
	}
	sessions := map[string]wire.ReplayWindow{}
	for i, node := range earlier.view.Peers {
		sessions[node.Name] = earlier.sessions[i]
	}
	for i, node := range t.view.Peers {
		if session, found := sessions[node.Name]; found {
			t.sessions[i] = session
		}
	}
}

func (t *Sockets) openSockets(earlier *Sockets) error {
	versions := map[bool]struct{}{}
	for _, port := range t.view.Self.Ports {
		out, err := openTXSocket(port.Address, t.options)
		if err != nil {
			return err
		}
		t.txSockets = append(t.txSockets, out)
		versions[port.Address.Is4()] = struct{}{}
	}
	for is4 := range versions {
		in, err := earlier.shareOrOpenRXSocket(is4, t.options)
		if err != nil {
			return err
		}
		t.rxSockets = append(t.rxSockets, in)
	}
	return nil
}

// Close closes the sockets, after Receive and Carry have returned.
func (t *Sockets) Close() {
	for _, out := range t.txSockets {
		out.close()
	}
	for _, in := range t.rxSockets {
		in.Close()
	}
}

// Bind gives a local port its device, or none with zero.
func (t *Sockets) Bind(port, ifindex int) { t.txSockets[port].bind(ifindex) }

// Probe sends a payload for the far end's kernel to reflect.
func (t *Sockets) Probe(path cluster.PathID, payload []byte) {
	t.noteResult(path, t.txSockets[t.view.Paths[path].Local], t.emit(path, payload))
}

// noteResult is not for full-size packets, which are sent to find out whether they fit.
func (t *Sockets) noteResult(path cluster.PathID, by txSocket, errno unix.Errno) {
	t.errnos[path].Store(uint32(errno))
	if errno != 0 {
		by.refused.Add(1)
	}
}

// SendError returns why this host refused to send a path's latest probe or message, or nil.
func (t *Sockets) SendError(path cluster.PathID) error {
	if errno := unix.Errno(t.errnos[path].Load()); errno != 0 {
		return errno
	}
	return nil
}

// Refused counts the probes and messages that this host has refused to send by a port.
func (t *Sockets) Refused(port int) uint64 { return t.txSockets[port].refused.Load() }

// Padded returns a path's packet with a payload, and with zeros after that up to a size.
func (t *Sockets) Padded(path cluster.PathID, payload []byte, size int) []byte {
	local, remote := t.view.Local(path).Address, t.view.Remote(path).Address
	padding := max(size-headersSize(remote)-len(payload), 0)
	return t.options.packet(local, remote, append(payload, make([]byte, padding)...))
}

// SendPadded counts a refusal, unless it is for the size: such a packet is sent to find out whether it fits.
func (t *Sockets) SendPadded(path cluster.PathID, packet []byte) {
	out := t.txSockets[t.view.Paths[path].Local]
	if errno := out.send(packet, t.nextHop(path)); errno != 0 && errno != unix.EMSGSIZE {
		out.refused.Add(1)
	}
}

// A Proof is a message that is to travel as a link's own traffic would on a path, in a packet of some size.
type Proof struct {
	Link    cluster.LinkID
	Path    cluster.PathID
	Message wire.Message
	Size    int
	// Gateway, if it is valid, is a neighbour on the link's home port that is always resolved.
	Gateway netip.Addr
}

// Prove sends a proof from the link's home port, so that it meets the firewall and NAT as the link's traffic does.
// Without a gateway, or if the stack refuses, it leaves from the path's port. The egress program takes it from either.
func (t *Sockets) Prove(proof Proof) {
	home, far := t.view.Home(proof.Link), t.view.Remote(proof.Path).Address
	payload := t.sign(proof.Path, proof.Message, proof.Size-headersSize(far))
	packet := t.options.packet(t.view.Local(home).Address, t.view.Remote(home).Address, payload)
	if proof.Gateway.IsValid() &&
		t.txSockets[t.view.Paths[home].Local].send(packet, nextHop{proof.Gateway, unix.MSG_DONTROUTE}) == 0 {
		return
	}
	t.SendPadded(proof.Path, packet)
}

// Admit judges whether an authentic arrival is fresh, and challenges its sender if that is unclear.
func (t *Sockets) Admit(a Datagram) wire.ReplayResult {
	session := &t.sessions[a.Peer]
	verdict := session.Check(a.header, a.Message)
	if verdict != wire.Challenge {
		return verdict
	}
	for _, out := range t.txSockets {
		if path, ok := t.view.FindPath(out.address, a.From); ok && out.ifindex == a.Ifindex {
			challenge := t.authenticator.Sign(t.view.Peers[a.Peer].Name, session.Challenge(a.header), wire.Message{}, 0)
			t.noteResult(path, out, t.emit(path, challenge))
		}
	}
	return verdict
}

func (t *Sockets) sign(path cluster.PathID, message wire.Message, size int) []byte {
	peer := t.view.Paths[path].Peer
	return t.authenticator.Sign(t.view.Peers[peer].Name, t.sessions[peer].Next(), message, size)
}

func (t *Sockets) emit(path cluster.PathID, payload []byte) unix.Errno {
	local, remote := t.view.Local(path).Address, t.view.Remote(path).Address
	return t.txSockets[t.view.Paths[path].Local].send(t.options.packet(local, remote, payload), t.nextHop(path))
}

func (t *Sockets) nextHop(path cluster.PathID) nextHop {
	if gateway := t.options.Gateway(path); gateway.IsValid() {
		return nextHop{gateway, unix.MSG_DONTROUTE}
	}
	return nextHop{address: t.view.Remote(path).Address}
}
