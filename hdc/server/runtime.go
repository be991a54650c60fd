package server

import (
	"context"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc/server/device"
	"github.com/nicd/nicd/hdc/shm"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/wake"
)

// maxRate caps the rate that a runtime reports, so that sums of rates cannot overflow.
const maxRate = 1e14

// A runtime is one attached rank.
type runtime struct {
	*Server
	api.Runtime
	client  client
	group   *cluster.Group
	channel *device.Channel
	outbox  *outbox
	session *switchover.Session // used only inside Server.do
	// active counts the ranks flagged active at each address, because several ranks may share a link.
	active map[netip.Addr]int
}

func newRuntime(
	s *Server, c client, request shm.AttachRequest, group *cluster.Group, channel *device.Channel,
) *runtime {
	return &runtime{
		Server: s, client: c, group: group, channel: channel, active: map[netip.Addr]int{},
		Runtime: api.Runtime{
			Group: group.Name, Rank: request.Rank, PID: c.caller.PID, UID: c.caller.UID,
			Votes: request.Votes, Doubts: request.Doubts,
		},
	}
}

// run serves the runtime until it has gone. It fails if a reload has replaced the settings that admitted the runtime.
func (r *runtime) run(ctx context.Context, settings *Settings) *commands.Failure {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	r.outbox = &outbox{
		view: settings.View, detach: detach, group: r.group, rank: r.Rank, channel: r.channel, filled: wake.New(),
	}
	opened := make(chan *commands.Failure, 1)
	r.do(func(manager *switchover.Manager) {
		failure := commands.Failf(commands.Again, "nicd has just reloaded")
		if r.settings.Load() == settings {
			r.session, failure = manager.Open(r.Runtime, r.group, r.outbox)
		}
		opened <- failure
	})
	defer r.onSession((*switchover.Session).Close)
	select {
	case <-ctx.Done():
		return nil
	case failure := <-opened:
		if failure != nil {
			return failure
		}
	}

	r.outbox.flush() // the runtime's first read must find a complete table
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context){r.outbox.run, r.receive, r.client.Admit} {
		tasks.Go(func() {
			defer detach()
			_ = surviveFault(func() { task(ctx) }) // closing the channel meets the same fault, and reports it
		})
	}
	<-ctx.Done()
	r.channel.HangUp()
	tasks.Wait()
	return nil
}

// onSession runs work on the manager, unless the session is not open by then.
func (r *runtime) onSession(work func(*switchover.Session)) {
	r.do(func(*switchover.Manager) {
		if r.session != nil && !r.session.Closed() {
			work(r.session)
		}
	})
}

func (r *runtime) receive(ctx context.Context) {
	limiter := rate.NewLimiter(ringsPerChannel, ringsPerChannel)
	for {
		input, ok := r.channel.Receive()
		if !ok {
			return
		}
		r.deliver(input)
		rings := 1 + input.Cost/choicesPerRing
		if limiter.WaitN(ctx, rings) != nil || r.client.limiter.WaitN(ctx, rings) != nil {
			return
		}
	}
}

func (r *runtime) deliver(input device.Input) {
	if input.Ballot != 0 {
		r.onSession(func(session *switchover.Session) { session.Vote(input.Ballot, input.Yes) })
	}
	if input.Skipped { // the skipped command may have been a withdrawal
		r.onSession(func(session *switchover.Session) { session.Withdraw() })
	}
	reply := func(reply commands.Reply) { r.outbox.post(input.Ticket, reply) }
	if input.Damaged {
		failure := commands.Failf(commands.Para, "the command is damaged: has something else written to the channel?")
		reply(failure.Reply(0))
	} else if input.Ticket != 0 {
		command := switchover.NewCommand(input.Order, r.Rank, r.group, r.settings.Load().View.Directory)
		r.onSession(func(session *switchover.Session) { session.Command(command, reply) })
	}
	if input.FlagChanges != nil {
		r.deliverFlagChanges(input.FlagChanges)
	}
	if lease := input.LeaseRequest; lease != nil {
		request := switchover.LeaseRequest{
			Serial: lease.Serial, Since: lease.Since, Queue: lease.Queue, Profile: lease.Profile, Paces: lease.Paces,
			Rate: int64(min(lease.Rate, maxRate)), Hint: wire.Hint{Ports: lease.Hint, Best: lease.Best},
		}
		r.onSession(func(session *switchover.Session) { session.RequestLease(request) })
	}
}

func (r *runtime) deliverFlagChanges(changes []device.FlagChange) {
	active, suspect := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for _, change := range changes {
		address, _ := r.group.Address(change.Rank)
		if change.Active && !change.WasActive {
			r.active[address]++
		} else if change.WasActive && !change.Active {
			r.active[address]--
		}
		active[address] = r.active[address] > 0
		suspect[address] = suspect[address] || change.Suspect
	}
	r.onSession(func(session *switchover.Session) {
		for address := range active {
			session.SetActive(address, active[address])
			if suspect[address] {
				session.Suspect(address)
			}
		}
	})
}
