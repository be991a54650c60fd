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

// answerWithin tells a daemon that has died from one that is slow, since a file does not refuse as a socket would.
const answerWithin = 3 * time.Second

// A File is memory that a runtime shares with a daemon under another kernel, such as a PCI BAR. It holds one channel.
type File struct {
	Path string
	// Offset is a multiple of the page size. A Size of zero reaches to the end of the file.
	Offset, Size int64
}

// A fileSession is a runtime's hold on a File.
type fileSession struct {
	file        *os.File
	header      *shm.FileHeader
	sessionID   uint64
	mail, table *shm.PolledDoorbell
}

func attachFile(ctx context.Context, f File, hello []byte) (*attachment, *commands.Failure) {
	v, failure := beginFileSession(f)
	if failure != nil {
		return nil, failure
	}
	at, size, failure := v.requestAttach(ctx, hello)
	if failure != nil {
		v.end()
		return nil, failure
	}
	a := &attachment{fileSession: v, mail: v.mail, table: v.table}
	if err := a.mapMemory(int(v.file.Fd()), f.Offset+int64(at), size); err != nil {
		v.end()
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
	// Two runtimes would knock each other out for ever.
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: f.Offset, Len: 1}) == unix.EAGAIN {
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

// requestAttach returns where the memory is.
func (v *fileSession) requestAttach(ctx context.Context, hello []byte) (at, size int, _ *commands.Failure) {
	at, size, err := v.header.RequestSession(v.sessionID, hello)
	if err != nil {
		v.sessionID = 0
		return 0, 0, commands.Failf(map[bool]commands.Result{true: commands.NoDaemon, false: commands.Para}[errors.Is(err, shm.ErrUnclaimed)], "%v", err)
	}
	for deadline := time.Now().Add(answerWithin); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(shm.LookEvery) {
		if welcome, answered := v.header.AttachReply(v.sessionID); answered {
			if answer := shm.ParseAttachReply(welcome); answer.Result != commands.Success {
				return 0, 0, &answer
			}
			return at, size, nil
		}
	}
	return 0, 0, commands.Failf(commands.NoDaemon, "the daemon does not answer (is nicd running?)")
}

// poll rings the bells for the daemon, until that has gone or ctx ends.
func (v *fileSession) poll(ctx context.Context, memory *shm.Memory) {
	var changes, posted uint64
	for present := v.header.WatchDevice(v.sessionID); ctx.Err() == nil && present(); time.Sleep(shm.LookEvery) {
		if now := memory.TableChanges().Load(); now != changes {
			changes = now
			v.table.Heard()
		}
		if now := memory.Posted(); now != posted {
			posted = now
			v.mail.Heard()
		}
	}
}

// end unlocks by hand, since a mapping would keep the lock after the file is closed.
func (v *fileSession) end() {
	if v.sessionID != 0 {
		v.header.Leave()
	}
	v.header.Close()
	_ = unix.FcntlFlock(v.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	v.file.Close()
}

// snapshotMapping swaps the shared memory for a private copy, under its readers' feet. The next channel is laid out in the same place,
// and until then they are owed the last table.
func (a *attachment) snapshotMapping() {
	size, page := shm.Size(a.memory.Ranks()), os.Getpagesize()
	size = min((size+page-1)/page*page, len(a.mapped))
	private, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return // reads say that they are stale all the same
	}
	a.memory.CopyTo(unsafe.Slice((*byte)(private), size))
	if _, err := unix.MremapPtr(private, uintptr(size), unsafe.Pointer(&a.mapped[0]), uintptr(size), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED); err != nil {
		_ = unix.MunmapPtr(private, uintptr(size))
	}
}
