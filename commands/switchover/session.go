package switchover

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// A Channel carries updates to a runtime. None of its methods may block.
type Channel interface {
	// Link gives the state of a link from the rank's own port.
	Link(failover.Report)
	Pending(Pending)
	Grant(Grant)
	// RDMA gives the RDMA state of each of the node's ports.
	RDMA([]linkstate.RDMA)
	// Unasked gives a status that answers no command.
	Unasked(commands.Reply)
	// View gives the view that the ids in later updates belong to.
	View(*cluster.View)
	// Detach disconnects a runtime whose session the manager has closed.
	Detach()
}

// Pending is the switch that is under way, as one rank needs it. The zero Pending means none.
type Pending struct {
	// Ballot is what a vote must name. It is zero if no vote is wanted.
	Ballot  uint64
	Changes []hold.Change
	Moves   []failover.PlannedMove
}

// A Session is one rank of a runtime.
type Session struct {
	api.Runtime
	// Channel is nil for a runtime that uses the control socket.
	Channel Channel

	manager *Manager
	group   *group
	home    netip.Addr
	run     *switchRun
	// call is the SetPorts that is under way, and lastCall the latest.
	call, lastCall *call
	// txns are the provisional switches that concern the rank, oldest first.
	txns   []*localTxn
	active map[netip.Addr]bool // by the link's far address
	// shown has the latest report of each link, by the ids of the present view.
	shown  map[cluster.LinkID]failover.Report
	closed bool

	hint   wire.Hint
	tenant *tenant
}

// Open attaches a rank whose port is on this node, and gives its channel the state of its links.
func (m *Manager) Open(runtime api.Runtime, joined *cluster.Group, channel Channel) (*Session, *commands.Failure) {
	g, failure := m.groups.enter(joined)
	if failure != nil {
		return nil, failure
	}
	s := &Session{
		Runtime: runtime, Channel: channel, manager: m, group: g,
		run: newSwitchRun(m, m.settings.Timeout), active: map[netip.Addr]bool{},
		shown: map[cluster.LinkID]failover.Report{},
	}
	s.home, _ = g.Address(runtime.Rank)
	s.tenant = &tenant{name: s.String(), group: s.Group, rank: s.Rank, channel: channel, links: s.leaseLinks}
	m.sessions = append(m.sessions, s)
	m.leases.enter(s.tenant)
	if channel != nil {
		s.run.unasked = channel.Unasked
		s.run.changed = s.showPending
		for link := range m.view.LinkIDs() {
			s.showLink(m.engine.Report(link))
		}
		channel.RDMA(m.rdma.ports)
		m.reviewRDMADownHolds()
	}
	return s, nil
}

// reviewRDMADownHolds must be called when a runtime attaches or leaves, since the holds depend on there being one.
func (m *Manager) reviewRDMADownHolds() {
	if m.rdma.hasLapsed() {
		m.holds.enforce()
	}
}

// Shared returns the session that all callers on the control socket have for one of the configuration's ranks.
func (m *Manager) Shared(rank uint32) *Session {
	at := slices.IndexFunc(m.sessions, func(s *Session) bool { return s.Channel == nil && s.Rank == rank })
	if at >= 0 {
		return m.sessions[at]
	}
	// Open cannot fail, since the default group's addresses match themselves.
	s, _ := m.Open(api.Runtime{Group: cluster.DefaultGroup, Rank: rank}, m.settings.DefaultGroup, nil)
	return s
}

func (s *Session) owns(link cluster.LinkID) bool {
	view := s.manager.view
	home := view.Home(link)
	return view.Local(home).Address == s.home && s.group.RanksAt(view.Remote(home).Address) != nil
}

func (s *Session) isProcess(user RDMAUser) bool { return user.PID != 0 && user.PID == s.PID }

func (s *Session) showLink(report failover.Report) (shown bool) {
	if s.Channel == nil || !s.owns(report.Link) {
		return false
	}
	report.InDoubt = report.InDoubt && s.Doubts
	if home := s.manager.view.Home(report.Link); s.active[s.manager.view.Remote(home).Address] {
		report = report.ForQueuePairs(home)
	}
	if last, known := s.shown[report.Link]; known && last == report {
		return false
	}
	s.shown[report.Link] = report
	s.Channel.Link(report)
	return true
}

// showPending tells the rank of one switch: one that awaits its vote, or else its own, or else the oldest.
func (s *Session) showPending() {
	var pending Pending
	switch at := slices.IndexFunc(s.txns, func(txn *localTxn) bool { return txn.awaits(s) }); {
	case at >= 0:
		pending = Pending{s.txns[at].ballot, s.txns[at].changeSet.Changes, s.txns[at].moves}
	case s.run.isProvisional():
		pending = Pending{0, s.run.changeSet.Changes, s.run.moves}
	case len(s.txns) > 0:
		pending = Pending{0, s.txns[0].changeSet.Changes, s.txns[0].moves}
	}
	if s.Channel != nil {
		s.Channel.Pending(pending)
	}
}

// Command takes a command, and calls reply once.
func (s *Session) Command(c Command, reply func(commands.Reply)) {
	m, r := s.manager, s.run
	switch {
	case c.Command == commands.SetPorts:
		s.setPorts(c, reply)
	case c.Command == commands.Fail && s.call != nil && (c.Number == 0 || c.Number == s.call.number):
		s.call.replies = append(s.call.replies, reply)
		s.Withdraw()
	default:
		r.command(c.Order, func() {
			claim := hold.Claim{Owner: s.group.Name, Since: m.queue.Now()}
			r.changeSet = hold.ChangeSet{Claim: claim, Changes: c.changes}
			r.invalid = c.invalid
			r.deadline = m.queue.Now().Add(m.settings.Timeout)
		}, reply)
	}
}

// Vote answers a ballot. A vote on a ballot that is not open is ignored.
func (s *Session) Vote(ballot uint64, yes bool) {
	for _, txn := range s.txns {
		if txn.ballot == ballot && txn.awaits(s) {
			txn.count(s, yes)
		}
	}
	s.showPending()
}

// SetActive says whether the rank's link to an address is in use by a transport that the kernel does not see.
func (s *Session) SetActive(remote netip.Addr, active bool) {
	if link, ok := s.manager.view.FindLink(s.home, remote); ok && s.active[remote] != active {
		s.active[remote] = active
		s.manager.engine.SetActive(s.manager.queue.Now(), link, active)
		if !s.closed {
			s.showLink(s.manager.engine.Report(link))
		}
	}
}

// Suspect has the rank's link to an address probed at once.
func (s *Session) Suspect(remote netip.Addr) {
	if link, ok := s.manager.view.FindLink(s.home, remote); ok {
		s.manager.engine.Suspect(s.manager.queue.Now(), link)
	}
}

// RequestLease replaces the rank's lease if the serial is new, and its rate and hint.
func (s *Session) RequestLease(request LeaseRequest) {
	before := s.hint
	s.hint = request.Hint
	if before.Best != s.hint.Best || !slices.Equal(before.Ports, s.hint.Ports) {
		s.spreadHints()
	}
	s.manager.leases.request(s.tenant, request)
}

func (s *Session) leaseLinks() *failover.LeaseLinks {
	home := slices.IndexFunc(s.manager.view.Self.Ports, func(p cluster.Port) bool { return p.Address == s.home })
	return s.manager.engine.LeaseLinks(home, s.group.Group)
}

// Closed reports whether the session has ended. Nothing may be asked of it then.
func (s *Session) Closed() bool { return s.closed }

// Close detaches the rank, and rolls back what it has left undecided.
func (s *Session) Close() {
	m := s.manager
	s.closed = true
	m.sessions.remove(s)
	if s.run.isProvisional() {
		m.announcef(api.EventRefused, "%s left in mid-switch, which is rolled back", s)
	}
	s.run.command(commands.Order{Command: commands.Fail}, nil, func(commands.Reply) {})
	for remote := range s.active {
		s.SetActive(remote, false)
	}
	m.leases.leave(s.tenant)
	if s.hint.Ports != nil {
		s.spreadHints()
	}
	m.groups.leave(s.group)
	m.reviewRDMADownHolds()
}

func (s *Session) String() string {
	if s.Channel == nil {
		return fmt.Sprintf("rank %d of %s", s.Rank, s.Group)
	}
	return fmt.Sprintf("rank %d of %s (process %d)", s.Rank, s.Group, s.PID)
}
