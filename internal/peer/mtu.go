package peer

import (
	"math"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// rereadAfter spares a burst of full-size packets a look-up each.
const rereadAfter = 250 * time.Millisecond

// pathMTU is the kernel's figure for a path, which it lowers when a router says that a packet was too big.
type pathMTU struct {
	read           time.Time
	latest, before int
}

// Size returns how large a path's next full-size packet is to be, and the size that traffic can rely on.
// They differ while a larger size is on trial: the kernel forgets a router's limit every ten minutes.
// Both are zero for a path without a route.
func (t *Sockets) Size(path cluster.PathID) (trial, safe int) {
	m := &t.mtus[path]
	if now := time.Now(); now.Sub(m.read) >= rereadAfter {
		mtu := t.txSockets[t.view.Paths[path].Local].mtu(t.view.Remote(path).Address)
		m.read, m.before, m.latest = now, m.latest, min(mtu, math.MaxUint16)
	}
	if m.before == 0 {
		return m.latest, m.latest
	}
	return m.latest, min(m.latest, m.before)
}
