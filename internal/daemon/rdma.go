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

// Any user may ask for a status, and a census keeps the RDMA devices busy. So a status makes do with a recent one, and waits only briefly for a new.
const (
	rdmaCountServesFor = 2 * time.Second
	rdmaCountWithin    = time.Second
)

// orderRDMACount is called in a turn. An order that is still waiting will do for this one.
func (d *daemon) orderRDMACount(ports []linkstate.RDMA) {
	select {
	case d.rdmaCounts <- ports:
	default:
	}
}

func (d *daemon) runRDMACounts(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case ports := <-d.rdmaCounts:
			census := countRDMAUsers(ports)
			d.withManager(func(manager *switchover.Manager) { manager.SetRDMAUsers(census) })
		}
	}
}

func countRDMAUsers(ports []linkstate.RDMA) switchover.RDMAUsers {
	census := switchover.RDMAUsers{Began: time.Now(), Users: map[int][]api.RDMAUser{}, Failures: map[int]string{}}
	for i, port := range ports {
		if port.State == linkstate.NoRDMA {
			continue
		}
		users, err := rdma.Users(port)
		if err != nil {
			census.Failures[i] = err.Error()
		}
		for _, user := range users {
			census.Users[i] = append(census.Users[i], api.RDMAUser(user))
		}
	}
	return census
}

func (d *daemon) addRDMAUsers(ctx context.Context, ports []api.Port) {
	if !slices.ContainsFunc(ports, func(port api.Port) bool { return port.RDMA != nil }) {
		return
	}
	type byPort = map[netip.Addr]*api.RDMA
	described, _ := ask(ctx, d, func(manager *switchover.Manager, done func(byPort, *api.Refusal)) {
		now := time.Now()
		manager.AfterCountingRDMAUsers(now.Add(-rdmaCountServesFor), now.Add(rdmaCountWithin), func(all byPort) { done(all, nil) })
	})
	for i, port := range ports {
		if rdma, found := described[port.Address]; found {
			ports[i].RDMA = rdma
		}
	}
}
