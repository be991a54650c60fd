package shaping

import (
	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// Backlogs has each of a port's qdiscs that holds packets, by the qdisc's parent. Each ring of a multi-queue NIC has a
// qdisc.
type Backlogs map[uint32]backlog

// A backlog has how many packets a qdisc holds, and how many it has passed on.
type backlog struct{ waiting, sent uint32 }

// ReadBacklogs reads a device's backlogs, and leaves out any that it cannot read.
func ReadBacklogs(ifindex int) Backlogs {
	backlogs := Backlogs{}
	qdiscs, _ := netlink.QdiscList(rtnl.Link(ifindex))
	for _, q := range qdiscs {
		counts := q.Attrs().Statistics
		if counts != nil && counts.Queue != nil && counts.Basic != nil && counts.Queue.Qlen > 0 {
			backlogs[q.Attrs().Parent] = backlog{counts.Queue.Qlen, counts.Basic.Packets}
		}
	}
	return backlogs
}

// Total returns how many packets wait on the port.
func (b Backlogs) Total() int { return int(b[netlink.HANDLE_ROOT].waiting) }

// IsStuckSince reports whether some qdisc has held packets, and passed none on, since an earlier reading.
func (b Backlogs) IsStuckSince(earlier Backlogs) bool {
	for parent, now := range b {
		if before, wasHolding := earlier[parent]; wasHolding && before.sent == now.sent {
			return true
		}
	}
	return false
}
