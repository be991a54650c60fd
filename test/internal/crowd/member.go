package crowd

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A member is one peer.
type member struct {
	authenticator *wire.Authenticator
	window        wire.ReplayWindow
	state         wire.State // without its links
	// decodings has the daemon's labels, which the peer gives as its own. Without labels it would pass for the first
	// release, toward which a flat fabric has fewer alternates.
	decodings map[wire.Ends]wire.Decoding
	// noticed is when the peer first heard that a link had failed over.
	noticed time.Time
}

func newMember(node cluster.Node, keys []clusterkey.Key, digest [8]byte) (*member, error) {
	authenticator, err := wire.NewAuthenticator(node.Name, keys)
	m := &member{
		authenticator: authenticator,
		window:        wire.NewReplayWindow(),
		decodings:     map[wire.Ends]wire.Decoding{},
		state:         wire.State{Hello: wire.Hello{BootID: [16]byte{1}, Version: "crowd", Config: digest}},
	}
	for _, port := range node.Ports {
		m.state.Up = append(m.state.Up, wire.UpPort{Address: port.Address, MTU: 1500, Healthy: 1})
	}
	return m, err
}

func reversed(ends wire.Ends) wire.Ends {
	return wire.Ends{Sender: ends.Receiver, Receiver: ends.Sender}
}

func (c *Crowd) answer(a arrival) {
	peer, known := c.view.FindPeer(a.to)
	if !known {
		return
	}
	m := c.peers[peer]
	daemon := c.view.Self.Name
	back := wire.Ends{Sender: a.to, Receiver: a.from.Addr()}
	send := func(header wire.Header, message wire.Message, size int) {
		// A proof has its link's addresses, and goes back by the device that it came by.
		source := unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: back.Sender.As4(), Ifindex: int32(a.device)})
		datagram := m.authenticator.Sign(daemon, header, message, size)
		// An error is ignored, since the daemon repeats a message that gets no answer.
		_, _, _ = c.conn.WriteMsgUDPAddrPort(datagram, source, netip.AddrPortFrom(back.Receiver, a.from.Port()))
	}
	header, message, err := m.authenticator.Verify(daemon, a.payload)
	if err != nil {
		return
	}
	switch result := m.window.Check(header, message); {
	case result == wire.Challenge:
		send(m.window.Challenge(header), wire.Message{}, 0)
	case result == wire.Drop:
	case message.State != nil:
		send(m.window.Next(), wire.Message{State: m.agree(message.State, a.at)}, 0)
	case message.Proof != nil && !message.Proof.IsAnswer:
		for _, isAnswer := range []bool{true, false} { // a real peer asks for as many proofs as it is asked for
			proof := &wire.Proof{Link: back, Path: reversed(message.Proof.Path), IsAnswer: isAnswer}
			send(m.window.Next(), wire.Message{Proof: proof}, len(a.payload))
		}
	}
}

func (m *member) agree(theirs *wire.State, at time.Time) *wire.State {
	ours := m.state
	for _, l := range theirs.Links {
		if l.Decoding.Labels { // a triggered update has none
			m.decodings[l.Home] = l.Decoding
		}
		ours.Links = append(ours.Links, wire.Link{
			Home: reversed(l.Home), Via: reversed(l.Via), Generation: l.Generation, Decoding: m.decodings[l.Home],
		})
		if l.Failed && m.noticed.IsZero() {
			m.noticed = at
		}
	}
	return &ours
}

// Notices returns when each peer first heard that a link had failed over, earliest first. It leaves out the peers that
// have not heard.
func (c *Crowd) Notices() (times []time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.peers {
		if !m.noticed.IsZero() {
			times = append(times, m.noticed)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}
