package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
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

func (d *daemon) Leave(ctx context.Context, caller localsock.Caller, request api.LeaveRequest) (api.Left, error) {
	in, err := d.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return api.Left{}, err
	}
	left := api.Left{Node: in.view.Self.Name}
	leaving := leaveRequest{request.Force, make(chan error, 1), &left.Warning, ctx.Done()}
	select {
	case d.leaveRequests <- leaving:
		err := <-leaving.outcome
		return left, err
	case <-ctx.Done():
		return api.Left{}, ctx.Err()
	}
}

// leave takes the node out of the cluster. It returns nil if it refuses, and the daemon then goes on.
func (d *daemon) leave(in *instance, leaving leaveRequest) error {
	linksOnBackup := func(afterRevert bool) (reasons []string) {
		if !leaving.force && !d.Observe {
			in.handle(func() { reasons = in.engine.LinksOnBackup(afterRevert) })
		}
		return reasons
	}
	reasons := linksOnBackup(false)
	if reasons == nil {
		in.await(in.engine.RevertAll)
		reasons = linksOnBackup(true)
	}
	if reasons != nil {
		in.withManager((*switchover.Manager).Enforce)
		leaving.outcome <- api.Refusef(api.CodeNoPath,
			"links would lose the backup that they need: %s; mend that first, or use --force", text.List(reasons))
		return nil
	}

	d.notifier.stopping()
	in.await(in.engine.AnnounceLeave)
	in.stop()
	err := d.removeAll()
	if in.syncer != nil {
		ctx, cancel := context.WithTimeout(context.Background(), peersWithin)
		defer cancel()
		// If this fails, the stale copy misleads only "nicd holds", until "nicd forget".
		_ = in.syncer.PutHolds(ctx, in.view.Self.Name, nil)
	}
	if diskErr := d.disk.Flush(); diskErr != nil {
		*leaving.warning = fmt.Sprintf("%s is out of date, so any holds there return with nicd: %v",
			d.StateDir, diskErr)
	}
	d.announcef(api.EventStopped, "left the cluster")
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

func (d *daemon) removeAll() error {
	unrecorded, err := kernel.Cleanup(d.kernelDirs(), true)
	if err == nil && unrecorded != nil {
		err = fmt.Errorf("nicd has left, but %s has lost its record of %s, so their qdiscs stay as they are",
			d.StateDir, text.List(unrecorded))
	}
	// The holds and the pause go. The decisions stay, since other nodes may yet ask for them.
	d.handle(func() {
		if records := d.manager.Records(); len(records.Holds) > 0 || records.Pause != nil {
			d.storeRecords(switchover.Records{Records: records.Records})
		}
	})
	return err
}

// await starts a step of leaving in the engine. It waits for the step to end, and for packets under way to arrive.
func (in *instance) await(start func(time.Time) (done func() bool)) {
	over := make(chan struct{})
	in.withManager(func(manager *switchover.Manager) {
		now := time.Now()
		manager.When(start(now), now.Add(peersWithin), func() { close(over) })
	})
	select {
	case <-over:
		time.Sleep(packetsWithin)
	case <-in.stopping:
	}
}
