package server

import (
	"cmp"
	"context"
	"sync"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/server/device"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

// An outbox takes the switchover manager's updates without blocking. The outbox's own goroutine writes them to the
// channel.
type outbox struct {
	// view is the view that the ids in the last flushed updates refer to.
	view    *cluster.View
	detach  func()
	group   *cluster.Group
	rank    uint32
	channel *device.Channel
	filled  wake.Signal

	mu      sync.Mutex // guards updates
	updates updates
}

type updates struct {
	view     *cluster.View
	links    map[cluster.LinkID]failover.Report
	pending  *switchover.Pending
	grant    *switchover.Grant
	rdma     []linkstate.RDMA
	statuses []status
}

type status struct {
	ticket uint64
	reply  commands.Reply
}

func (o *outbox) add(change func(*updates)) {
	o.mu.Lock()
	change(&o.updates)
	o.mu.Unlock()
	o.filled.Send()
}

func (o *outbox) Link(report failover.Report) {
	o.add(func(u *updates) {
		if u.links == nil {
			u.links = map[cluster.LinkID]failover.Report{}
		}
		u.links[report.Link] = report
	})
}

// View drops the queued updates, whose ids belong to the old view. The manager sends those updates again.
func (o *outbox) View(view *cluster.View) {
	o.add(func(u *updates) {
		if u.rdma != nil && len(u.rdma) != len(view.Self.Ports) {
			u.rdma = nil
		}
		u.view = view
		u.links = nil
		u.pending = nil
	})
}

func (o *outbox) Detach() { o.detach() }

func (o *outbox) Pending(pending switchover.Pending) {
	o.add(func(u *updates) { u.pending = &pending })
}
func (o *outbox) Grant(grant switchover.Grant) { o.add(func(u *updates) { u.grant = &grant }) }
func (o *outbox) RDMA(ports []linkstate.RDMA)  { o.add(func(u *updates) { u.rdma = ports }) }
func (o *outbox) Unasked(reply commands.Reply) { o.post(0, reply) }

func (o *outbox) post(ticket uint64, reply commands.Reply) {
	o.add(func(u *updates) { u.statuses = append(u.statuses, status{ticket, reply}) })
}

func (o *outbox) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.filled:
			o.flush()
		}
	}
}

// flush writes the table before the statuses, so that a runtime that reads of a move finds the move in the table.
func (o *outbox) flush() {
	o.mu.Lock()
	taken := o.updates
	o.updates = updates{}
	o.mu.Unlock()

	o.view = cmp.Or(taken.view, o.view)
	for i, r := range taken.rdma {
		port := hdc.RDMAPort{
			State: r.State, Device: r.Device, Port: r.Port, GIDIndex: r.GIDIndex, Errors: r.ErrorCount(),
		}
		o.channel.SetRDMAPort(i, o.view.Self.Ports[i].Address.As16(), port)
	}
	for _, report := range taken.links {
		link := o.row(report)
		for _, rank := range o.group.RanksAt(o.view.Remote(o.view.Home(report.Link)).Address) {
			o.channel.SetLink(rank, link)
		}
	}
	if taken.pending != nil {
		o.channel.SetPending(o.toRanks(*taken.pending))
	}
	if taken.grant != nil {
		o.channel.SetGrant(taken.grant.Serial, grantOf(*taken.grant))
	}
	if taken.links != nil || taken.pending != nil || taken.grant != nil || taken.rdma != nil {
		o.channel.Publish()
	}
	for _, s := range taken.statuses {
		s.reply.Cause = text.OneLine(s.reply.Cause)
		o.channel.Post(s.ticket, s.reply)
	}
}

func amountOf(amount qos.Amount) hdc.Amount {
	return hdc.Amount{Bandwidth: uint64(amount[qos.Bandwidth]), QueuePairs: uint64(amount[qos.QueuePairs])}
}

var leaseStates = map[qos.State]hdc.LeaseState{
	qos.Granted: hdc.Granted, qos.Warned: hdc.Warned, qos.Waiting: hdc.Waiting, qos.Evicted: hdc.Evicted,
}

func grantOf(grant switchover.Grant) hdc.Grant {
	switch lease := grant.Lease; {
	case grant.Refusal != nil:
		return hdc.Grant{State: hdc.Refused, Cause: text.OneLine(grant.Refusal.Error())}
	case lease == nil:
		return hdc.Grant{}
	default:
		return hdc.Grant{
			State: leaseStates[lease.State], Amount: amountOf(lease.Amount),
			Deadline: lease.Deadline, Cause: lease.Cause,
		}
	}
}

var causes = map[failover.Cause]hdc.Cause{
	failover.NoCause:      hdc.NoCause,
	failover.NoHello:      hdc.PeerAbsent,
	failover.PortDown:     hdc.LocalPortDown,
	failover.PeerPortDown: hdc.PeerPortDown,
	failover.Silent:       hdc.PathSilent,
	failover.Held:         hdc.Held,
	failover.Proving:      hdc.Returning,
	failover.HoldYielded:  hdc.HoldYielded,
	failover.Lossy:        hdc.PathLossy,
}

func (o *outbox) row(report failover.Report) hdc.Link {
	if report.Cause == failover.NoLink {
		return hdc.Link{}
	}
	link := hdc.Link{
		Generation: report.Generation, Port: o.portOf(report.Link, report.Active),
		Current: o.path(report.Active), Standby: o.path(report.Standby), InDoubt: report.InDoubt,
		Cause: causes[report.Cause],
	}
	if report.Confirmed && report.NoPath {
		link.State = hdc.Stop
	} else if report.Confirmed {
		link.State = hdc.Ready
	}
	return link
}

func (o *outbox) portOf(link cluster.LinkID, path cluster.PathID) hdc.Port {
	if path == o.view.Home(link) {
		return hdc.DefaultPort
	}
	return hdc.BackupPort
}

func (o *outbox) path(path cluster.PathID) hdc.Path {
	if path == cluster.NoPath {
		return hdc.Path{}
	}
	return hdc.Path{Local: o.view.Local(path).Address.As16(), Remote: o.view.Remote(path).Address.As16()}
}

// toRanks turns a switch's ports into the group's ranks.
func (o *outbox) toRanks(pending switchover.Pending) hdc.Pending {
	byRank := hdc.Pending{Ballot: pending.Ballot, Ports: make([]hdc.Port, o.group.Size())}
	for _, change := range pending.Changes {
		for _, rank := range o.group.RanksAt(change.Port) {
			byRank.Request = append(byRank.Request, commands.Choice{Rank: rank, Backup: change.Hold})
		}
	}
	byRank.Request = byRank.Request.Sorted()
	home, _ := o.group.Address(o.rank)
	for _, move := range pending.Moves {
		path := o.view.Home(move.Link)
		if o.view.Local(path).Address == home {
			for _, rank := range o.group.RanksAt(o.view.Remote(path).Address) {
				byRank.Ports[rank] = o.portOf(move.Link, move.To)
			}
		}
	}
	return byRank
}
