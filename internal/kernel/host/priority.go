package host

import (
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxCores bounds what the daemon can take from the host's real work.
const maxCores = 4

// Nice gives the daemon nine times the weight of an ordinary thread in its CPU cgroup. Real-time priority would let
// a busy daemon keep ksoftirqd, and so all packets, off its core.
const Nice = -10

// RaisePriority keeps a failover from waiting long behind a busy job. It leaves alone a policy or nice value that the
// administrator has chosen.
func RaisePriority() error {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxCores))
	current, err := unix.SchedGetAttr(os.Getpid(), 0)
	if err != nil || current.Policy != unix.SCHED_NORMAL || current.Nice != 0 {
		return err
	}
	// Priority belongs to a thread, and new threads inherit it. The second pass catches the threads that were started
	// during the first.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.Setpriority(unix.PRIO_PROCESS, id, Nice); err != nil {
				return os.NewSyscallError("setpriority", err)
			}
		}
	}
	return nil
}
