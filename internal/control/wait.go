package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// ErrUnknownPeer marks a name that is not among the daemon's peers.
var ErrUnknownPeer = errors.New("not a peer of this node")

// Wait returns once every link to the named peers, or to all peers if none is named, is up and has a proven backup.
// With no name, it also waits for the protection toward hosts without nicd, if that is configured.
//
// Wait also waits for the daemon to start, and to write the links' fallback routes. When ctx ends, the error wraps
// ctx's error and says what was missing.
func (c *Client) Wait(ctx context.Context, peers []string) (api.Status, error) {
	missing := errors.New("the daemon does not answer")
	for {
		status, err := c.Status(ctx)
		if err == nil {
			err = cmp.Or(checkPeersKnown(status, peers), checkProtected(status, peers))
		}
		if err == nil || errors.Is(err, ErrUnknownPeer) {
			return status, err
		}
		if ctx.Err() == nil {
			missing = err
		}
		// In a large cluster a status is costly, so ask less often.
		select {
		case <-time.After(10*time.Millisecond + time.Duration(len(status.Links))*50*time.Microsecond):
		case <-ctx.Done():
			return status, waitError{ctx.Err(), missing}
		}
	}
}

type waitError struct{ ended, missing error }

func (e waitError) Error() string { return "gave up waiting: " + e.missing.Error() }
func (e waitError) Unwrap() error { return e.ended }

// checkPeersKnown fails for a name that is not a peer's. If the node learns its peers from etcd, the error is not
// ErrUnknownPeer, since the peer may yet join.
func checkPeersKnown(status api.Status, names []string) error {
	learns := status.Etcd != nil && status.Etcd.LearnsPeers
	for _, name := range names {
		isNamed := func(p api.Peer) bool { return p.Name == name }
		known := name == status.Node || slices.ContainsFunc(status.Peers, isNamed)
		switch {
		case !known && learns:
			return fmt.Errorf("%q has not joined", name)
		case !known:
			return fmt.Errorf("%q is %w", name, ErrUnknownPeer)
		}
	}
	if learns && len(status.Peers) == 0 {
		return errors.New("no peer has joined")
	}
	return nil
}

func checkProtected(status api.Status, names []string) error {
	reasons := map[string]string{}
	for _, peer := range status.Peers {
		reasons[peer.Name] = cmp.Or(peer.Reason, "no port shares a rail with it, or gets an answer")
	}
	for _, link := range status.Links {
		delete(reasons, link.Peer)
	}
	for _, link := range slices.Backward(status.Links) {
		if !link.Protected {
			reasons[link.Peer] = link.Reason
		}
	}

	var missing []string
	for _, peer := range status.Peers {
		if reason, ok := reasons[peer.Name]; ok && (len(names) == 0 || slices.Contains(names, peer.Name)) {
			missing = append(missing, fmt.Sprintf("%s (%s)", peer.Name, reason))
		}
	}
	if reason := status.Outside.Unprotected(); reason != "" && len(names) == 0 {
		missing = append(missing, fmt.Sprintf("hosts without nicd (%s)", reason))
	}
	if len(missing) > 0 {
		return fmt.Errorf("not protected: %s", text.List(missing))
	}
	if status.RoutesError != "" {
		return fmt.Errorf("the daemon cannot write the fallback routes: %s", status.RoutesError)
	}
	if status.RoutesPending {
		return errors.New("the daemon has not yet written the fallback routes")
	}
	return nil
}
