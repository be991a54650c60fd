package shm

import (
	"bytes"
	"encoding/binary"
	"maps"
	"testing"
)

func blankFileHeader() *FileHeader {
	mapped := make([]byte, MinFileSize)
	return &FileHeader{mapped, asWords(mapped)}
}

// Programs are built against these offsets, which docs/hdc.md specifies.
func TestVersion1FileHeader(t *testing.T) {
	header := blankFileHeader()
	claimErr := header.Claim()
	at, size, err := header.RequestSession(5, []byte{1, 2, 3})
	if claimErr != nil || err != nil || at != 64<<10 || size != 64<<10 {
		t.Fatal(at, size, claimErr, err)
	}
	header.Answer(5, []byte{9}, true)
	header.WatchHost(5)()
	header.WatchDevice(5)()
	got := map[int]uint64{}
	for i := range header.words {
		if word := header.words[i].Load(); word != 0 {
			got[8*i] = word
		}
	}
	want := map[int]uint64{
		0: binary.LittleEndian.Uint64([]byte("nicd-bar")), 8: 1, 16: 128 << 10,
		64: 1, 72: 5, 80: 5, 128: 5, 136: 1, 144: 3, 256: 9, 512: 0x030201,
	}
	if !maps.Equal(got, want) {
		t.Errorf("%#v", got)
	}
}

// Either side may have written anything at the start of the file header.
func FuzzFileHeader(f *testing.F) {
	f.Add(uint16(0), []byte{})
	f.Add(uint16(8*wordFileSize), bytes.Repeat([]byte{0xff}, 8*wordAttachRequest))
	f.Fuzz(func(t *testing.T, offset uint16, damage []byte) {
		header := blankFileHeader()
		_ = header.Claim()
		copy(header.mapped[offset%(8*wordAttachRequest):], damage)
		if _, request := header.RequestedSession(); 8*wordAttachRequest+len(request) > memoryAt(MinFileSize) {
			t.Errorf("an attach request of %d bytes reaches into the memory", len(request))
		}
		if at, size, err := header.RequestSession(1, nil); err == nil && (size <= 0 || at+size > len(header.mapped)) {
			t.Errorf("the memory has %d bytes from %d", size, at)
		}
	})
}
