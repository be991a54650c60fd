package portwatch

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/linkstate"
)

const askEvery = time.Second

// A claimWatch asks the wire whether another host has a port's address, for as long as the port is up without it.
type claimWatch struct {
	address netip.Addr
	// current is nil unless the port is in that state.
	current atomic.Pointer[vacancy]
	changed nudge.Nudge
}

// A vacancy is one spell for which a device lacks the address.
type vacancy struct {
	ifindex   int
	isClaimed atomic.Bool
}

func newClaimWatches(specs []Spec) []claimWatch {
	all := make([]claimWatch, len(specs))
	for i, spec := range specs {
		all[i].address = spec.Address
		all[i].changed = nudge.New()
	}
	return all
}

func (c *claimWatch) isClaimed() bool {
	v := c.current.Load()
	return v != nil && v.isClaimed.Load()
}

// follow takes the port's latest state.
func (c *claimWatch) follow(port linkstate.Port) {
	if port.State != linkstate.PortNoAddress || port.Subnet.IsValid() {
		c.current.Store(nil)
	} else if v := c.current.Load(); v == nil || v.ifindex != port.Index {
		c.current.Store(&vacancy{ifindex: port.Index})
		c.changed.Send()
	}
}

func (c *claimWatch) serve(ctx context.Context, recheck func(index int)) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.changed:
		}
		for v := c.current.Load(); v != nil && ctx.Err() == nil; v = c.current.Load() {
			round, cancel := context.WithTimeout(ctx, askEvery)
			if isAnswered(round, v.ifindex, c.address) {
				v.isClaimed.Store(true)
				recheck(v.ifindex)
			}
			<-round.Done()
			cancel()
		}
	}
}
