// Package shaping gives kernel traffic its queues' shares of a port, with HTB.
package shaping

import (
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
)

// The qdisc is known by its handle. Its classes are the port, all that no queue matches, and then the queues in order.
const (
	handle       = 0x4a << 16
	portClass    = handle | 1
	defaultClass = handle | 2
	firstQueue   = handle | 16
)

// Classes says how the egress program is to sort packets, given the mark of nicd's own.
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
	priorities, unclaimed := []int{0}, 100.0
	for _, q := range settings.Queues {
		if priorities = append(priorities, q.Priority); q.Parent() == "" {
			unclaimed -= q.Guaranteed.On(device)
		}
	}
	slices.Sort(priorities)
	priorities = slices.Compact(priorities)
	class := func(id, parent uint32, guaranteed, most float64, priority int) *netlink.HtbClass {
		const leastPercent, lowestPriority = 0.1, 7 // HTB allows no rate of zero, and has eight priorities, 0 the first
		rate, ceil := uint64(float64(speed)*max(guaranteed, leastPercent)/100), uint64(float64(speed)*max(most, leastPercent)/100)
		return netlink.NewHtbClass(netlink.ClassAttrs{LinkIndex: ifindex, Handle: id, Parent: parent}, netlink.HtbClassAttrs{
			Rate: rate, Ceil: ceil, Buffer: burst(rate), Cbuffer: burst(ceil),
			Prio:    uint32(min(len(priorities)-1-slices.Index(priorities, priority), lowestPriority)),
			Quantum: uint32(1514 + 1900*max(guaranteed, 0)), // what is lent goes by the guarantees too
		})
	}
	classes := []*netlink.HtbClass{class(portClass, netlink.HANDLE_ROOT, 100, 100, 0), class(defaultClass, portClass, unclaimed, 100, 0)}
	for i, q := range settings.Queues {
		parent := uint32(portClass)
		if at := settings.Find(q.Parent()); at >= 0 {
			parent = firstQueue + uint32(at)
		}
		classes = append(classes, class(firstQueue+uint32(i), parent, q.Guaranteed.On(device), q.Max.On(device), q.Priority))
	}
	return classes
}

// burst is the bytes of 4 ms, so that a timer that comes late costs no throughput.
func burst(rate uint64) uint32 { return uint32(min(rate/8/250+3200, 1<<30)) }
