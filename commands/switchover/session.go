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
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

// A Channel carries news to a runtime. None of its methods may block.
type Channel interface {
	// Link gives the state of a link from the rank's own port.
	Link(failover.Report)
	Pending(Pending)
	Grant(Grant)
	// RDMA gives that side of each of the node's ports.
	RDMA([]linkstate.RDMA)
	// Unasked gives a status that answers no command.
	Unasked(commands.Reply)
	// View says which view the ids of later news belong to.
	View(*cluster.View)
	// Detach hangs up on a runtime whose session the board has closed.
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
	txns           []*localTxn         // that concern the rank and are provisional, oldest first
	active         map[netip.Addr]bool // by the link's far address
	// shown has the latest report of each link, by the ids of the present view.
	shown  map[cluster.LinkID]failover.Report
	closed bool

	request  LeaseRequest
	lease    *qos.Lease
	answered bool // the lease has had a grant
}

// Open attaches a rank whose port is on this node, and gives its channel the state of its links.
func (b *Manager) Open(runtime api.Runtime, joined *cluster.Group, channel Channel) (*Session, *commands.Failure) {
	g, failure := b.enter(joined)
	if failure != nil {
		return nil, failure
	}
	s := &Session{
		Runtime: runtime, Channel: channel, manager: b, group: g,
		run: newSwitchRun(b, b.settings.Timeout), active: map[netip.Addr]bool{},
		shown: map[cluster.LinkID]failover.Report{},
	}
	s.home, _ = g.Address(runtime.Rank)
	b.sessions = append(b.sessions, s)
	if channel != nil {
		s.run.unasked, s.run.changed = channel.Unasked, s.showPending
		for link := range b.view.LinkIDs() {
			s.showLink(b.engine.Report(link))
		}
		channel.RDMA(b.rdmaPorts)
		b.reviewRDMADownHolds()
	}
	return s, nil
}

// Shared returns the session that all callers on the control socket have for one of the configuration's ranks.
func (b *Manager) Shared(rank uint32) *Session {
	if at := slices.IndexFunc(b.sessions, func(s *Session) bool { return s.Channel == nil && s.Rank == rank }); at >= 0 {
		return b.sessions[at]
	}
	s, _ := b.Open(api.Runtime{Group: cluster.DefaultGroup, Rank: rank}, b.settings.DefaultGroup, nil) // no group can clash with itself
	return s
}

// Report passes the engine's news on to the runtimes, and says whether any was concerned. It may be called at any time.
func (b *Manager) Report(reports []failover.Report) (told bool) {
	for _, report := range reports {
		for _, s := range b.sessions {
			told = s.showLink(report) || told
		}
	}
	return told
}

func (s *Session) owns(link cluster.LinkID) bool {
	view := s.manager.view
	home := view.Home(link)
	return view.Local(home).Address == s.home && s.group.RanksAt(view.Remote(home).Address) != nil
}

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

// showPending gives a switch that wants the rank's vote first, and then its own.
func (s *Session) showPending() {
	var pending Pending
	switch at := slices.IndexFunc(s.txns, func(txn *localTxn) bool { return txn.awaits(s) }); {
	case at >= 0:
		pending = Pending{s.txns[at].ballot, s.txns[at].intent.Changes, s.txns[at].moves}
	case s.run.isProvisional():
		pending = Pending{0, s.run.intent.Changes, s.run.moves}
	case len(s.txns) > 0:
		pending = Pending{0, s.txns[0].intent.Changes, s.txns[0].moves}
	}
	if s.Channel != nil {
		s.Channel.Pending(pending)
	}
}

// Command takes a command, and calls reply once.
func (s *Session) Command(c Command, reply func(commands.Reply)) {
	b, x := s.manager, s.run
	switch {
	case c.Command == commands.SetPorts:
		s.setPorts(c, reply)
	case c.Command == commands.Fail && s.call != nil && (c.Number == 0 || c.Number == s.call.number):
		s.call.replies = append(s.call.replies, reply)
		s.Withdraw()
	default:
		x.command(c.Order, func() {
			x.intent = hold.ChangeSet{Claim: hold.Claim{Owner: s.group.Name, Since: b.queue.Now()}, Changes: c.changes}
			x.invalid, x.deadline = c.invalid, b.queue.Now().Add(b.settings.Timeout)
		}, reply)
	}
}

// Vote answers a ballot. It is ignored unless that is open.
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

// Closed reports whether the session has ended. Nothing may be asked of it then.
func (s *Session) Closed() bool { return s.closed }

// Close detaches the rank, and rolls back what it has left undecided.
func (s *Session) Close() {
	b := s.manager
	s.closed = true
	b.sessions = slices.DeleteFunc(b.sessions, func(other *Session) bool { return other == s })
	if s.run.isProvisional() {
		b.announcef(api.EventRefused, "%s left in mid-switch, which is rolled back", s)
	}
	s.run.command(commands.Order{Command: commands.Fail}, nil, func(commands.Reply) {})
	for remote := range s.active {
		s.SetActive(remote, false)
	}
	if s.release(); s.request.Hint.Ports != nil {
		s.spreadHints()
	}
	s.group.sessions--
	b.endIfEmpty(s.group)
	b.reviewRDMADownHolds()
}

func (s *Session) String() string {
	if s.Channel == nil {
		return fmt.Sprintf("rank %d of %s", s.Rank, s.Group)
	}
	return fmt.Sprintf("rank %d of %s (process %d)", s.Rank, s.Group, s.PID)
}
