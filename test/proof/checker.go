package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

const (
	// An idle link's fault is found within a few sweeps.
	outageAfter = 4 * time.Second
	lookEvery   = 500 * time.Millisecond
)

// A checker watches from outside, by what the nodes say, store and steer.
type checker struct {
	violation string
	// owners have one drain each, and at most one undrain. Their intents are found by the summary.
	owners   []string
	intents  map[string]hold.ChangeSet
	switches map[string]*story
	ids      []string // in order of birth
}

// A story is what has been seen of one switch that nicd leads.
type story struct {
	intent hold.ChangeSet
	voters []*node
	// bystanders have said that the switch changes nothing that they store.
	bystanders []*node
	// verdict is the first that any node applied or any caller was told, and witness says who that was.
	verdict commit.Decision
	witness string
}

func newChecker() checker {
	return checker{switches: map[string]*story{}, intents: map[string]hold.ChangeSet{}}
}

func (c *checker) failf(format string, args ...any) {
	if c.violation == "" {
		c.violation = fmt.Sprintf(format, args...)
	}
}

func (c *checker) story(id string) *story {
	if c.switches[id] == nil {
		c.switches[id], c.ids = &story{}, append(c.ids, id)
	}
	return c.switches[id]
}

func (c *checker) noteLetter(from, to *node, m commit.Message) {
	if s := c.story(m.ID); m.Step == commit.StepPrepare && m.Answer == nil {
		s.voters = append(s.voters, from, to)
	} else if m.Step == commit.StepCheck && m.Answer != nil && !m.Answer.Changes {
		s.bystanders = append(s.bystanders, from)
	}
}

func (c *checker) noteVerdict(id string, verdict commit.Decision, witness string) {
	if s := c.story(id); s.verdict == commit.Undecided {
		s.verdict, s.witness = verdict, witness
	} else if s.verdict != verdict {
		c.failf("split: switch %s ended in %s for %s, and in %s for %s", id, s.verdict, s.witness, verdict, witness)
	}
}

func (w *world) noteAnswer(result api.SwitchResult, refusal *api.Refusal) {
	switch {
	case refusal == nil && result.Changed:
		w.noteVerdict(result.ID, commit.Commit, "its caller")
	case refusal != nil && refusal.Code != api.CodeInDoubt:
		w.noteVerdict(result.ID, commit.Abort, "its caller")
	}
	w.seen["a caller heard "+cmp.Or(refusal, &api.Refusal{Code: api.CodeOK}).Code]++
}

// noteVerdicts takes a doubt that has ended with no word of a commit for an abort.
func (n *node) noteVerdicts(events []api.Event) {
	var doubts, done []string
	for _, s := range n.board.Commit.Switches() {
		if s.State == api.SwitchInDoubt {
			doubts = append(doubts, s.ID)
		}
	}
	for _, event := range events {
		if event.Type == api.EventSwitched {
			id, summary, _ := strings.Cut(strings.TrimPrefix(event.Message, "switch "), " is done: ")
			s := n.story(id)
			done, s.intent, s.voters = append(done, id), n.intents[summary], append(s.voters, n)
			n.noteVerdict(id, commit.Commit, n.name)
		}
	}
	for _, id := range n.doubts {
		if !slices.Contains(doubts, id) && !slices.Contains(done, id) {
			n.noteVerdict(id, commit.Abort, n.name)
		}
	}
	n.doubts = doubts
}

// watchLinks looks for a link that stays on a dead path while another works, whatever is held, provisional or in doubt.
func (w *world) watchLinks() {
	for _, n := range w.nodes {
		for link := range n.view.LinkIDs() {
			own := n.view.Home(link)
			peer := w.cables[n.view.Remote(own).Address].node
			paths := slices.Collect(n.view.PathsOf(n.view.Paths[own].Peer))
			steady := n.board != nil && peer.board != nil && min(w.now.Sub(n.disturbed), w.now.Sub(peer.disturbed)) >= outageAfter
			if steady && !n.carries(n.pathOf(link)) && slices.ContainsFunc(paths, n.carries) {
				w.failf("outage: the link from %v to %v is on a dead path, and another works",
					n.view.Local(own).Address, n.view.Remote(own).Address)
			}
		}
	}
	w.after(lookEvery, w.watchLinks)
}

// converge gives the nodes time until nothing is amiss.
func (w *world) converge() {
	amiss := "no time has passed"
	for end := w.now.Add(longestCalm); amiss != "" && w.violation == "" && w.now.Before(end); {
		w.run(time.Second)
		amiss = cmp.Or(w.unsettled(), w.forgotten(), w.misplaced())
	}
	if amiss != "" {
		w.failf("%s", amiss)
	}
}

func (w *world) unsettled() string {
	for _, n := range w.nodes {
		if n.board.Commit.Busy() || len(n.disk.Votes) > 0 || n.owed != 0 {
			return fmt.Sprintf("no convergence: %s has the switches %v and owes %d answers", n.name, n.board.Commit.Switches(), n.owed)
		}
	}
	return ""
}

// forgotten judges by the disks: every voter has every commit that concerns it, and the operators' holds are
// exactly those that were committed.
func (w *world) forgotten() string {
	want, stored := map[string]bool{}, map[string]bool{}
	for _, id := range w.ids {
		s := w.switches[id]
		if s.verdict != commit.Commit {
			continue
		}
		for _, n := range s.voters {
			isStored := slices.Contains(n.disk.Outcomes, commit.Outcome{ID: id, Decision: commit.Commit})
			// A leader's own answer crosses no wire, and its record of the verdict will do.
			isCommit := func(d commit.CoordinatorRecord) bool { return d.ID == id && d.Decision == commit.Commit }
			isStored = isStored || n == s.voters[0] && slices.ContainsFunc(n.disk.Decisions, isCommit)
			if !isStored && !slices.Contains(s.bystanders, n) {
				return fmt.Sprintf("forgotten: switch %s was committed for %s, and is not on the disk of %s", id, s.witness, n.name)
			}
		}
		if s.intent.Changes != nil {
			want[s.intent.Owner] = s.intent.Changes[0].Hold
		}
	}
	for _, n := range w.nodes {
		for _, h := range n.disk.Holds {
			stored[h.Owner] = true
		}
	}
	for _, owner := range w.owners {
		if want[owner] != stored[owner] {
			return fmt.Sprintf("forgotten: the hold of %s should be %t, and is %t", owner, want[owner], stored[owner])
		}
	}
	return ""
}

// misplaced wants both ends of a link on one rail: its own, unless that is held and the other is not.
func (w *world) misplaced() string {
	for _, n := range w.nodes {
		for link := range n.view.LinkIDs() {
			own := n.view.Home(link)
			pair := n.view.Paths[own]
			peer := w.cables[n.view.Remote(own).Address].node
			back, _ := peer.view.FindLink(n.view.Remote(own).Address, n.view.Local(own).Address)
			held := func(rail int) bool {
				ends := []netip.Addr{n.view.Self.Ports[rail].Address, peer.view.Self.Ports[rail].Address}
				return slices.ContainsFunc(append(n.board.Holds(), peer.board.Holds()...), func(h api.Hold) bool {
					return slices.Contains(ends, h.Address) && (hold.Claim{Owner: h.Owner}.ByOperator() || pair.Local == 0)
				})
			}
			home, rail := pair.Local, n.view.Paths[n.pathOf(link)].Local
			if rail != peer.view.Paths[peer.pathOf(back)].Local ||
				rail != home && !held(home) || held(rail) && !held(1-rail) {
				return fmt.Sprintf("no convergence: %s has its link to %s/eth%d on eth%d", n.name, peer.name, home, rail)
			}
		}
	}
	return ""
}
