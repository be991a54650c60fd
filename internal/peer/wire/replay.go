package wire

import (
	"crypto/rand"
	"encoding/binary"
	"math"
)

// A ReplayResult says what to do with an authentic datagram.
type ReplayResult uint8

// The results of ReplayWindow.Check.
const (
	// Drop means that the datagram is a repeat, or that a newer one has superseded it.
	Drop ReplayResult = iota
	// Challenge means that the datagram may be old. Answer with an empty message, under the header from
	// ReplayWindow.Challenge.
	Challenge
	// Accept means that the datagram is fresh.
	Accept
	// AcceptNew means that the datagram is fresh, and the first from this run of the peer. The peer may have dropped
	// all that was sent to it so far.
	AcceptNew
)

// A ReplayWindow rejects replays from one peer, with no clock and nothing on disk.
//
// Each run of a daemon has a random session number. A node accepts a new session number only in a datagram that echoes
// the node's own challenge, and then replaces that challenge. From there on a counter suffices.
type ReplayWindow struct {
	next Header

	peerSession uint64
	newest      uint64 // the highest counter accepted
	seen        uint64 // bit n: newest-n was accepted. Paths differ in delay, so order is not kept.
	newestState uint64
}

// NewReplayWindow returns a window that knows nothing of its peer.
func NewReplayWindow() ReplayWindow {
	return ReplayWindow{next: Header{Session: random(), Challenge: random()}}
}

func random() uint64 {
	var bytes [8]byte
	rand.Read(bytes[:])
	return max(binary.BigEndian.Uint64(bytes[:]), 1) // zero stands for "unknown"
}

// Next returns the header for an outgoing message.
func (w *ReplayWindow) Next() Header {
	w.next.Counter++
	return w.next
}

// Challenge returns the header that answers a datagram from an unconfirmed session.
func (w *ReplayWindow) Challenge(unconfirmed Header) Header {
	h := w.Next()
	h.Echo = unconfirmed.Challenge
	return h
}

// Check decides on an authentic datagram, and remembers it if it is accepted.
func (w *ReplayWindow) Check(h Header, m Message) ReplayResult {
	switch {
	case h.Session == w.peerSession:
		if !w.admit(h.Counter) || m.State != nil && h.Counter < w.newestState {
			return Drop
		}
		w.accept(h, m)
		return Accept
	case h.Echo == w.next.Challenge:
		w.next.Challenge = random()
		w.peerSession = h.Session
		w.newest = h.Counter
		w.seen = math.MaxUint64
		w.newestState = 0
		w.accept(h, m)
		return AcceptNew
	case m == Message{}:
		return Drop // a challenge is never challenged, so two nodes cannot loop
	default:
		return Challenge
	}
}

func (w *ReplayWindow) accept(h Header, m Message) {
	if h.Counter == w.newest {
		w.next.Echo = h.Challenge
	}
	if m.State != nil {
		w.newestState = h.Counter
	}
}

func (w *ReplayWindow) admit(counter uint64) bool {
	if counter > w.newest {
		w.seen = w.seen<<(counter-w.newest) | 1
		w.newest = counter
		return true
	}
	age := w.newest - counter
	if age >= 64 || w.seen&(1<<age) != 0 {
		return false
	}
	w.seen |= 1 << age
	return true
}
