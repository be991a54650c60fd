// Package wire is the format of the messages between daemons: their records, their
// authentication and their protection from replay. docs/protocol.md gives the bytes.
package wire

import (
	"errors"
	"net/netip"

	"golang.org/x/crypto/cryptobyte"

	"github.com/nicd/nicd/linkstate"
)

// A Message holds a State, a Proof, or nothing.
type Message struct {
	State *State
	Proof *Proof
}

// State is all that a node has to tell a peer. A later one supersedes it, so any may be lost.
type State struct {
	Hello
	// WantsReply asks for the receiver's State.
	WantsReply bool
	// Paused asks the receiver to make no automatic move either.
	Paused bool
	// Down lists the sender's ports that are not up.
	Down  []DownPort
	Links []Link
}

// Hello identifies the daemon that speaks.
type Hello struct {
	BootID  [16]byte
	Version string
}

// A DownPort is a port that cannot carry traffic.
type DownPort struct {
	Address netip.Addr
	State   linkstate.PortState
}

// Ends name a link or a path by its addresses, so that nodes whose files differ still understand each other.
type Ends struct{ Sender, Receiver netip.Addr }

// A Link is where the sender has put a link.
type Link struct {
	Home, Via  Ends
	Generation uint64
	// Failed says that the link left its previous path because that path died.
	Failed bool
	// Standbys is the order in which to try other paths. Only the link's publisher gives it.
	Standbys []Ends
	Bars     []Bar
}

// A Bar asks that a link keep off a port, the sender's or the receiver's.
type Bar struct {
	Port netip.Addr
	// Firm bars are operators', and outrank the others.
	Firm bool
}

// A Proof tests a detour. It travels on Path, addressed as Link's own traffic would be.
type Proof struct {
	Link, Path Ends
	IsAnswer   bool
}

// Records of other types, and bytes after the known fields of these, are skipped:
// that is how later versions add to the protocol.
const (
	recordPadding  = 0
	recordHello    = 1
	recordDownPort = 2
	recordLink     = 3
	recordProof    = 4
	recordBar      = 5
	recordPaused   = 6
)

var errMalformed = errors.New("malformed message")

func (m Message) appendTo(datagram []byte) []byte {
	b := builder{cryptobyte.NewBuilder(datagram)}
	if s := m.State; s != nil {
		b.record(recordHello, func(b builder) {
			b.flag(s.WantsReply)
			b.AddBytes(s.BootID[:])
			b.counted([]byte(s.Version))
		})
		if s.Paused {
			b.record(recordPaused, func(builder) {})
		}
		for _, port := range s.Down {
			b.record(recordDownPort, func(b builder) {
				b.counted(port.Address.AsSlice())
				b.AddUint8(uint8(port.State))
			})
		}
		for _, link := range s.Links {
			b.record(recordLink, link.build)
			for _, bar := range link.Bars {
				b.record(recordBar, bar.build)
			}
		}
	}
	if p := m.Proof; p != nil {
		b.record(recordProof, func(b builder) {
			b.flag(p.IsAnswer)
			b.ends(p.Link, p.Path)
		})
	}
	return b.BytesOrPanic()
}

func (l Link) build(b builder) {
	b.flag(l.Failed)
	b.AddUint64(l.Generation)
	b.ends(l.Home, l.Via)
	b.AddUint8(uint8(len(l.Standbys)))
	b.ends(l.Standbys...)
}

func (bar Bar) build(b builder) {
	b.flag(bar.Firm)
	b.counted(bar.Port.AsSlice())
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
		var version cryptobyte.String
		ok := r.flag(&m.State.WantsReply) && r.CopyBytes(m.State.BootID[:]) && r.ReadUint8LengthPrefixed(&version)
		m.State.Version = string(version)
		return ok
	case recordDownPort, recordLink, recordBar, recordPaused:
		return m.State != nil && m.State.parseRecord(kind, r)
	case recordProof:
		m.Proof = &Proof{}
		return r.flag(&m.Proof.IsAnswer) && r.ends(&m.Proof.Link) && r.ends(&m.Proof.Path)
	}
	return true
}

func (s *State) parseRecord(kind uint8, r reader) (ok bool) {
	switch kind {
	case recordPaused:
		s.Paused, ok = true, true
	case recordDownPort:
		var port DownPort
		ok = r.address(&port.Address) && r.ReadUint8((*uint8)(&port.State))
		s.Down = append(s.Down, port)
	case recordLink:
		var link Link
		ok = link.parse(r)
		s.Links = append(s.Links, link)
	case recordBar:
		var bar Bar
		if ok = len(s.Links) > 0 && r.flag(&bar.Firm) && r.address(&bar.Port); ok {
			link := &s.Links[len(s.Links)-1]
			link.Bars = append(link.Bars, bar)
		}
	}
	return ok
}

func (l *Link) parse(r reader) bool {
	var standbys uint8
	ok := r.flag(&l.Failed) && r.ReadUint64(&l.Generation) && r.ends(&l.Home) && r.ends(&l.Via) && r.ReadUint8(&standbys)
	for ; ok && standbys > 0; standbys-- {
		var path Ends
		ok = r.ends(&path)
		l.Standbys = append(l.Standbys, path)
	}
	return ok
}

// Split divides a message into ones that any IPv6 path carries unfragmented.
// Each part of a State stands alone, with some of its links.
func (m Message) Split() []Message {
	const room = 1280 - 40 - 8 - Overhead
	if m.State == nil || len(m.State.Links) < 2 || len(m.appendTo(nil)) <= room {
		return []Message{m}
	}
	first, second := *m.State, *m.State
	half := len(first.Links) / 2
	first.Links, second.Links = first.Links[:half], second.Links[half:]
	first.WantsReply = false
	return append(Message{State: &first}.Split(), Message{State: &second}.Split()...)
}
