package transport

import (
	"context"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/wire"
)

// A batch of this many letters is worth waking a second core for.
const heavyBatch = 32

// A letter holds all that it takes to seal and send a message, so that any goroutine can.
type letter struct {
	path    cluster.PathID
	outlet  outlet
	nextHop nextHop
	header  wire.Header
	message wire.Message
}

// Tell has the next Post send a message along a path. The message must not change afterwards.
func (t *Transport) Tell(path cluster.PathID, message wire.Message) {
	pair := t.view.Paths[path]
	for _, part := range message.Split() {
		t.letters = append(
			t.letters,
			letter{path, t.outlets[pair.Local], t.nextHop(path), t.sessions[pair.Peer].Next(), part},
		)
	}
}

// Post sends what has been told. It leaves a heavy batch to Carry, unless that is behind.
func (t *Transport) Post() {
	if len(t.letters) >= heavyBatch {
		select {
		case t.batches <- t.letters:
			t.letters = nil
		default:
		}
	}
	t.deliver(t.letters)
	t.letters = t.letters[:0]
}

// Carry helps Post until ctx ends.
func (t *Transport) Carry(ctx context.Context) error {
	for {
		select {
		case batch := <-t.batches:
			t.deliver(batch)
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *Transport) deliver(batch []letter) {
	for _, l := range batch {
		local, remote := t.view.Local(l.path).Address, t.view.Remote(l.path).Address
		payload := t.sealer.Seal(t.view.Peers[t.view.Paths[l.path].Peer].Name, l.header, l.message, 0)
		t.noteResult(l.path, l.outlet, l.outlet.send(t.options.packet(local, remote, payload), l.nextHop))
	}
}
