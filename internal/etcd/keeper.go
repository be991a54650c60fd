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

	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/internal/roster"
)

// Losing one of etcd's members, or an election, ends a session too. It is news only if the next does not come.
const outageIsNews = 3 * time.Second

// A Keeper keeps etcd up to date with one node, and the node's roster with etcd. Nothing ever waits for it.
type Keeper struct {
	*Client
	self     config.NodeEntry
	announce func(api.EventType, string)
	// Changed is sent when the roster has.
	Changed nudge.Nudge
	news    nudge.Nudge
	// requests is held for reading by each request that is under way.
	requests sync.RWMutex

	mu      sync.Mutex // guards the rest
	roster  roster.Roster
	holds   []api.Hold
	rulings []api.Ruling
	// reported: the node has said what its holds are.
	reported bool
	state    api.Etcd
}

// NewKeeper starts from the members that the node knows already.
func NewKeeper(client *Client, self config.NodeEntry, known roster.Roster, announce func(api.EventType, string)) *Keeper {
	k := &Keeper{Client: client, self: self, announce: announce, Changed: nudge.New(), news: nudge.New(), roster: roster.Roster{}}
	maps.Copy(k.roster, known)
	k.state = api.Etcd{State: api.StateDown, Reason: "connecting", Since: time.Now()}
	return k
}

// Report gives the node's holds and its share of the history, which the caller must not change afterwards.
func (k *Keeper) Report(holds []api.Hold, rulings []api.Ruling) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holds, k.rulings, k.reported = holds, rulings, true
	k.news.Send()
}

// Roster returns a copy.
func (k *Keeper) Roster() roster.Roster {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.roster)
}

// State says whether etcd answers.
func (k *Keeper) State() api.Etcd {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state
}

// setState returns how long the state has lasted.
func (k *Keeper) setState(state, reason string) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state.State != state {
		k.state.Since = time.Now()
	}
	k.state.State, k.state.Reason = state, reason
	return time.Since(k.state.Since)
}

func (k *Keeper) learn(m roster.Member) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.roster.Learn(m) {
		k.Changed.Send()
	}
}

// Run has one session after another until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var said api.EventType
	say := func(kind api.EventType, message string) {
		if said != kind {
			said = kind
			k.announce(kind, message)
		}
	}
	complained := map[string]bool{}
	for spread := 100 * time.Millisecond; ; spread = min(2*spread, 2*time.Second) {
		s := &session{Keeper: k, stored: map[string]record{}, replaced: map[string]bool{}, complained: complained}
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

// Petition adds what the sessions know of an outage, since a request that waits for a connection only times out.
func (k *Keeper) Petition(ctx context.Context, p agreement.Petition) (agreement.Petition, error) {
	k.requests.RLock()
	defer k.requests.RUnlock()
	answer, err := k.Client.Petition(ctx, p)
	if state := k.State(); errors.Is(err, errSilent) && state.State == api.StateDown {
		err = errors.New(state.Reason)
	}
	return answer, err
}

// Close waits for the requests that are under way, so that a reload breaks no switch.
func (k *Keeper) Close() {
	k.requests.Lock()
	defer k.requests.Unlock()
	k.Client.Close()
}

// Forget takes a node out of the cluster.
func (k *Keeper) Forget(ctx context.Context, node string) error {
	gone := k.Roster().Next(time.Now(), config.NodeEntry{Name: node})
	_, err := k.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut(k.seal(membersFolder+node, gone)), clientv3.OpDelete(k.prefix + holdsFolder + node)}, nil))
	if err == nil {
		k.learn(gone)
	}
	return err
}
