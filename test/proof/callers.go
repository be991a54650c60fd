package main

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// do has a caller come to a node, if its daemon runs. The caller is then owed one answer.
func (n *node) do(work func(answered func())) {
	n.turn(func() {
		n.owed++
		n.board.Do(func() { work(func() { n.owed-- }) })
	})
}

func (n *node) lead(request api.SwitchRequest, done func()) {
	request.Force, request.SkipDown = n.oneIn(4), n.oneIn(8)
	n.do(func(answered func()) {
		motion, _ := switchover.RequestBuilder{Directory: n.view.Directory, Settings: switchover.Settings{Timeout: switchTimeout}}.Switch(n.now, request)
		n.logf("%s is asked to %s", n.name, motion.Proposal.Summary)
		n.intents[motion.Proposal.Summary] = motion.Proposal.ChangeSet
		n.board.Commit.Lead(motion, func(result api.SwitchResult, refusal *api.Refusal) {
			n.logf("%s answers on %s: %v", n.name, result.ID, refusal)
			answered()
			if n.noteAnswer(result, refusal); refusal == nil && result.Changed {
				done()
			}
		})
	})
}

// drain has an owner of its own, so that its hold can be told from all others in the end. Most are undrained soon.
func (w *world) drain() {
	owner := api.SwitchOptions{Owner: fmt.Sprint("operator", len(w.owners)+1)}
	w.owners = append(w.owners, owner.Owner)
	ports := []string{fmt.Sprintf("%s/eth%d", w.anyNode().name, w.random.IntN(rails))}
	w.anyNode().lead(api.SwitchRequest{Drain: ports, SwitchOptions: owner}, func() {
		if !w.oneIn(3) {
			w.after(w.upTo(2*time.Second), func() { w.anyNode().lead(api.SwitchRequest{Undrain: ports, SwitchOptions: owner}, func() {}) })
		}
	})
}

func (w *world) anyRequest() commands.Request {
	return commands.Request{{Rank: w.anyNode().rank, Backup: w.oneIn(2)}}
}

func (n *node) command(command commands.Command, request commands.Request, then func(commands.Reply)) {
	n.do(func(answered func()) {
		order := switchover.NewCommand(commands.Order{Command: command, Request: request}, n.rank, n.ranks, n.view.Directory)
		n.board.Shared(n.rank).Command(order, func(reply commands.Reply) {
			n.logf("rank %d: %v %v: %v", n.rank, command, request, reply)
			n.seen[fmt.Sprintf("%v gave %v", command, reply.Status)]++
			answered()
			then(reply)
		})
	})
}

// setPorts has every rank make the call, each in its own time.
func (w *world) setPorts() {
	request := w.anyRequest()
	for _, n := range w.nodes {
		w.after(w.delay(), func() { n.command(commands.SetPorts, request, func(commands.Reply) {}) })
	}
}

// exchange has one rank lead a switch of its own, which it may give up or abandon.
func (w *world) exchange() {
	n, steps := w.anyNode(), []commands.Command{commands.Wait, commands.AllSwitched}
	if w.oneIn(2) {
		steps[w.random.IntN(2)] = commands.Fail
	}
	var next func(commands.Reply)
	next = func(commands.Reply) {
		if len(steps) > 0 && !w.oneIn(8) {
			step := steps[0]
			steps = steps[1:]
			w.after(w.delay(), func() { n.command(step, nil, next) })
		}
	}
	n.command(commands.Switch, w.anyRequest(), next)
}

// A voter is a runtime that mostly agrees, and sometimes objects or says nothing.
type voter struct {
	node    *node
	session *switchover.Session
}

func (n *node) attachVoter() {
	if v := (&voter{node: n}); n.oneIn(3) {
		v.session, _ = n.board.Open(api.Runtime{Group: n.ranks.Name, Rank: n.rank, Votes: true}, n.ranks, v)
	}
}

func (v *voter) Pending(pending switchover.Pending) {
	if n := v.node; pending.Ballot != 0 && !n.oneIn(20) {
		n.onBoard(n.delay(), "before a runtime's vote", func() { v.session.Vote(pending.Ballot, !n.oneIn(10)) })
	}
}

func (*voter) Link(failover.Report)   {}
func (*voter) Grant(switchover.Grant) {}
func (*voter) RDMA([]linkstate.RDMA)  {}
func (*voter) View(*cluster.View)     {}
func (*voter) Detach()                {}
func (*voter) Unasked(commands.Reply) {}
