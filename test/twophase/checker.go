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
	// outageAfter is a few poll intervals, which is enough to find an idle link's fault.
	outageAfter = 4 * time.Second
	lookEvery   = 500 * time.Millisecond
)

// A checker watches from outside, by what the nodes say, store and steer.
type checker struct {
	violation string
	// owners have one drain each, and at most one undrain. Their change sets are found by the summary.
	owners     []string
	changeSets map[string]hold.ChangeSet
	switches   map[string]*observedSwitch
	ids        []string // in the order first seen
}

// An observedSwitch is what has been seen of one switch that nicd leads.
type observedSwitch struct {
	changeSet hold.ChangeSet
	voters    []*node
	// bystanders have said that the switch changes nothing that they store.
	bystanders []*node
	// decision is the first that any node applied or any caller was told, and decidedFor says who that was.
	decision   commit.Decision
	decidedFor string
	// isLostPause says that the switch is a pause whose leader announced a commit, and crashed before it was stored.
	isLostPause bool
}

func newChecker() checker {
	return checker{switches: map[string]*observedSwitch{}, changeSets: map[string]hold.ChangeSet{}}
}

func (c *checker) failf(format string, args ...any) {
	if c.violation == "" {
		c.violation = fmt.Sprintf(format, args...)
	}
}

func (c *checker) observed(id string) *observedSwitch {
	if c.switches[id] == nil {
		c.switches[id] = &observedSwitch{}
		c.ids = append(c.ids, id)
	}
	return c.switches[id]
}

func (c *checker) noteMessage(from, to *node, m commit.Message) {
	if s := c.observed(m.ID); m.Step == commit.StepPrepare && m.Answer == nil {
		s.voters = append(s.voters, from, to)
	} else if m.Step == commit.StepCheck && m.Answer != nil && !m.Answer.Changes {
		s.bystanders = append(s.bystanders, from)
	}
}

func (c *checker) noteDecision(id string, decision commit.Decision, decidedFor string) {
	if s := c.observed(id); s.decision == commit.Undecided {
		s.decision, s.decidedFor = decision, decidedFor
	} else if s.decision != decision && !s.isLostPause {
		c.failf("split: switch %s ended in %s for %s, and in %s for %s",
			id, s.decision, s.decidedFor, decision, decidedFor)
	}
}

func (w *world) noteAnswer(result api.SwitchResult, refusal *api.Refusal) {
	switch {
	case refusal == nil && result.Changed:
		w.noteDecision(result.ID, commit.Commit, "its caller")
	case refusal != nil && refusal.Code != api.CodeInDoubt:
		w.noteDecision(result.ID, commit.Abort, "its caller")
	}
	w.seen["a caller heard "+cmp.Or(refusal, &api.Refusal{Code: api.CodeOK}).Code]++
}

// noteDecisions reads decisions from a node's events. A doubt that ends without a commit event counts as an abort.
func (n *node) noteDecisions(events []api.Event) {
	var doubts, done []string
	for _, s := range n.manager.Commit.Switches() {
		if s.State == api.SwitchInDoubt {
			doubts = append(doubts, s.ID)
		}
	}
	for _, event := range events {
		if strings.HasPrefix(event.Message, "caught up") {
			n.seen["a node has caught up on a pause"]++
		} else if event.Type == api.EventSwitched {
			id, summary, _ := strings.Cut(strings.TrimPrefix(event.Message, "switch "), " is done: ")
			s := n.observed(id)
			done = append(done, id)
			s.changeSet = n.changeSets[summary]
			s.voters = append(s.voters, n)
			n.noteDecision(id, commit.Commit, n.name)
		}
	}
	for _, id := range n.doubts {
		if !slices.Contains(doubts, id) && !slices.Contains(done, id) {
			n.noteDecision(id, commit.Abort, n.name)
		}
	}
	n.doubts = doubts
}

// watchLinks looks for a link that stays on a dead path while another works, whatever is held, provisional or in doubt.
func (w *world) watchLinks() {
	for _, n := range w.nodes {
		if n.isPaused() { // a paused link is not protected
			n.disturbed = w.Now()
		}
	}
	for _, n := range w.nodes {
		for link := range n.View.LinkIDs() {
			own := n.View.Home(link)
			peer := n.peerOn(own)
			paths := slices.Collect(n.View.PathsOf(n.View.Paths[own].Peer))
			undisturbed := min(w.Now().Sub(n.disturbed), w.Now().Sub(peer.disturbed))
			steady := n.manager != nil && peer.manager != nil && undisturbed >= outageAfter
			if steady && !n.Carries(n.PathOf(link)) && slices.ContainsFunc(paths, n.Carries) {
				w.failf("outage: the link from %v to %v is on a dead path, and another works",
					n.View.Local(own).Address, n.View.Remote(own).Address)
			}
		}
	}
	w.After(lookEvery, w.watchLinks)
}

// converge gives the nodes time until nothing is amiss.
func (w *world) converge() {
	amiss := "no time has passed"
	for end := w.Now().Add(longestRecovery); amiss != "" && w.violation == "" && w.Now().Before(end); {
		if w.splitPause() == "" && w.stillPaused() != "" {
			w.anyNode().leadPause(false, func() {})
		}
		w.run(time.Second)
		amiss = cmp.Or(w.unsettled(), w.splitPause(), w.stillPaused(), w.forgotten(), w.misplaced())
	}
	if amiss != "" {
		w.failf("%s", amiss)
	}
}

func (w *world) unsettled() string {
	for _, n := range w.nodes {
		if n.manager.Commit.Busy() || len(n.disk.Votes) > 0 || n.owed != 0 {
			return fmt.Sprintf("no convergence: %s has the switches %v and owes %d answers",
				n.name, n.manager.Commit.Switches(), n.owed)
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
		if s.decision != commit.Commit || s.changeSet.IsPause() { // a pause goes on without the disks
			continue
		}
		for _, n := range s.voters {
			isStored := slices.Contains(n.disk.Outcomes, commit.Outcome{ID: id, Decision: commit.Commit})
			// A leader's own answer crosses no wire, and its record of the decision will do.
			isCommit := func(d commit.CoordinatorRecord) bool { return d.ID == id && d.Decision == commit.Commit }
			isStored = isStored || n == s.voters[0] && slices.ContainsFunc(n.disk.Decisions, isCommit)
			if !isStored && !slices.Contains(s.bystanders, n) {
				return fmt.Sprintf("forgotten: switch %s was committed for %s, and is not on the disk of %s",
					id, s.decidedFor, n.name)
			}
		}
		if s.changeSet.Changes != nil {
			want[s.changeSet.Owner] = s.changeSet.Changes[0].Hold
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

// misplaced checks that both ends of a link are on one rail: the link's own, unless only that rail is held.
func (w *world) misplaced() string {
	for _, n := range w.nodes {
		for link := range n.View.LinkIDs() {
			own := n.View.Home(link)
			pair := n.View.Paths[own]
			peer := n.peerOn(own)
			back, _ := peer.View.FindLink(n.View.Remote(own).Address, n.View.Local(own).Address)
			held := func(rail int) bool {
				ends := []netip.Addr{n.View.Self.Ports[rail].Address, peer.View.Self.Ports[rail].Address}
				return slices.ContainsFunc(append(n.manager.Holds(), peer.manager.Holds()...), func(h api.Hold) bool {
					applies := hold.Claim{Owner: h.Owner}.ByOperator() || pair.Local == 0
					return applies && slices.Contains(ends, h.Address)
				})
			}
			home, rail := pair.Local, n.View.Paths[n.PathOf(link)].Local
			if rail != peer.View.Paths[peer.PathOf(back)].Local ||
				rail != home && !held(home) || held(rail) && !held(1-rail) {
				return fmt.Sprintf("no convergence: %s has its link to %s/eth%d on eth%d",
					n.name, peer.name, home, rail)
			}
		}
	}
	return ""
}
