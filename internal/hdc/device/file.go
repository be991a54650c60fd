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
	"github.com/nicd/nicd/internal/hdc/layout"
)

// A file that has no guest is looked at seldom, to spare an idle daemon.
const listenEvery = 50 * time.Millisecond

// A File takes one guest at a time. Touching it faults if its device is removed, or if it is cut short.
type File struct {
	path  string
	found os.FileInfo
	porch *layout.Porch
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
	porch, err := layout.MapPorch(file, f.Offset, f.Size)
	if err != nil {
		return nil, err
	}
	return &File{f.Path, found, porch}, nil
}

// Close unmaps the file, once no guest or channel is in use.
func (f *File) Close() { f.porch.Close() }

// Accept waits for a runtime to knock.
func (f *File) Accept(ctx context.Context) (Guest, error) {
	for {
		if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.found) {
			return nil, errors.New("the file was removed or replaced")
		}
		// Each time, since a host that restarts may clear the memory.
		if err := f.porch.Claim(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(listenEvery):
		}
		if knock, hello := f.porch.Knocked(); knock != 0 {
			return &fileGuest{porch: f.porch, knock: knock, hello: hello, mail: layout.NewPolledBell()}, nil
		}
	}
}

type fileGuest struct {
	porch  *layout.Porch
	knock  uint64
	hello  []byte
	memory *layout.Memory
	mail   *layout.PolledBell
}

func (g *fileGuest) Hello() (Hello, *commands.Failure) {
	hello, failure := layout.ReadHello(bytes.NewReader(g.hello))
	return Hello(hello), failure
}

func (g *fileGuest) Refuse(why *commands.Failure) {
	g.porch.Answer(g.knock, layout.Welcome(*why), false)
}

func (g *fileGuest) NewChannel(ranks int) (_ *Channel, err error) {
	if g.memory, err = g.porch.Format(ranks); err != nil {
		return nil, err
	}
	return newChannel(g.memory, g.mail, layout.NewPolledBell(), g.porch.Dismiss), nil
}

func (g *fileGuest) Admit(ctx context.Context) {
	written := g.memory.HostWrites()
	g.porch.Answer(g.knock, layout.Welcome(commands.Failure{}), true)
	for present := g.porch.WatchHost(g.knock); ctx.Err() == nil && present(); time.Sleep(layout.LookEvery) {
		if now := g.memory.HostWrites(); now != written {
			written = now
			g.mail.Heard()
		}
	}
}
