package steering

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

// metrics is a route's RTA_METRICS as the kernel gives it. Kept whole, it
// carries over every setting of a shadowed route, known to nicd or not.
type metrics string

// tuning is what nicd adds to a route's metrics.
type tuning struct {
	rtoMin time.Duration
	// quickAck is for kernels whose delayed ACKs ignore rtoMin, and so would cause needless retransmissions.
	quickAck bool
}

func tuningFor(rtoMin time.Duration) tuning {
	var system unix.Utsname
	var major, minor int
	if unix.Uname(&system) == nil {
		// A release that does not parse counts as old, which is the safe side.
		_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	}
	return tuning{rtoMin: rtoMin, quickAck: rtoMin > 0 && slices.Compare([]int{major, minor}, []int{6, 7}) < 0}
}

func (m metrics) values() map[uint16][]byte {
	values, err := rtnl.Attributes([]byte(m), 0)
	if err != nil {
		return map[uint16][]byte{}
	}
	return values
}

func (m metrics) mtu() int { return int(rtnl.Uint32(m.values()[unix.RTAX_MTU])) }

// merge returns the home route's metrics, tuned, with an MTU within any limit.
func (t tuning) merge(home metrics, limit int) metrics {
	values := home.values()
	set := func(kind uint16, value uint32) { values[kind] = nl.Uint32Attr(value) }

	if own := home.mtu(); limit > 0 && (own == 0 || limit < own) {
		set(unix.RTAX_MTU, uint32(limit))
	}
	if t.rtoMin > 0 {
		set(unix.RTAX_RTO_MIN, uint32(t.rtoMin.Milliseconds()))
		// TCP ignores an rto_min that is not locked.
		set(unix.RTAX_LOCK, rtnl.Uint32(values[unix.RTAX_LOCK])|1<<unix.RTAX_RTO_MIN)
	}
	if t.quickAck {
		set(unix.RTAX_QUICKACK, 1)
	}

	// In the kernel's order, so that a route reads back equal.
	var merged []byte
	for _, kind := range slices.Sorted(maps.Keys(values)) {
		merged = append(merged, nl.NewRtAttr(int(kind), values[kind]).Serialize()...)
	}
	return metrics(merged)
}
