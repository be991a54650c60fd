package agreement

import (
	"slices"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
)

const (
	// A decision that some node has not confirmed is kept however old it is.
	confirmedDecisionsKept = 16
	outcomesKept           = 256
)

// Records are what a node must remember across a crash. Nothing in their lists is changed in place.
type Records struct {
	// Number is that of the latest switch that this node led.
	Number    uint64       `json:"number"`
	Decisions []Decision   `json:"decisions"`
	Votes     []Vote       `json:"votes"`
	Outcomes  []Outcome    `json:"outcomes"`
	History   []api.Ruling `json:"history,omitempty"`
}

// A Decision is a leader's record of a switch. It is stored Undecided before any node can vote.
// A voter makes one too, of a verdict that it has from the register.
type Decision struct {
	ID          string       `json:"id"`
	Heading     api.Ruling   `json:"heading,omitzero"`
	Stamp       string       `json:"stamp,omitempty"`
	Verdict     Verdict      `json:"verdict"`
	Refusal     *api.Refusal `json:"refusal,omitempty"`
	Unconfirmed []string     `json:"unconfirmed,omitempty"`

	isPause bool
}

// A Vote is a yes. It binds the node until the verdict comes.
type Vote struct {
	Proposal *Proposal               `json:"proposal"`
	Reserved []commands.ReservedLink `json:"reserved,omitempty"`
	Stamp    string                  `json:"stamp,omitempty"`
}

// An Outcome is the verdict that a node applied after its vote.
type Outcome struct {
	ID      string  `json:"id"`
	Verdict Verdict `json:"verdict"`
}

func (r *Records) decision(id string) (Decision, bool) {
	if at := slices.IndexFunc(r.Decisions, func(d Decision) bool { return d.ID == id }); at >= 0 {
		return r.Decisions[at], true
	}
	return Decision{}, false
}

func (r *Records) putDecision(latest Decision) {
	var kept []Decision
	for i, d := range r.Decisions {
		if d.ID != latest.ID && (len(d.Unconfirmed) > 0 || i > len(r.Decisions)-confirmedDecisionsKept) {
			kept = append(kept, d)
		}
	}
	r.Decisions = slices.Concat(kept, []Decision{latest})
}

func (r *Records) outcome(id string) Verdict {
	if at := slices.IndexFunc(r.Outcomes, func(o Outcome) bool { return o.ID == id }); at >= 0 {
		return r.Outcomes[at].Verdict
	}
	return Undecided
}

func (r *Records) addVote(vote Vote) { r.Votes = slices.Concat(r.Votes, []Vote{vote}) }

func (r *Records) unstampVote(id string) {
	r.Votes = slices.Clone(r.Votes)
	for i, vote := range r.Votes {
		if vote.Proposal.ID == id {
			r.Votes[i].Stamp = ""
		}
	}
}

func (r *Records) closeVote(id string, verdict Verdict) {
	r.Votes = slices.DeleteFunc(slices.Clone(r.Votes), func(v Vote) bool { return v.Proposal.ID == id })
	r.Outcomes = slices.Concat(r.Outcomes[max(len(r.Outcomes)+1-outcomesKept, 0):], []Outcome{{id, verdict}})
}
