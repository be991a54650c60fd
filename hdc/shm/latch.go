package shm

// A Latch holds a value that one side writes and the other reads, neither ever waiting for the other.
//
// It is a sequence number and two copies. The number's lowest bit picks the copy that counts. A writer
// fills the other and then raises the number, so one that stalls or dies half-way leaves the old value whole.
type Latch struct {
	words []Word
	size  int // of a copy
}

// latchWords is a cell's size with its padding, which keeps cells on cache lines of their own.
func latchWords(size int) int { return (1 + 2*size + lineWords - 1) / lineWords * lineWords }

// Sequence changes with each write.
func (c Latch) Sequence() uint64 { return c.words[0].Load() }

func (c Latch) copyFor(sequence uint64) []Word {
	return c.words[1+int(sequence&1)*c.size:][:c.size]
}

// Write stores a value, which may be shorter than the cell.
func (c Latch) Write(value []uint64) { c.writeAs(c.Sequence()+1, value) }

func (c Latch) writeAs(next uint64, value []uint64) {
	spare := c.copyFor(next)
	for i, word := range value {
		spare[i].Store(word)
	}
	c.words[0].Store(next)
}

// Read fills value with the start of what was written under a sequence number.
// It reports false if a later write may have got in the way.
func (c Latch) Read(sequence uint64, value []uint64) bool {
	current := c.copyFor(sequence)[:len(value)]
	for i := range value {
		value[i] = current[i].Load()
	}
	return c.Sequence() == sequence
}
