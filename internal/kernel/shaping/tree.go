// Package shaping gives kernel traffic its queues' shares of a port, with HTB.
package shaping

import (
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
)

// nicd's qdisc is recognized by its handle. Its classes are the whole port, the traffic that no queue matches, and then
// the queues in order.
const (
	handle       = 0x4a << 16
	portClass    = handle | 1
	defaultClass = handle | 2
	firstQueue   = handle | 16
)

// Classes says how the egress program is to classify packets. mark is the firewall mark of nicd's own packets.
func Classes(settings qos.Settings, mark uint32) (classes bpf.Classes) {
	if !settings.Shapes() {
		return classes
	}
	classes = bpf.Classes{Qdisc: handle, Mark: mark, ByDSCP: [64]uint32(slices.Repeat([]uint32{defaultClass}, 64))}
	for i, q := range settings.Queues {
		for _, dscp := range q.DSCP {
			classes.ByDSCP[dscp] = firstQueue + uint32(i)
		}
	}
	return classes
}

// plan returns a port's classes, each parent before its children.
func plan(settings qos.Settings, device string, ifindex int, speed cluster.Speed) []*netlink.HtbClass {
	priorities := []int{0}
	unclaimed := 100.0
	for _, q := range settings.Queues {
		priorities = append(priorities, q.Priority)
		if q.Parent() == "" {
			unclaimed -= q.Guaranteed.On(device)
		}
	}
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)
	class := func(id, parent uint32, guaranteed, most float64, priority int) *netlink.HtbClass {
		const leastPercent = 0.1 // HTB allows no rate of zero
		const lowestPriority = 7 // HTB has eight priorities, and serves 0 first
		rate := uint64(float64(speed) * max(guaranteed, leastPercent) / 100)
		ceil := uint64(float64(speed) * max(most, leastPercent) / 100)
		place := netlink.ClassAttrs{LinkIndex: ifindex, Handle: id, Parent: parent}
		return netlink.NewHtbClass(place, netlink.HtbClassAttrs{
			Rate: rate, Ceil: ceil, Buffer: burst(rate), Cbuffer: burst(ceil),
			Prio:    uint32(min(len(priorities)-1-slices.Index(priorities, priority), lowestPriority)),
			Quantum: uint32(1514 + 1900*max(guaranteed, 0)), // spare bandwidth is shared by the guarantees too
		})
	}
	classes := []*netlink.HtbClass{
		class(portClass, netlink.HANDLE_ROOT, 100, 100, 0),
		class(defaultClass, portClass, unclaimed, 100, 0),
	}
	for i, q := range settings.Queues {
		parent := uint32(portClass)
		if at := settings.Find(q.Parent()); at >= 0 {
			parent = firstQueue + uint32(at)
		}
		id := firstQueue + uint32(i)
		classes = append(classes, class(id, parent, q.Guaranteed.On(device), q.Max.On(device), q.Priority))
	}
	return classes
}

// burst returns the bytes sent in 4 ms at a rate, so that a late timer costs no throughput.
func burst(rate uint64) uint32 { return uint32(min(rate/8/250+3200, 1<<30)) }
