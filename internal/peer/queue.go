package peer

import (
	"context"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
)

// heavyBatch is the least number of messages that is worth waking a second core for.
const heavyBatch = 32

// An outgoing holds all that is needed to sign and send a message, so that any goroutine can send it.
type outgoing struct {
	path     cluster.PathID
	txSocket txSocket
	nextHop  nextHop
	header   wire.Header
	message  wire.Message
}

// Queue has the next Flush send a message along a path. The message must not change afterwards.
func (s *Sockets) Queue(path cluster.PathID, message wire.Message) {
	pair := s.view.Paths[path]
	for _, part := range message.Split() {
		out := outgoing{path, s.txSockets[pair.Local], s.nextHop(path), s.sessions[pair.Peer].Next(), part}
		s.queued = append(s.queued, out)
	}
}

// Flush sends the queued messages. It hands a heavy batch to RunSender, unless RunSender is behind.
func (s *Sockets) Flush() {
	if len(s.queued) >= heavyBatch {
		select {
		case s.batches <- s.queued:
			s.queued = nil
		default:
		}
	}
	s.deliver(s.queued)
	s.queued = s.queued[:0]
}

// RunSender sends the batches that Flush hands over, until ctx ends.
func (s *Sockets) RunSender(ctx context.Context) error {
	for {
		select {
		case batch := <-s.batches:
			s.deliver(batch)
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Sockets) deliver(batch []outgoing) {
	for _, out := range batch {
		peer := s.view.Peers[s.view.Paths[out.path].Peer].Name
		payload := s.authenticator.Sign(peer, out.header, out.message, 0)
		s.noteResult(out.path, out.txSocket, out.txSocket.send(s.packetFor(out.path, payload), out.nextHop))
	}
}
