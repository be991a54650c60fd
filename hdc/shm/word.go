package shm

import "sync/atomic"

// A Word is eight bytes of shared memory with one writer. A reader that loads a value also sees everything that the
// writer stored before that value.
type Word struct{ value uint64 }

// Load reads the word.
func (w *Word) Load() uint64 { return atomic.LoadUint64(&w.value) }
