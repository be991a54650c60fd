package daemon

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/internal/peer/rpc"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// An instance is the parts of the daemon that depend on how one configuration numbers its peers and paths. A reload
// prepares a new instance while the old instance runs, and then has the new instance take over.
type instance struct {
	*daemon
	*loadedConfig
	// syncer is nil without etcd.
	syncer          *etcd.Syncer
	managerSettings switchover.Settings
	rpcConfig       *rpc.Config

	watch   *portWatch
	links   *forwarder
	peers   *peerIO
	reports *kernelReports
	queues  *queueMeter
	stuck   *stuckQueueWatch
	outputs *outputs

	// A failover needs the urgent tasks, so a reload stops them last and starts them first.
	urgent, routine *tasks

	// hasAttached says that the ports have this instance's programs.
	hasAttached bool
	// adopted counts the links that the programs were steering when the daemon started. It is zero after a reload.
	adopted int
	// isRollback says that no other configuration is left to try, so a fault in the kernel is retried and is no error.
	isRollback bool
}

func (d *daemon) newInstance(ctx context.Context, loaded *loadedConfig, syncer *etcd.Syncer) *instance {
	in := &instance{daemon: d, loadedConfig: loaded, syncer: syncer, urgent: d.newTasks(ctx), routine: d.newTasks(ctx)}
	in.managerSettings = in.newManagerSettings()
	in.links = &forwarder{view: in.view, plane: d.plane}
	in.peers = &peerIO{loop: d.loop, view: in.view, plane: d.plane, observe: d.Observe}
	in.reports = newKernelReports()
	in.queues = &queueMeter{loop: d.loop, peers: in.peers, byQueue: in.config.Ranking.ByQueue, sharing: in.sharing()}
	in.stuck = &stuckQueueWatch{loop: d.loop, events: d.events, peers: in.peers}
	in.outputs = &outputs{
		links:     in.links,
		peers:     in.peers,
		takeovers: d.takeovers,
		switches:  &switchOutput{switching: d.switching, disk: d.disk, syncer: syncer},
		routes:    routeQueue{route: in.links.route},
	}
	return in
}

// prepare builds an instance. It disturbs neither the kernel's network state nor the old instance, which may be nil.
func (d *daemon) prepare(
	ctx context.Context, loaded *loadedConfig, syncer *etcd.Syncer, old *instance,
) (*instance, error) {
	in := d.newInstance(ctx, loaded, syncer)
	if old == nil {
		old = &instance{peers: &peerIO{}}
	}
	if err := in.openParts(ctx, old); err != nil {
		in.close(old.watch)
		return nil, err
	}
	return in, nil
}

func (in *instance) openParts(ctx context.Context, old *instance) (err error) {
	options := peer.Options{
		Port: in.config.Port, DSCP: in.config.DSCP, Mark: routes.OwnMark, Keys: in.keys,
		Gateway: in.peers.gatewayWithoutARP,
	}
	if in.peers.sockets, err = peer.Open(in.view, options, old.peers.sockets); err != nil {
		return err
	}
	if in.rpcConfig, err = rpc.NewConfig(in.view, in.keys); err != nil {
		return err
	}
	in.watch, err = in.watchPorts(ctx, in.view.Self, old.watch)
	return err
}

// prepareChecked is prepare for a configuration that has not run before. It refuses a configuration that fails
// kernel.Check.
func (d *daemon) prepareChecked(
	ctx context.Context, loaded *loadedConfig, syncer *etcd.Syncer, old *instance,
) (*instance, error) {
	in, err := d.prepare(ctx, loaded, syncer, old)
	if err != nil {
		return nil, err
	}
	if err := kernel.Check(in.view, in.latestPorts(), in.kernelOptions()); err != nil {
		in.close(cmp.Or(old, &instance{}).watch)
		return nil, err
	}
	return in, nil
}

// close releases what prepare has opened, except a watch that another instance shares.
func (in *instance) close(shared *portWatch) {
	in.urgent.stop()
	in.routine.stop()
	if in.peers.sockets != nil {
		in.peers.sockets.Close()
	}
	if in.watch != nil && in.watch != shared {
		in.watch.close()
	}
}

func (in *instance) describe() string {
	description := fmt.Sprintf("node %s with %s and %s",
		in.view.Self.Name, text.Count(len(in.view.Self.Ports), "port"), text.Count(len(in.view.Peers), "peer"))
	if in.adopted > 0 {
		description += ", taking over " + text.Count(in.adopted, "link")
	}
	return description
}

func (in *instance) latestPorts() (ports []linkstate.Port) {
	in.loop.withLock(func() { ports = in.watch.ports })
	return ports
}
