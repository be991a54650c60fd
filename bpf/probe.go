package bpf

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// Evidence returns what a path has heard since the last call.
func (d *Datapath) Evidence(id cluster.PathID) linkstate.Evidence {
	path := d.path(id)
	return linkstate.Evidence{
		Heard:    atomic.SwapUint32(&path.Heard, 0) != 0,
		Answered: atomic.SwapUint32(&path.Answered, 0) != 0,
		RTT:      time.Duration(atomic.LoadUint64(&path.Rtt)),
	}
}

// Samples returns how many of a path's samples have come back since the last call, how many of those were slow, and
// the longest that any took. A small sample is a probe with 8 bytes of padding, and a large one has more. SlowAfter is
// for the samples to come.
func (d *Datapath) Samples(id cluster.PathID, slowAfter time.Duration) (small, large, slow int, slowest time.Duration) {
	path := d.path(id)
	atomic.StoreUint32(&path.SlowAfter, uint32(slowAfter.Microseconds()))
	take := func(count *uint32) int { return int(atomic.SwapUint32(count, 0)) }
	slowest = time.Duration(take(&path.SlowestSample)) * time.Microsecond
	return take(&path.SmallSamples), take(&path.LargeSamples), take(&path.SlowSamples), slowest
}

// Probe returns the UDP payload that probes a path. The egress program adds the time.
func (d *Datapath) Probe(path cluster.PathID) []byte {
	probe := append(make([]byte, 0, 32), "nicdQ1A1"...)
	for _, word := range []uint64{d.path(path).Token, 0, math.MaxUint64} {
		probe = binary.NativeEndian.AppendUint64(probe, word)
	}
	return probe
}

// PathQuery returns a probe for a path that also asks the far end about another. If traffic arrives there and probes
// do not, that other path counts as heard.
func (d *Datapath) PathQuery(path, about cluster.PathID) []byte {
	query := append(d.Probe(path), 1, 1, 0, 0)
	for _, port := range []cluster.Port{d.view.Local(about), d.view.Remote(about)} {
		address := port.Address.As16()
		query = append(query, address[:]...)
	}
	return query
}

// SetDamping keeps a path's record of failures for the next daemon. The programs do not use it.
func (d *Datapath) SetDamping(id cluster.PathID, damping linkstate.Damping) {
	path := d.path(id)
	path.Flaps = uint32(damping.Flaps)
	path.AliveSince = 0
	if !damping.AliveSince.IsZero() {
		path.AliveSince = damping.AliveSince.UnixNano()
	}
}

// Damping returns what SetDamping last gave a path, in this process or an earlier one.
func (d *Datapath) Damping(id cluster.PathID) linkstate.Damping {
	path := d.path(id)
	damping := linkstate.Damping{Flaps: int(path.Flaps)}
	if path.AliveSince != 0 {
		damping.AliveSince = time.Unix(0, path.AliveSince)
	}
	return damping
}
