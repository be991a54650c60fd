package rto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// scanInterval spaces the scans, each of which walks the kernel's whole table of TCP sockets.
const scanInterval = 250 * time.Millisecond

// LinkUp has Run tune the connections that are already open between a link's homes, in this network namespace.
// peerAckDelay is the peer's AckDelay, or zero if it gave none. LinkUp does not block, and does nothing while the
// Tuner is off. It must be called again when the peer's AckDelay changes, and when the Tuner has been turned on.
func (t *Tuner) LinkUp(local, remote netip.Addr, peerAckDelay uint8) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.on {
		return
	}
	t.pending[rtoHomes{Local: local.As16(), Remote: remote.As16()}] = peerAckDelay
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Run scans for the connections of the links given to LinkUp, until ctx ends. It passes a failed scan to warn.
func (t *Tuner) Run(ctx context.Context, warn func(error)) {
	// Each link is in two scans. The second finds the connections that were in their handshake during the first.
	var previous map[rtoHomes]uint8
	for {
		if len(previous) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-t.wake:
			}
		}
		attached, fresh := t.takePending()
		links := map[rtoHomes]uint8{}
		maps.Copy(links, previous)
		maps.Copy(links, fresh)
		previous = fresh
		if err := attached.scan(links); err != nil {
			warn(fmt.Errorf("lower the minimum RTO of open connections: %w", err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(scanInterval):
		}
	}
}

func (t *Tuner) takePending() (*programs, map[rtoHomes]uint8) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pending := t.pending
	t.pending = map[rtoHomes]uint8{}
	return t.programs, pending
}

// scan leaves the map of links empty, so that no later scan acts on an AckDelay that no longer holds.
func (p *programs) scan(links map[rtoHomes]uint8) error {
	for batch := range slices.Chunk(slices.Collect(maps.Keys(links)), int(p.ScannedLinks.MaxEntries())) {
		delays := make([]uint8, len(batch))
		for i, homes := range batch {
			delays[i] = links[homes]
		}
		_, updateErr := p.ScannedLinks.BatchUpdate(batch, delays, nil)
		walkErr := p.walkSockets()
		_, deleteErr := p.ScannedLinks.BatchDelete(batch, nil)
		if err := errors.Join(updateErr, walkErr, deleteErr); err != nil {
			return err
		}
	}
	return nil
}

func (p *programs) walkSockets() error {
	sockets, err := p.iterator.Open()
	if err != nil {
		return err
	}
	defer sockets.Close()
	for {
		// The kernel breaks off with EAGAIN after each million sockets.
		if _, err := io.Copy(io.Discard, sockets); !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
}
