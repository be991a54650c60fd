package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/server"
	"github.com/nicd/nicd/hdc/server/verbs"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/peer/rpc"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

// switching is the part of the daemon that serves planned switches and runtimes. It outlives a reload.
type switching struct {
	loop        *loop
	hdcSocket   *localsock.Listener
	verbsSocket *localsock.Listener
	rpc         *rpc.Endpoint
	runtimes    *server.Server
	programs    *verbs.Server
	rdma        rdmaCounter
	etcd        storeSender
	// programActivity exists before the server does, so any goroutine may wait on it.
	programActivity verbs.Activity
	// stored are the records that the manager starts from.
	stored switchover.Records
	// attachRights are the rights under which the runtimes have attached. The loop's lock guards them.
	attachRights localsock.Rights
}

func newSwitching(l *loop, hdcSocket, verbsSocket *localsock.Listener, stored switchover.Records) *switching {
	return &switching{
		loop: l, hdcSocket: hdcSocket, verbsSocket: verbsSocket, stored: stored,
		rdma: rdmaCounter{loop: l, orders: make(chan []linkstate.RDMA, 1)},
		etcd: storeSender{loop: l, requested: wake.New()},
	}
}

// open makes the servers for runtimes and for other nodes. Neither serves until start.
func (s *switching) open(ctx context.Context, port uint16, events *announcer) (err error) {
	unlessStopping := func(work func(*switchover.Manager)) {
		if ctx.Err() == nil {
			s.loop.withManager(work)
		}
	}
	report := func(trouble string) { events.announcef(api.EventChannelError, "%s", trouble) }
	s.runtimes = server.NewServer(unlessStopping, report)
	s.rpc, err = rpc.Open(port)
	s.programs = verbs.NewServer(verbs.Node{
		Do: unlessStopping, Send: s.rpc.Send, Owners: rdma.Owners, Report: report, Activity: &s.programActivity,
	})
	return err
}

// start serves switches and runtimes until t stops. The first instance must have made the manager.
func (s *switching) start(t *tasks, status *statusReader) {
	t.Go(func(ctx context.Context) error { return s.runRPC(ctx, status) })
	t.Go(s.rdma.run)
	t.Go(func(ctx context.Context) error { return s.runtimes.Serve(ctx, s.hdcSocket) })
	t.Go(func(ctx context.Context) error { return s.programs.Serve(ctx, s.verbsSocket) })
	t.Go(s.etcd.run)
}

func (s *switching) runRPC(ctx context.Context, status *statusReader) error {
	return s.rpc.Run(ctx, rpc.Handlers{
		Received: func(node string, message commit.Message) {
			if message.Step == commit.StepRelay {
				s.programs.Receive(node, message.Relay)
				return
			}
			if message.Step == commit.StepCheck && message.Answer == nil {
				status.coverage.refreshUncovered()
			}
			if message.Step == commit.StepBrief && message.Answer == nil && status.renewSummary(ctx) != nil {
				return
			}
			s.loop.withManager(func(manager *switchover.Manager) { manager.Commit.Receive(node, message) })
		},
		Unreachable: func(node, why string) {
			s.loop.withManager(func(manager *switchover.Manager) { manager.Commit.Unreachable(node, why) })
		},
	})
}

// configure gives an instance's settings to the manager and its servers. The caller holds the lock, and has given the
// engine that instance's view.
func (s *switching) configure(in *instance) {
	l := s.loop
	if l.manager == nil {
		l.manager = switchover.New(time.Now(), in.view, l.engine, in.managerSettings, s.stored)
	} else {
		l.manager.Reconfigure(time.Now(), in.view, in.managerSettings, in.rights() != s.attachRights)
	}
	s.attachRights = in.rights()
	l.manager.SetRDMA(in.watch.rdmaPorts)
	s.reportTo(in.syncer)
	s.rpc.Configure(in.rpcConfig)
	settings := server.Settings{
		View: in.view, DefaultGroup: in.managerSettings.DefaultGroup, Rights: in.rights(),
		Profiles: in.config.Share.Profiles,
	}
	for _, file := range in.config.Channels {
		settings.Files = append(settings.Files, hdc.File(file))
	}
	s.runtimes.Configure(settings)
	s.programs.Configure(in.view, in.rights())
}

// reportTo gives a syncer, which may be nil, the node's holds and history. The caller holds the lock.
func (s *switching) reportTo(syncer *etcd.Syncer) {
	if syncer != nil {
		syncer.Report(s.loop.manager.Holds(), s.loop.manager.Commit.HistoryEntries())
	}
}

// A switchOutput carries out the manager's work for one instance.
type switchOutput struct {
	*switching
	disk *disk
	// syncer is nil without etcd.
	syncer *etcd.Syncer
}

func (o *switchOutput) carryOut(work switchover.Work) {
	for _, out := range work.Messages {
		o.rpc.Send(out.To, out.Message)
	}
	if work.Save != nil {
		o.disk.storeRecords(*work.Save, func(err error) {
			o.loop.withManager(func(manager *switchover.Manager) { manager.Saved(err) })
		})
		o.reportTo(o.syncer)
	}
	for _, request := range work.StoreRequests {
		o.etcd.queue(storeRequest{request, o.syncer})
	}
	if work.RDMAUsers != nil {
		o.rdma.order(work.RDMAUsers)
	}
}
