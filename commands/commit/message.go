package commit

import (
	"net/netip"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

// A Step is what a message asks.
type Step string

// The steps of a switch, in order, and then the questions that may come at any time.
const (
	// StepCall finds which nodes are up, and collects the calls of a group's ranks.
	StepCall Step = "call"
	// StepCheck proves the target paths and moves nothing.
	StepCheck Step = "check"
	// StepPrepare moves the links provisionally. Its answer is the vote.
	StepPrepare Step = "prepare"
	StepSettle  Step = "settle"

	// StepAsk asks the leader for a decision. The reply is StepSettle, or an Answer if the switch is unknown there.
	StepAsk Step = "ask"
	// StepInquire asks any node what it knows of a decision that the leader cannot give.
	StepInquire Step = "inquire"
	StepList    Step = "list"
	StepHistory Step = "history"
	StepBrief   Step = "brief"
	// StepPause asks for a node's latest pause or resume. An older nicd refuses it, and so never supersedes one.
	StepPause Step = "pause"

	// StepRelay is no part of a switch, and only shares its connections. An older nicd refuses it, which is harmless.
	StepRelay Step = "relay"
)

// A Decision ends a switch.
type Decision string

// The decisions.
const (
	Undecided Decision = ""
	Commit    Decision = "commit"
	Abort     Decision = "abort"
)

// A Message is a request or, with an Answer, its reply. Any may be lost or repeated.
type Message struct {
	Step Step   `json:"step"`
	ID   string `json:"id"`

	Proposal *Proposal `json:"proposal,omitempty"`
	// Budget is how long the receiver has for its answer. Nodes share no clock.
	Budget time.Duration `json:"budget_ns,omitempty"`
	// StoreID is etcd's cluster id. It comes with StepPrepare if etcd has the switch's record.
	StoreID  string   `json:"stamp,omitempty"`
	Decision Decision `json:"verdict,omitempty"`
	// Refusal is why the decision is Abort.
	Refusal *api.Refusal `json:"refusal,omitempty"`

	Answer *Answer `json:"answer,omitempty"`
	Relay  *Relay  `json:"relay,omitempty"`
}

// A Relay is a message from the owner of a queue pair to the owner of its far end.
type Relay struct {
	From       netip.Addr `json:"from"`
	FromNumber uint32     `json:"from_qp"`
	To         netip.Addr `json:"to"`
	ToNumber   uint32     `json:"to_qp"`
	Payload    []byte     `json:"payload"`
}

// A Proposal is a switch that nicd leads.
type Proposal struct {
	ID     string `json:"id"`
	Leader string `json:"leader"`
	// Nodes take part. A message omits a long list, so as not to grow with the cluster; nil then means any node.
	Nodes []string `json:"nodes"`
	UID   *uint32  `json:"uid,omitempty"`
	hold.ChangeSet
	// Summary describes the switch for people.
	Summary string `json:"summary"`
	DryRun  bool   `json:"dry_run,omitempty"`
	// Call is set if a group's ranks ask for the switch, and all must ask for the same.
	Call *Call `json:"call,omitempty"`
}

// A Call is one rank's request, in a form that is quick to compare.
type Call struct {
	Rank          uint32 `json:"rank"`
	GroupDigest   string `json:"group_digest"`
	RequestDigest string `json:"request_digest"`
	Words         string `json:"words"`
}

// lockScope names the switches that exclude each other: the operators', or one group's.
func (p *Proposal) lockScope() string {
	if p.ByOperator() {
		return ""
	}
	return p.Owner
}

// An Answer with no Refusal is a yes.
type Answer struct {
	Refusal *api.Refusal `json:"refusal,omitempty"`

	// Changes says whether the switch would change the node's holds or its pause.
	Changes    bool             `json:"changes,omitempty"`
	Moves      []api.SwitchMove `json:"moves,omitempty"`
	Overridden []string         `json:"overridden,omitempty"`
	// Decision is the one that the node knows of.
	Decision Decision `json:"verdict,omitempty"`
	// Storing says that the decision is applied but not on disk yet, so the leader must keep its record.
	Storing bool               `json:"storing,omitempty"`
	Holds   []api.Hold         `json:"holds,omitempty"`
	Pause   hold.PauseOrder    `json:"pause,omitzero"`
	Doubts  []*Proposal        `json:"doubts,omitempty"`
	Brief   *api.NodeSummary   `json:"brief,omitempty"`
	History []api.HistoryEntry `json:"history,omitempty"`
}

// Refuse returns the answer no.
func Refuse(code, format string, args ...any) Answer {
	return Answer{Refusal: api.Refusef(code, format, args...)}
}

// Valid reports whether a message has the parts that its step needs. A Node must be given only valid messages.
func (m Message) Valid() bool {
	switch {
	case m.Answer != nil:
		for _, doubt := range m.Answer.Doubts {
			if doubt == nil {
				return false
			}
		}
		return true
	case m.Step == StepCall || m.Step == StepCheck:
		return m.Proposal != nil && m.Proposal.ID == m.ID
	case m.Step == StepSettle:
		return m.Decision == Commit || m.Decision == Abort
	default:
		return true
	}
}
