package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
)

// FileMagic is "nicd-bar".
const FileMagic uint64 = 0x7261622d6463696e

// A file has no doorbell, so each side polls. A side takes the other for dead once the other's heartbeat is
// unchanged for maxMissedHeartbeats polls. The limit counts polls and not time, because the polling side may itself
// have stalled.
const (
	PollInterval        = time.Millisecond
	maxMissedHeartbeats = 3000
)

// MinFileSize has room for the file header and for a few hundred ranks.
const MinFileSize = 128 << 10

// Word offsets in the file header. As in the memory's header, each side has its own cache lines.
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

// A FileHeader is the start of a file that two kernels share. The header replaces the socket: it carries the attach
// request and reply, and shows when a side has gone.
type FileHeader struct {
	mapped []byte
	words  []Word
}

// MapFileHeader maps size bytes of a file from an offset. A size of zero maps the rest of the file.
func MapFileHeader(file *os.File, offset, size int64) (*FileHeader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if size == 0 {
		size = info.Size() - offset
	}
	if size < MinFileSize || info.Mode().IsRegular() && offset+size > info.Size() {
		needed := max(size, MinFileSize)
		return nil, fmt.Errorf("a channel needs %d bytes from offset %d, and the file has %d",
			needed, offset, info.Size())
	}
	mapped, err := unix.Mmap(int(file.Fd()), offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return &FileHeader{mapped, asWords(mapped)}, os.NewSyscallError("mmap", err)
}

// Close unmaps the file.
func (h *FileHeader) Close() { _ = unix.Munmap(h.mapped) }

// memoryAt is the byte offset of the channel's memory in a file of some size. The file header gets a sixteenth of
// the file, because a rank takes 16 bytes in an attach request and 240 in the memory.
func memoryAt(size int) int {
	return (size/16 + 8*wordAttachRequest + largestPage - 1) / largestPage * largestPage
}

// A heartbeat follows the counter that the other side increments at each poll.
type heartbeat struct {
	word         *Word
	last, missed uint64
}

// alive must be called once for each poll. It reports false once the counter has been unchanged for too long.
func (b *heartbeat) alive() bool {
	b.missed++
	if now := b.word.Load(); now != b.last {
		b.last = now
		b.missed = 0
	}
	return b.missed < maxMissedHeartbeats
}

// storeBytes writes whole words, because the memory may be across a bus. loadBytes reads likewise.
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

// Claim must be the device's first write. It refuses a file that holds other data, and dismisses the runtime of any
// earlier daemon.
func (h *FileHeader) Claim() error {
	if magic := h.words[wordMagic].Load(); magic != 0 && magic != FileMagic {
		return errors.New("it holds something else: a new channel must begin with zeros")
	}
	h.Dismiss()
	h.words[wordVersion].Store(Version)
	h.words[wordFileSize].Store(uint64(len(h.mapped)))
	h.words[wordMagic].Store(FileMagic)
	return nil
}

// RequestedSession returns the id and the attach request of the session that awaits an answer, or zero.
func (h *FileHeader) RequestedSession() (sessionID uint64, request []byte) {
	sessionID = h.words[wordSessionID].Load()
	if sessionID == 0 || sessionID == h.words[wordAnswered].Load() {
		return 0, nil
	}
	room := memoryAt(len(h.mapped)) - 8*wordAttachRequest
	size := min(h.words[wordAttachRequestSize].Load(), uint64(room))
	return sessionID, loadBytes(h.words[wordAttachRequest:], int(size))
}

// Format lays a channel out after the file header.
func (h *FileHeader) Format(ranks int) (*Memory, error) {
	room := h.mapped[memoryAt(len(h.mapped)):]
	if len(room) < Size(ranks) {
		return nil, fmt.Errorf("the file has %d bytes for the channel's memory, and %d ranks need %d",
			len(room), ranks, Size(ranks))
	}
	storeBytes(asWords(room), make([]byte, Size(ranks)))
	return Format(room, ranks), nil
}

// Answer writes the attach reply for a session.
func (h *FileHeader) Answer(sessionID uint64, reply []byte, admitted bool) {
	storeBytes(h.words[wordAttachReply:], reply)
	if admitted {
		h.words[wordAdmitted].Store(sessionID)
	}
	h.words[wordAnswered].Store(sessionID)
}

// Dismiss tells the runtime that its memory is stale.
func (h *FileHeader) Dismiss() { h.words[wordAdmitted].Store(0) }

// WatchHost returns the function that the device calls at each poll. The function increments the device's
// heartbeat, and reports whether the session's runtime is still there.
func (h *FileHeader) WatchHost(sessionID uint64) func() bool {
	return h.watch(sessionID, wordSessionID, wordDeviceHeartbeat, wordHostHeartbeat)
}

// WatchDevice returns the function that the host calls at each poll. The function increments the host's heartbeat,
// and reports whether the daemon still serves the session.
func (h *FileHeader) WatchDevice(sessionID uint64) func() bool {
	return h.watch(sessionID, wordAdmitted, wordHostHeartbeat, wordDeviceHeartbeat)
}

func (h *FileHeader) watch(sessionID uint64, sessionWord, ownHeartbeat, otherHeartbeat int) func() bool {
	other := heartbeat{word: &h.words[otherHeartbeat]}
	return func() bool {
		Raise(&h.words[ownHeartbeat])
		return h.words[sessionWord].Load() == sessionID && other.alive()
	}
}

// RequestSession asks the device for a channel, and returns where the memory will be. The session id must be
// neither zero nor the previous session's id.
func (h *FileHeader) RequestSession(sessionID uint64, request []byte) (at, size int, _ *commands.Failure) {
	if h.words[wordMagic].Load() != FileMagic {
		return 0, 0, commands.Failf(commands.NoDaemon,
			"no daemon serves the file (is nicd running, with a [[channel]] for it?)")
	}
	if version := h.words[wordVersion].Load(); version != Version {
		return 0, 0, commands.Failf(commands.NotSupport,
			"the channel has version %d, and this library knows %d", version, Version)
	}
	deviceSize := h.words[wordFileSize].Load()
	if deviceSize < MinFileSize || deviceSize > uint64(len(h.mapped)) {
		return 0, 0, commands.Failf(commands.Para,
			"the daemon uses %d bytes of the file, and this side has %d", deviceSize, len(h.mapped))
	}
	at = memoryAt(int(deviceSize))
	if 8*wordAttachRequest+len(request) > at {
		return 0, 0, commands.Failf(commands.Para, "the file is too small for so many ranks")
	}
	storeBytes(h.words[wordAttachRequest:], request)
	h.words[wordAttachRequestSize].Store(uint64(len(request)))
	h.words[wordSessionID].Store(sessionID)
	return at, int(deviceSize) - at, nil
}

// AttachReply returns the attach reply for a session, if the device has written one.
func (h *FileHeader) AttachReply(sessionID uint64) (reply [AttachReplySize]byte, answered bool) {
	if h.words[wordAnswered].Load() != sessionID {
		return reply, false
	}
	return [AttachReplySize]byte(loadBytes(h.words[wordAttachReply:], AttachReplySize)), true
}

// Leave detaches the host.
func (h *FileHeader) Leave() { h.words[wordSessionID].Store(0) }
