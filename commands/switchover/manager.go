// Package switchboard runs one node's side of every switch, whether a runtime leads it or nicd does.
// It joins the commands' state machine, the agreement between nodes and the holds to the failover
// engine. Like them it has no I/O and no clock.
//
// The caller hands in work with Do, calls Run after every event and at Due, and then does what Take returns.
// All other methods are called from that work, or by the board itself.
package switchover

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// Settings are what a board needs besides the cluster and its engine.
type Settings struct {
	DefaultGroup *cluster.Group
	// Timeout limits each wait of an exchange.
	Timeout time.Duration
	// Salt is random, and differs from run to run.
	Salt    uint32
	Observe bool
	// HasStore: etcd keeps the verdicts.
	HasStore bool
	Share    qos.Settings
	// Brief answers another node that asks for this one's view.
	Brief func() api.NodeSummary
}

// Work is what the board asks of its caller.
type Work struct {
	Messages []Message
	Events   []api.Event
	// Save is to be written to disk. No other comes until Saved has been called.
	Save          *Records
	StoreRequests []StoreRequest
	// RDMAUsers has the ports whose users are to be counted, for SetRDMAUsers.
	RDMAUsers []linkstate.RDMA
}

// A Message is a message for another node.
type Message struct {
	To      string
	Message commit.Message
}

// A StoreRequest is a question for the register. Then is to be called once, from work handed to Do.
type StoreRequest struct {
	commit.StoreRequest
	Then func(commit.StoreRequest, error)
}

// A Manager is one node's switches, holds and runtimes.
type Manager struct {
	// Commit takes the other nodes' messages and the operators' requests.
	Commit *commit.Node

	view     *cluster.View
	engine   *failover.Engine
	settings Settings
	queue    schedule.Queue
	work     Work

	records Records
	disk    disk
	groups  map[string]*group
	// provisional are the exchanges whose changes stand on top of the stored ones, oldest first.
	provisional []*switchRun
	sessions    []*Session
	ballots     uint64
	uncovered   map[netip.Addr]api.Uncovered
	sharing
	rdma
}

// New returns a board that carries on from the stored records. The engine has their holds before its first step.
func New(now time.Time, view *cluster.View, engine *failover.Engine, settings Settings, stored Records) *Manager {
	b := &Manager{view: view, engine: engine, settings: settings, records: stored}
	b.pool.Settings, b.firstRound = settings.Share, now.Add(gatherLeasesFor)
	b.queue.Run(now)
	b.restoreGroups()
	b.Commit = commit.NewNode(view.Self.Name, host{b}, &b.queue, &b.records.Records, b.decisionStore(), settings.Salt)
	b.Enforce()
	return b
}

// decisionStore is nil without etcd.
func (b *Manager) decisionStore() commit.DecisionStore {
	if !b.settings.HasStore {
		return nil
	}
	return func(p commit.StoreRequest, then func(commit.StoreRequest, error)) {
		b.work.StoreRequests = append(b.work.StoreRequests, StoreRequest{p, then})
	}
}

// Do has the next Run call work.
func (b *Manager) Do(work func()) { b.queue.Soon(work) }

// When calls then as soon as a condition holds or the deadline has come.
func (b *Manager) When(met func() bool, deadline time.Time, then func()) {
	b.queue.When(met, deadline, then)
}

// Run reports whether it did anything, in which case the engine wants a step.
func (b *Manager) Run(now time.Time) bool { return b.queue.Run(now) }

// Due is when the board next wants to run, if nothing happens before. The zero time means never.
func (b *Manager) Due() time.Time { return b.queue.Due() }

// Take returns the work that has gathered.
func (b *Manager) Take() Work {
	work := b.work
	b.work, work.Save = Work{}, b.takeSave()
	return work
}

// Describe adds the switches, the runtimes and the queues to a status. It may be called at any time.
func (b *Manager) Describe(status *api.Status) {
	status.Switches, status.Runtimes = b.Commit.Switches(), []api.Runtime{}
	b.describeSharing(status)
	for i, port := range b.rdmaPorts {
		status.Ports[i].RDMA = api.RDMAOf(port)
	}
	for _, s := range b.sessions {
		if s.Channel != nil {
			status.Runtimes = append(status.Runtimes, s.Runtime)
		}
	}
}

func (b *Manager) announcef(kind api.EventType, format string, args ...any) {
	b.work.Events = append(b.work.Events, api.Event{Time: b.queue.Now(), Type: kind, Message: text.OneLine(fmt.Sprintf(format, args...))})
}

// host is the board as the agreement sees it.
type host struct{ *Manager }

func (s host) Join(p *commit.Proposal) commit.Resource     { return newLocalTxn(s.Manager, p) }
func (s host) Save(then func(error))                       { s.save(then) }
func (s host) Announce(kind api.EventType, message string) { s.announcef(kind, "%s", message) }
func (s host) Brief() api.NodeSummary                      { return s.settings.Brief() }

func (s host) Knows(node string) bool {
	_, known := s.view.Node(node)
	return known
}

func (s host) Send(node string, message commit.Message) {
	s.work.Messages = append(s.work.Messages, Message{node, message})
}
