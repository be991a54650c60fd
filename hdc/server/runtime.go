package server

import (
	"context"
	"net/netip"
	"sync"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc/server/device"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/wake"
)

// maxRate keeps sums of what runtimes say from overflowing.
const maxRate = 1e14

// A runtime is one attached rank.
type runtime struct {
	*Server
	api.Runtime
	client  client
	group   *cluster.Group
	channel *device.Channel
	outbox  *outbox
	session *switchover.Session // for work on the board
	// active counts the marked ranks at each address, since ranks may share a link.
	active map[netip.Addr]int
}

func newRuntime(s *Server, g client, hello device.AttachRequest, group *cluster.Group, channel *device.Channel) *runtime {
	return &runtime{
		Server: s, client: g, group: group, channel: channel, active: map[netip.Addr]int{},
		Runtime: api.Runtime{
			Group: group.Name, Rank: hello.Rank, PID: g.caller.PID, UID: g.caller.UID,
			Votes: hello.Votes, Doubts: hello.Doubts,
		},
	}
}

// run takes the settings under which the runtime was admitted.
func (r *runtime) run(ctx context.Context, settings *Settings) *commands.Failure {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	r.outbox = &outbox{
		view: settings.View, detach: detach, group: r.group, rank: r.Rank, channel: r.channel, filled: wake.New(),
	}
	opened := make(chan *commands.Failure, 1)
	r.do(func(board *switchover.Manager) {
		failure := commands.Failf(commands.Again, "nicd has just reloaded")
		if r.settings.Load() == settings {
			r.session, failure = board.Open(r.Runtime, r.group, r.outbox)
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

	r.outbox.flush() // so that the table is whole from the first read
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

// onSession drops the work if the session is not open.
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
		mail, ok := r.channel.Receive()
		if !ok {
			return
		}
		r.deliver(mail)
		rings := 1 + mail.Cost/choicesPerRing
		if limiter.WaitN(ctx, rings) != nil || r.client.limiter.WaitN(ctx, rings) != nil {
			return
		}
	}
}

func (r *runtime) deliver(mail device.Mail) {
	if mail.Ballot != 0 {
		r.onSession(func(session *switchover.Session) { session.Vote(mail.Ballot, mail.Yes) })
	}
	if mail.Skipped { // it may have been a withdrawal
		r.onSession(func(session *switchover.Session) { session.Withdraw() })
	}
	reply := func(reply commands.Reply) { r.outbox.post(mail.Ticket, reply) }
	if mail.Damaged {
		reply(commands.Failf(commands.Para, "the command is damaged: has something else written to the channel?").Reply(0))
	} else if mail.Ticket != 0 {
		command := switchover.NewCommand(mail.Order, r.Rank, r.group, r.settings.Load().View.Directory)
		r.onSession(func(session *switchover.Session) { session.Command(command, reply) })
	}
	if mail.Marks != nil {
		r.deliverMarks(mail.Marks)
	}
	if w := mail.LeaseRequest; w != nil {
		wish := switchover.LeaseRequest{
			Serial: w.Serial, Since: w.Since, Queue: w.Queue, Profile: w.Profile, Paces: w.Paces, Rate: int64(min(w.Rate, maxRate)), Hint: wire.Hint{Ports: w.Hint, Best: w.Best},
		}
		r.onSession(func(session *switchover.Session) { session.RequestLease(wish) })
	}
}

func (r *runtime) deliverMarks(marks []device.Mark) {
	active, suspect := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for _, mark := range marks {
		address, _ := r.group.Address(mark.Rank)
		if mark.Active && !mark.WasActive {
			r.active[address]++
		} else if mark.WasActive && !mark.Active {
			r.active[address]--
		}
		active[address], suspect[address] = r.active[address] > 0, suspect[address] || mark.Suspect
	}
	r.onSession(func(session *switchover.Session) {
		for address := range active {
			if session.SetActive(address, active[address]); suspect[address] {
				session.Suspect(address)
			}
		}
	})
}
