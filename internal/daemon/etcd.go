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
)

// A etcdRunner runs the keeper for one file. It outlives the instances that a change of members replaces.
type etcdRunner struct {
	// syncer is nil without etcd.
	syncer      *etcd.Syncer
	start, stop func()
}

// newEtcdRunner publishes nothing until start, which waits until the file is known to work.
func (d *daemon) newEtcdRunner(ctx context.Context, s *loadedConfig) (etcdRunner, error) {
	settings := s.file.Etcd
	if settings == nil {
		return etcdRunner{start: func() {}, stop: func() {}}, nil
	}
	client, err := etcd.Dial(settings, s.keys)
	if err != nil {
		return etcdRunner{}, &config.Error{Path: d.ConfigPath, Err: fmt.Errorf("etcd: %w", err)}
	}
	self := settings.Entries[slices.IndexFunc(settings.Entries, func(e config.NodeEntry) bool { return e.Name == s.view.Self.Name })]
	syncer := etcd.NewSyncer(client, self, s.members, func(kind api.EventType, message string) { d.announcef(kind, "%s", message) })
	syncer.Changed.Send() // the keys may be new, and the members are stored under their marks
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	start := func() { running.Go(func() { syncer.Run(ctx) }) }
	return etcdRunner{syncer, start, func() {
		cancel()
		running.Wait()
		syncer.Close()
	}}, nil
}

// A storeRequest is a request to etcd, with the keeper that sends it.
type storeRequest struct {
	switchover.StoreRequest
	syncer *etcd.Syncer
}

// queueStoreRequest is called in a turn. There is at most one at a time for each switch.
func (in *instance) queueStoreRequest(p switchover.StoreRequest) {
	in.storeRequests = append(in.storeRequests, storeRequest{p, in.syncer})
	in.storeRequested.Send()
}

func (d *daemon) sendStoreRequests(ctx context.Context) error {
	var carrying sync.WaitGroup
	defer carrying.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-d.storeRequested:
		}
		d.handle(func() {
			for _, p := range d.storeRequests {
				carrying.Go(func() {
					answer, err := p.syncer.Send(ctx, p.StoreRequest.StoreRequest)
					d.withManager(func(*switchover.Manager) { p.Then(answer, err) })
				})
			}
			d.storeRequests = nil
		})
	}
}

// reportToEtcd is called in a turn.
func (in *instance) reportToEtcd() {
	if in.syncer != nil {
		in.syncer.Report(in.manager.Holds(), in.manager.Commit.HistoryEntries())
	}
}

// History asks the nodes themselves unless etcd answers.
func (d *daemon) History(ctx context.Context) (history api.History, err error) {
	in, err := d.running(ctx)
	if err != nil {
		return history, err
	}
	witnesses := in.view.NodeNames()
	if in.syncer != nil {
		if history, err = in.syncer.History(ctx); err == nil {
			witnesses = []string{in.view.Self.Name}
		} else {
			history.Gaps = []string{fmt.Sprintf("cannot read etcd (%v)", err)}
		}
	}
	told, err := ask(ctx, d, func(manager *switchover.Manager, done func(api.History, *api.Refusal)) {
		manager.Commit.History(witnesses, func(history api.History) { done(history, nil) })
	})
	history.Add(told.Switches)
	history.Gaps = append(history.Gaps, told.Gaps...)
	return history, err
}

// Forget refuses a node that runs, which would publish itself again.
func (d *daemon) Forget(ctx context.Context, caller localsock.Caller, request api.ForgetRequest) (api.Forgotten, error) {
	result := api.Forgotten{Node: request.Node}
	in, err := d.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return result, err
	}
	if in.syncer == nil {
		return result, api.Refusef(api.CodeBadRequest, "there is no [etcd], so the file says who the nodes are: take it out there, and reload")
	}
	member, known := in.syncer.Members()[request.Node]
	if !known {
		return result, api.Refusef(api.CodeBadRequest, "%.80q is not a member", request.Node)
	}
	if holds, err := in.holdsOf(ctx, []string{request.Node}); err != nil {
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
