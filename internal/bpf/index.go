package bpf

import (
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/cilium/ebpf"
)

// reach is REACH in pairs.h.
const reach = 6

// An index is the hash table by which the programs find a pair.
type index struct {
	factors [8]uint64
	shift   uint32
	slots   []uint32
}

// newIndex tries random hashes, on ever larger tables, until one fits. A pair that is given twice is found by its first index.
func newIndex(pairs []Pair) *index {
	for try := 0; ; try++ {
		size := bits.Len(uint(len(pairs))) + 2 + try/16
		x := &index{shift: uint32(64 - size), slots: slices.Repeat([]uint32{noPair}, 1<<size+reach)}
		for i := range x.factors {
			x.factors[i] = rand.Uint64()
		}
		if x.fill(pairs) {
			return x
		}
	}
}

func (x *index) fill(pairs []Pair) bool {
	for id, pair := range pairs {
		var hash uint64
		local, remote := words(pair.Local), words(pair.Remote)
		for i := range local {
			hash += uint64(local[i])*x.factors[i] + uint64(remote[i])*x.factors[4+i]
		}
		near := x.slots[hash>>x.shift:][:reach]
		at := slices.IndexFunc(near, func(other uint32) bool {
			return other == noPair || words(pairs[other].Local) == local && words(pairs[other].Remote) == remote
		})
		if at < 0 {
			return false
		}
		near[at] = min(near[at], uint32(id))
	}
	return true
}

func (x *index) store(in *ebpf.Map) error {
	keys := make([]uint32, len(x.slots))
	for i := range keys {
		keys[i] = uint32(i)
	}
	_, err := in.BatchUpdate(keys, x.slots, nil)
	return err
}
