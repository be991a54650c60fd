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

// A Header ties a message to one run of each daemon. See ReplayWindow.
type Header struct {
	Session, Counter, Challenge, Echo uint64
}

// An Authenticator signs and verifies one node's datagrams. It is safe for concurrent use.
type Authenticator struct {
	self string
	// keys has, for each cluster key, a pool of HMACs that are keyed already. That halves the cost of a short message.
	keys []*sync.Pool
}

// NewAuthenticator returns an Authenticator that signs with the first key and accepts any of the keys.
func NewAuthenticator(self string, keys []clusterkey.Key) (*Authenticator, error) {
	a := &Authenticator{self: self}
	for _, key := range keys {
		derived, err := hkdf.Key(sha256.New, key[:], nil, "nicd peer messages 1", sha256.Size)
		if err != nil {
			return nil, err
		}
		a.keys = append(a.keys, &sync.Pool{New: func() any { return hmac.New(sha256.New, derived) }})
	}
	return a, nil
}

// Sign returns the datagram for a peer, padded to size if it would be shorter.
func (a *Authenticator) Sign(peer string, h Header, m Message, size int) []byte {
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
	return append(datagram, tag(a.keys[0], a.self, peer, datagram)...)
}

// Verify checks a datagram from a peer, and only then parses it. The result does not refer to the datagram.
func (a *Authenticator) Verify(peer string, datagram []byte) (Header, Message, error) {
	if len(datagram) < Overhead || !bytes.HasPrefix(datagram, []byte(preamble)) {
		return Header{}, Message{}, errMalformed
	}
	signed, claimed := datagram[:len(datagram)-tagSize], datagram[len(datagram)-tagSize:]
	signedWith := func(key *sync.Pool) bool { return hmac.Equal(claimed, tag(key, peer, a.self, signed)) }
	if !slices.ContainsFunc(a.keys, signedWith) {
		return Header{}, Message{}, ErrUnauthentic
	}
	field := func(n int) uint64 { return binary.BigEndian.Uint64(signed[len(preamble)+8*n:]) }
	message, err := parseMessage(signed[headerSize:])
	return Header{Session: field(0), Counter: field(1), Challenge: field(2), Echo: field(3)}, message, err
}

// tag returns a datagram's MAC. The MAC covers both nodes' names, so that a datagram cannot be reflected to its sender
// or replayed to a third node.
func tag(key *sync.Pool, sender, receiver string, signed []byte) []byte {
	mac := key.Get().(hash.Hash)
	defer key.Put(mac)
	mac.Reset()
	mac.Write([]byte(sender + "\x00" + receiver + "\x00"))
	mac.Write(signed)
	return mac.Sum(nil)[:tagSize]
}
