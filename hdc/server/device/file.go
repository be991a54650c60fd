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

// acceptInterval is how often a file without a client is polled. It is long, to keep an idle daemon idle.
const acceptInterval = 50 * time.Millisecond

// A File serves one client at a time. Any access faults if the file's device is removed or the file is truncated.
type File struct {
	path   string
	found  os.FileInfo
	header *shm.FileHeader
}

// OpenFile maps a file, without accessing the mapping.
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

// Close unmaps the file. No client or channel may be in use.
func (f *File) Close() { f.header.Close() }

// Accept waits for a runtime to request a session.
func (f *File) Accept(ctx context.Context) (Client, error) {
	for {
		if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.found) {
			return nil, errors.New("the file was removed or replaced")
		}
		// Claim the file at every poll, because a host that restarts may clear the memory.
		if err := f.header.Claim(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(acceptInterval):
		}
		if sessionID, request := f.header.RequestedSession(); sessionID != 0 {
			mailbox := shm.NewPolledDoorbell()
			return &fileClient{header: f.header, sessionID: sessionID, request: request, mailbox: mailbox}, nil
		}
	}
}

type fileClient struct {
	header    *shm.FileHeader
	sessionID uint64
	request   []byte
	memory    *shm.Memory
	mailbox   *shm.PolledDoorbell
}

func (c *fileClient) AttachRequest() (shm.AttachRequest, *commands.Failure) {
	return shm.ReadAttachRequest(bytes.NewReader(c.request))
}

func (c *fileClient) Refuse(why *commands.Failure) {
	c.header.Answer(c.sessionID, shm.AttachReply(*why), false)
}

func (c *fileClient) NewChannel(ranks int) (_ *Channel, err error) {
	if c.memory, err = c.header.Format(ranks); err != nil {
		return nil, err
	}
	return newChannel(c.memory, c.mailbox, shm.NewPolledDoorbell(), c.header.Dismiss), nil
}

func (c *fileClient) Admit(ctx context.Context) {
	written := c.memory.HostWrites()
	c.header.Answer(c.sessionID, shm.AttachReply(commands.Failure{}), true)
	present := c.header.WatchHost(c.sessionID)
	for ; ctx.Err() == nil && present(); time.Sleep(shm.PollInterval) {
		if now := c.memory.HostWrites(); now != written {
			written = now
			c.mailbox.Notify()
		}
	}
}
