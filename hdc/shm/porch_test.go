package shm

import (
	"bytes"
	"encoding/binary"
	"maps"
	"testing"
)

func blankPorch() *FileHeader {
	mapped := make([]byte, MinFileSize)
	return &FileHeader{mapped, asWords(mapped)}
}

// Programs are built against these places, which docs/hdc.md gives.
func TestVersion1Porch(t *testing.T) {
	p := blankPorch()
	claimErr := p.Claim()
	at, size, err := p.RequestSession(5, []byte{1, 2, 3})
	if claimErr != nil || err != nil || at != 64<<10 || size != 64<<10 {
		t.Fatal(at, size, claimErr, err)
	}
	p.Answer(5, []byte{9}, true)
	p.WatchHost(5)()
	p.WatchDevice(5)()
	got := map[int]uint64{}
	for i := range p.words {
		if word := p.words[i].Load(); word != 0 {
			got[8*i] = word
		}
	}
	want := map[int]uint64{0: binary.LittleEndian.Uint64([]byte("nicd-bar")), 8: 1, 16: 128 << 10, 64: 1, 72: 5, 80: 5, 128: 5, 136: 1, 144: 3, 256: 9, 512: 0x030201}
	if !maps.Equal(got, want) {
		t.Errorf("%#v", got)
	}
}

// Either side may have written anything at the start of the porch.
func FuzzFileHeader(f *testing.F) {
	f.Add(uint16(0), []byte{})
	f.Add(uint16(8*wordFileSize), bytes.Repeat([]byte{0xff}, 8*wordAttachRequest))
	f.Fuzz(func(t *testing.T, place uint16, damage []byte) {
		p := blankPorch()
		_ = p.Claim()
		copy(p.mapped[place%(8*wordAttachRequest):], damage)
		if _, hello := p.RequestedSession(); 8*wordAttachRequest+len(hello) > memoryAt(MinFileSize) {
			t.Errorf("a hello of %d bytes reaches into the memory", len(hello))
		}
		if at, size, err := p.RequestSession(1, nil); err == nil && (size <= 0 || at+size > len(p.mapped)) {
			t.Errorf("the memory has %d bytes from %d", size, at)
		}
	})
}
