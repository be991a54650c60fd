package etcd

import (
	"cmp"
	"context"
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

// A session lasts as long as one watch. It assumes nothing from earlier sessions: it reads every member, and writes all
// that etcd lacks.
type session struct {
	*Syncer
	// stored is what etcd has of each member.
	stored               map[string]record
	replaced, complained map[string]bool

	joined, hasWrittenHolds bool
	holdsWritten            []api.Hold
	historyWritten          []api.HistoryEntry
}

// A record describes a member's entry in etcd. revision is zero if there is no entry, and serial is zero if the entry
// cannot be trusted.
type record struct {
	revision, serial int64
	// current says that the entry is signed with the first key, and so stays valid when the other keys are retired.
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
	// A restore ends every session. Check for one now, before the new Raft log has grown enough to hide it.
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

	err = cmp.Or(s.join(ctx), s.publish(ctx))
	if err == nil {
		begun()
	}
	for repairDue := s.repairTime(); err == nil; {
		select {
		case <-ctx.Done():
		case <-s.newReport:
			err = s.publish(ctx)
		case <-repairDue:
			repairDue = nil
			err = s.repair(ctx)
		case batch := <-changes:
			s.take(batch, listed.Header.Revision)
			if repairDue == nil {
				repairDue = s.repairTime()
			}
		}
		err = cmp.Or(context.Cause(ctx), err)
	}
	return err
}

// repairTime returns a timer for the next repair. The delay is random, so that the first node to repair a record spares
// the others.
func (s *session) repairTime() <-chan time.Time {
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
		switch err := s.verify(kv.Key, kv.Value, &m); {
		case kv.ModRevision <= after:
		case kv.CreateRevision == 0:
			delete(s.stored, name)
		case err != nil:
			s.stored[name] = record{revision: kv.ModRevision}
			s.complain(fmt.Sprintf("ignoring a member in etcd: %v", err))
		default:
			_, value := s.sign(membersFolder+name, m)
			s.stored[name] = record{kv.ModRevision, m.Serial, value == string(kv.Value)}
			s.learn(m)
		}
	}
}

// put writes a member, unless its record has changed since it was last seen. The watch then delivers that change.
func (s *session) put(ctx context.Context, m members.Member) error {
	key, value := s.sign(membersFolder+m.Name, m)
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", s.stored[m.Name].revision)
	write := clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{clientv3.OpPut(key, value)}, nil)
	response, err := s.commit(ctx, write)
	if err == nil && response.Succeeded {
		s.stored[m.Name] = record{response.Header.Revision, m.Serial, true}
		s.learn(m)
	}
	return err
}

// join publishes this node's ports. It does not overwrite another machine that has taken the name, since each change
// would make all peers reload.
func (s *session) join(ctx context.Context) error {
	known := s.Members()
	own := known[s.self.Name]
	if !reflect.DeepEqual(own.NodeEntry, s.self) {
		if s.joined && !own.Gone() {
			s.complain(fmt.Sprintf("another machine has published itself in etcd as %s, "+
				"so peers take that for this node", s.self.Name))
			return nil
		}
		if err := known.Objection(s.self); err != nil {
			s.complain(fmt.Sprintf(`not publishing this node in etcd: %v; `+
				`if that node is gone, use "nicd forget"`, err))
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

// repair rewrites the members that etcd has lost or rolled back, on behalf of the nodes that are down.
func (s *session) repair(ctx context.Context) error {
	for name, m := range s.Members() {
		// An unreadable record may just be signed with a newer key. It is replaced at most once, so that two nodes do
		// not overwrite each other for ever.
		if stored := s.stored[name]; name != s.self.Name && stored.serial < m.Serial && !s.replaced[name] {
			s.replaced[name] = stored.serial == 0 && stored.revision != 0
			if err := s.put(ctx, m); err != nil {
				return err
			}
		}
	}
	return s.join(ctx)
}

// publish writes the holds, and the history entries of the switches that this node led.
func (s *session) publish(ctx context.Context) error {
	s.mu.Lock()
	holds, history, reported := s.holds, s.history, s.reported
	s.mu.Unlock()
	if reported && (!s.hasWrittenHolds || !slices.Equal(holds, s.holdsWritten)) {
		if err := s.PutHolds(ctx, s.self.Name, holds); err != nil {
			return err
		}
		s.hasWrittenHolds = true
		s.holdsWritten = holds
	}
	fresh := slices.DeleteFunc(slices.Clone(history), func(r api.HistoryEntry) bool {
		isSame := func(written api.HistoryEntry) bool { return written.ID == r.ID }
		return r.Leader != s.self.Name || slices.ContainsFunc(s.historyWritten, isSame)
	})
	for _, entry := range fresh {
		if err := s.record(ctx, entry); err != nil {
			return err
		}
	}
	s.historyWritten = history
	if len(fresh) == 0 {
		return nil
	}
	return s.prune(ctx)
}
