package daemon

import (
	"context"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A timer is a timerfd. Go's own timers round a sleep up to a millisecond, which is
// longer than the wait between two probes can be.
type timer struct {
	fd   int
	file *os.File
	due  time.Time
}

func newTimer() (*timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &timer{fd: fd, file: os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (t *timer) close() { t.file.Close() }

// set arms the timer for a tick at due. The zero time leaves the timer as it is.
func (t *timer) set(due time.Time) {
	if due.IsZero() || due.Equal(t.due) {
		return
	}
	t.due = due
	wait := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(time.Until(due), 1)))} // zero would disarm it
	// The call fails only on bad arguments. A raw call avoids waking Go's monitor thread.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(t.fd), 0, uintptr(unsafe.Pointer(&wait)), 0, 0, 0)
}

// expired notes that a tick was taken, so that the next set arms the timer whatever its time.
func (t *timer) expired() { t.due = time.Time{} }

// run calls tick once at the start and then at each expiry, until ctx ends. It may then be called again.
func (t *timer) run(ctx context.Context, tick func()) error {
	defer t.endReadWith(ctx)()
	poller, err := t.file.SyscallConn()
	if err == nil {
		// The poller wakes at each expiry, so there is no need to read the count.
		err = poller.Read(func(uintptr) bool { tick(); return ctx.Err() != nil })
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// endReadWith ends a read when ctx ends. It uses a deadline and not Close, since an event may still call set. The
// result removes that deadline, so that the deadline cannot end a later read.
func (t *timer) endReadWith(ctx context.Context) (undo func()) {
	isSet := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		_ = t.file.SetReadDeadline(time.Now())
		close(isSet)
	})
	return func() {
		if !cancel() {
			<-isSet
			_ = t.file.SetReadDeadline(time.Time{})
		}
	}
}
