package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/members"
)

const maxComplaints = 64

// A session lasts as long as one watch. It takes nothing for granted: it reads every member, and writes all that etcd lacks.
type session struct {
	*Syncer
	// stored is what etcd has of each member.
	stored               map[string]record
	replaced, complained map[string]bool

	joined, toldHolds bool
	holdsWritten      []api.Hold
	historyWritten    []api.HistoryEntry
}

// A record's revision is zero if there is none, and its serial if it cannot be trusted.
type record struct {
	revision, serial int64
	// current: it is signed with the first key, and so will outlive the others.
	current bool
}

func (s *session) run(ctx context.Context, begun func()) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	next, err := s.watch(ctx, membersFolder)
	if err != nil {
		return err
	}
	// A restore ends every session. It shows best at once, before the new log has grown.
	open, err := s.list(ctx, openFolder)
	if err != nil {
		return err
	}
	if err := s.dropRestored(ctx, open.Kvs); err != nil {
		return err
	}
	listed, err := s.list(ctx, membersFolder)
	if err != nil {
		return err
	}
	s.take(listed.Kvs, 0)
	changes := make(chan []*mvccpb.KeyValue)
	reader.Go(func() {
		for ctx.Err() == nil {
			batch, err := next()
			if err != nil {
				end(err)
			}
			select {
			case changes <- batch:
			case <-ctx.Done():
			}
		}
	})

	err = errors.Join(s.join(ctx), s.publish(ctx))
	if err == nil {
		begun()
	}
	for mending := s.mendingTime(); err == nil; {
		select {
		case <-ctx.Done():
		case <-s.news:
			err = s.publish(ctx)
		case <-mending:
			mending, err = nil, s.mend(ctx)
		case batch := <-changes:
			if s.take(batch, listed.Header.Revision); mending == nil {
				mending = s.mendingTime()
			}
		}
		err = cmp.Or(context.Cause(ctx), err)
	}
	return err
}

// mendingTime is random, so that the first node to mend a record spares the rest.
func (s *session) mendingTime() <-chan time.Time {
	return time.After(time.Second + rand.N(time.Duration(len(s.Members())+1)*20*time.Millisecond))
}

func (s *session) complain(message string) {
	if !s.complained[message] && len(s.complained) < maxComplaints {
		s.complained[message] = true
		s.announce(api.EventMemberRefused, message)
	}
}

// take notes the records that changed after a revision.
func (s *session) take(found []*mvccpb.KeyValue, after int64) {
	for _, kv := range found {
		var m members.Member
		name := strings.TrimPrefix(string(kv.Key), s.prefix+membersFolder)
		switch err := s.unseal(kv.Key, kv.Value, &m); {
		case kv.ModRevision <= after:
		case kv.CreateRevision == 0:
			delete(s.stored, name)
		case err != nil:
			s.stored[name] = record{revision: kv.ModRevision}
			s.complain(fmt.Sprintf("ignoring a member in etcd: %v", err))
		default:
			_, value := s.seal(membersFolder+name, m)
			s.stored[name] = record{kv.ModRevision, m.Serial, value == string(kv.Value)}
			s.learn(m)
		}
	}
}

// put writes a member unless its record has changed since it was seen, in which case the watch will tell.
func (s *session) put(ctx context.Context, m members.Member) error {
	key, value := s.seal(membersFolder+m.Name, m)
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", s.stored[m.Name].revision)
	response, err := s.commit(ctx, clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{clientv3.OpPut(key, value)}, nil))
	if err == nil && response.Succeeded {
		s.stored[m.Name] = record{response.Header.Revision, m.Serial, true}
		s.learn(m)
	}
	return err
}

// join publishes this node's ports. It does not fight another machine for the name: each change would make all peers reload.
func (s *session) join(ctx context.Context) error {
	known := s.Members()
	own := known[s.self.Name]
	if !reflect.DeepEqual(own.NodeEntry, s.self) {
		if s.joined && !own.Gone() {
			s.complain(fmt.Sprintf("another machine has published itself in etcd as %s, so peers take that for this node", s.self.Name))
			return nil
		}
		if err := known.Objection(s.self); err != nil {
			s.complain(fmt.Sprintf(`not publishing this node in etcd: %v; if that node is gone, use "nicd forget"`, err))
			return nil
		}
		own = known.Next(time.Now(), s.self)
	}
	if stored := s.stored[own.Name]; stored.serial != own.Serial || !stored.current {
		if err := s.put(ctx, own); err != nil {
			return err
		}
	}
	s.joined = s.stored[own.Name].serial == own.Serial
	return nil
}

// mend puts back the members that etcd has lost or has gone back on, for the nodes that are down and cannot.
func (s *session) mend(ctx context.Context) error {
	for name, m := range s.Members() {
		// One that cannot be read may just have a newer key, so it is replaced at most once: two nodes must not take turns for ever.
		if stored := s.stored[name]; name != s.self.Name && stored.serial < m.Serial && !s.replaced[name] {
			s.replaced[name] = stored.serial == 0 && stored.revision != 0
			if err := s.put(ctx, m); err != nil {
				return err
			}
		}
	}
	return s.join(ctx)
}

// publish writes the holds, and the rulings on the switches that this node led.
func (s *session) publish(ctx context.Context) error {
	s.mu.Lock()
	holds, history, reported := s.holds, s.history, s.reported
	s.mu.Unlock()
	if reported && (!s.toldHolds || !slices.Equal(holds, s.holdsWritten)) {
		if err := s.PutHolds(ctx, s.self.Name, holds); err != nil {
			return err
		}
		s.toldHolds, s.holdsWritten = true, holds
	}
	fresh := slices.DeleteFunc(slices.Clone(history), func(r api.HistoryEntry) bool {
		return r.Leader != s.self.Name || slices.ContainsFunc(s.historyWritten, func(told api.HistoryEntry) bool { return told.ID == r.ID })
	})
	for _, ruling := range fresh {
		if err := s.record(ctx, ruling); err != nil {
			return err
		}
	}
	if s.historyWritten = history; len(fresh) == 0 {
		return nil
	}
	return s.prune(ctx)
}
