//go:build !amd64

package shm

import "sync/atomic"

// Store writes the word. On arm64 that is a store-release, which locks nothing.
func (w *Word) Store(value uint64) { atomic.StoreUint64(&w.value, value) }
