package shm

// Store writes the word with a plain move, which amd64 keeps in order. Go's atomic store is a locked exchange, and on a
// PCI BAR that locks the bus for every CPU. The call is not inlined, so the compiler cannot reorder it either.
//
//go:noinline
//go:norace
func (w *Word) Store(value uint64) { w.value = value }
