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

// AttachReplySize is the length of the device's reply to an attach request.
const AttachReplySize = 256

const (
	flagVotes = 1 << iota
	flagDoubts
)

// An AttachRequest is what a runtime sends when it connects.
type AttachRequest struct {
	Rank   uint32
	Votes  bool
	Doubts bool
	// Group is empty for the configuration's own group, which needs no Addresses.
	Group     string
	Addresses []netip.Addr
}

type attachRequestHead struct {
	Magic                                 uint64
	Version, Rank, Flags, IDLength, Ranks uint32
	_                                     uint32
}

// Bytes encodes the request.
func (r AttachRequest) Bytes() []byte {
	head := attachRequestHead{
		Magic: Magic, Version: Version, Rank: r.Rank, IDLength: uint32(len(r.Group)), Ranks: uint32(len(r.Addresses)),
	}
	if r.Votes {
		head.Flags |= flagVotes
	}
	if r.Doubts {
		head.Flags |= flagDoubts
	}
	sent, _ := binary.Append(nil, binary.LittleEndian, head) // cannot fail for a type of fixed size
	sent = append(sent, r.Group...)
	for _, address := range r.Addresses {
		long := address.As16()
		sent = append(sent, long[:]...)
	}
	return sent
}

// ReadAttachRequest decodes a request. It checks the lengths in the request's head before it reads the rest.
func ReadAttachRequest(from io.Reader) (AttachRequest, *commands.Failure) {
	var head attachRequestHead
	switch err := binary.Read(from, binary.LittleEndian, &head); {
	case err != nil || head.Magic != Magic:
		return AttachRequest{}, commands.Failf(commands.Para, "no HDC hello came")
	case head.Version != Version:
		return AttachRequest{}, commands.Failf(commands.NotSupport,
			"the runtime wants HDC version %d, and this nicd has %d", head.Version, Version)
	case head.IDLength > MaxGroupID || head.Ranks > commands.MaxRanks:
		return AttachRequest{}, commands.Failf(commands.Para,
			"a group may have an id of %d bytes and %d ranks", MaxGroupID, commands.MaxRanks)
	case (head.IDLength == 0) != (head.Ranks == 0):
		return AttachRequest{}, commands.Failf(commands.Para, "a group needs both an id and its ranks' addresses")
	}
	rest := make([]byte, head.IDLength+16*head.Ranks)
	if _, err := io.ReadFull(from, rest); err != nil {
		return AttachRequest{}, commands.Failf(commands.Para, "the hello was cut short")
	}
	r := AttachRequest{
		Rank: head.Rank, Group: string(rest[:head.IDLength]),
		Votes: head.Flags&flagVotes != 0, Doubts: head.Flags&flagDoubts != 0,
	}
	for rest = rest[head.IDLength:]; len(rest) > 0; rest = rest[16:] {
		r.Addresses = append(r.Addresses, netip.AddrFrom16([16]byte(rest)).Unmap())
	}
	return r, nil
}

// AttachReply encodes the reply to an attach request. A Failure whose Result is Success accepts the request.
func AttachReply(answer commands.Failure) []byte {
	reply := make([]byte, AttachReplySize)
	binary.LittleEndian.PutUint32(reply, uint32(answer.Result))
	copy(reply[4:AttachReplySize-1], answer.Cause)
	return reply
}

// ParseAttachReply is the inverse of AttachReply.
func ParseAttachReply(reply [AttachReplySize]byte) commands.Failure {
	cause, _, _ := bytes.Cut(reply[4:], []byte{0})
	return commands.Failure{Result: commands.Result(binary.LittleEndian.Uint32(reply[:])), Cause: string(cause)}
}
