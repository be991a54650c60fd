package shm

import (
	"strings"
	"unsafe"

	"github.com/nicd/nicd/commands"
)

const (
	commandHeadWords = 3 // checksum; command and count; number
	statusHeadWords  = 4 // index; ticket; number; status and result
	statusWords      = 63
	statusSlots      = 16
)

// commandWords is the size of a command. It has room for one choice more than there are ranks, so that a request
// that is too long still shows a rank that is unknown or named twice.
func commandWords(ranks int) int { return commandHeadWords + ranks + 1 }

func pair[T, U ~uint32](low T, high U) uint64 { return uint64(low) | uint64(high)<<32 }

func packChoices(words []uint64, request commands.Request) []uint64 {
	for _, choice := range request {
		word := uint64(choice.Rank)
		if choice.Backup {
			word |= 1 << 32
		}
		words = append(words, word)
	}
	return words
}

func unpackChoices(words []uint64) (request commands.Request) {
	for _, word := range words {
		request = append(request, commands.Choice{Rank: uint32(word), Backup: word>>32&1 != 0})
	}
	return request
}

// The constants of 64-bit FNV-1a.
const (
	checksumBasis uint64 = 0xcbf29ce484222325
	checksumPrime uint64 = 0x100000001b3
)

// checksum is FNV-1a over words. It keeps a stray write from being taken for a command.
func checksum(ticket uint64, words []uint64) uint64 {
	sum := (checksumBasis ^ ticket) * checksumPrime
	for _, word := range words {
		sum = (sum ^ word) * checksumPrime
	}
	return sum
}

func (m *Memory) commandLatch() Latch { return m.latch(m.command, commandWords(m.ranks)) }

// Ticket is the ticket of the latest command. The status that answers a command carries the command's ticket.
func (m *Memory) Ticket() uint64 { return m.commandLatch().Sequence() }

// WriteCommand replaces the command. Each ticket but the first is one more than the last.
func (m *Memory) WriteCommand(ticket uint64, order commands.Order) {
	request := order.Request[:min(len(order.Request), m.ranks+1)]
	words := packChoices([]uint64{0, pair(order.Command, uint32(len(request))), order.Number}, request)
	words[0] = checksum(ticket, words[1:])
	m.commandLatch().writeAs(ticket, words)
}

// ReadCommand reports false if the command with a ticket is damaged, or has been replaced.
func (m *Memory) ReadCommand(ticket uint64) (commands.Order, bool) {
	var head [commandHeadWords]uint64
	latch := m.commandLatch()
	latch.Read(ticket, head[:])
	count := head[1] >> 32
	if count > uint64(m.ranks)+1 {
		return commands.Order{}, false
	}
	words := make([]uint64, commandHeadWords+count)
	if !latch.Read(ticket, words) || words[1] != head[1] || words[0] != checksum(ticket, words[1:]) {
		return commands.Order{}, false
	}
	request := unpackChoices(words[commandHeadWords:])
	return commands.Order{Command: commands.Command(words[1]), Number: words[2], Request: request}, true
}

func (m *Memory) statusLatch(index uint64) Latch {
	return m.latch(headerWords+int(index%statusSlots)*latchWords(statusWords), statusWords)
}

func causeOf(words *[statusWords]uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[statusHeadWords])), 8*(statusWords-statusHeadWords))
}

// WriteStatus posts the status with an index, which counts from zero. It overwrites the oldest, read or not.
func (m *Memory) WriteStatus(index, ticket uint64, reply commands.Reply) {
	words := [statusWords]uint64{index, ticket, reply.Number, pair(reply.Status, reply.Result)}
	cause := causeOf(&words)
	copy(cause, strings.ToValidUTF8(reply.Cause[:min(len(reply.Cause), len(cause)-1)], ""))
	m.statusLatch(index).Write(words[:])
	m.words[wordPosted].Store(index + 1)
}

// ReadStatus returns the oldest status whose index is next or more, and moves next past it.
func (m *Memory) ReadStatus(next *uint64) (ticket uint64, reply commands.Reply, ok bool) {
	posted := m.words[wordPosted].Load()
	*next = min(max(*next, posted-min(posted, statusSlots)), posted)
	for ; !ok && *next < posted; *next++ {
		var words [statusWords]uint64
		latch := m.statusLatch(*next)
		ok = latch.Read(latch.Sequence(), words[:]) && words[0] == *next
		ticket = words[1]
		reply = commands.Reply{
			Number: words[2],
			Status: commands.Status(words[3]),
			Result: commands.Result(words[3] >> 32),
			Cause:  Text(causeOf(&words)),
		}
	}
	return ticket, reply, ok
}
