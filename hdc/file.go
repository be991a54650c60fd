package hdc

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// attachTimeout bounds the wait for an attach reply. Unlike a socket, a file gives no error if the daemon has died.
const attachTimeout = 3 * time.Second

// A File is memory that a runtime shares with a daemon under another kernel, such as a PCI BAR. It holds one channel.
type File struct {
	Path string
	// Offset is a multiple of the page size. A Size of zero reaches to the end of the file.
	Offset, Size int64
}

// A fileSession is a runtime's attachment through a File.
type fileSession struct {
	file           *os.File
	header         *shm.FileHeader
	sessionID      uint64
	mailbox, table *shm.PolledDoorbell
}

func attachFile(ctx context.Context, f File, request []byte) (*attachment, *commands.Failure) {
	s, failure := beginFileSession(f)
	if failure != nil {
		return nil, failure
	}
	at, size, failure := s.requestAttach(ctx, request)
	if failure != nil {
		s.end()
		return nil, failure
	}
	a := &attachment{fileSession: s, mailbox: s.mailbox, table: s.table}
	if err := a.mapMemory(int(s.file.Fd()), f.Offset+int64(at), size); err != nil {
		s.end()
		return nil, commands.Failf(commands.Internal, "%v", err)
	}
	return a, nil
}

func beginFileSession(f File) (*fileSession, *commands.Failure) {
	file, err := os.OpenFile(f.Path, os.O_RDWR, 0)
	if errors.Is(err, os.ErrPermission) {
		return nil, commands.Failf(commands.Denied, "%v", err)
	} else if err != nil {
		return nil, commands.Failf(commands.NoDaemon, "%v", err)
	}
	// Without the lock, two runtimes would keep replacing each other's session.
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: f.Offset, Len: 1}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock) == unix.EAGAIN {
		file.Close()
		return nil, commands.Failf(commands.Again, "another runtime has the channel in %s", f.Path)
	}
	header, err := shm.MapFileHeader(file, f.Offset, f.Size)
	if err != nil {
		file.Close()
		return nil, commands.Failf(commands.Para, "%s: %v", f.Path, err)
	}
	return &fileSession{file, header, rand.Uint64() | 1, shm.NewPolledDoorbell(), shm.NewPolledDoorbell()}, nil
}

// requestAttach sends the attach request, waits for the reply, and returns the memory's offset and size.
func (s *fileSession) requestAttach(ctx context.Context, request []byte) (at, size int, _ *commands.Failure) {
	at, size, failure := s.header.RequestSession(s.sessionID, request)
	if failure != nil {
		s.sessionID = 0
		return 0, 0, failure
	}
	deadline := time.Now().Add(attachTimeout)
	for ; ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(shm.PollInterval) {
		if reply, answered := s.header.AttachReply(s.sessionID); answered {
			if answer := shm.ParseAttachReply(reply); answer.Result != commands.Success {
				return 0, 0, &answer
			}
			return at, size, nil
		}
	}
	return 0, 0, commands.Failf(commands.NoDaemon, "the daemon does not answer (is nicd running?)")
}

// poll watches the memory and rings the doorbells on the daemon's behalf, until the daemon has gone or ctx ends.
func (s *fileSession) poll(ctx context.Context, memory *shm.Memory) {
	var changes, posted uint64
	present := s.header.WatchDevice(s.sessionID)
	for ; ctx.Err() == nil && present(); time.Sleep(shm.PollInterval) {
		if now := memory.TableChanges().Load(); now != changes {
			changes = now
			s.table.Notify()
		}
		if now := memory.Posted(); now != posted {
			posted = now
			s.mailbox.Notify()
		}
	}
}

// end leaves the file. It unlocks explicitly, because a mapping would keep the lock after the file is closed.
func (s *fileSession) end() {
	if s.sessionID != 0 {
		s.header.Leave()
	}
	s.header.Close()
	_ = unix.FcntlFlock(s.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	s.file.Close()
}

// snapshotMapping replaces the shared mapping with a private copy at the same address, while readers may be using
// it. The next channel is laid out in the same part of the file, and until then readers must get the last
// published table.
func (a *attachment) snapshotMapping() {
	size, page := shm.Size(a.memory.Ranks()), os.Getpagesize()
	size = min((size+page-1)/page*page, len(a.mapped))
	const protection = unix.PROT_READ | unix.PROT_WRITE
	private, err := unix.MmapPtr(-1, 0, nil, uintptr(size), protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return // reads still return Stale
	}
	a.memory.CopyTo(unsafe.Slice((*byte)(private), size))
	shared := unsafe.Pointer(&a.mapped[0])
	_, err = unix.MremapPtr(private, uintptr(size), shared, uintptr(size), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
	if err != nil {
		_ = unix.MunmapPtr(private, uintptr(size))
	}
}
