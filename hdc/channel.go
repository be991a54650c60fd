// Package hdc attaches a runtime to nicd over shared memory. Through a Channel one rank
// reads its link table, runs switches, votes on them and takes a lease. docs/runtimes.md is the guide.
//
// A Channel is safe for concurrent use, except that one goroutine at a time gives commands and polls for statuses.
// If the daemon restarts, the Channel attaches again by itself.
package hdc

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
	"github.com/nicd/nicd/internal/control/rundir"
)

const (
	firstRetry = 5 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

// Options say who attaches.
type Options struct {
	// RunDir is NICD_RUN_DIR or /run/nicd, unless it is given.
	RunDir string
	// File, if it has a path or NICD_HDC_FILE gives one, takes the place of the run directory's socket.
	File File
	Rank uint32
	// Group is an id that the job's ranks share, and Addresses gives each rank's port.
	// Without them the group is that of the configuration's ranks.
	Group     string
	Addresses []netip.Addr
	// Votes asks for a say in the switches that nicd leads. The runtime must then answer every ballot.
	Votes bool
	// Doubts asks for InDoubt in the rows of links that are marked active.
	Doubts bool
}

// A Channel is one rank's attachment to the daemon on its node.
type Channel struct {
	attach  func(context.Context) (*attachment, *commands.Failure)
	current atomic.Pointer[attachment]

	writing      sync.Mutex // guards the host's words of the memory, the reading of statuses, and replacing current
	ticket       uint64     // of the latest command, on any attachment
	leaseRequest shm.LeaseRequest
	// unanswered: that command has had no status. lost: its daemon has gone, and Poll has yet to say so.
	unanswered, lost bool
	refusal          atomic.Pointer[commands.Failure] // of the last attempt to attach again

	changed signal
	posted  signal

	stop    context.CancelFunc
	stopped chan struct{}
}

// Attach connects to the daemon. Every error is a *commands.Failure, whose Result is NoDaemon if nicd is not running.
func Attach(ctx context.Context, options Options) (*Channel, error) {
	socket := filepath.Join(cmp.Or(options.RunDir, rundir.Default()), rundir.HDC)
	hello := shm.AttachRequest{
		Rank: options.Rank, Votes: options.Votes, Doubts: options.Doubts,
		Group: options.Group, Addresses: options.Addresses,
	}.Bytes()
	options.File.Path = cmp.Or(options.File.Path, os.Getenv("NICD_HDC_FILE"))
	c := &Channel{stopped: make(chan struct{}), attach: func(ctx context.Context) (*attachment, *commands.Failure) {
		if options.File.Path != "" {
			return attachFile(ctx, options.File, hello)
		}
		return attachSocket(ctx, socket, hello)
	}}
	first, failure := c.attach(ctx)
	if failure != nil {
		return nil, failure
	}
	c.current.Store(first)
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.stayAttached(ctx)
	return c, nil
}

// Close detaches. A switch that this rank has left undecided is rolled back.
// Changed and Posted fire once more, and then never.
func (c *Channel) Close() {
	c.stop()
	<-c.stopped
}

// Ranks is the size of the group.
func (c *Channel) Ranks() int { return c.current.Load().memory.Ranks() }

// Changed returns a channel that is closed at the next change of the link table, the pending switch or the grant,
// and when the daemon goes or returns. Call it before reading, so that no change can slip between.
func (c *Channel) Changed() <-chan struct{} { return c.changed.next() }

// Posted is Changed for statuses: call it before Poll.
func (c *Channel) Posted() <-chan struct{} { return c.posted.next() }

func (c *Channel) stayAttached(ctx context.Context) {
	defer close(c.stopped)
	for a := c.current.Load(); a != nil; a = c.reattach(ctx) {
		c.listen(ctx, a)
		c.goStale(a)
		c.changed.raise()
		c.posted.raise()
	}
}

func (c *Channel) goStale(a *attachment) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if a.stale.Store(true); a.fileSession != nil {
		a.snapshotMapping()
		a.fileSession.end()
	}
}

// listen returns when the daemon has gone, or ctx has ended.
func (c *Channel) listen(ctx context.Context, a *attachment) {
	defer context.AfterFunc(ctx, a.close)()
	var listeners sync.WaitGroup
	for bell, signal := range map[shm.Doorbell]*signal{a.table: &c.changed, a.mail: &c.posted} {
		listeners.Go(func() {
			defer a.close()
			for signal.raise(); bell.Wait(); {
				signal.raise()
			}
		})
	}
	if a.fileSession != nil {
		a.fileSession.poll(ctx, a.memory)
		a.close()
	}
	listeners.Wait()
}

func (c *Channel) reattach(ctx context.Context) *attachment {
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		next, failure := c.attach(ctx)
		if c.refusal.Store(failure); failure == nil {
			c.replace(next)
			return next
		}
	}
}

func (c *Channel) replace(next *attachment) {
	c.writing.Lock()
	defer c.writing.Unlock()
	old := c.current.Swap(next)
	c.lost, c.unanswered = c.lost || c.unanswered, false
	for rank := range uint32(min(old.memory.Ranks(), next.memory.Ranks())) {
		next.memory.Mark(rank).Store(old.memory.Mark(rank).Load() & shm.MarkActive)
	}
	next.memory.WriteLeaseRequest(c.leaseRequest)
	old.close()
	shm.Raise(next.memory.MarkChanges())
	next.mail.Ring()
}

// write changes the host's words and rings. It changes them even with no daemon, since the marks are carried over.
func (c *Channel) write(change func(*attachment)) commands.Result {
	c.writing.Lock()
	defer c.writing.Unlock()
	a := c.current.Load()
	if change(a); a.stale.Load() {
		return commands.NoDaemon
	}
	a.mail.Ring()
	return commands.Success
}

// A signal wakes any number of goroutines.
type signal struct {
	mu      sync.Mutex
	waiters chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	return s.waiters
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}
