package host

import (
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxCores bounds what the daemon can take from the host's real work.
const maxCores = 4

// RaisePriority gives this process the lowest real-time priority, so that a failover does not wait
// behind a busy job. It leaves alone a policy or nice value that the administrator has chosen.
func RaisePriority() error {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxCores))
	current, err := unix.SchedGetAttr(os.Getpid(), 0)
	if err != nil || current.Policy != unix.SCHED_NORMAL || current.Nice != 0 {
		return err
	}
	// Priority belongs to a thread, which passes it on to those that it starts.
	// The second pass catches any that were started during the first.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetAttr(id, &unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}, 0); err != nil {
				return os.NewSyscallError("sched_setattr", err)
			}
		}
	}
	return nil
}
