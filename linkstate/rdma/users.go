package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// These constants are from the kernel's rdma_netlink.h and ib_verbs.h. The netlink library lacks them.
const (
	commandQueuePairs = 10
	attrQueuePairs    = 19
	attrType          = 26
	attrState         = 27
	attrThread        = 28
	attrModule        = 29

	typeReliable = 2
	stateReset   = 0
	stateError   = 6
)

// A User is a process, or with no PID a kernel module, that has queue pairs on a port.
type User struct {
	PID        int32
	Name       string
	QueuePairs int
}

// Users lists the users of an RDMA port. The kernel asks the device about each queue pair, so the call can take long.
func Users(port linkstate.RDMA) ([]User, error) {
	entries, err := dumpQueuePairs(port)
	if err != nil {
		return nil, fmt.Errorf("list the queue pairs of %s: %w", port.Device, err)
	}
	type opener struct {
		thread uint32
		module string
	}
	opened := map[opener]int{}
	for _, qp := range entries {
		is := func(attribute uint16, value byte) bool { return slices.Equal(qp[attribute], []byte{value}) }
		// Of the kernel's queue pairs, only reliable ones count. The others serve the port itself, and no connection
		// depends on them.
		module := qp[attrModule]
		isActive := !is(attrState, stateReset) && !is(attrState, stateError)
		if isActive && (module == nil || is(attrType, typeReliable)) {
			opened[opener{rtnl.Uint32(qp[attrThread]), unix.ByteSliceToString(module)}]++
		}
	}
	counts := map[User]int{}
	for by, count := range opened {
		user := User{Name: "[" + by.module + "]"}
		if by.module == "" {
			user = processOf(by.thread)
		}
		counts[user] += count
	}
	users := slices.SortedFunc(maps.Keys(counts), func(a, b User) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Name, b.Name))
	})
	for i, user := range users {
		users[i].QueuePairs = counts[user]
	}
	return users, nil
}

func dumpQueuePairs(port linkstate.RDMA) (entries []map[uint16][]byte, _ error) {
	device, err := netlink.RdmaLinkByName(port.Device)
	if err != nil {
		return nil, err
	}
	const messageType = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | commandQueuePairs
	request := nl.NewNetlinkRequest(messageType, unix.NLM_F_ACK|unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Attrs.Index)))
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port.Port))))
	messages, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return nil, err
	}
	for _, message := range messages {
		attributes, err := rtnl.Attributes(message, 0)
		table, tableErr := nl.ParseRouteAttr(attributes[attrQueuePairs])
		if err := errors.Join(err, tableErr); err != nil {
			return nil, err
		}
		for _, entry := range table {
			qp, err := rtnl.Attributes(entry.Value, 0)
			if err != nil {
				return nil, err
			}
			entries = append(entries, qp)
		}
	}
	return entries, nil
}

var groupLine = regexp.MustCompile(`(?m)^Tgid:\s*(\d+)$`)

// processOf returns a thread's process. The process is "unknown" if the thread has ended, or lies outside the daemon's
// PID namespace.
func processOf(thread uint32) User {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	match := groupLine.FindSubmatch(status)
	if match == nil {
		return User{Name: "unknown"}
	}
	pid, _ := strconv.ParseInt(string(match[1]), 10, 32)
	return User{PID: int32(pid), Name: readLine("/proc", string(match[1]), "comm")}
}
