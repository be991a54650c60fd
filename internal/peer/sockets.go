// Package peer sends probes and authenticated messages to peers over UDP, each by the path that the caller names.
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

// Options describe the packets that Sockets send.
type Options struct {
	Port uint16
	DSCP uint8
	// Mark is the firewall mark that keeps a packet off nicd's fallback routes.
	Mark uint32
	Keys []clusterkey.Key
	// Gateway returns the neighbour to send a path's packets to, or the zero address to let the routes decide.
	Gateway func(cluster.PathID) netip.Addr
}

// Sockets are a node's UDP sockets and its sessions with its peers. Receive and RunSender may run beside the other
// methods, which must be called one at a time.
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

// Open opens the sockets. Nothing leaves by a port until the port is bound. The receiving sockets are shared with
// earlier, unless that is nil, so that no datagram is lost in a reload.
func Open(view *cluster.View, options Options, earlier *Sockets) (*Sockets, error) {
	authenticator, err := wire.NewAuthenticator(view.Self.Name, options.Keys)
	if err != nil {
		return nil, err
	}
	s := &Sockets{
		view:          view,
		options:       options,
		authenticator: authenticator,
		mtus:          make([]pathMTU, len(view.Paths)),
		errnos:        make([]atomic.Uint32, len(view.Paths)),
		forgeries:     rate.NewLimiter(100, 100),
		batches:       make(chan []outgoing, 2),
	}
	for range view.Peers {
		s.sessions = append(s.sessions, wire.NewReplayWindow())
	}
	if err := s.openSockets(earlier); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Continue takes over the sessions and counts of earlier Sockets that are no longer in use, so that no peer needs a
// handshake.
func (s *Sockets) Continue(earlier *Sockets) {
	for i, tx := range s.txSockets {
		isSamePort := func(other txSocket) bool { return other.address == tx.address }
		if at := slices.IndexFunc(earlier.txSockets, isSamePort); at >= 0 {
			s.txSockets[i].refused = earlier.txSockets[at].refused
		}
	}
	sessions := map[string]wire.ReplayWindow{}
	for i, node := range earlier.view.Peers {
		sessions[node.Name] = earlier.sessions[i]
	}
	for i, node := range s.view.Peers {
		if session, found := sessions[node.Name]; found {
			s.sessions[i] = session
		}
	}
}

func (s *Sockets) openSockets(earlier *Sockets) error {
	versions := map[bool]struct{}{}
	for _, port := range s.view.Self.Ports {
		tx, err := openTXSocket(port.Address, s.options)
		if err != nil {
			return err
		}
		s.txSockets = append(s.txSockets, tx)
		versions[port.Address.Is4()] = struct{}{}
	}
	for is4 := range versions {
		rx, err := earlier.shareOrOpenRXSocket(is4, s.options)
		if err != nil {
			return err
		}
		s.rxSockets = append(s.rxSockets, rx)
	}
	return nil
}

// Close closes the sockets, after Receive and RunSender have returned.
func (s *Sockets) Close() {
	for _, tx := range s.txSockets {
		tx.close()
	}
	for _, rx := range s.rxSockets {
		rx.Close()
	}
}

// Bind gives a local port its device, or none with zero.
func (s *Sockets) Bind(port, ifindex int) { s.txSockets[port].bind(ifindex) }

// Probe sends a payload for the far end's kernel to reflect.
func (s *Sockets) Probe(path cluster.PathID, payload []byte) {
	s.noteResult(path, s.txSockets[s.view.Paths[path].Local], s.send(path, s.packetFor(path, payload)))
}

// noteResult records the result of a send. Do not call it for a full-size packet, which is sent to find out whether it
// fits.
func (s *Sockets) noteResult(path cluster.PathID, by txSocket, errno unix.Errno) {
	s.errnos[path].Store(uint32(errno))
	if errno != 0 {
		by.refused.Add(1)
	}
}

// SendError returns why this host refused to send a path's latest probe or message, or nil.
func (s *Sockets) SendError(path cluster.PathID) error {
	if errno := unix.Errno(s.errnos[path].Load()); errno != 0 {
		return errno
	}
	return nil
}

// Refused counts the probes and messages that this host has refused to send by a port.
func (s *Sockets) Refused(port int) uint64 { return s.txSockets[port].refused.Load() }

// Padded returns a path's packet with a payload, padded with zeros to size.
func (s *Sockets) Padded(path cluster.PathID, payload []byte, size int) []byte {
	padding := max(size-headersSize(s.view.Remote(path).Address)-len(payload), 0)
	return s.packetFor(path, append(payload, make([]byte, padding)...))
}

// SendPadded sends a packet along a path. A refusal is counted unless it is for the packet's size, since such a packet
// is sent to find out whether it fits.
func (s *Sockets) SendPadded(path cluster.PathID, packet []byte) {
	if errno := s.send(path, packet); errno != 0 && errno != unix.EMSGSIZE {
		s.txSockets[s.view.Paths[path].Local].refused.Add(1)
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

// Prove sends a proof from the link's home port, so that the proof meets the firewall and NAT as the link's traffic
// does. Without a gateway, or if the stack refuses, the proof leaves from the path's port. The egress program accepts
// it from either port.
func (s *Sockets) Prove(proof Proof) {
	home, far := s.view.Home(proof.Link), s.view.Remote(proof.Path).Address
	payload := s.sign(proof.Path, proof.Message, proof.Size-headersSize(far))
	packet := s.options.packet(s.view.Local(home).Address, s.view.Remote(home).Address, payload)
	homeSocket := &s.txSockets[s.view.Paths[home].Local]
	if proof.Gateway.IsValid() && homeSocket.send(packet, nextHop{proof.Gateway, unix.MSG_DONTROUTE}) == 0 {
		return
	}
	s.SendPadded(proof.Path, packet)
}

// Admit checks an authentic datagram for replay, and challenges the sender if the datagram may be old.
func (s *Sockets) Admit(d Datagram) wire.ReplayResult {
	session := &s.sessions[d.Peer]
	result := session.Check(d.header, d.Message)
	if result != wire.Challenge {
		return result
	}
	for _, tx := range s.txSockets {
		if path, ok := s.view.FindPath(tx.address, d.From); ok && tx.ifindex == d.Ifindex {
			challenge := s.authenticator.Sign(s.view.Peers[d.Peer].Name, session.Challenge(d.header), wire.Message{}, 0)
			s.noteResult(path, tx, s.send(path, s.packetFor(path, challenge)))
		}
	}
	return result
}

func (s *Sockets) sign(path cluster.PathID, message wire.Message, size int) []byte {
	peer := s.view.Paths[path].Peer
	return s.authenticator.Sign(s.view.Peers[peer].Name, s.sessions[peer].Next(), message, size)
}

// packetFor builds the packet that carries a payload between a path's two addresses.
func (s *Sockets) packetFor(path cluster.PathID, payload []byte) []byte {
	return s.options.packet(s.view.Local(path).Address, s.view.Remote(path).Address, payload)
}

// send sends a packet by a path's local port, to the path's next hop.
func (s *Sockets) send(path cluster.PathID, packet []byte) unix.Errno {
	return s.txSockets[s.view.Paths[path].Local].send(packet, s.nextHop(path))
}

func (s *Sockets) nextHop(path cluster.PathID) nextHop {
	if gateway := s.options.Gateway(path); gateway.IsValid() {
		return nextHop{gateway, unix.MSG_DONTROUTE}
	}
	return nextHop{address: s.view.Remote(path).Address}
}
