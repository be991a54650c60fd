package shm

import "github.com/nicd/nicd/commands"

const pendingHeadWords = 2 // ballot; count and needs

func pendingWords(ranks int) int { return pendingHeadWords + ranks + portWords(ranks) }
func portWords(ranks int) int    { return (ranks + 7) / 8 }

// Pending is the switch that is under way. Ports has a byte for each rank, unless Request is empty.
type Pending struct {
	Ballot  uint64
	Needs   uint32
	Request commands.Request
	Ports   []byte
}

func (m *Memory) pendingLatch() Latch { return m.latch(m.pending, pendingWords(m.ranks)) }

// WritePending replaces the pending switch. The request must name each rank at most once.
func (m *Memory) WritePending(p Pending) {
	words := packChoices([]uint64{p.Ballot, pair(uint32(len(p.Request)), p.Needs)}, p.Request)
	ports := make([]uint64, portWords(m.ranks))
	for rank, port := range p.Ports {
		ports[rank/8] |= uint64(port) << (rank % 8 * 8)
	}
	m.pendingLatch().Write(append(words, ports...))
}

// ReadPending reports false if a write got in the way, or the memory is damaged.
func (m *Memory) ReadPending() (Pending, bool) {
	var head [pendingHeadWords]uint64
	latch := m.pendingLatch()
	sequence := latch.Sequence()
	latch.Read(sequence, head[:])
	count := int(uint32(head[1]))
	if count > m.ranks {
		return Pending{}, false
	}
	words := make([]uint64, pendingHeadWords+count+portWords(m.ranks))
	whole := latch.Read(sequence, words)
	p := Pending{
		Ballot:  head[0],
		Needs:   uint32(head[1] >> 32),
		Request: unpackChoices(words[pendingHeadWords:][:count]),
		Ports:   make([]byte, m.ranks),
	}
	for rank := range p.Ports {
		p.Ports[rank] = byte(words[pendingHeadWords+count+rank/8] >> (rank % 8 * 8))
	}
	return p, whole
}
