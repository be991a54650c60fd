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
	minRetryInterval = 5 * time.Millisecond
	maxRetryInterval = 250 * time.Millisecond
)

// Options say who attaches.
type Options struct {
	// RunDir defaults to NICD_RUN_DIR, or else /run/nicd.
	RunDir string
	// File is used instead of the run directory's socket if File.Path or NICD_HDC_FILE is set.
	File File
	Rank uint32
	// Group is an id that the job's ranks share, and Addresses gives each rank's port. If both are empty, the group
	// is the configuration's ranks.
	Group     string
	Addresses []netip.Addr
	// Votes asks for a vote on the switches that nicd leads. The runtime must then answer every ballot.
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
	unanswered   bool // the latest command has had no status
	lost         bool // the daemon went without answering, and Poll has not reported that yet

	refusal atomic.Pointer[commands.Failure] // of the last attempt to attach again

	changed signal
	posted  signal

	stop    context.CancelFunc
	stopped chan struct{}
}

// Attach connects to the daemon. Every error is a *commands.Failure, whose Result is NoDaemon if nicd is not running.
func Attach(ctx context.Context, options Options) (*Channel, error) {
	socket := filepath.Join(cmp.Or(options.RunDir, rundir.Default()), rundir.HDC)
	request := shm.AttachRequest{
		Rank: options.Rank, Votes: options.Votes, Doubts: options.Doubts,
		Group: options.Group, Addresses: options.Addresses,
	}.Bytes()
	options.File.Path = cmp.Or(options.File.Path, os.Getenv("NICD_HDC_FILE"))
	c := &Channel{stopped: make(chan struct{}), attach: func(ctx context.Context) (*attachment, *commands.Failure) {
		if options.File.Path != "" {
			return attachFile(ctx, options.File, request)
		}
		return attachSocket(ctx, socket, request)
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
// and when the daemon goes or returns. Call Changed before reading, so that no change is missed.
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
	a.stale.Store(true)
	if a.fileSession != nil {
		a.snapshotMapping()
		a.fileSession.end()
	}
}

// listen turns doorbell rings into signals, until the daemon has gone or ctx has ended.
func (c *Channel) listen(ctx context.Context, a *attachment) {
	defer context.AfterFunc(ctx, a.close)()
	var listeners sync.WaitGroup
	for doorbell, signal := range map[shm.Doorbell]*signal{a.table: &c.changed, a.mailbox: &c.posted} {
		listeners.Go(func() {
			defer a.close()
			signal.raise()
			for doorbell.Wait() {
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
	for wait := minRetryInterval; ; wait = min(2*wait, maxRetryInterval) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		next, failure := c.attach(ctx)
		c.refusal.Store(failure)
		if failure == nil {
			c.replace(next)
			return next
		}
	}
}

// replace makes next the current attachment, and carries the active flags and the lease request over.
func (c *Channel) replace(next *attachment) {
	c.writing.Lock()
	defer c.writing.Unlock()
	old := c.current.Swap(next)
	c.lost = c.lost || c.unanswered
	c.unanswered = false
	for rank := range uint32(min(old.memory.Ranks(), next.memory.Ranks())) {
		next.memory.LinkFlags(rank).Store(old.memory.LinkFlags(rank).Load() & shm.LinkActive)
	}
	next.memory.WriteLeaseRequest(c.leaseRequest)
	old.close()
	shm.Raise(next.memory.FlagChanges())
	next.mailbox.Ring()
}

// write changes the host's words and rings the doorbell. The change is made even with no daemon, because the link
// flags are carried over to the next attachment.
func (c *Channel) write(change func(*attachment)) commands.Result {
	c.writing.Lock()
	defer c.writing.Unlock()
	a := c.current.Load()
	change(a)
	if a.stale.Load() {
		return commands.NoDaemon
	}
	a.mailbox.Ring()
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
