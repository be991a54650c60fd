package agreement

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// rulingsKept is a node's share of the history: the latest switches that it led or voted on.
const rulingsKept = 64

// chronicleAfter lets the writes that a switch waits for go first.
const chronicleAfter = 50 * time.Millisecond

// heading is a ruling without its verdict.
func (p *Proposal) heading() api.Ruling {
	return api.Ruling{ID: p.ID, Time: p.Since, Leader: p.Leader, Owner: p.Owner, UID: p.UID, Summary: p.Summary}
}

func ruled(heading api.Ruling, verdict Verdict, why *api.Refusal) api.Ruling {
	if heading.Verdict = string(verdict); verdict == Abort {
		heading.Refusal = why
	}
	return heading
}

func (d Decision) ruling() api.Ruling { return ruled(d.Heading, d.Verdict, d.Refusal) }

func (r *Records) remember(ruling api.Ruling) {
	if ruling.ID != "" && !slices.ContainsFunc(r.History, func(other api.Ruling) bool { return other.ID == ruling.ID }) {
		r.History = slices.Concat(r.History[max(len(r.History)+1-rulingsKept, 0):], []api.Ruling{ruling})
	}
}

// chronicle has nothing wait for the disk. A crash costs the history a line at worst.
func (n *Node) chronicle(ruling api.Ruling) {
	n.records.remember(ruling)
	n.queue.After(chronicleAfter, func() { n.site.Save(func(error) {}) })
}

// Rulings returns this node's share of the history. It is never changed in place.
func (n *Node) Rulings() []api.Ruling { return n.records.History }
