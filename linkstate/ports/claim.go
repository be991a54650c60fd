package ports

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/support/wake"
)

const askEvery = time.Second

// A claimWatch asks the network whether another host has a port's address, for as long as this host lacks the address.
type claimWatch struct {
	address netip.Addr
	// current is nil while the host has the address, or no device can ask.
	current atomic.Pointer[vacancy]
	changed wake.Signal
}

// A vacancy is one period in which the host lacks the address and asks for it by one device.
type vacancy struct {
	ifindex   int
	isClaimed atomic.Bool
}

func newClaimWatches(specs []Spec) []claimWatch {
	all := make([]claimWatch, len(specs))
	for i, spec := range specs {
		all[i].address = spec.Address
		all[i].changed = wake.New()
	}
	return all
}

func (c *claimWatch) isClaimed() bool {
	v := c.current.Load()
	return v != nil && v.isClaimed.Load()
}

// askBy names the device to ask by, or zero for none.
func (c *claimWatch) askBy(ifindex int) {
	if ifindex == 0 {
		c.current.Store(nil)
	} else if v := c.current.Load(); v == nil || v.ifindex != ifindex {
		c.current.Store(&vacancy{ifindex: ifindex})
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
