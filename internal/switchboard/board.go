// Package switchboard runs one node's side of every switch, whether a runtime leads it or nicd does.
// It joins the commands' state machine, the agreement between nodes and the holds to the failover
// engine. Like them it has no I/O and no clock.
//
// The caller hands in work with Do, calls Run after every event and at Due, and then does what Take returns.
// All other methods are called from that work, or by the board itself.
package switchboard

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/internal/share"
	"github.com/nicd/nicd/internal/text"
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
	// Registered: etcd keeps the verdicts.
	Registered bool
	Share      share.Settings
	// Brief answers another node that asks for this one's view.
	Brief func() api.Brief
}

// Work is what the board asks of its caller.
type Work struct {
	Letters []Letter
	Events  []api.Event
	// Save is to be written to disk. No other comes until Saved has been called.
	Save      *Records
	Petitions []Petition
	// Census has the ports whose users are to be counted, for SetCensus.
	Census []linkstate.RDMA
}

// A Letter is a message for another node.
type Letter struct {
	To      string
	Message agreement.Message
}

// A Petition is a question for the register. Then is to be called once, from work handed to Do.
type Petition struct {
	agreement.Petition
	Then func(agreement.Petition, error)
}

// A Board is one node's switches, holds and runtimes.
type Board struct {
	// Agreement takes the other nodes' messages and the operators' requests.
	Agreement *agreement.Node

	view     *cluster.View
	engine   *failover.Engine
	settings Settings
	queue    schedule.Queue
	work     Work

	records Records
	disk    disk
	groups  map[string]*group
	// provisional are the exchanges whose changes stand on top of the stored ones, oldest first.
	provisional []*exchange
	sessions    []*Session
	ballots     uint64
	uncovered   map[netip.Addr]api.Uncovered
	sharing
	rdma
}

// New returns a board that carries on from the stored records. The engine has their holds before its first step.
func New(now time.Time, view *cluster.View, engine *failover.Engine, settings Settings, stored Records) *Board {
	b := &Board{view: view, engine: engine, settings: settings, records: stored}
	b.pool.Settings, b.firstRound = settings.Share, now.Add(gatherLeasesFor)
	b.queue.Run(now)
	b.restoreGroups()
	b.Agreement = agreement.NewNode(view.Self.Name, site{b}, &b.queue, &b.records.Records, b.register(), settings.Salt)
	b.Enforce()
	return b
}

// register is nil without etcd.
func (b *Board) register() agreement.Register {
	if !b.settings.Registered {
		return nil
	}
	return func(p agreement.Petition, then func(agreement.Petition, error)) {
		b.work.Petitions = append(b.work.Petitions, Petition{p, then})
	}
}

// Do has the next Run call work.
func (b *Board) Do(work func()) { b.queue.Soon(work) }

// When calls then as soon as a condition holds or the deadline has come.
func (b *Board) When(met func() bool, deadline time.Time, then func()) {
	b.queue.When(met, deadline, then)
}

// Run reports whether it did anything, in which case the engine wants a step.
func (b *Board) Run(now time.Time) bool { return b.queue.Run(now) }

// Due is when the board next wants to run, if nothing happens before. The zero time means never.
func (b *Board) Due() time.Time { return b.queue.Due() }

// Take returns the work that has gathered.
func (b *Board) Take() Work {
	work := b.work
	b.work, work.Save = Work{}, b.takeSave()
	return work
}

// Describe adds the switches, the runtimes and the queues to a status. It may be called at any time.
func (b *Board) Describe(status *api.Status) {
	status.Switches, status.Runtimes = b.Agreement.Switches(), []api.Runtime{}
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

func (b *Board) announcef(kind api.EventType, format string, args ...any) {
	b.work.Events = append(b.work.Events, api.Event{Time: b.queue.Now(), Type: kind, Message: text.OneLine(fmt.Sprintf(format, args...))})
}

// site is the board as the agreement sees it.
type site struct{ *Board }

func (s site) Join(p *agreement.Proposal) agreement.Share  { return newStake(s.Board, p) }
func (s site) Save(then func(error))                       { s.save(then) }
func (s site) Announce(kind api.EventType, message string) { s.announcef(kind, "%s", message) }
func (s site) Brief() api.Brief                            { return s.settings.Brief() }

func (s site) Knows(node string) bool {
	_, known := s.view.Node(node)
	return known
}

func (s site) Send(node string, message agreement.Message) {
	s.work.Letters = append(s.work.Letters, Letter{node, message})
}
