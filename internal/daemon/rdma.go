package daemon

import (
	"context"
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
func (in *instance) orderCensus(ports []linkstate.RDMA) {
	select {
	case in.censuses <- ports:
	default:
	}
}

func (in *instance) takeCensuses(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case ports := <-in.censuses:
			census := takeCensus(ports)
			in.onBoard(func(board *switchboard.Board) { board.SetCensus(census) })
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

// addRDMAUsers leaves the ports as they are if the daemon reloads meanwhile.
func (d *daemon) addRDMAUsers(ctx context.Context, ports []api.Port) {
	if !slices.ContainsFunc(ports, func(port api.Port) bool { return port.RDMA != nil }) {
		return
	}
	in, err := d.running(ctx)
	if err != nil {
		return
	}
	described, _ := ask(ctx, d, func(board *switchboard.Board, done func([]*api.RDMA, *api.Refusal)) {
		board.AfterCensus(time.Now().Add(-censusServesFor), time.Now().Add(censusWithin), func(described []*api.RDMA) { done(described, nil) })
	})
	for i, rdma := range described {
		if at := slices.IndexFunc(ports, func(port api.Port) bool { return port.Address == in.view.Self.Ports[i].Address }); at >= 0 {
			ports[at].RDMA = rdma
		}
	}
}
