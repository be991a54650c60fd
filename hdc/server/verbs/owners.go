package verbs

import (
	"context"
	"time"

	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

const (
	// leastCheckInterval separates two rounds of checks. A slow round also earns a pause as long as itself, because the
	// kernel asks the device about every queue pair.
	leastCheckInterval = 10 * time.Millisecond
	// failedCheckInterval takes its place after a round in which a listing failed.
	failedCheckInterval = 200 * time.Millisecond
)

// A check asks whether a claim's process owns its queue pair.
type check struct {
	claim *claim
	port  linkstate.RDMA
	// message is the far end's message that waits for this check, or nil.
	message *payload
}

// wantCheck puts a claim in the next round of checks. The caller holds the lock.
func (s *Server) wantCheck(cl *claim) {
	s.unchecked[cl] = true
	s.checkDue.Send()
}

func (s *Server) checkOwners(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.checkDue:
		}
		began, interval := time.Now(), leastCheckInterval
		if !s.runChecks(s.takeChecks()) {
			interval = failedCheckInterval
		}
		wake.Sleep(ctx, max(time.Since(began), interval))
	}
}

func (s *Server) takeChecks() (checks []check) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for cl := range s.unchecked {
		if port := cl.client.ports[cl.local.address]; port.State != linkstate.NoRDMA {
			checks = append(checks, check{cl, port, cl.unchecked})
		}
		cl.unchecked = nil
	}
	clear(s.unchecked)
	return checks
}

// runChecks lists each port's queue pairs once, and reports whether every listing worked.
func (s *Server) runChecks(checks []check) (worked bool) {
	type portName struct {
		device string
		number int
	}
	listings := map[portName]map[uint32]rdma.Owner{}
	worked = true
	for _, c := range checks {
		name := portName{c.port.Device, c.port.Port}
		if _, asked := listings[name]; !asked {
			listings[name], _ = s.node.Owners(c.port)
		}
		if listings[name] == nil {
			s.checkAgain(c.claim)
			worked = false
			continue
		}
		owner := listings[name][c.claim.local.number]
		for _, changed := range s.settle(c, c.claim.client.is(owner)) {
			changed.client.tellManager(changed.id)
		}
	}
	return worked
}

// checkAgain repeats a check that could not be made. Nothing else would ask for it: a queue pair that was paired under
// an earlier daemon sends no message.
func (s *Server) checkAgain(cl *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !cl.isReleased() {
		s.wantCheck(cl)
	}
}

// is reports whether a program is a queue pair's owner. The user must match too, because a socket can outlive the
// process that connected it, whose id then goes to another. A program that connected as root may have changed its user.
func (c *client) is(owner rdma.Owner) bool {
	return owner.PID != 0 && owner.PID == c.caller.PID && (owner.UID == c.caller.UID || c.caller.UID == 0)
}

// settle applies the result of a check, and returns the claims whose standing has changed.
func (s *Server) settle(c check, isOwner bool) (changed []*claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cl, before := c.claim, s.owned[c.claim.local]
	if cl.isReleased() {
		return nil
	}
	if !isOwner {
		if before != cl {
			return nil
		}
		delete(s.owned, cl.local)
		return []*claim{cl}
	}
	s.owned[cl.local] = cl
	if cl.unsent != nil {
		s.relay(cl, cl.unsent)
		cl.unsent = nil
	}
	if c.message != nil {
		cl.nonce = c.message.nonce()
		cl.deliver(c.message)
	}
	switch before {
	case cl:
		return nil
	case nil:
		return []*claim{cl}
	default:
		return []*claim{before, cl}
	}
}
