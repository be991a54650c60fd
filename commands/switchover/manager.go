// Package switchover runs one node's side of every switch, whether a runtime leads the switch or nicd does. It joins
// the device's state machine, the two-phase commit and the holds to the failover engine. It has no I/O and no clock.
//
// The caller hands in work with Do, calls Run after every event and at Due, and then does what Take returns.
// Unless their comments say otherwise, the other methods must be called from that work.
//
// The Manager runs the switches: run.go moves the links, and txn.go, gather.go and ballot.go serve a switch that nicd
// leads. Each other job has a part with its own state:
//
//	holds      the holds in force, which the engine is given
//	groups     the runtimes' groups, which own holds
//	sessions   the attached ranks
//	programs   the processes that run with the verbs library
//	leases     the ranks' shares of bandwidth
//	rdmaPorts  the RDMA side of the local ports, and who has queue pairs there
package switchover

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// Settings are what a manager needs besides the cluster and its engine.
type Settings struct {
	DefaultGroup *cluster.Group
	// Timeout limits each wait within a switch.
	Timeout time.Duration
	// Salt is random, and differs from run to run.
	Salt    uint32
	Observe bool
	// HasStore says that etcd keeps the decisions.
	HasStore bool
	Share    qos.Settings
	// Takeovers moves whole ports for the drains. It may be nil.
	Takeovers *outside.Monitor
	// Brief returns this node's summary, for another node that asks.
	Brief func() api.NodeSummary
}

// Work is what the manager asks of its caller.
type Work struct {
	Messages []Message
	Events   []api.Event
	// Save is to be written to disk. No further Save comes until Saved has been called.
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

// A StoreRequest is a request to the decision store. Then must be called once, from work handed to Do.
type StoreRequest struct {
	commit.StoreRequest
	Then func(commit.StoreRequest, error)
}

// An env is what a manager shares with all its parts: their inputs, their timers and their output.
type env struct {
	view     *cluster.View
	engine   *failover.Engine
	settings Settings
	queue    schedule.Queue
	work     Work
}

func (e *env) announcef(kind api.EventType, format string, args ...any) {
	message := text.OneLine(fmt.Sprintf(format, args...))
	e.work.Events = append(e.work.Events, api.Event{Time: e.queue.Now(), Type: kind, Message: message})
}

// A Manager runs one node's switches, and joins them to the holds, sessions, leases and RDMA ports.
type Manager struct {
	// Commit takes the other nodes' messages and the operators' requests.
	Commit *commit.Node

	env
	records Records
	disk    disk

	holds    holds
	groups   groups
	sessions sessions
	programs programs
	leases   leases
	rdma     rdmaPorts

	// ballots counts the ballots made so far.
	ballots   uint64
	uncovered map[netip.Addr]api.Uncovered
}

// New returns a manager that carries on from the stored records. It gives the engine their holds before it returns.
func New(now time.Time, view *cluster.View, engine *failover.Engine, settings Settings, stored Records) *Manager {
	m := &Manager{env: env{view: view, engine: engine, settings: settings}, records: stored}
	m.holds = holds{env: &m.env, stored: &m.records.Set, disk: &m.disk, groups: &m.groups, rdmaDown: m.rdma.downHolds}
	m.groups = groups{env: &m.env, ended: m.holds.endGroup}
	m.leases = leases{env: &m.env, pool: qos.Pool{Settings: settings.Share}, firstRound: now.Add(gatherLeasesFor)}
	m.rdma = rdmaPorts{env: &m.env, sessions: &m.sessions, programs: &m.programs}
	m.queue.Run(now)
	m.groups.restore(stored.Groups)
	m.Commit = commit.NewNode(view.Self.Name, host{m}, &m.queue, &m.records.Records, m.decisionStore(), settings.Salt)
	m.Enforce()
	m.catchUpOnPauses()
	return m
}

// decisionStore is nil without etcd.
func (m *Manager) decisionStore() commit.DecisionStore {
	if !m.settings.HasStore {
		return nil
	}
	return func(request commit.StoreRequest, then func(commit.StoreRequest, error)) {
		m.work.StoreRequests = append(m.work.StoreRequests, StoreRequest{request, then})
	}
}

// Do has the next Run call work.
func (m *Manager) Do(work func()) { m.queue.Soon(work) }

// When calls then as soon as a condition holds or the deadline has come.
func (m *Manager) When(met func() bool, deadline time.Time, then func()) {
	m.queue.When(met, deadline, then)
}

// Run does the work that is due, and reports whether there was any. If so, the engine needs a step.
func (m *Manager) Run(now time.Time) bool { return m.queue.Run(now) }

// Due is when the manager next wants to run, if nothing happens before. The zero time means never.
func (m *Manager) Due() time.Time { return m.queue.Due() }

// Take returns the work that has gathered.
func (m *Manager) Take() Work {
	work := m.work
	work.Save = m.takeSave()
	m.work = Work{}
	return work
}

// Enforce gives the engine the holds in force, and the pause.
func (m *Manager) Enforce() { m.holds.enforce() }

// Holds lists the stored holds and the pause, on the ports that the configuration has.
func (m *Manager) Holds() []api.Hold { return m.holds.list() }

// SetRDMA reports the RDMA side of the local ports.
func (m *Manager) SetRDMA(ports []linkstate.RDMA) {
	hasChanged := m.rdma.set(ports)
	m.sessions.showRDMA(ports)
	m.programs.showRDMA(ports)
	if hasChanged {
		m.holds.enforce()
	}
}

// SetRDMAUsers answers Work.RDMAUsers.
func (m *Manager) SetRDMAUsers(users RDMAUsers) { m.rdma.users = users }

// AfterCountingRDMAUsers calls then with each local port's RDMA side, once there is a count that began no earlier than
// since, or at the deadline.
func (m *Manager) AfterCountingRDMAUsers(since, deadline time.Time, then func(map[netip.Addr]*api.RDMA)) {
	m.queue.When(m.rdma.wantUsers(since), deadline, func() { then(m.rdma.describeAll(since)) })
}

// Report passes the engine's reports to the runtimes, and says whether any got one. It may be called at any time.
func (m *Manager) Report(reports []failover.Report) (told bool) {
	told = m.sessions.showLinks(reports)
	return m.programs.showLinks(reports) || told
}

// Describe adds the switches, the runtimes and the queues to a status. It may be called at any time.
func (m *Manager) Describe(status *api.Status) {
	status.Switches = m.Commit.Switches()
	status.Runtimes = []api.Runtime{}
	m.leases.describe(status)
	for i, port := range m.rdma.ports {
		status.Ports[i].RDMA = api.RDMAOf(port)
	}
	for _, s := range m.sessions {
		if s.Channel != nil {
			status.Runtimes = append(status.Runtimes, s.Runtime)
		}
	}
}

// host adapts a Manager to commit.Host.
type host struct{ *Manager }

func (h host) Join(p *commit.Proposal) commit.Resource     { return newLocalTxn(h.Manager, p) }
func (h host) Save(then func(error))                       { h.disk.save(then) }
func (h host) Announce(kind api.EventType, message string) { h.announcef(kind, "%s", message) }
func (h host) Pause() hold.PauseOrder                      { return h.records.PauseOrder }
func (h host) Brief() api.NodeSummary                      { return h.settings.Brief() }

func (h host) Knows(node string) bool {
	_, known := h.view.Node(node)
	return known
}

func (h host) Send(node string, message commit.Message) {
	h.work.Messages = append(h.work.Messages, Message{node, message})
}
