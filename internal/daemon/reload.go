package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/text"
)

type reloadResult struct {
	api.Reloaded
	err error
}

// Reload has the supervisor reload, and waits for the result.
func (c *controller) Reload(ctx context.Context, caller localsock.Caller, _ struct{}) (api.Reloaded, error) {
	if _, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAdmin); err != nil {
		return api.Reloaded{}, err
	}
	results := make(chan reloadResult, 1)
	select {
	case c.reloads <- results:
	case <-ctx.Done():
		return api.Reloaded{}, ctx.Err()
	}
	result := <-results
	if result.err == nil {
		return result.Reloaded, nil
	}
	code := api.CodeReload
	if _, isInvalid := errors.AsType[*config.Error](result.err); isInvalid {
		code = api.CodeBadRequest
	}
	return api.Reloaded{}, api.Refusef(code, "%s: %v", reloadFailed, result.err)
}

const reloadFailed = "reload failed, keeping the old configuration"

// reload reads the files again, and sends one result. It fails only if no instance is left running.
func (s *supervisor) reload(ctx context.Context, old *instance, results chan<- reloadResult) (*instance, error) {
	s.notifier.reloading()
	host.DelayCollector()
	running, refusal, err := s.takeFiles(ctx, old)
	if refusal != nil || err != nil {
		results <- reloadResult{err: cmp.Or(refusal, err)}
		return running, err
	}
	reloaded := api.Reloaded{Message: "reloaded: nothing changed"}
	if running != old {
		reloaded = api.Reloaded{Changed: true, Message: "reloaded as " + running.describe()}
	}
	s.status.refusedReload.Store(nil)
	s.events.announcef(api.EventReloaded, "%s", reloaded.Message)
	results <- reloadResult{Reloaded: reloaded}
	return running, nil
}

// takeFiles returns the instance that runs afterwards. If the new files were refused, refusal says why.
func (s *supervisor) takeFiles(ctx context.Context, old *instance) (running *instance, refusal, err error) {
	next, refusal := s.reread(old)
	if refusal == nil && next.sameAs(old.loadedConfig) {
		return old, nil, nil
	}
	var spare etcdRunner
	if refusal == nil {
		spare, refusal = s.newEtcdRunner(ctx, next)
	}
	if refusal != nil {
		s.refuseReload(refusal)
		return old, refusal, nil
	}
	running, refusal, err = s.replace(ctx, old, next, spare.syncer)
	if refusal != nil || err != nil {
		spare.stop()
		return running, refusal, err
	}
	s.etcdRunner.stop()
	s.etcdRunner = spare
	s.etcdRunner.start()
	return running, nil, nil
}

func (s *supervisor) reread(in *instance) (*loadedConfig, error) {
	next, err := loadConfig(s.ConfigPath, in.view.Self.Name, s.StateDir)
	switch {
	case err != nil:
		return nil, err
	case next.config.Port != in.config.Port:
		return nil, errors.New("network.port: peers would lose each other, so a change needs a restart of every node")
	case slices.ContainsFunc(next.clusterIDs(), func(id string) bool { return slices.Contains(in.clusterIDs(), id) }):
		// The cluster is the same, and the syncer's members may be newer than the disk's.
		if newer, err := next.withMembers(in.syncer.Members()); err == nil {
			return newer, nil
		}
	}
	return next, nil
}

// replace has a new instance take over. If that fails, the old configuration stays or returns, and refusal says why.
// After an error, running is the instance that remains to be stopped.
func (s *supervisor) replace(ctx context.Context, old *instance, next *loadedConfig, syncer *etcd.Syncer) (
	running *instance, refusal, err error,
) {
	tried, refusal := s.prepareChecked(ctx, next, syncer, old)
	if refusal != nil {
		s.refuseReload(refusal)
		return old, refusal, nil
	}
	refusal = tried.takeOver(old)
	if refusal == nil {
		return tried, nil, nil
	}
	s.refuseReload(refusal)
	running, err = s.prepare(ctx, old.loadedConfig, old.syncer, tried)
	if err != nil {
		return tried, refusal, err
	}
	running.isRollback = true
	return running, refusal, running.takeOver(tried)
}

func (s *supervisor) refuseReload(err error) {
	s.status.refusedReload.Store(&api.Why{Code: api.CodeReload, Reason: text.OneLine(err.Error()), Since: time.Now()})
	s.events.announcef(api.EventReloadFailed, "%s: %v", reloadFailed, err)
}
