package shm

import "sync/atomic"

// A Word is eight bytes of shared memory that have one writer. Whoever loads a value also sees all that its writer
// stored before.
type Word struct{ value uint64 }

// Load reads the word.
func (w *Word) Load() uint64 { return atomic.LoadUint64(&w.value) }
