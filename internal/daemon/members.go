package daemon

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/support/text"
)

// A change of members is a reload, so changes are spaced out. The rest between two grows with the number of paths, as
// the cost of a reload does.
const (
	leastRest       = 50 * time.Millisecond
	restForEachPath = 100 * time.Microsecond
)

// retryMembersAfter is the wait after a refused change. The cause, such as a full neighbour table, may pass.
const retryMembersAfter = 30 * time.Second

// awaitMembers tells the supervisor when a change of members is due.
func (in *instance) awaitMembers(ctx context.Context) error {
	rest := leastRest + time.Duration(len(in.view.Paths))*restForEachPath
	for {
		rested := time.After(rest)
		select {
		case <-ctx.Done():
			return nil
		case <-in.syncer.Changed:
		}
		select {
		case <-ctx.Done():
			in.syncer.Changed.Send() // for the next instance
			return nil
		case <-rested:
			in.membersDue.Send()
		}
	}
}

// takeMembers reloads if the members give another configuration. It fails only if no instance is left running.
func (d *daemon) takeMembers(ctx context.Context, old *instance) (*instance, error) {
	if old.syncer == nil {
		return old, nil
	}
	host.DelayCollector()
	members := old.syncer.Members()
	next, err := old.withMembers(members)
	if err != nil {
		d.announcef(api.EventMemberRefused, "keeping the old members: %v", err)
		return old, nil
	}
	for _, why := range next.leftOut {
		if !slices.Contains(d.leftOut, why) {
			d.announcef(api.EventMemberRefused, "%s", why)
		}
	}
	d.leftOut = next.leftOut
	if reflect.DeepEqual(next.config, old.config) {
		d.storeMembers(next)
		return old, nil
	}
	running, refusal, err := d.replace(ctx, old, next, old.syncer)
	if refusal != nil {
		d.refusedMembers = d.refusedReload.Load()
		d.membersRetry = time.After(retryMembersAfter)
	} else if err == nil {
		d.refusedReload.CompareAndSwap(d.refusedMembers, nil)
		d.storeMembers(next)
		d.announcef(api.EventMembers, "the members have changed (%s): going on as %s",
			describeChange(old.view, next.view), running.describe())
	}
	return running, err
}

func describeChange(before, after *cluster.View) string {
	var changes []string
	for _, node := range after.Peers {
		if old, known := before.Node(node.Name); !known {
			changes = append(changes, node.Name+" joined")
		} else if !reflect.DeepEqual(old, node) {
			changes = append(changes, node.Name+" has other ports")
		}
	}
	for _, node := range before.Peers {
		if _, known := after.Node(node.Name); !known {
			changes = append(changes, node.Name+" was taken out")
		}
	}
	return cmp.Or(text.List(changes), "other ranks")
}
