package rdma

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/nicd/nicd/linkstate"
)

// These constants are from the kernel's ib_verbs.h.
const (
	typeReliable = 2
	stateReset   = 0
	stateError   = 6
)

// A queuePair is an entry in the kernel's list. It has the thread that made it, or else the kernel module.
type queuePair struct {
	number, thread uint32
	module         string
	kind, state    byte
}

// A process has no pid if it is a kernel module, or is unknown.
type process struct {
	pid  int32
	uid  uint32
	name string
}

// An Owner is the process that has a queue pair, and its effective user. It has no PID if it is the kernel, or unknown.
type Owner struct {
	PID int32
	UID uint32
}

// A User is a process, or with no PID a kernel module, and the numbers of its queue pairs on a port.
type User struct {
	PID        int32
	Name       string
	QueuePairs []uint32
}

// Users lists the users of an RDMA port. The kernel asks the device about each queue pair, so the call can take long.
func Users(port linkstate.RDMA) (users []User, _ error) {
	numbers, err := numbersByProcess(port, func(qp queuePair) bool {
		// Of the kernel's queue pairs, only reliable ones count. The others serve the port itself, and no connection
		// depends on them.
		return qp.state != stateReset && qp.state != stateError && (qp.module == "" || qp.kind == typeReliable)
	})
	for p, owned := range numbers {
		slices.Sort(owned)
		users = append(users, User{p.pid, p.name, owned})
	}
	slices.SortFunc(users, func(a, b User) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Name, b.Name))
	})
	return users, err
}

// Owners returns the owner of each reliable queue pair on a port, in any state, by number. It can take long too.
func Owners(port linkstate.RDMA) (map[uint32]Owner, error) {
	numbers, err := numbersByProcess(port, func(qp queuePair) bool { return qp.kind == typeReliable })
	if err != nil {
		return nil, err
	}
	owners := map[uint32]Owner{}
	for p, owned := range numbers {
		for _, number := range owned {
			owners[number] = Owner{p.pid, p.uid}
		}
	}
	return owners, nil
}

func numbersByProcess(port linkstate.RDMA, counts func(queuePair) bool) (map[process][]uint32, error) {
	pairs, err := listQueuePairs(port)
	if err != nil {
		return nil, fmt.Errorf("list the queue pairs of %s: %w", port.Device, err)
	}
	numbers, threads := map[process][]uint32{}, map[uint32]process{}
	for _, qp := range pairs {
		if !counts(qp) {
			continue
		}
		p, known := threads[qp.thread]
		if qp.module != "" {
			p = process{name: "[" + qp.module + "]"}
		} else if !known {
			p = processOf(qp.thread)
			threads[qp.thread] = p
		}
		numbers[p] = append(numbers[p], qp.number)
	}
	return numbers, nil
}

// statusLines finds the process and the effective user in a thread's status.
var statusLines = regexp.MustCompile(`(?ms)^Tgid:\s*(\d+)$.*?^Uid:\s*\d+\s+(\d+)`)

// processOf returns a thread's process. The process is "unknown" if the thread has ended, or lies outside the daemon's
// PID namespace.
func processOf(thread uint32) process {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	match := statusLines.FindSubmatch(status)
	if match == nil {
		return process{name: "unknown"}
	}
	pid, _ := strconv.ParseInt(string(match[1]), 10, 32)
	uid, _ := strconv.ParseUint(string(match[2]), 10, 32)
	return process{int32(pid), uint32(uid), readLine("/proc", string(match[1]), "comm")}
}
