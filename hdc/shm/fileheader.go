package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// FileMagic is "nicd-bar".
const FileMagic uint64 = 0x7261622d6463696e

// With no doorbell, each side looks this often, and gives the other up once its pulse has stood still for so many looks.
// Looks are counted, and not time, since the one who looks may have stalled.
const (
	LookEvery   = time.Millisecond
	looksToLose = 3000
)

// MinFileSize has room for the porch and for some hundred ranks.
const MinFileSize = 128 << 10

// The porch's words. As in the header, each side has its own cache lines.
const (
	wordFileSize          = 2
	wordDeviceHeartbeat   = 8
	wordAnswered          = 9
	wordAdmitted          = 10
	wordSessionID         = 16
	wordHostHeartbeat     = 17
	wordAttachRequestSize = 18
	wordAttachReply       = 32
	wordAttachRequest     = 64

	// largestPage keeps the memory on pages of its own, whatever the two sides' page sizes are.
	largestPage = 64 << 10
)

// A FileHeader is the start of a file that two kernels share. It does the socket's work: the greeting, and telling that a side has gone.
type FileHeader struct {
	mapped []byte
	words  []Word
}

// MapFileHeader maps a file from an offset on: so many bytes or, with zero, all.
func MapFileHeader(file *os.File, offset, size int64) (*FileHeader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if size == 0 {
		size = info.Size() - offset
	}
	if size < MinFileSize || info.Mode().IsRegular() && offset+size > info.Size() {
		return nil, fmt.Errorf("a channel needs %d bytes from offset %d, and the file has %d", max(size, MinFileSize), offset, info.Size())
	}
	mapped, err := unix.Mmap(int(file.Fd()), offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &FileHeader{mapped, asWords(mapped)}, os.NewSyscallError("mmap", err)
}

// Close unmaps the file.
func (p *FileHeader) Close() { _ = unix.Munmap(p.mapped) }

// memoryAt leaves a sixteenth of a file to the porch, since a rank takes 16 bytes in a hello and 240 in the memory.
func memoryAt(size int) int {
	return (size/16 + 8*wordAttachRequest + largestPage - 1) / largestPage * largestPage
}

// A heartbeat is a word that one side raises at each look.
type heartbeat struct {
	word        *Word
	last, still uint64
}

// beats is called at each look. It reports false once the pulse has stood still for too long.
func (p *heartbeat) beats() bool {
	p.still++
	if now := p.word.Load(); now != p.last {
		p.last, p.still = now, 0
	}
	return p.still < looksToLose
}

// Bytes may cross a bus, so they move as whole words.
func storeBytes(to []Word, bytes []byte) {
	for i := range (len(bytes) + 7) / 8 {
		var word [8]byte
		copy(word[:], bytes[8*i:])
		to[i].Store(binary.LittleEndian.Uint64(word[:]))
	}
}

func loadBytes(from []Word, size int) (bytes []byte) {
	for i := range (size + 7) / 8 {
		bytes = binary.LittleEndian.AppendUint64(bytes, from[i].Load())
	}
	return bytes[:size]
}

// Claim is the device's first write. It refuses a file that holds something else, and dismisses any earlier daemon's runtime.
func (p *FileHeader) Claim() error {
	if magic := p.words[wordMagic].Load(); magic != 0 && magic != FileMagic {
		return errors.New("it holds something else: a new channel must begin with zeros")
	}
	p.Dismiss()
	p.words[wordVersion].Store(Version)
	p.words[wordFileSize].Store(uint64(len(p.mapped)))
	p.words[wordMagic].Store(FileMagic)
	return nil
}

// RequestedSession returns the knock that has had no answer, or zero, and its hello.
func (p *FileHeader) RequestedSession() (knock uint64, hello []byte) {
	if knock = p.words[wordSessionID].Load(); knock == 0 || knock == p.words[wordAnswered].Load() {
		return 0, nil
	}
	room := memoryAt(len(p.mapped)) - 8*wordAttachRequest
	return knock, loadBytes(p.words[wordAttachRequest:], int(min(p.words[wordAttachRequestSize].Load(), uint64(room))))
}

// Format lays a channel out behind the porch.
func (p *FileHeader) Format(ranks int) (*Memory, error) {
	room := p.mapped[memoryAt(len(p.mapped)):]
	if len(room) < Size(ranks) {
		return nil, fmt.Errorf("the file has %d bytes for the channel's memory, and %d ranks need %d", len(room), ranks, Size(ranks))
	}
	storeBytes(asWords(room), make([]byte, Size(ranks)))
	return Format(room, ranks), nil
}

// Answer gives a knock its welcome.
func (p *FileHeader) Answer(knock uint64, welcome []byte, admitted bool) {
	if storeBytes(p.words[wordAttachReply:], welcome); admitted {
		p.words[wordAdmitted].Store(knock)
	}
	p.words[wordAnswered].Store(knock)
}

// Dismiss tells the runtime that its memory is stale.
func (p *FileHeader) Dismiss() { p.words[wordAdmitted].Store(0) }

// WatchHost returns the device's look, which reports whether the runtime that knocked is still there.
func (p *FileHeader) WatchHost(knock uint64) func() bool {
	return p.watch(knock, wordSessionID, wordDeviceHeartbeat, wordHostHeartbeat)
}

// WatchDevice returns the host's look, which reports whether the daemon still serves a knock.
func (p *FileHeader) WatchDevice(knock uint64) func() bool {
	return p.watch(knock, wordAdmitted, wordHostHeartbeat, wordDeviceHeartbeat)
}

func (p *FileHeader) watch(knock uint64, standing, ours, theirs int) func() bool {
	other := heartbeat{word: &p.words[theirs]}
	return func() bool {
		Raise(&p.words[ours])
		return p.words[standing].Load() == knock && other.beats()
	}
}

// ErrUnclaimed says that no daemon has served a file yet.
var ErrUnclaimed = errors.New("no daemon serves the file (is nicd running, with a [[channel]] for it?)")

// RequestSession asks the device for a channel, and returns where the memory will be. The knock is any number but zero and the last.
func (p *FileHeader) RequestSession(knock uint64, hello []byte) (at, size int, _ error) {
	if p.words[wordMagic].Load() != FileMagic {
		return 0, 0, ErrUnclaimed
	}
	if version := p.words[wordVersion].Load(); version != Version {
		return 0, 0, fmt.Errorf("the channel has version %d, and this library knows %d", version, Version)
	}
	theirs := p.words[wordFileSize].Load()
	if theirs < MinFileSize || theirs > uint64(len(p.mapped)) {
		return 0, 0, fmt.Errorf("the daemon uses %d bytes of the file, and this side has %d", theirs, len(p.mapped))
	}
	if at = memoryAt(int(theirs)); 8*wordAttachRequest+len(hello) > at {
		return 0, 0, errors.New("the file is too small for so many ranks")
	}
	storeBytes(p.words[wordAttachRequest:], hello)
	p.words[wordAttachRequestSize].Store(uint64(len(hello)))
	p.words[wordSessionID].Store(knock)
	return at, int(theirs) - at, nil
}

// AttachReply returns the answer to a knock, if it has come.
func (p *FileHeader) AttachReply(knock uint64) (welcome [AttachReplySize]byte, answered bool) {
	if p.words[wordAnswered].Load() != knock {
		return welcome, false
	}
	return [AttachReplySize]byte(loadBytes(p.words[wordAttachReply:], AttachReplySize)), true
}

// Leave detaches the host.
func (p *FileHeader) Leave() { p.words[wordSessionID].Store(0) }
