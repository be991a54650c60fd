package daemon

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

// Any user may ask for a status, and counting RDMA users keeps the devices busy. So a status reuses a recent count, and
// waits only briefly for a new count.
const (
	rdmaCountServesFor = 2 * time.Second
	rdmaCountWithin    = time.Second
)

// An rdmaCounter counts the RDMA users for the manager. A count can block, so it has its own goroutine.
type rdmaCounter struct {
	loop   *loop
	orders chan []linkstate.RDMA
}

// order asks for a count of RDMA users, unless a request is waiting already. The caller holds the lock.
func (r *rdmaCounter) order(ports []linkstate.RDMA) {
	select {
	case r.orders <- ports:
	default:
	}
}

func (r *rdmaCounter) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case ports := <-r.orders:
			count := countRDMAUsers(ports)
			r.loop.withManager(func(manager *switchover.Manager) { manager.SetRDMAUsers(count) })
		}
	}
}

func countRDMAUsers(ports []linkstate.RDMA) switchover.RDMAUsers {
	count := switchover.RDMAUsers{
		Began: time.Now(), Users: map[int][]switchover.RDMAUser{}, Failures: map[int]string{},
	}
	for i, port := range ports {
		if port.State == linkstate.NoRDMA {
			continue
		}
		users, err := rdma.Users(port)
		if err != nil {
			count.Failures[i] = err.Error()
		}
		for _, user := range users {
			count.Users[i] = append(count.Users[i], switchover.RDMAUser(user))
		}
	}
	return count
}

func (c *controller) addRDMAUsers(ctx context.Context, ports []api.Port) {
	if !slices.ContainsFunc(ports, func(port api.Port) bool { return port.RDMA != nil }) {
		return
	}
	type byPort = map[netip.Addr]*api.RDMA
	described, _ := ask(ctx, c.daemon, func(manager *switchover.Manager, done func(byPort, *api.Refusal)) {
		now := time.Now()
		oldest, deadline := now.Add(-rdmaCountServesFor), now.Add(rdmaCountWithin)
		manager.AfterCountingRDMAUsers(oldest, deadline, func(all byPort) { done(all, nil) })
	})
	for i, port := range ports {
		if rdma, found := described[port.Address]; found {
			ports[i].RDMA = rdma
		}
	}
}
