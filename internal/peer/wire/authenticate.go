package wire

import (
	"bytes"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"slices"
	"sync"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

const (
	preamble   = "nicdM\x01" // the last byte is the version
	headerSize = len(preamble) + 4*8
	tagSize    = 16

	// Overhead is what a datagram holds besides its records.
	Overhead = headerSize + tagSize
)

// ErrUnauthentic marks a datagram in nicd's format that none of the keys signed for this sender and receiver.
var ErrUnauthentic = errors.New("message fails authentication")

// A Header ties a message to one run of each daemon. See Session.
type Header struct {
	Session, Counter, Challenge, Echo uint64
}

// A Authenticator signs and checks one node's datagrams. It is safe for concurrent use.
type Authenticator struct {
	self string
	// keys each hold HMACs that are keyed already, which halves the cost of a short message.
	keys []*sync.Pool
}

// NewAuthenticator returns a Sealer that signs with the first key and accepts all of them.
func NewAuthenticator(self string, keys []clusterkey.Key) (*Authenticator, error) {
	s := &Authenticator{self: self}
	for _, key := range keys {
		derived, err := hkdf.Key(sha256.New, key[:], nil, "nicd peer messages 1", sha256.Size)
		if err != nil {
			return nil, err
		}
		s.keys = append(s.keys, &sync.Pool{New: func() any { return hmac.New(sha256.New, derived) }})
	}
	return s, nil
}

// Sign returns the datagram for a peer, padded to size if it would be shorter.
func (s *Authenticator) Sign(peer string, h Header, m Message, size int) []byte {
	const roomForALink = 80
	room := 512
	if m.State != nil {
		room += roomForALink * len(m.State.Links)
	}
	datagram := append(make([]byte, 0, max(size, room)), preamble...)
	for _, field := range []uint64{h.Session, h.Counter, h.Challenge, h.Echo} {
		datagram = binary.BigEndian.AppendUint64(datagram, field)
	}
	datagram = m.appendTo(datagram)
	datagram = append(datagram, make([]byte, max(size-tagSize-len(datagram), 0))...)
	return append(datagram, tag(s.keys[0], s.self, peer, datagram)...)
}

// Verify checks a datagram from a peer, and only then parses it. The result does not refer to the datagram.
func (s *Authenticator) Verify(peer string, datagram []byte) (Header, Message, error) {
	if len(datagram) < Overhead || !bytes.HasPrefix(datagram, []byte(preamble)) {
		return Header{}, Message{}, errMalformed
	}
	signed, claimed := datagram[:len(datagram)-tagSize], datagram[len(datagram)-tagSize:]
	if !slices.ContainsFunc(s.keys, func(key *sync.Pool) bool { return hmac.Equal(claimed, tag(key, peer, s.self, signed)) }) {
		return Header{}, Message{}, ErrUnauthentic
	}
	field := func(n int) uint64 { return binary.BigEndian.Uint64(signed[len(preamble)+8*n:]) }
	message, err := parseMessage(signed[headerSize:])
	return Header{Session: field(0), Counter: field(1), Challenge: field(2), Echo: field(3)}, message, err
}

// tag covers both names, so that a datagram cannot be turned back or shown to a third node.
func tag(key *sync.Pool, sender, receiver string, signed []byte) []byte {
	mac := key.Get().(hash.Hash)
	defer key.Put(mac)
	mac.Reset()
	mac.Write([]byte(sender + "\x00" + receiver + "\x00"))
	mac.Write(signed)
	return mac.Sum(nil)[:tagSize]
}
