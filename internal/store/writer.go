package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/support/wake"
)

const (
	// slowAfter is how long a write may take before the disk counts as failing.
	slowAfter  = 3 * time.Second
	retryAfter = time.Second
)

// A Writer makes the daemon's writes to the state directory, one at a time, so that nothing else waits for the disk. A
// failed write is repeated until it succeeds, or until a later write of the same name replaces it.
type Writer struct {
	report  func(error)
	wake    wake.Signal
	closing chan struct{}
	closed  chan struct{}

	mu    sync.Mutex // guards the rest
	queue []write
	// failures has the latest write of each name, if that has failed or is slow.
	failures map[string]failure
}

type write struct {
	name string
	do   func() error
	done []func(error)
}

type failure struct {
	err error
	do  func() error
}

// NewWriter starts a Writer. It calls report with the cause when writes begin to fail, and with nil when they work.
func NewWriter(report func(error)) *Writer {
	w := &Writer{
		report:   report,
		wake:     wake.New(),
		closing:  make(chan struct{}),
		closed:   make(chan struct{}),
		failures: map[string]failure{},
	}
	go w.run()
	return w
}

// Put queues a write, in place of one with the same name that has not begun. It does not block. Each function in done
// is called once, with the result of the first try.
func (w *Writer) Put(name string, do func() error, done ...func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at := w.queued(name); at >= 0 {
		w.queue[at] = write{name, do, append(w.queue[at].done, done...)}
	} else {
		w.queue = append(w.queue, write{name, do, done})
	}
	w.wake.Send()
}

func (w *Writer) queued(name string) int {
	return slices.IndexFunc(w.queue, func(other write) bool { return other.name == name })
}

// Err returns why the state directory is out of date, or nil.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.failures)) {
		return w.failures[name].err
	}
	return nil
}

// Flush waits for the writes that are queued, and returns Err. It gives up on a slow disk.
func (w *Writer) Flush() error {
	flushed := make(chan struct{})
	w.mu.Lock()
	noteFlushed := func(error) { close(flushed) }
	w.queue = append(w.queue, write{do: func() error { return nil }, done: []func(error){noteFlushed}})
	w.mu.Unlock()
	w.wake.Send()
	select {
	case <-flushed:
		return w.Err()
	case <-time.After(slowAfter):
		return errSlow
	}
}

var errSlow = errors.New("the disk is too slow")

// Close stops the Writer once the queue is empty. It does not wait for a slow disk, since no write can be interrupted.
func (w *Writer) Close() {
	close(w.closing)
	select {
	case <-w.closed:
	case <-time.After(slowAfter):
	}
}

func (w *Writer) run() {
	defer close(w.closed)
	var retry <-chan time.Time
	for {
		select {
		case <-w.closing:
			w.drain()
			return
		case <-retry:
			retry = nil
			w.queueFailed()
		case <-w.wake:
		}
		w.drain()
		if retry == nil && w.Err() != nil {
			retry = time.After(retryAfter)
		}
	}
}

func (w *Writer) queueFailed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, f := range w.failures {
		if w.queued(name) < 0 {
			w.queue = append(w.queue, write{name: name, do: f.do})
		}
	}
}

func (w *Writer) drain() {
	for next, found := w.take(); found; next, found = w.take() {
		result := make(chan error)
		go func() { result <- next.do() }()
		var err error
		select {
		case err = <-result:
		case <-time.After(slowAfter):
			w.note(next, fmt.Errorf("%w: a write has taken over %v", errSlow, slowAfter))
			err = <-result
		}
		w.note(next, err)
		for _, done := range next.done {
			done(err)
		}
	}
}

func (w *Writer) take() (next write, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return write{}, false
	}
	next = w.queue[0]
	w.queue = w.queue[1:]
	return next, true
}

func (w *Writer) note(tried write, err error) {
	w.mu.Lock()
	wasFailing := len(w.failures) > 0
	if err != nil {
		w.failures[tried.name] = failure{err, tried.do}
	} else {
		delete(w.failures, tried.name)
	}
	isFailing := len(w.failures) > 0
	w.mu.Unlock()
	if isFailing != wasFailing {
		w.report(err)
	}
}
