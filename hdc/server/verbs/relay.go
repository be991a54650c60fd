package verbs

import "github.com/nicd/nicd/commands/commit"

// relay sends a program's message to the node at the far end of its queue pair. The caller holds the lock.
func (s *Server) relay(cl *claim, message *payload) {
	if s.owned[cl.local] != cl {
		cl.unsent = message
		s.wantCheck(cl)
		return
	}
	if _, isLink := s.view.FindLink(cl.local.address, cl.remote.address); !isLink {
		return
	}
	s.node.Activity.messages.Add(1)
	place, _ := s.view.Place(cl.remote.address)
	s.node.Send(place.Node, commit.Message{Step: commit.StepRelay, Relay: &commit.Relay{
		From: cl.local.address, FromNumber: cl.local.number, To: cl.remote.address, ToNumber: cl.remote.number,
		Payload: message[:],
	}})
}

// Receive takes a message that another node has relayed. Only the claim that names the sender as its far end gets it.
func (s *Server) Receive(node string, relayed *commit.Relay) {
	if relayed == nil || len(relayed.Payload) != payloadSize {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	cl := s.owned[endpoint{relayed.To, relayed.ToNumber}]
	place, _ := s.view.Place(relayed.From)
	if cl == nil || cl.remote != (endpoint{relayed.From, relayed.FromNumber}) || place.Node != node {
		return
	}
	// A new far end needs a new check. The program may have destroyed its queue pair and kept the claim, and the number
	// may be another user's by now.
	if message := (*payload)(relayed.Payload); message.nonce() != cl.nonce || cl.nonce == 0 {
		cl.unchecked = message
		s.wantCheck(cl)
	} else {
		cl.deliver(message)
	}
}

func (cl *claim) deliver(message *payload) {
	cl.client.node.Activity.messages.Add(1)
	cl.inbound = message
	cl.client.newClaims[cl] = true
	cl.client.filled.Send()
}
