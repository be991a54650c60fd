package control

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
)

type idleDaemon struct{ Daemon }

func (idleDaemon) Status(context.Context) (api.Status, error) { return api.Status{Node: "a"}, nil }

func serve(t *testing.T, feed *Feed) *Client {
	t.Helper()
	dir := t.TempDir()
	listener, err := Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	server := Server{Feed: feed, Daemon: idleDaemon{}}
	go func() { ended <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return NewClient(dir)
}

func TestSlowWatcher(t *testing.T) {
	const published = 5000
	var feed Feed
	received, missed := 0, 0
	err := serve(t, &feed).Events(t.Context(), func(event api.Event) error {
		switch event.Type {
		case api.EventSnapshot:
			// Publish far more than the socket and the backlog hold, while this reader is not reading.
			for range published {
				feed.Publish(api.Event{Type: api.EventFailure, Message: strings.Repeat("x", 4096)})
			}
		case api.EventMissed:
			missed += event.Missed
		default:
			received++
		}
		if received+missed == published {
			return io.EOF
		}
		return nil
	})
	if !errors.Is(err, io.EOF) || missed == 0 {
		t.Errorf("received %d and was told of %d more: %v", received, missed, err)
	}
}

func TestWatcherLimit(t *testing.T) {
	var feed Feed
	for range maxWatchers {
		feed.subscribe(uint32(os.Getuid()))
	}
	err := serve(t, &feed).Events(t.Context(), func(api.Event) error { return io.EOF })
	if err == nil || !strings.Contains(err.Error(), "watching already") {
		t.Errorf("got %v", err)
	}
}
