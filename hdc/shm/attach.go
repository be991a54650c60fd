package shm

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"

	"github.com/nicd/nicd/commands"
)

// MaxGroupID is the length of the longest id of a group.
const MaxGroupID = 64

// AttachReplySize is the length of the device's answer to a hello.
const AttachReplySize = 256

const (
	flagVotes = 1 << iota
	flagDoubts
)

// A AttachRequest is what a runtime says when it connects.
type AttachRequest struct {
	Rank   uint32
	Votes  bool
	Doubts bool
	// Group is empty for the configuration's own, which needs no Addresses.
	Group     string
	Addresses []netip.Addr
}

type attachRequestHead struct {
	Magic                                 uint64
	Version, Rank, Flags, IDLength, Ranks uint32
	_                                     uint32
}

// Bytes returns the hello as it is sent.
func (h AttachRequest) Bytes() []byte {
	head := attachRequestHead{Magic: Magic, Version: Version, Rank: h.Rank, IDLength: uint32(len(h.Group)), Ranks: uint32(len(h.Addresses))}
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

// ReadAttachRequest reads no more than the limits allow.
func ReadAttachRequest(from io.Reader) (AttachRequest, *commands.Failure) {
	var head attachRequestHead
	switch err := binary.Read(from, binary.LittleEndian, &head); {
	case err != nil || head.Magic != Magic:
		return AttachRequest{}, commands.Failf(commands.Para, "no HDC hello came")
	case head.Version != Version:
		return AttachRequest{}, commands.Failf(commands.NotSupport, "the runtime wants HDC version %d, and this nicd has %d", head.Version, Version)
	case head.IDLength > MaxGroupID || head.Ranks > commands.MaxRanks:
		return AttachRequest{}, commands.Failf(commands.Para, "a group may have an id of %d bytes and %d ranks", MaxGroupID, commands.MaxRanks)
	case (head.IDLength == 0) != (head.Ranks == 0):
		return AttachRequest{}, commands.Failf(commands.Para, "a group needs both an id and its ranks' addresses")
	}
	rest := make([]byte, head.IDLength+16*head.Ranks)
	if _, err := io.ReadFull(from, rest); err != nil {
		return AttachRequest{}, commands.Failf(commands.Para, "the hello was cut short")
	}
	h := AttachRequest{
		Rank: head.Rank, Group: string(rest[:head.IDLength]),
		Votes: head.Flags&flagVotes != 0, Doubts: head.Flags&flagDoubts != 0,
	}
	for rest = rest[head.IDLength:]; len(rest) > 0; rest = rest[16:] {
		h.Addresses = append(h.Addresses, netip.AddrFrom16([16]byte(rest)).Unmap())
	}
	return h, nil
}

// AttachReply returns the answer to a hello. A Failure whose Result is Success accepts it.
func AttachReply(answer commands.Failure) []byte {
	welcome := make([]byte, AttachReplySize)
	binary.LittleEndian.PutUint32(welcome, uint32(answer.Result))
	copy(welcome[4:AttachReplySize-1], answer.Cause)
	return welcome
}

// ParseAttachReply is the inverse of Welcome.
func ParseAttachReply(welcome [AttachReplySize]byte) commands.Failure {
	cause, _, _ := bytes.Cut(welcome[4:], []byte{0})
	return commands.Failure{Result: commands.Result(binary.LittleEndian.Uint32(welcome[:])), Cause: string(cause)}
}
