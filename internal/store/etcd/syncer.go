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

// Losing one of etcd's members, or an election, ends a session too. It is news only if the next does not come.
const outageIsNews = 3 * time.Second

// A Syncer keeps etcd up to date with one node, and the node's roster with etcd. Nothing ever waits for it.
type Syncer struct {
	*Client
	self     config.NodeEntry
	announce func(api.EventType, string)
	// Changed is sent when the roster has.
	Changed wake.Signal
	news    wake.Signal
	// requests is held for reading by each request that is under way.
	requests sync.RWMutex

	mu      sync.Mutex // guards the rest
	members members.Members
	holds   []api.Hold
	history []api.HistoryEntry
	// reported: the node has said what its holds are.
	reported bool
	state    api.Etcd
}

// NewSyncer starts from the members that the node knows already.
func NewSyncer(client *Client, self config.NodeEntry, known members.Members, announce func(api.EventType, string)) *Syncer {
	k := &Syncer{Client: client, self: self, announce: announce, Changed: wake.New(), news: wake.New(), members: members.Members{}}
	maps.Copy(k.members, known)
	k.state = api.Etcd{State: api.StateDown, Reason: "connecting", Since: time.Now()}
	return k
}

// Report gives the node's holds and its share of the history, which the caller must not change afterwards.
func (k *Syncer) Report(holds []api.Hold, history []api.HistoryEntry) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holds, k.history, k.reported = holds, history, true
	k.news.Send()
}

// Members returns a copy.
func (k *Syncer) Members() members.Members {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.members)
}

// State says whether etcd answers.
func (k *Syncer) State() api.Etcd {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state
}

// setState returns how long the state has lasted.
func (k *Syncer) setState(state, reason string) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state.State != state {
		k.state.Since = time.Now()
	}
	k.state.State, k.state.Reason = state, reason
	return time.Since(k.state.Since)
}

func (k *Syncer) learn(m members.Member) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.members.Learn(m) {
		k.Changed.Send()
	}
}

// Run has one session after another until ctx ends.
func (k *Syncer) Run(ctx context.Context) {
	var said api.EventType
	say := func(kind api.EventType, message string) {
		if said != kind {
			said = kind
			k.announce(kind, message)
		}
	}
	complained := map[string]bool{}
	for spread := 100 * time.Millisecond; ; spread = min(2*spread, 2*time.Second) {
		s := &session{Syncer: k, stored: map[string]record{}, replaced: map[string]bool{}, complained: complained}
		err := s.run(ctx, func() {
			k.setState(api.StateUp, "")
			say(api.EventEtcdUp, "etcd answers")
			// Each session begins by reading every member, so a large cluster must not come back all at once.
			spread = 100*time.Millisecond + time.Duration(len(s.stored))*time.Millisecond
		})
		if ctx.Err() != nil {
			return
		}
		if k.setState(api.StateDown, err.Error()) >= outageIsNews {
			say(api.EventEtcdDown, fmt.Sprintf("cannot use etcd, so planned switches are refused; failover goes on: %v", err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(spread)):
		}
	}
}

// Send adds what the sessions know of an outage, since a request that waits for a connection only times out.
func (k *Syncer) Send(ctx context.Context, p commit.StoreRequest) (commit.StoreRequest, error) {
	k.requests.RLock()
	defer k.requests.RUnlock()
	answer, err := k.Client.Send(ctx, p)
	if state := k.State(); errors.Is(err, errSilent) && state.State == api.StateDown {
		err = errors.New(state.Reason)
	}
	return answer, err
}

// Close waits for the requests that are under way, so that a reload breaks no switch.
func (k *Syncer) Close() {
	k.requests.Lock()
	defer k.requests.Unlock()
	k.Client.Close()
}

// Forget takes a node out of the cluster.
func (k *Syncer) Forget(ctx context.Context, node string) error {
	gone := k.Members().Next(time.Now(), config.NodeEntry{Name: node})
	_, err := k.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut(k.seal(membersFolder+node, gone)), clientv3.OpDelete(k.prefix + holdsFolder + node)}, nil))
	if err == nil {
		k.learn(gone)
	}
	return err
}
