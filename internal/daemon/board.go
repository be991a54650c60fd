package daemon

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/localsock"
	"github.com/nicd/nicd/internal/mesh"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/internal/runtimes"
	"github.com/nicd/nicd/internal/switchboard"
	"github.com/nicd/nicd/linkstate"
)

// switching is the part of the daemon that serves planned switches and runtimes. It outlives a reload.
type switching struct {
	mesh     *mesh.Mesh
	runtimes *runtimes.Server
	// stored are the records that the board starts from.
	stored         switchboard.Records
	brief          briefCache
	censuses       chan []linkstate.RDMA
	storeRequested nudge.Nudge

	// The daemon's lock guards the rest. The board is nil until the first instance has started.
	board         *switchboard.Board
	storeRequests []storeRequest
	// attachRights are those under which the runtimes have attached.
	attachRights localsock.Rights
}

func (d *daemon) openSwitching(ctx context.Context, port uint16) (err error) {
	d.storeRequested = nudge.New()
	d.censuses = make(chan []linkstate.RDMA, 1)
	unlessStopping := func(work func(*switchboard.Board)) {
		if ctx.Err() == nil {
			d.onBoard(work)
		}
	}
	report := func(trouble string) { d.announcef(api.EventChannelError, "%s", trouble) }
	d.runtimes = runtimes.NewServer(unlessStopping, report)
	d.mesh, err = mesh.Open(port)
	return err
}

func (d *daemon) runMesh(ctx context.Context) error {
	return d.mesh.Run(ctx, mesh.Handlers{
		Received: func(node string, message agreement.Message) {
			if message.Step == agreement.StepCheck && message.Answer == nil {
				d.showUncovered()
			}
			if message.Step == agreement.StepBrief && message.Answer == nil && d.renewBrief(ctx) != nil {
				return
			}
			d.onBoard(func(board *switchboard.Board) { board.Agreement.Receive(node, message) })
		},
		Unreachable: func(node, why string) {
			d.onBoard(func(board *switchboard.Board) { board.Agreement.Unreachable(node, why) })
		},
	})
}

// startSwitching is for when the first instance has made the board.
func (d *daemon) startSwitching(ctx context.Context) *tasks {
	t := d.newTasks(ctx)
	t.Go(d.runMesh)
	t.Go(d.takeCensuses)
	t.Go(func(ctx context.Context) error { return d.runtimes.Serve(ctx, d.hdcSocket) })
	t.Go(d.sendStoreRequests)
	return t
}

func (in *instance) newBoardSettings() switchboard.Settings {
	return switchboard.Settings{
		DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, in.config.Ranks),
		Timeout:      in.config.SwitchTimeout,
		Salt:         rand.Uint32(),
		Observe:      in.Observe,
		Share:        in.sharing(),
		Registered:   in.keeper != nil,
		Brief:        func() api.Brief { return *in.brief.latest.Load() },
	}
}

// configureBoard is called in a turn, once the engine has this instance's view.
func (in *instance) configureBoard() {
	if in.board == nil {
		in.board = switchboard.New(time.Now(), in.view, in.engine, in.boardSettings, in.stored)
	} else {
		in.board.Reconfigure(time.Now(), in.view, in.boardSettings, in.rights() != in.attachRights)
	}
	in.attachRights = in.rights()
	in.board.SetRDMA(in.watch.rdmaPorts)
	in.reportToEtcd()
	in.mesh.Configure(in.meshConfig)
	settings := runtimes.Settings{
		View: in.view, DefaultGroup: in.boardSettings.DefaultGroup, Rights: in.rights(),
		Profiles: in.config.Share.Profiles,
	}
	for _, file := range in.config.Channels {
		settings.Files = append(settings.Files, hdc.File(file))
	}
	in.runtimes.Configure(settings)
}

func (in *instance) rights() localsock.Rights {
	return localsock.Rights{AdminGroup: in.config.AdminGroup, AttachGroup: in.config.AttachGroup}
}

// onBoard calls work in this turn or, during a reload, in the next instance's first.
func (d *daemon) onBoard(work func(*switchboard.Board)) {
	d.turn(func() { d.board.Do(func() { work(d.board) }) })
}

// runBoard reports whether the board did anything.
func (in *instance) runBoard() bool {
	worked := in.board.Run(time.Now())
	work := in.board.Take()
	for _, letter := range work.Letters {
		in.mesh.Send(letter.To, letter.Message)
	}
	if work.Save != nil {
		in.storeRecords(*work.Save, func(err error) {
			in.onBoard(func(board *switchboard.Board) { board.Saved(err) })
		})
		in.reportToEtcd()
	}
	for _, p := range work.Petitions {
		in.queueStoreRequest(p)
	}
	if work.Census != nil {
		in.orderCensus(work.Census)
	}
	in.announce(work.Events...)
	return worked
}
