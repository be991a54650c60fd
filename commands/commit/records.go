package commit

import (
	"slices"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
)

const (
	// confirmedDecisionsKept bounds only the decisions that every node has confirmed. The others are never dropped.
	confirmedDecisionsKept = 16
	outcomesKept           = 256
)

// Records are what a node must remember across a crash. The lists are never changed in place, so a copy is a snapshot.
type Records struct {
	// Number is that of the latest switch that this node led.
	Number    uint64              `json:"number"`
	Decisions []CoordinatorRecord `json:"decisions"`
	Votes     []Vote              `json:"votes"`
	Outcomes  []Outcome           `json:"outcomes"`
	History   []api.HistoryEntry  `json:"history,omitempty"`
}

// A CoordinatorRecord is a leader's record of a switch. It is stored as Undecided before any node can vote.
// A participant also makes one when it learns a decision from the decision store.
type CoordinatorRecord struct {
	ID          string           `json:"id"`
	Heading     api.HistoryEntry `json:"heading,omitzero"`
	StoreID     string           `json:"stamp,omitempty"`
	Decision    Decision         `json:"verdict"`
	Refusal     *api.Refusal     `json:"refusal,omitempty"`
	Unconfirmed []string         `json:"unconfirmed,omitempty"`

	isPause bool
}

// A Vote is a stored yes. It binds the node until the decision comes.
type Vote struct {
	Proposal *Proposal               `json:"proposal"`
	Reserved []commands.ReservedLink `json:"reserved,omitempty"`
	StoreID  string                  `json:"stamp,omitempty"`
}

// An Outcome is the decision that a node applied after its vote.
type Outcome struct {
	ID       string   `json:"id"`
	Decision Decision `json:"verdict"`
}

func (r *Records) record(id string) (CoordinatorRecord, bool) {
	if at := slices.IndexFunc(r.Decisions, func(rec CoordinatorRecord) bool { return rec.ID == id }); at >= 0 {
		return r.Decisions[at], true
	}
	return CoordinatorRecord{}, false
}

func (r *Records) putRecord(latest CoordinatorRecord) {
	var kept []CoordinatorRecord
	for i, rec := range r.Decisions {
		if rec.ID != latest.ID && (len(rec.Unconfirmed) > 0 || i > len(r.Decisions)-confirmedDecisionsKept) {
			kept = append(kept, rec)
		}
	}
	r.Decisions = slices.Concat(kept, []CoordinatorRecord{latest})
}

func (r *Records) outcome(id string) Decision {
	if at := slices.IndexFunc(r.Outcomes, func(o Outcome) bool { return o.ID == id }); at >= 0 {
		return r.Outcomes[at].Decision
	}
	return Undecided
}

func (r *Records) addVote(vote Vote) { r.Votes = slices.Concat(r.Votes, []Vote{vote}) }

func (r *Records) clearVoteStoreID(id string) {
	r.Votes = slices.Clone(r.Votes)
	for i, vote := range r.Votes {
		if vote.Proposal.ID == id {
			r.Votes[i].StoreID = ""
		}
	}
}

func (r *Records) closeVote(id string, decision Decision) {
	r.Votes = slices.DeleteFunc(slices.Clone(r.Votes), func(v Vote) bool { return v.Proposal.ID == id })
	r.Outcomes = slices.Concat(r.Outcomes[max(len(r.Outcomes)+1-outcomesKept, 0):], []Outcome{{id, decision}})
}
