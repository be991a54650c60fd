package peer

import (
	"context"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A batch of this many letters is worth waking a second core for.
const heavyBatch = 32

// A outgoing holds all that it takes to seal and send a message, so that any goroutine can.
type outgoing struct {
	path     cluster.PathID
	txSocket txSocket
	nextHop  nextHop
	header   wire.Header
	message  wire.Message
}

// Queue has the next Post send a message along a path. The message must not change afterwards.
func (t *Sockets) Queue(path cluster.PathID, message wire.Message) {
	pair := t.view.Paths[path]
	for _, part := range message.Split() {
		t.queued = append(
			t.queued,
			outgoing{path, t.txSockets[pair.Local], t.nextHop(path), t.sessions[pair.Peer].Next(), part},
		)
	}
}

// Flush sends what has been told. It leaves a heavy batch to Carry, unless that is behind.
func (t *Sockets) Flush() {
	if len(t.queued) >= heavyBatch {
		select {
		case t.batches <- t.queued:
			t.queued = nil
		default:
		}
	}
	t.deliver(t.queued)
	t.queued = t.queued[:0]
}

// RunSender helps Post until ctx ends.
func (t *Sockets) RunSender(ctx context.Context) error {
	for {
		select {
		case batch := <-t.batches:
			t.deliver(batch)
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *Sockets) deliver(batch []outgoing) {
	for _, l := range batch {
		local, remote := t.view.Local(l.path).Address, t.view.Remote(l.path).Address
		payload := t.authenticator.Sign(t.view.Peers[t.view.Paths[l.path].Peer].Name, l.header, l.message, 0)
		t.noteResult(l.path, l.txSocket, l.txSocket.send(t.options.packet(local, remote, payload), l.nextHop))
	}
}
