package peer

import (
	"math"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// rereadAfter is how long a path's MTU is cached, so that a burst of full-size packets needs only one look-up.
const rereadAfter = 250 * time.Millisecond

// pathMTU is the kernel's figure for a path, which it lowers when a router says that a packet was too big.
type pathMTU struct {
	read           time.Time
	latest, before int
}

// Size returns the size for a path's next full-size packet, and the size that traffic can rely on. The two differ while
// a larger size is being tried: the kernel forgets a router's limit every ten minutes. Both are zero for a path without
// a route.
func (s *Sockets) Size(path cluster.PathID) (trial, safe int) {
	m := &s.mtus[path]
	if now := time.Now(); now.Sub(m.read) >= rereadAfter {
		mtu := s.txSockets[s.view.Paths[path].Local].mtu(s.view.Remote(path).Address)
		m.read = now
		m.before = m.latest
		m.latest = min(mtu, math.MaxUint16)
	}
	if m.before == 0 {
		return m.latest, m.latest
	}
	return m.latest, min(m.latest, m.before)
}
