// Package wire is the format of the messages between daemons: their records, their
// authentication and their protection from replay. docs/protocol.md gives the bytes.
package wire

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// A Message holds a State, a Proof, or nothing.
type Message struct {
	State *State
	Proof *Proof
}

// Ends name a link or a path by its addresses, so that nodes whose files differ still understand each other.
type Ends struct{ Sender, Receiver netip.Addr }

// A Proof tests a detour. It travels on Path, addressed as Link's own traffic would be.
type Proof struct {
	Link, Path Ends
	IsAnswer   bool
}

// The types of record. A parser skips records of other types, and any bytes after a record's known fields. Later
// versions extend the protocol in those two ways.
const (
	recordPadding   = 0
	recordHello     = 1
	recordDownPort  = 2
	recordLink      = 3
	recordProof     = 4
	recordExclusion = 5
	recordPaused    = 6
	recordUpPort    = 7
	recordRole      = 8
	recordConfig    = 9
	recordKnown     = 10
	recordHint      = 11
	recordLabel     = 12
)

var errMalformed = errors.New("malformed message")

func (m Message) appendTo(datagram []byte) []byte {
	b := builder{&datagram}
	if m.State != nil {
		m.State.build(b)
	}
	if p := m.Proof; p != nil {
		b.record(recordProof, func(b builder) {
			b.flags(p.IsAnswer)
			b.ends(p.Link, p.Path)
		})
	}
	return datagram
}

func parseMessage(records cryptobyte.String) (Message, error) {
	var m Message
	for !records.Empty() {
		var kind uint8
		var body cryptobyte.String
		if !records.ReadUint8(&kind) {
			return Message{}, errMalformed
		}
		if kind == recordPadding {
			break
		}
		if !records.ReadUint16LengthPrefixed(&body) || !m.parseRecord(kind, reader{&body}) {
			return Message{}, errMalformed
		}
	}
	return m, nil
}

func (m *Message) parseRecord(kind uint8, r reader) bool {
	switch kind {
	case recordHello:
		m.State = &State{}
		return m.State.parseHello(r)
	case recordDownPort, recordLink, recordExclusion, recordPaused, recordUpPort, recordRole, recordConfig, recordKnown,
		recordHint, recordLabel:
		return m.State != nil && m.State.parseRecord(kind, r)
	case recordProof:
		m.Proof = &Proof{}
		return r.flags(&m.Proof.IsAnswer) && r.ends(&m.Proof.Link) && r.ends(&m.Proof.Path)
	}
	return true
}

// Split divides a message into parts that any IPv6 path carries unfragmented. Each part of a State stands alone, with
// some of the links.
func (m Message) Split() []Message {
	const room = 1280 - 40 - 8 - Overhead
	if m.State == nil || m.State.isLeast() || len(m.appendTo(make([]byte, 0, room))) <= room {
		return []Message{m}
	}
	if len(m.State.Links) < 2 {
		shorter := Message{State: m.State.withoutMACs()}
		if len(shorter.appendTo(nil)) > room {
			shorter.State.Known = nil // the receiver then assumes that all of its ports are known
		}
		return []Message{shorter}
	}
	first, second := *m.State, *m.State
	half := len(first.Links) / 2
	first.Links, second.Links = first.Links[:half], second.Links[half:]
	first.WantsReply = false
	return append(Message{State: &first}.Split(), Message{State: &second}.Split()...)
}

// isLeast reports whether Split could take nothing out of a state, which holds for most triggered updates.
func (s *State) isLeast() bool { return len(s.Links) < 2 && s.Up == nil && s.Known == nil }

// withoutMACs shortens the state of a node with very many ports. The receiver then learns the addresses from ARP.
func (s State) withoutMACs() *State {
	s.Up = slices.Clone(s.Up)
	for i := range s.Up {
		s.Up[i].MAC = [6]byte{}
		s.Up[i].Cable = 0
		s.Up[i].RDMA = RDMAUnknown
	}
	return &s
}
