package shm

// A Latch is a seqlock latch: a value that one side writes and the other side reads, with neither ever waiting.
//
// A latch is a sequence number and two copies of the value. The number's lowest bit selects the current copy. The
// writer fills the spare copy and then increments the number, so a writer that stalls or dies leaves the old value.
type Latch struct {
	words []Word
	size  int // of a copy
}

// latchWords is a latch's size with its padding, which keeps each latch on cache lines of its own.
func latchWords(size int) int { return (1 + 2*size + lineWords - 1) / lineWords * lineWords }

// Sequence changes with each write.
func (l Latch) Sequence() uint64 { return l.words[0].Load() }

func (l Latch) copyFor(sequence uint64) []Word {
	return l.words[1+int(sequence&1)*l.size:][:l.size]
}

// Write stores a value, which may be shorter than a copy.
func (l Latch) Write(value []uint64) { l.writeAs(l.Sequence()+1, value) }

func (l Latch) writeAs(next uint64, value []uint64) {
	spare := l.copyFor(next)
	for i, word := range value {
		spare[i].Store(word)
	}
	l.words[0].Store(next)
}

// Read fills value with the start of what was written under a sequence number.
// It reports false if a later write may have got in the way.
func (l Latch) Read(sequence uint64, value []uint64) bool {
	current := l.copyFor(sequence)[:len(value)]
	for i := range value {
		value[i] = current[i].Load()
	}
	return l.Sequence() == sequence
}
