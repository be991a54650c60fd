package failover

import (
	"time"

	"github.com/nicd/nicd/internal/support/schedule"
)

// A budget spaces out work that can wait. The zero budget has nothing spent.
type budget struct{ spentUntil time.Time }

// A rate is what one unit of work costs a budget, and how much may be spent at once.
type rate struct{ cost, burst time.Duration }

var (
	// Beyond messageRate an unanswered message is more likely queued than lost, and a repeat would lengthen the queue.
	messageRate = rate{cost: time.Second / 5000, burst: 10 * time.Millisecond}
	// A port that comes up makes thousands of proofs due at once, and their answers would overflow the socket.
	proofRate = rate{cost: time.Second / 4000, burst: 100 * time.Millisecond}
)

const (
	// Work that cannot wait delays other work by longestCharge at most, and work that books a slot by longestBooking.
	longestCharge  = time.Second
	longestBooking = 10 * time.Second
	// A state message costs one more unit for each linksInMessage links.
	linksInMessage = 10
)

// charge spends some time of the budget, but not beyond a limit from now.
func (b *budget) charge(now time.Time, cost, limit time.Duration) {
	spent := latest(b.spentUntil, now).Add(cost)
	b.spentUntil = latest(b.spentUntil, schedule.Earliest(spent, now.Add(limit)))
}

// allows reports whether some units of work may be done now. If not, allows books a time in slot, and wakes the peer
// then. The caller passes the same slot again.
func (b *budget) allows(now time.Time, r rate, units int, p *peer, slot *time.Time) bool {
	if free := b.spentUntil.Add(-r.burst); slot.IsZero() && free.After(now) {
		*slot = free
		b.charge(now, time.Duration(units)*r.cost, longestBooking)
	}
	if now.Before(*slot) {
		p.wakeBy(*slot)
		return false
	}
	*slot = time.Time{}
	return true
}

// messageBudget returns the budget for messages to a peer. Absent peers have their own, so that hellos to them never
// delay a message to a present peer.
func (e *Engine) messageBudget(p *peer) *budget {
	if p.isPresent() {
		return &e.messages
	}
	return &e.hellos
}

// enqueue adds messages to the step's work, and charges them to the budget.
func (e *Engine) enqueue(now time.Time, messages ...Message) {
	e.work.Messages = append(e.work.Messages, messages...)
	for _, message := range messages {
		units := 1
		if message.Message.State != nil {
			units += len(message.Message.State.Links) / linksInMessage
		}
		cost := time.Duration(units) * messageRate.cost
		e.messageBudget(e.paths[message.Path].peer).charge(now, cost, longestCharge)
	}
}

// mayRepeat reports whether the budget allows a repeat that is due and takes a given number of messages.
func (e *Engine) mayRepeat(now time.Time, p *peer, slot *time.Time, messages int) bool {
	return e.messageBudget(p).allows(now, messageRate, messages, p, slot)
}

// mayProve reports whether the budget allows a proof that no traffic waits for.
func (e *Engine) mayProve(now time.Time, p *peer, slot *time.Time) bool {
	wasBooked := !slot.IsZero()
	isAllowed := e.proofs.allows(now, proofRate, 1, p, slot)
	if isAllowed && !wasBooked {
		e.proofs.charge(now, proofRate.cost, longestBooking)
	}
	return isAllowed
}
