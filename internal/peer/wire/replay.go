package wire

import (
	"crypto/rand"
	"encoding/binary"
	"math"
)

// A ReplayResult says what to do with an authentic datagram.
type ReplayResult uint8

// The verdicts.
const (
	// Drop: it is a repeat, or something newer has superseded it.
	Drop ReplayResult = iota
	// Challenge: it may be old. Answer with an empty message under the header from Session.Challenge.
	Challenge
	// Accept: it is fresh.
	Accept
	// AcceptNew: it is fresh, and the first from this run of the peer, which may have dropped all sent so far.
	AcceptNew
)

// A ReplayWindow rejects replays from one peer, with no clock and nothing on disk.
//
// Each run of a daemon has a random session number. A node believes a new one only in a
// datagram that echoes its own challenge, which it then replaces. From there a counter suffices.
type ReplayWindow struct {
	next Header

	peerSession uint64
	newest      uint64 // the highest counter accepted
	seen        uint64 // bit n: newest-n was accepted. Paths differ in delay, so order is not kept.
	newestState uint64
}

// NewReplayWindow returns a session that knows nothing of its peer.
func NewReplayWindow() ReplayWindow {
	return ReplayWindow{next: Header{Session: random(), Challenge: random()}}
}

func random() uint64 {
	var bytes [8]byte
	rand.Read(bytes[:])
	return max(binary.BigEndian.Uint64(bytes[:]), 1) // zero stands for "unknown"
}

// Next returns the header for an outgoing message.
func (s *ReplayWindow) Next() Header {
	s.next.Counter++
	return s.next
}

// Challenge returns the header that answers a datagram which could not be believed.
func (s *ReplayWindow) Challenge(doubted Header) Header {
	h := s.Next()
	h.Echo = doubted.Challenge
	return h
}

// Check decides on an authentic datagram, and remembers it if it is accepted.
func (s *ReplayWindow) Check(h Header, m Message) ReplayResult {
	switch {
	case h.Session == s.peerSession:
		if !s.admit(h.Counter) || m.State != nil && h.Counter < s.newestState {
			return Drop
		}
		s.accept(h, m)
		return Accept
	case h.Echo == s.next.Challenge:
		s.next.Challenge = random()
		s.peerSession, s.newest, s.seen, s.newestState = h.Session, h.Counter, math.MaxUint64, 0
		s.accept(h, m)
		return AcceptNew
	case m == Message{}:
		return Drop // a challenge never earns another, so no two nodes can loop
	default:
		return Challenge
	}
}

func (s *ReplayWindow) accept(h Header, m Message) {
	if h.Counter == s.newest {
		s.next.Echo = h.Challenge
	}
	if m.State != nil {
		s.newestState = h.Counter
	}
}

func (s *ReplayWindow) admit(counter uint64) bool {
	if counter > s.newest {
		s.seen, s.newest = s.seen<<(counter-s.newest)|1, counter
		return true
	}
	age := s.newest - counter
	if age >= 64 || s.seen&(1<<age) != 0 {
		return false
	}
	s.seen |= 1 << age
	return true
}
