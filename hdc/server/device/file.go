package device

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/shm"
)

// A file that has no guest is looked at seldom, to spare an idle daemon.
const listenEvery = 50 * time.Millisecond

// A File takes one guest at a time. Touching it faults if its device is removed, or if it is cut short.
type File struct {
	path   string
	found  os.FileInfo
	header *shm.FileHeader
}

// OpenFile maps a file. It does not touch it yet.
func OpenFile(f hdc.File) (*File, error) {
	file, err := os.OpenFile(f.Path, os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	found, err := file.Stat()
	if err != nil {
		return nil, err
	}
	header, err := shm.MapFileHeader(file, f.Offset, f.Size)
	if err != nil {
		return nil, err
	}
	return &File{f.Path, found, header}, nil
}

// Close unmaps the file, once no guest or channel is in use.
func (f *File) Close() { f.header.Close() }

// Accept waits for a runtime to knock.
func (f *File) Accept(ctx context.Context) (Client, error) {
	for {
		if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.found) {
			return nil, errors.New("the file was removed or replaced")
		}
		// Each time, since a host that restarts may clear the memory.
		if err := f.header.Claim(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(listenEvery):
		}
		if sessionID, request := f.header.RequestedSession(); sessionID != 0 {
			return &fileClient{header: f.header, sessionID: sessionID, request: request, mail: shm.NewPolledDoorbell()}, nil
		}
	}
}

type fileClient struct {
	header    *shm.FileHeader
	sessionID uint64
	request   []byte
	memory    *shm.Memory
	mail      *shm.PolledDoorbell
}

func (g *fileClient) AttachRequest() (AttachRequest, *commands.Failure) {
	request, failure := shm.ReadAttachRequest(bytes.NewReader(g.request))
	return AttachRequest(request), failure
}

func (g *fileClient) Refuse(why *commands.Failure) {
	g.header.Answer(g.sessionID, shm.AttachReply(*why), false)
}

func (g *fileClient) NewChannel(ranks int) (_ *Channel, err error) {
	if g.memory, err = g.header.Format(ranks); err != nil {
		return nil, err
	}
	return newChannel(g.memory, g.mail, shm.NewPolledDoorbell(), g.header.Dismiss), nil
}

func (g *fileClient) Admit(ctx context.Context) {
	written := g.memory.HostWrites()
	g.header.Answer(g.sessionID, shm.AttachReply(commands.Failure{}), true)
	for present := g.header.WatchHost(g.sessionID); ctx.Err() == nil && present(); time.Sleep(shm.LookEvery) {
		if now := g.memory.HostWrites(); now != written {
			written = now
			g.mail.Heard()
		}
	}
}
