package daemon

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/etcd"
	"github.com/nicd/nicd/internal/localsock"
	"github.com/nicd/nicd/internal/mesh"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/internal/rdmawatch"
	"github.com/nicd/nicd/internal/runtimes"
	"github.com/nicd/nicd/internal/store"
	"github.com/nicd/nicd/internal/switchboard"
	"github.com/nicd/nicd/linkstate"
)

// switching is the part of an instance that serves planned switches and runtimes.
type switching struct {
	board         *switchboard.Board
	boardSettings switchboard.Settings
	mesh          *mesh.Mesh
	// saves has room for the one that the board may ask for at a time.
	saves    chan *switchboard.Records
	rdma     *rdmawatch.Watcher
	censuses chan []linkstate.RDMA
	// keeper is nil without etcd.
	keeper     *etcd.Keeper
	petitions  []switchboard.Petition
	petitioned nudge.Nudge
}

func (in *instance) openBoard(stored switchboard.Records) {
	in.saves = make(chan *switchboard.Records, 1)
	in.boardSettings = switchboard.Settings{
		DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, in.config.Ranks), Timeout: in.config.SwitchTimeout, Salt: rand.Uint32(), Observe: in.Observe, Share: in.sharing(),
		Registered: in.keeper != nil, Brief: in.briefer(),
	}
	in.board = switchboard.New(time.Now(), in.view, in.engine, in.boardSettings, stored)
	in.petitioned = nudge.New()
	in.reportToEtcd()
	var rdmaPorts []linkstate.RDMA
	in.rdma, rdmaPorts = rdmawatch.Open(in.Sysfs, in.view.Self.Addresses(), in.ports)
	in.censuses = make(chan []linkstate.RDMA, 1)
	in.board.SetRDMA(rdmaPorts)
}

func (in *instance) rights() localsock.Rights {
	return localsock.Rights{AdminGroup: in.config.AdminGroup, AttachGroup: in.config.AttachGroup}
}

// onBoard calls work in a turn, unless the instance has stopped.
func (in *instance) onBoard(work func(*switchboard.Board)) {
	in.turn(func() { in.board.Do(func() { work(in.board) }) })
}

func (in *instance) startSwitching(ctx context.Context) {
	in.tasks.Go(func() error { return in.keepRecords(ctx) })
	if in.keeper != nil {
		in.tasks.Go(func() error { return in.carryPetitions(ctx) })
		in.tasks.Go(func() error { return in.awaitMembers(ctx) })
	}
	in.tasks.Go(func() error { return in.watchRDMA(ctx) })
	in.tasks.Go(func() error { return in.takeCensuses(ctx) })
	in.tasks.Go(func() error {
		return in.mesh.Run(ctx, mesh.Handlers{
			Received: func(node string, message agreement.Message) {
				in.onBoard(func(board *switchboard.Board) { board.Agreement.Receive(node, message) })
			},
			Unreachable: func(node, why string) {
				in.onBoard(func(board *switchboard.Board) { board.Agreement.Unreachable(node, why) })
			},
		})
	})
	server := &runtimes.Server{View: in.view, DefaultGroup: in.boardSettings.DefaultGroup, Rights: in.rights(), Profiles: in.config.Share.Profiles, Do: in.onBoard}
	in.tasks.Go(func() error { return server.Serve(ctx, in.hdcSocket) })
	for _, file := range in.config.Channels {
		in.tasks.Go(func() error {
			server.ServeFile(ctx, hdc.File(file), func(err error) {
				in.announcef(api.EventChannelError, "cannot serve the channel in %s, and will keep trying: %v", file.Path, err)
			})
			return nil
		})
	}
}

func (in *instance) keepRecords(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case records := <-in.saves:
			err := store.Save(in.StateDir, *records)
			in.onBoard(func(board *switchboard.Board) { board.Saved(err) })
		}
	}
}

// runBoard reports whether the board did anything.
func (in *instance) runBoard() bool {
	worked := in.board.Run(time.Now())
	work := in.board.Take()
	for _, letter := range work.Letters {
		in.mesh.Send(letter.To, letter.Message)
	}
	if work.Save != nil {
		in.saves <- work.Save
		in.reportToEtcd()
	}
	for _, p := range work.Petitions {
		in.petition(p)
	}
	if work.Census != nil {
		in.orderCensus(work.Census)
	}
	in.announce(work.Events...)
	return worked
}
