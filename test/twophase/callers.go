package main

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// do runs a caller's request on a node, if its daemon runs. The node then owes the caller one answer.
func (n *node) do(work func(answered func())) {
	n.handle(func() {
		n.owed++
		n.manager.Do(func() { work(func() { n.owed-- }) })
	})
}

func (n *node) lead(request api.SwitchRequest, done func()) {
	request.Force, request.SkipDown = n.oneIn(4), n.oneIn(8)
	build := func(builder switchover.RequestBuilder) (commit.Request, error) {
		return builder.Switch(n.Now(), request)
	}
	n.leadBuilt(build, done)
}

// leadPause has the node lead a pause or a resume with --skip-down.
func (n *node) leadPause(pause bool, done func()) {
	build := func(builder switchover.RequestBuilder) (commit.Request, error) {
		return builder.Pause(n.Now(), pause, api.SwitchOptions{SkipDown: true})
	}
	n.leadBuilt(build, done)
}

func (n *node) leadBuilt(build func(switchover.RequestBuilder) (commit.Request, error), done func()) {
	n.do(func(answered func()) {
		builder := switchover.RequestBuilder{Directory: n.View.Directory}
		builder.Timeout = switchTimeout
		built, _ := build(builder)
		n.logf("%s is asked to %s", n.name, built.Proposal.Summary)
		n.changeSets[built.Proposal.Summary] = built.Proposal.ChangeSet
		n.manager.Commit.Lead(built, func(result api.SwitchResult, refusal *api.Refusal) {
			n.logf("%s answers on %s: %v", n.name, result.ID, refusal)
			answered()
			n.noteAnswer(result, refusal)
			if built.Proposal.IsPause() {
				n.notePauseAnswer(result, refusal)
			}
			if refusal == nil && result.Changed {
				done()
			}
		})
	})
}

// drain holds a port for a new owner, so that the checker can tell the hold from all others. Most are undrained soon.
func (w *world) drain() {
	owner := api.SwitchOptions{Owner: fmt.Sprint("operator", len(w.owners)+1)}
	w.owners = append(w.owners, owner.Owner)
	ports := []string{fmt.Sprintf("%s/eth%d", w.anyNode().name, w.random.IntN(rails))}
	w.anyNode().lead(api.SwitchRequest{Drain: ports, SwitchOptions: owner}, func() {
		if !w.oneIn(3) {
			undrain := api.SwitchRequest{Undrain: ports, SwitchOptions: owner}
			w.After(w.upTo(2*time.Second), func() { w.anyNode().lead(undrain, func() {}) })
		}
	})
}

// emergencyStop pauses the cluster, and soon resumes it.
func (w *world) emergencyStop() {
	w.anyNode().leadPause(true, func() {
		w.After(w.upTo(2*time.Second), func() { w.anyNode().leadPause(false, func() {}) })
	})
}

func (w *world) anyRequest() commands.Request {
	return commands.Request{{Rank: w.anyNode().rank, Backup: w.oneIn(2)}}
}

func (n *node) command(command commands.Command, request commands.Request, then func(commands.Reply)) {
	n.do(func(answered func()) {
		order := commands.Order{Command: command, Request: request}
		checked := switchover.NewCommand(order, n.rank, n.ranks, n.View.Directory)
		n.manager.Shared(n.rank).Command(checked, func(reply commands.Reply) {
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
		w.After(w.delay(), func() { n.command(commands.SetPorts, request, func(commands.Reply) {}) })
	}
}

// runtimeSwitch has one rank lead a switch of its own, which it may give up or abandon.
func (w *world) runtimeSwitch() {
	n, steps := w.anyNode(), []commands.Command{commands.Wait, commands.AllSwitched}
	if w.oneIn(2) {
		steps[w.random.IntN(2)] = commands.Fail
	}
	var next func(commands.Reply)
	next = func(commands.Reply) {
		if len(steps) > 0 && !w.oneIn(8) {
			step := steps[0]
			steps = steps[1:]
			w.After(w.delay(), func() { n.command(step, nil, next) })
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
		v.session, _ = n.manager.Open(api.Runtime{Group: n.ranks.Name, Rank: n.rank, Votes: true}, n.ranks, v)
	}
}

func (v *voter) Pending(pending switchover.Pending) {
	if n := v.node; pending.Ballot != 0 && !n.oneIn(20) {
		n.withManager(n.delay(), "before a runtime's vote", func() { v.session.Vote(pending.Ballot, !n.oneIn(10)) })
	}
}

func (*voter) Link(failover.Report)   {}
func (*voter) Grant(switchover.Grant) {}
func (*voter) RDMA([]linkstate.RDMA)  {}
func (*voter) View(*cluster.View)     {}
func (*voter) Detach()                {}
func (*voter) Unasked(commands.Reply) {}
