package daemon

import (
	"context"
	"os"
	"time"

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

// set arranges a tick at due. The zero time needs none.
func (t *timer) set(due time.Time) error {
	if due.IsZero() || due.Equal(t.due) {
		return nil
	}
	t.due = due
	wait := max(time.Until(due), 1) // zero would disarm it
	return os.NewSyscallError("timerfd_settime", unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
}

// expired notes that a tick was taken, so that the next set arms the timer whatever its time.
func (t *timer) expired() { t.due = time.Time{} }

func (t *timer) run(ctx context.Context, tick func(struct{})) error {
	// A deadline and not Close, since the loop may still call set.
	defer context.AfterFunc(ctx, func() { _ = t.file.SetReadDeadline(time.Now()) })()
	expirations := make([]byte, 8)
	for {
		if _, err := t.file.Read(expirations); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		tick(struct{}{})
	}
}
