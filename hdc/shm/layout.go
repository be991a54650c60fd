// Package shm defines the bytes of an HDC channel: the shared memory, the attach request and the attach reply.
// docs/hdc.md specifies them. "Device" is the daemon's side of a channel, and "host" is the runtime's side.
//
// Each word of the memory has one writer. No value read from the memory is used unchecked as a size or an offset.
package shm

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/nicd/nicd/commands"
)

// Version is the version of the layout and of the attach request.
const Version = 1

// Magic is the first word of the memory and of the attach request: "nicd-hdc". Every word is little-endian.
const Magic uint64 = 0x6364682d6463696e

// Word offsets in the memory's header. The device's words and the host's words are on different cache lines.
const (
	wordMagic        = 0
	wordVersion      = 1
	wordRanks        = 2
	wordProfiles     = 3
	wordTableChanges = 8
	wordPosted       = 9
	wordFlagChanges  = 16
	wordVote         = 17
	headerWords      = 32

	lineWords = 8
)

// LinkWords is the size of a link's value.
const LinkWords = 10

const linkLatchWords = 24

// Memory is a channel's shared memory.
type Memory struct {
	words []Word
	ranks int

	// The word offset of each section.
	command, pending, linkFlags, links, leaseRequest, grant, profiles, rdma int
}

// plan computes the sections' offsets and the total size. map_memory in the C library must do the same.
func plan(ranks int) (m Memory, words int) {
	m.ranks = ranks
	m.command = headerWords + statusSlots*latchWords(statusWords)
	m.pending = m.command + latchWords(commandWords(ranks))
	m.linkFlags = m.pending + latchWords(pendingWords(ranks))
	m.links = m.linkFlags + (ranks+lineWords-1)/lineWords*lineWords
	m.leaseRequest = m.links + ranks*linkLatchWords
	m.grant = m.leaseRequest + latchWords(leaseRequestWords)
	m.profiles = m.grant + latchWords(grantWords)
	m.rdma = m.profiles + maxProfiles*profileWords
	return m, m.rdma + MaxPorts*latchWords(rdmaPortWords)
}

// Size is how many bytes a channel for some number of ranks takes.
func Size(ranks int) int {
	_, words := plan(ranks)
	return 8 * words
}

func asWords(bytes []byte) []Word {
	return unsafe.Slice((*Word)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/8)
}

// Format lays a channel out in zeroed memory of the right size.
func Format(bytes []byte, ranks int) *Memory {
	m, _ := plan(ranks)
	m.words = asWords(bytes)
	m.words[wordMagic].Store(Magic)
	m.words[wordVersion].Store(Version)
	m.words[wordRanks].Store(uint64(ranks))
	return &m
}

// Open checks the header of memory that a device has formatted.
func Open(bytes []byte) (*Memory, error) {
	words := asWords(bytes)
	if len(words) < headerWords || words[wordMagic].Load() != Magic {
		return nil, errors.New("the memory is not an HDC channel")
	}
	if version := words[wordVersion].Load(); version != Version {
		return nil, fmt.Errorf("the channel has version %d, and this library knows %d", version, Version)
	}
	ranks := words[wordRanks].Load()
	if ranks > commands.MaxRanks || len(bytes) < Size(int(ranks)) {
		return nil, fmt.Errorf("the channel's memory is too small for its %d ranks", ranks)
	}
	m, _ := plan(int(ranks))
	m.words = words
	return &m, nil
}

// CopyTo fills bytes from the start of the memory, a word at a time.
func (m *Memory) CopyTo(bytes []byte) {
	copies := asWords(bytes)
	for i := range copies {
		copies[i].Store(m.words[i].Load())
	}
}

// Ranks is the size of the group.
func (m *Memory) Ranks() int { return m.ranks }

func (m *Memory) latch(at, size int) Latch { return Latch{m.words[at:], size} }

// Link is the latch of the link to a rank. The rank must be below Ranks.
func (m *Memory) Link(rank uint32) Latch { return m.latch(m.links+int(rank)*linkLatchWords, LinkWords) }

// ReadLink reads a link's latch, and retries until the value is consistent. Runtimes call ReadLink for every send,
// so the copy is unrolled.
func (m *Memory) ReadLink(rank uint32, to *[LinkWords]uint64) {
	latch := (*[linkLatchWords]Word)(m.words[m.links+int(rank)*linkLatchWords:])
	for {
		sequence := latch[0].Load()
		from := (*[LinkWords]Word)(latch[1+sequence&1*LinkWords:])
		to[0], to[1], to[2], to[3] = from[0].Load(), from[1].Load(), from[2].Load(), from[3].Load()
		to[4], to[5], to[6], to[7] = from[4].Load(), from[5].Load(), from[6].Load(), from[7].Load()
		to[8], to[9] = from[8].Load(), from[9].Load()
		if latch[0].Load() == sequence {
			return
		}
	}
}

// Raise adds one to a word. A word has one writer, so Raise needs no atomic addition, which a bus may lack.
func Raise(word *Word) { word.Store(word.Load() + 1) }

// Posted is the number of statuses that the device has written.
func (m *Memory) Posted() uint64 { return m.words[wordPosted].Load() }

// HostWrites changes whenever the host has written anything, for a device that has no doorbell.
func (m *Memory) HostWrites() [4]uint64 {
	leaseRequest := m.latch(m.leaseRequest, leaseRequestWords)
	return [4]uint64{m.Ticket(), m.Vote().Load(), m.FlagChanges().Load(), leaseRequest.Sequence()}
}

// TableChanges grows after the links or the pending switch have changed.
func (m *Memory) TableChanges() *Word { return &m.words[wordTableChanges] }

// Vote holds a ballot times two, plus one for yes.
func (m *Memory) Vote() *Word { return &m.words[wordVote] }

// The parts of a link's flags word.
const (
	// LinkActive is set while the link is active.
	LinkActive = 1
	// LinkSuspect is added each time that the host suspects the link, so the upper bits are a counter.
	LinkSuspect = 2
)

// LinkFlags is the host's flags word for the link to a rank. The rank must be below Ranks.
func (m *Memory) LinkFlags(rank uint32) *Word { return &m.words[m.linkFlags+int(rank)] }

// FlagChanges grows after any link's flags have changed.
func (m *Memory) FlagChanges() *Word { return &m.words[wordFlagChanges] }
