package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/host"
)

// A supervisor starts, replaces and stops the instances. All its methods run on one goroutine.
type supervisor struct {
	*daemon
	leaveRequests chan leaveRequest
	reloads       chan chan<- reloadResult
	etcdRunner    etcdRunner
	// leftOut are the members that could not be admitted, as last logged.
	leftOut []string
	// refusedMembers is the latest refusal of a reload that a change of members caused.
	refusedMembers *api.Why
	membersRetry   <-chan time.Time
}

// run keeps one instance running, and replaces it when the configuration changes.
func (s *supervisor) run(ctx context.Context, first *loadedConfig) (err error) {
	if s.etcdRunner, err = s.newEtcdRunner(ctx, first); err != nil {
		return err
	}
	defer func() { s.etcdRunner.stop() }()
	if err := s.switching.open(ctx, first.config.Port, s.events); err != nil {
		return err
	}
	defer s.switching.rpc.Close()
	running, err := s.prepareChecked(ctx, first, s.etcdRunner.syncer, nil)
	if err != nil {
		return err
	}
	began := time.Now()
	host.TuneCollector(len(running.view.Paths))
	if err := running.takeOver(nil); err != nil {
		running.stop()
		return err
	}
	serving := s.newTasks(ctx)
	s.switching.start(serving, s.status)
	defer serving.stop()
	s.etcdRunner.start()
	started := "nicd " + host.Version() + " started as " + running.describe()
	s.events.announce(api.Event{Time: began, Type: api.EventStarted, Message: started})
	if err := host.RaisePriority(); err != nil {
		s.events.warnf("running at normal priority, so failovers will be slower under load: %v", err)
	}
	for err == nil && ctx.Err() == nil {
		s.notifier.ready()
		host.TuneCollector(len(running.view.Paths))
		select {
		case <-ctx.Done():
		case leaving := <-s.leaveRequests:
			if err := s.leave(running, leaving); err != nil {
				return err
			}
		case <-s.membersDue:
			running, err = s.takeMembers(ctx, running)
		case <-s.membersRetry:
			running, err = s.takeMembers(ctx, running)
		case <-s.Hangups:
			running, err = s.reload(ctx, running, make(chan reloadResult, 1))
		case result := <-s.reloads:
			running, err = s.reload(ctx, running, result)
		}
	}
	s.notifier.stopping()
	running.stop()
	s.events.announcef(api.EventStopped, "stopped; traffic stays where it is")
	if failure, hasFailed := errors.AsType[taskFailure](context.Cause(ctx)); hasFailed {
		return failure.error
	}
	return err
}
