package layout

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"

	"github.com/nicd/nicd/commands"
)

// MaxGroupID is the length of the longest id of a group.
const MaxGroupID = 64

// WelcomeSize is the length of the device's answer to a hello.
const WelcomeSize = 256

const (
	flagVotes = 1 << iota
	flagDoubts
)

// A Hello is what a runtime says when it connects.
type Hello struct {
	Rank   uint32
	Votes  bool
	Doubts bool
	// Group is empty for the configuration's own, which needs no Addresses.
	Group     string
	Addresses []netip.Addr
}

type helloHead struct {
	Magic                                 uint64
	Version, Rank, Flags, IDLength, Ranks uint32
	_                                     uint32
}

// Bytes returns the hello as it is sent.
func (h Hello) Bytes() []byte {
	head := helloHead{Magic: Magic, Version: Version, Rank: h.Rank, IDLength: uint32(len(h.Group)), Ranks: uint32(len(h.Addresses))}
	if h.Votes {
		head.Flags |= flagVotes
	}
	if h.Doubts {
		head.Flags |= flagDoubts
	}
	sent, _ := binary.Append(nil, binary.LittleEndian, head) // its size is fixed
	sent = append(sent, h.Group...)
	for _, address := range h.Addresses {
		long := address.As16()
		sent = append(sent, long[:]...)
	}
	return sent
}

// ReadHello reads no more than the limits allow.
func ReadHello(from io.Reader) (Hello, *commands.Failure) {
	var head helloHead
	switch err := binary.Read(from, binary.LittleEndian, &head); {
	case err != nil || head.Magic != Magic:
		return Hello{}, commands.Failf(commands.Para, "no HDC hello came")
	case head.Version != Version:
		return Hello{}, commands.Failf(commands.NotSupport, "the runtime wants HDC version %d, and this nicd has %d", head.Version, Version)
	case head.IDLength > MaxGroupID || head.Ranks > commands.MaxRanks:
		return Hello{}, commands.Failf(commands.Para, "a group may have an id of %d bytes and %d ranks", MaxGroupID, commands.MaxRanks)
	case (head.IDLength == 0) != (head.Ranks == 0):
		return Hello{}, commands.Failf(commands.Para, "a group needs both an id and its ranks' addresses")
	}
	rest := make([]byte, head.IDLength+16*head.Ranks)
	if _, err := io.ReadFull(from, rest); err != nil {
		return Hello{}, commands.Failf(commands.Para, "the hello was cut short")
	}
	h := Hello{
		Rank: head.Rank, Group: string(rest[:head.IDLength]),
		Votes: head.Flags&flagVotes != 0, Doubts: head.Flags&flagDoubts != 0,
	}
	for rest = rest[head.IDLength:]; len(rest) > 0; rest = rest[16:] {
		h.Addresses = append(h.Addresses, netip.AddrFrom16([16]byte(rest)).Unmap())
	}
	return h, nil
}

// Welcome returns the answer to a hello. A Failure whose Result is Success accepts it.
func Welcome(answer commands.Failure) []byte {
	welcome := make([]byte, WelcomeSize)
	binary.LittleEndian.PutUint32(welcome, uint32(answer.Result))
	copy(welcome[4:WelcomeSize-1], answer.Cause)
	return welcome
}

// ParseWelcome is the inverse of Welcome.
func ParseWelcome(welcome [WelcomeSize]byte) commands.Failure {
	cause, _, _ := bytes.Cut(welcome[4:], []byte{0})
	return commands.Failure{Result: commands.Result(binary.LittleEndian.Uint32(welcome[:])), Cause: string(cause)}
}
