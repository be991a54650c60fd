package daemon

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/server"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/peer/rpc"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

// switching is the part of the daemon that serves planned switches and runtimes. It outlives a reload.
type switching struct {
	rpc      *rpc.Endpoint
	runtimes *server.Server
	// stored are the records that the manager starts from.
	stored         switchover.Records
	summary        cachedSummary
	rdmaCounts     chan []linkstate.RDMA
	storeRequested wake.Signal

	// The daemon's lock guards the rest. manager is nil until the first instance has started.
	manager       *switchover.Manager
	storeRequests []storeRequest
	// attachRights are the rights under which the runtimes have attached.
	attachRights localsock.Rights
}

func (d *daemon) openSwitching(ctx context.Context, port uint16) (err error) {
	d.storeRequested = wake.New()
	d.rdmaCounts = make(chan []linkstate.RDMA, 1)
	unlessStopping := func(work func(*switchover.Manager)) {
		if ctx.Err() == nil {
			d.withManager(work)
		}
	}
	report := func(trouble string) { d.announcef(api.EventChannelError, "%s", trouble) }
	d.runtimes = server.NewServer(unlessStopping, report)
	d.rpc, err = rpc.Open(port)
	return err
}

func (d *daemon) runRPC(ctx context.Context) error {
	return d.rpc.Run(ctx, rpc.Handlers{
		Received: func(node string, message commit.Message) {
			if message.Step == commit.StepCheck && message.Answer == nil {
				d.refreshUncovered()
			}
			if message.Step == commit.StepBrief && message.Answer == nil && d.renewSummary(ctx) != nil {
				return
			}
			d.withManager(func(manager *switchover.Manager) { manager.Commit.Receive(node, message) })
		},
		Unreachable: func(node, why string) {
			d.withManager(func(manager *switchover.Manager) { manager.Commit.Unreachable(node, why) })
		},
	})
}

// startSwitching starts the tasks that serve switches and runtimes. The first instance must have made the manager.
func (d *daemon) startSwitching(ctx context.Context) *tasks {
	t := d.newTasks(ctx)
	t.Go(d.runRPC)
	t.Go(d.runRDMACounts)
	t.Go(func(ctx context.Context) error { return d.runtimes.Serve(ctx, d.hdcSocket) })
	t.Go(d.sendStoreRequests)
	return t
}

func (in *instance) newManagerSettings() switchover.Settings {
	return switchover.Settings{
		DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, in.config.Ranks),
		Timeout:      in.config.SwitchTimeout,
		Salt:         rand.Uint32(),
		Observe:      in.Observe,
		Share:        in.sharing(),
		HasStore:     in.syncer != nil,
		Brief:        func() api.NodeSummary { return *in.summary.latest.Load() },
	}
}

// configureManager gives this instance's settings to the manager and its servers. The caller holds the lock, and has
// given the engine this instance's view.
func (in *instance) configureManager() {
	if in.manager == nil {
		in.manager = switchover.New(time.Now(), in.view, in.engine, in.managerSettings, in.stored)
	} else {
		in.manager.Reconfigure(time.Now(), in.view, in.managerSettings, in.rights() != in.attachRights)
	}
	in.attachRights = in.rights()
	in.manager.SetRDMA(in.watch.rdmaPorts)
	in.reportToEtcd()
	in.rpc.Configure(in.rpcConfig)
	settings := server.Settings{
		View: in.view, DefaultGroup: in.managerSettings.DefaultGroup, Rights: in.rights(),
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

// withManager calls work as an event. During a reload, work waits for the next instance's first event.
func (d *daemon) withManager(work func(*switchover.Manager)) {
	d.handle(func() { d.manager.Do(func() { work(d.manager) }) })
}

// runManager runs the manager and carries out its work. It reports whether the manager did anything.
func (in *instance) runManager() bool {
	worked := in.manager.Run(time.Now())
	work := in.manager.Take()
	for _, out := range work.Messages {
		in.rpc.Send(out.To, out.Message)
	}
	if work.Save != nil {
		in.storeRecords(*work.Save, func(err error) {
			in.withManager(func(manager *switchover.Manager) { manager.Saved(err) })
		})
		in.reportToEtcd()
	}
	for _, request := range work.StoreRequests {
		in.queueStoreRequest(request)
	}
	if work.RDMAUsers != nil {
		in.orderRDMACount(work.RDMAUsers)
	}
	in.announce(work.Events...)
	return worked
}
