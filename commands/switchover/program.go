package switchover

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// Ends names a link or a path by its two addresses. The zero Ends is none.
type Ends struct{ Local, Remote netip.Addr }

// A ProgramChannel carries updates to a program. None of its methods may block.
type ProgramChannel interface {
	// Link gives the paths that the queue pairs of a link should use.
	Link(home, current, standby Ends)
	// RDMA gives the RDMA state of each of the node's ports, and their addresses.
	RDMA([]netip.Addr, []linkstate.RDMA)
	// Detach disconnects a program that the manager has closed.
	Detach()
}

// A QueuePair is what a program last said about one of its connections.
type QueuePair struct {
	Home Ends
	// Path is the path in use, or zero during a move. Number is the real queue pair that carries the traffic.
	Path   Ends
	Number uint32
	// Why is the zero value while the queue pair is protected.
	Why api.Why
	// Helpers are real queue pairs that serve this one and carry none of its traffic, such as its standby.
	Helpers []Helper
}

// A Helper is a real queue pair on a local port.
type Helper struct {
	Port   netip.Addr
	Number uint32
}

// A Program is a process that runs with the verbs library. It attaches by address, and has no rank or group.
type Program struct {
	*env
	pid     int32
	channel ProgramChannel
	manager *Manager
	pairs   map[uint32]QueuePair
	links   map[Ends]*programLink
	closed  bool
}

// A programLink is a link that some of a program's queue pairs use.
type programLink struct {
	pairs int
	// active says that the engine has the link marked active for the program.
	active bool
}

// programs are the attached programs, oldest first.
type programs []*Program

// OpenProgram attaches a program, and gives its channel the state of the RDMA ports.
func (m *Manager) OpenProgram(pid int32, channel ProgramChannel) *Program {
	p := &Program{
		env: &m.env, pid: pid, channel: channel, manager: m,
		pairs: map[uint32]QueuePair{}, links: map[Ends]*programLink{},
	}
	m.programs = append(m.programs, p)
	channel.RDMA(m.view.Self.Addresses(), m.rdma.ports)
	m.reviewRDMADownHolds()
	return p
}

// Set adds a queue pair under an id of the program's, or replaces what is known of it.
func (p *Program) Set(id uint32, pair QueuePair) {
	if p.closed {
		return
	}
	if before, known := p.pairs[id]; known && before.Home == pair.Home {
		p.pairs[id] = pair
		return
	}
	p.Remove(id) // the program may have given the id to another queue pair
	p.pairs[id] = pair
	if p.links[pair.Home] == nil {
		p.links[pair.Home] = &programLink{}
	}
	p.links[pair.Home].pairs++
	p.setActive(pair.Home, true)
	if link, found := p.view.FindLink(pair.Home.Local, pair.Home.Remote); found {
		p.showLink(p.engine.Report(link))
	}
}

// Remove forgets a queue pair.
func (p *Program) Remove(id uint32) {
	pair, known := p.pairs[id]
	if !known {
		return
	}
	delete(p.pairs, id)
	p.links[pair.Home].pairs--
	if p.links[pair.Home].pairs == 0 {
		p.setActive(pair.Home, false)
		delete(p.links, pair.Home)
	}
}

// Close detaches the program. Later calls do nothing.
func (p *Program) Close() {
	for id := range p.pairs {
		p.Remove(id)
	}
	p.closed = true
	p.manager.programs = slices.DeleteFunc(p.manager.programs, func(other *Program) bool { return other == p })
	p.manager.reviewRDMADownHolds()
}

// setActive has a link probed often, since the kernel does not see its RDMA traffic.
func (p *Program) setActive(home Ends, active bool) {
	link, found := p.view.FindLink(home.Local, home.Remote)
	if found && p.links[home].active != active {
		p.engine.SetHasQueuePairs(p.queue.Now(), link, active)
	}
	p.links[home].active = found && active
}

func (e *env) endsOf(path cluster.PathID) Ends {
	if path == cluster.NoPath {
		return Ends{}
	}
	return Ends{e.view.Local(path).Address, e.view.Remote(path).Address}
}

// showLink leaves out a link that the peer has not confirmed, so that a daemon's restart moves no queue pair.
// A daemon that is only observing shows no link, because the program would act on it.
func (p *Program) showLink(report failover.Report) (shown bool) {
	home := p.view.Home(report.Link)
	if p.links[p.endsOf(home)] == nil || !report.Confirmed || p.settings.Observe {
		return false
	}
	report = report.ForQueuePairs(home)
	if report.NoPath {
		report.Active = cluster.NoPath
	}
	p.channel.Link(p.endsOf(home), p.endsOf(report.Active), p.endsOf(report.Standby))
	return true
}

// showLinks gives each program the reports on its links, and says whether any program got one.
func (ps *programs) showLinks(reports []failover.Report) (told bool) {
	for _, p := range *ps {
		for _, report := range reports {
			told = p.showLink(report) || told
		}
	}
	return told
}

func (ps *programs) showRDMA(ports []linkstate.RDMA) {
	for _, p := range *ps {
		p.channel.RDMA(p.view.Self.Addresses(), ports)
	}
}

// takeView follows a reload. A link that is new in the view is marked active, and the engine reports each link again.
func (ps *programs) takeView(detachAll bool) {
	for _, p := range slices.Clone(*ps) {
		for home := range p.links {
			p.setActive(home, true)
		}
		if detachAll {
			p.Close()
			p.channel.Detach()
		}
	}
}
