package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	// peersWithin bounds each wait for the peers. A peer that misses the announcement of the leave finds out by itself.
	peersWithin = 2 * time.Second
	// packetsWithin is the time allowed for packets that are under way on a detour to arrive.
	packetsWithin = 100 * time.Millisecond
)

var errLeft = errors.New("left the cluster")

// A leaveRequest asks the supervisor to leave. The daemon stops once the caller has had the outcome.
type leaveRequest struct {
	force   bool
	outcome chan error
	// warning is set before the outcome is sent.
	warning  *string
	answered <-chan struct{}
}

func (c *controller) Leave(ctx context.Context, caller localsock.Caller, request api.LeaveRequest) (api.Left, error) {
	in, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return api.Left{}, err
	}
	left := api.Left{Node: in.view.Self.Name}
	leaving := leaveRequest{request.Force, make(chan error, 1), &left.Warning, ctx.Done()}
	select {
	case c.leaveRequests <- leaving:
		err := <-leaving.outcome
		return left, err
	case <-ctx.Done():
		return api.Left{}, ctx.Err()
	}
}

// leave takes the node out of the cluster. It returns nil if it refuses, and the daemon then goes on.
func (s *supervisor) leave(in *instance, leaving leaveRequest) error {
	linksOnBackup := func(afterRevert bool) []string {
		var faults []failover.Fault
		var takeovers []string
		if !leaving.force && !s.Observe {
			s.loop.handle(func() {
				faults = s.loop.engine.LinksOnBackup(afterRevert)
				takeovers = s.loop.takeovers.Needed()
			})
		}
		if faults == nil {
			return takeovers
		}
		return report.Faults(faults)
	}
	reasons := linksOnBackup(false)
	if reasons == nil {
		s.await(func(now time.Time) func() bool {
			s.loop.takeovers.SetHolds(nil, false)
			return s.loop.engine.RevertAll(now)
		})
		reasons = linksOnBackup(true)
	}
	if reasons != nil {
		s.loop.withManager((*switchover.Manager).Enforce)
		leaving.outcome <- api.Refusef(api.CodeNoPath,
			"traffic would lose the backup that it needs: %s; mend that first, or use --force", text.List(reasons))
		return nil
	}

	s.notifier.stopping()
	s.switching.programActivity.AwaitQuiet()
	s.await(s.loop.engine.AnnounceLeave)
	s.loop.handle(func() { s.takeovers.setDevices(&s.loop.takeovers, nil) })
	in.stop()
	err := s.removeAll()
	if in.syncer != nil {
		ctx, cancel := context.WithTimeout(context.Background(), peersWithin)
		defer cancel()
		// If this fails, the stale copy misleads only "nicd holds", until "nicd forget".
		_ = in.syncer.PutHolds(ctx, in.view.Self.Name, nil)
	}
	if diskErr := s.disk.writer.Flush(); diskErr != nil {
		*leaving.warning = fmt.Sprintf("%s is out of date, so any holds there return with nicd: %v",
			s.StateDir, diskErr)
	}
	s.events.announcef(api.EventStopped, "left the cluster")
	leaving.outcome <- err
	select {
	case <-leaving.answered:
	case <-time.After(peersWithin):
	}
	if err != nil {
		return err
	}
	return errLeft
}

func (s *supervisor) removeAll() error {
	unrecorded, err := kernel.Cleanup(s.disk.kernelDirs(), true)
	if err == nil && unrecorded != nil {
		err = fmt.Errorf("nicd has left, but %s has lost its record of %s, so their qdiscs stay as they are",
			s.StateDir, text.List(unrecorded))
	}
	// The holds and the pause go. The decisions stay, since other nodes may yet ask for them.
	s.loop.handle(func() {
		if records := s.loop.manager.Records(); len(records.Holds) > 0 || records.Pause != nil {
			s.disk.storeRecords(switchover.Records{Records: records.Records})
		}
	})
	return err
}

// await starts a step of leaving in the engine. It waits for the step to end, and for packets under way to arrive.
func (s *supervisor) await(start func(time.Time) (done func() bool)) {
	over := make(chan struct{})
	s.loop.withManager(func(manager *switchover.Manager) {
		now := time.Now()
		manager.When(start(now), now.Add(peersWithin), func() { close(over) })
	})
	select {
	case <-over:
		time.Sleep(packetsWithin)
	case <-s.stopping:
	}
}
