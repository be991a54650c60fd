package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/wake"
)

// An etcdRunner runs the syncer for one version of the configuration file. The runner outlives the instances that a
// change of members replaces.
type etcdRunner struct {
	// syncer is nil without etcd.
	syncer      *etcd.Syncer
	start, stop func()
}

// newEtcdRunner returns a runner that publishes nothing until start. Call start once the file is known to work.
func (d *daemon) newEtcdRunner(ctx context.Context, loaded *loadedConfig) (etcdRunner, error) {
	settings := loaded.file.Etcd
	if settings == nil {
		return etcdRunner{start: func() {}, stop: func() {}}, nil
	}
	client, err := etcd.Dial(settings, loaded.keys)
	if err != nil {
		return etcdRunner{}, &config.Error{Path: d.ConfigPath, Err: fmt.Errorf("etcd: %w", err)}
	}
	isSelf := func(e config.NodeEntry) bool { return e.Name == loaded.view.Self.Name }
	self := settings.Entries[slices.IndexFunc(settings.Entries, isSelf)]
	announce := func(kind api.EventType, message string) { d.events.announcef(kind, "%s", message) }
	syncer := etcd.NewSyncer(client, self, loaded.members, announce)
	// The members are stored under cluster IDs that follow from the keys, and the keys may be new.
	syncer.Changed.Send()
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	start := func() { running.Go(func() { syncer.Run(ctx) }) }
	stop := func() {
		cancel()
		running.Wait()
		syncer.Close()
	}
	return etcdRunner{syncer, start, stop}, nil
}

// A storeRequest is a request to etcd, with the syncer that sends it.
type storeRequest struct {
	switchover.StoreRequest
	syncer *etcd.Syncer
}

// A storeSender sends the switches' requests to etcd, each on its own goroutine.
type storeSender struct {
	loop      *loop
	requested wake.Signal
	// waiting is guarded by the loop's lock.
	waiting []storeRequest
}

// queue leaves a request for run. Each switch has at most one request at a time. The caller holds the lock.
func (s *storeSender) queue(request storeRequest) {
	s.waiting = append(s.waiting, request)
	s.requested.Send()
}

func (s *storeSender) run(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.requested:
		}
		s.loop.handle(func() {
			for _, request := range s.waiting {
				sending.Go(func() {
					answer, err := request.syncer.Send(ctx, request.StoreRequest.StoreRequest)
					s.loop.withManager(func(*switchover.Manager) { request.Then(answer, err) })
				})
			}
			s.waiting = nil
		})
	}
}

// History reads the history from etcd and from this node. If etcd does not answer, History asks every node.
func (c *controller) History(ctx context.Context) (history api.History, err error) {
	in, err := c.queries.running(ctx)
	if err != nil {
		return history, err
	}
	nodes := in.view.NodeNames()
	if in.syncer != nil {
		if history, err = in.syncer.History(ctx); err == nil {
			nodes = []string{in.view.Self.Name}
		} else {
			history.Gaps = []string{fmt.Sprintf("cannot read etcd (%v)", err)}
		}
	}
	fromNodes, err := ask(ctx, c.daemon, func(manager *switchover.Manager, done func(api.History, *api.Refusal)) {
		manager.Commit.History(nodes, func(history api.History) { done(history, nil) })
	})
	history.Add(fromNodes.Switches)
	history.Gaps = append(history.Gaps, fromNodes.Gaps...)
	return history, err
}

// Forget takes a node out of the members. It refuses a node whose daemon runs, which would publish itself again.
func (c *controller) Forget(
	ctx context.Context, caller localsock.Caller, request api.ForgetRequest,
) (api.Forgotten, error) {
	result := api.Forgotten{Node: request.Node}
	in, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return result, err
	}
	if in.syncer == nil {
		return result, api.Refusef(api.CodeBadRequest,
			"there is no [etcd], so the file says who the nodes are: take it out there, and reload")
	}
	member, known := in.syncer.Members()[request.Node]
	if !known {
		return result, api.Refusef(api.CodeBadRequest, "%.80q is not a member", request.Node)
	}
	if holds, err := c.holdsOf(ctx, []string{request.Node}); err != nil {
		return result, err
	} else if len(holds.Unreachable) == 0 {
		return result, api.Refusef(api.CodeBusy, `nicd still runs on %s: use "nicd leave" there first`, request.Node)
	}
	if err := in.syncer.Forget(ctx, request.Node); err != nil {
		return result, api.Refusef(api.CodeEtcd, "cannot write to etcd: %v", err)
	}
	result.Changed = !member.Gone()
	return result, nil
}
