package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/members"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/support/wake"
)

// reportOutageAfter is how long etcd must be unusable before that is reported. An election, or the loss of one of
// etcd's members, also ends a session, but the next session then starts soon.
const reportOutageAfter = 3 * time.Second

// A Syncer writes one node's records to etcd, and reads the members from etcd. Nothing ever waits for a Syncer.
type Syncer struct {
	*Client
	self     config.NodeEntry
	announce func(api.EventType, string)
	// Changed is signalled when the members have changed.
	Changed   wake.Signal
	newReport wake.Signal
	// requests is held for reading by each request that is under way.
	requests sync.RWMutex

	mu      sync.Mutex // guards the rest
	members members.Members
	holds   []api.Hold
	history []api.HistoryEntry
	// reported says that Report has been called.
	reported bool
	state    api.Etcd
}

// NewSyncer starts from the members that the node knows already.
func NewSyncer(
	client *Client, self config.NodeEntry, known members.Members, announce func(api.EventType, string),
) *Syncer {
	s := &Syncer{
		Client: client, self: self, announce: announce,
		Changed: wake.New(), newReport: wake.New(), members: members.Members{},
	}
	maps.Copy(s.members, known)
	s.state = api.Etcd{State: api.StateDown, Reason: "connecting", Since: time.Now()}
	return s
}

// Report gives the node's holds and its history entries. The caller must not change them afterwards.
func (s *Syncer) Report(holds []api.Hold, history []api.HistoryEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds = holds
	s.history = history
	s.reported = true
	s.newReport.Send()
}

// Members returns a copy of the known members.
func (s *Syncer) Members() members.Members {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.members)
}

// State says whether etcd answers.
func (s *Syncer) State() api.Etcd {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// setState sets the state, and returns how long that state has lasted.
func (s *Syncer) setState(state, reason string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.State != state {
		s.state.Since = time.Now()
	}
	s.state.State = state
	s.state.Reason = reason
	return time.Since(s.state.Since)
}

func (s *Syncer) learn(m members.Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members.Learn(m) {
		s.Changed.Send()
	}
}

// Run runs one session after another until ctx ends.
func (s *Syncer) Run(ctx context.Context) {
	var said api.EventType
	say := func(kind api.EventType, message string) {
		if said != kind {
			said = kind
			s.announce(kind, message)
		}
	}
	complained := map[string]bool{}
	for spread := 100 * time.Millisecond; ; spread = min(2*spread, 2*time.Second) {
		current := &session{Syncer: s, stored: map[string]record{}, replaced: map[string]bool{}, complained: complained}
		err := current.run(ctx, func() {
			s.setState(api.StateUp, "")
			say(api.EventEtcdUp, "etcd answers")
			// Each session begins by reading every member, so a large cluster must not come back all at once.
			spread = 100*time.Millisecond + time.Duration(len(current.stored))*time.Millisecond
		})
		if ctx.Err() != nil {
			return
		}
		if s.setState(api.StateDown, err.Error()) >= reportOutageAfter {
			message := fmt.Sprintf("cannot use etcd, so planned switches are refused; failover goes on: %v", err)
			say(api.EventEtcdDown, message)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(spread)):
		}
	}
}

// Send is Client.Send with a better error. A request that waits for a connection only times out, so during an outage
// the error is the cause that the last session saw.
func (s *Syncer) Send(ctx context.Context, request commit.StoreRequest) (commit.StoreRequest, error) {
	s.requests.RLock()
	defer s.requests.RUnlock()
	answer, err := s.Client.Send(ctx, request)
	if state := s.State(); errors.Is(err, errSilent) && state.State == api.StateDown {
		err = errors.New(state.Reason)
	}
	return answer, err
}

// Close waits for the requests that are under way, so that a reload breaks no switch.
func (s *Syncer) Close() {
	s.requests.Lock()
	defer s.requests.Unlock()
	s.Client.Close()
}

// Forget takes a node out of the cluster.
func (s *Syncer) Forget(ctx context.Context, node string) error {
	gone := s.Members().Next(time.Now(), config.NodeEntry{Name: node})
	writes := []clientv3.Op{
		clientv3.OpPut(s.sign(membersFolder+node, gone)),
		clientv3.OpDelete(s.prefix + holdsFolder + node),
	}
	_, err := s.commit(ctx, clientv3.OpTxn(nil, writes, nil))
	if err == nil {
		s.learn(gone)
	}
	return err
}
