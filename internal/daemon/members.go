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
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/internal/support/wake"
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
func awaitMembers(ctx context.Context, syncer *etcd.Syncer, paths int, due wake.Signal) error {
	rest := leastRest + time.Duration(paths)*restForEachPath
	for {
		rested := time.After(rest)
		select {
		case <-ctx.Done():
			return nil
		case <-syncer.Changed:
		}
		select {
		case <-ctx.Done():
			syncer.Changed.Send() // for the next instance
			return nil
		case <-rested:
			due.Send()
		}
	}
}

// takeMembers reloads if the members give another configuration. It fails only if no instance is left running.
func (s *supervisor) takeMembers(ctx context.Context, old *instance) (*instance, error) {
	if old.syncer == nil {
		return old, nil
	}
	host.DelayCollector()
	members := old.syncer.Members()
	next, err := old.withMembers(members)
	if err != nil {
		s.events.announcef(api.EventMemberRefused, "keeping the old members: %v", err)
		return old, nil
	}
	for _, why := range next.leftOut {
		if !slices.Contains(s.leftOut, why) {
			s.events.announcef(api.EventMemberRefused, "%s", why)
		}
	}
	s.leftOut = next.leftOut
	if reflect.DeepEqual(next.config, old.config) {
		s.disk.storeMembers(next)
		return old, nil
	}
	running, refusal, err := s.replace(ctx, old, next, old.syncer)
	if refusal != nil {
		s.refusedMembers = s.status.refusedReload.Load()
		s.membersRetry = time.After(retryMembersAfter)
	} else if err == nil {
		s.status.refusedReload.CompareAndSwap(s.refusedMembers, nil)
		s.disk.storeMembers(next)
		s.events.announcef(api.EventMembers, "the members have changed (%s): going on as %s",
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
