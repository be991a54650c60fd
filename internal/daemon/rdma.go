package daemon

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/rdmawatch"
	"github.com/nicd/nicd/internal/switchboard"
	"github.com/nicd/nicd/linkstate"
)

// Any user may ask for a status, and a census keeps the RDMA devices busy. So a status makes do with a recent one, and waits only briefly for a new.
const (
	censusServesFor = 2 * time.Second
	censusWithin    = time.Second
)

// orderCensus is called in a turn. An order that is still waiting will do for this one.
func (d *daemon) orderCensus(ports []linkstate.RDMA) {
	select {
	case d.censuses <- ports:
	default:
	}
}

func (d *daemon) takeCensuses(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case ports := <-d.censuses:
			census := takeCensus(ports)
			d.onBoard(func(board *switchboard.Board) { board.SetCensus(census) })
		}
	}
}

func takeCensus(ports []linkstate.RDMA) switchboard.Census {
	census := switchboard.Census{Began: time.Now(), Users: map[int][]api.RDMAUser{}, Failures: map[int]string{}}
	for i, port := range ports {
		if port.State == linkstate.NoRDMA {
			continue
		}
		users, err := rdmawatch.Users(port)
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
	described, _ := ask(ctx, d, func(board *switchboard.Board, done func(byPort, *api.Refusal)) {
		now := time.Now()
		board.AfterCensus(now.Add(-censusServesFor), now.Add(censusWithin), func(all byPort) { done(all, nil) })
	})
	for i, port := range ports {
		if rdma, found := described[port.Address]; found {
			ports[i].RDMA = rdma
		}
	}
}
