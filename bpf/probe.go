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

// Samples returns a bitmap, by sample number, of a path's samples that have come back since the last call. It also
// returns how many of those were slow, and the longest round trip. slowAfter sets the threshold for later samples.
func (d *Datapath) Samples(
	id cluster.PathID, slowAfter time.Duration,
) (returned [4]uint64, slow int, slowest time.Duration) {
	path := d.path(id)
	atomic.StoreUint32(&path.SlowAfter, uint32(slowAfter.Microseconds()))
	for i := range returned {
		returned[i] = atomic.SwapUint64(&path.Returned[i], 0)
	}
	slow = int(atomic.SwapUint32(&path.SlowSamples, 0))
	slowest = time.Duration(atomic.SwapUint32(&path.SlowestSample, 0)) * time.Microsecond
	return returned, slow, slowest
}

// Sample returns the start of a sample's UDP payload, which zeros may follow. The egress program writes sourcePort, if
// not zero, into the UDP header, so that the host's firewall and connection table see only nicd's own port.
func (d *Datapath) Sample(path cluster.PathID, number uint8, sourcePort uint16) []byte {
	return append(binary.BigEndian.AppendUint16(d.Probe(path), sourcePort), number, 0, 0, 0, 0, 0)
}

// Probe returns the UDP payload that probes a path. The egress program adds the time.
func (d *Datapath) Probe(path cluster.PathID) []byte {
	probe := append(make([]byte, 0, 32), "nicdQ1A1"...)
	for _, word := range []uint64{d.path(path).Token, 0, math.MaxUint64} {
		probe = binary.NativeEndian.AppendUint64(probe, word)
	}
	return probe
}

// PathQuery returns a probe for one path that also asks the far end about a second path. If traffic arrives by the
// second path and probes do not, the second path counts as heard.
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
