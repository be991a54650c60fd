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
	// Beyond this rate an unanswered letter is more likely queued than lost, and a repeat would lengthen the queue.
	messageRate = rate{cost: time.Second / 5000, burst: 10 * time.Millisecond}
	// A port that comes up makes thousands of proofs due at once, and their answers would overflow the socket.
	proofRate = rate{cost: time.Second / 3200, burst: 100 * time.Millisecond}
)

const (
	// Work that could not wait delays other work by longestCharge at most, and work that waits by longestBooking.
	longestCharge  = time.Second
	longestBooking = 10 * time.Second
	// A long state counts as one more letter for each of this many links.
	linksInMessage = 10
)

// charge spends some time of the budget, but not beyond a limit from now.
func (b *budget) charge(now time.Time, cost, limit time.Duration) {
	spent := latest(b.spentUntil, now).Add(cost)
	b.spentUntil = latest(b.spentUntil, schedule.Earliest(spent, now.Add(limit)))
}

// allows reports whether some units of work may be done now. If not, it books a slot, and wakes a peer at that time.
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

// messageBudget keeps the hellos to absent peers apart, so that they delay nothing for a peer that is present.
func (e *Engine) messageBudget(p *peer) *budget {
	if p.isPresent() {
		return &e.messages
	}
	return &e.hellos
}

func (e *Engine) enqueue(now time.Time, letters ...Message) {
	e.work.Messages = append(e.work.Messages, letters...)
	for _, letter := range letters {
		units := 1
		if letter.Message.State != nil {
			units += len(letter.Message.State.Links) / linksInMessage
		}
		e.messageBudget(e.paths[letter.Path].peer).charge(now, time.Duration(units)*messageRate.cost, longestCharge)
	}
}

// mayRepeat reports whether the budget allows a repeat that is due, and takes some letters.
func (e *Engine) mayRepeat(now time.Time, p *peer, slot *time.Time, letters int) bool {
	return e.messageBudget(p).allows(now, messageRate, letters, p, slot)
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
