// Package control is both ends of control.sock: HTTP and JSON over a unix socket.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/api"
)

// Any local user may read, so the limits keep one of them from occupying the daemon.
const (
	maxConnections    = 512
	maxWatchers       = 64
	requestsPerSecond = 500
	// A status counts as one more request for each of this many links in it.
	linksPerRequest = 64
	maxHeaderBytes  = 8 << 10
	clientTimeout   = 10 * time.Second
)

func socketPath(runDir string) (string, error) {
	path := filepath.Join(runDir, "control.sock")
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return "", fmt.Errorf("%s is longer than the %d bytes that a socket's path may have", path, limit)
	}
	return path, nil
}

// Listen creates the socket, replacing one that a dead daemon left.
func Listen(runDir string) (net.Listener, error) {
	path, err := socketPath(runDir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return nil, err
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
		return nil, fmt.Errorf("another nicd is using %s: give each daemon its own --run-dir", runDir)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// A Server answers on the control socket.
type Server struct {
	Status func(context.Context) (api.Status, error)
	Feed   *Feed

	limiter *rate.Limiter
}

// Serve answers until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	s.limiter = rate.NewLimiter(requestsPerSecond, requestsPerSecond)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/status", s.serveStatus)
	routes.HandleFunc("GET /v1/events", s.serveEvents)
	server := &http.Server{
		Handler:           s.limitRate(routes),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: clientTimeout,
		WriteTimeout:      clientTimeout,
		IdleTimeout:       clientTimeout,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("control socket: %w", err)
	}
	return nil
}

func (s Server) limitRate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.limiter.Allow() {
			refuse(w, http.StatusTooManyRequests, "rate-limit", "too many requests: try again shortly")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refusal is the body of every error that nicd's own handlers give.
type refusal struct {
	Code    string `json:"code"`
	Message string `json:"error"`
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	reply(w, status, refusal{code, message})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

func (s Server) status(ctx context.Context) (api.Status, error) {
	status, err := s.Status(ctx)
	s.limiter.ReserveN(time.Now(), min(len(status.Links)/linksPerRequest, requestsPerSecond))
	return status, err
}

func (s Server) serveStatus(w http.ResponseWriter, r *http.Request) {
	if status, err := s.status(r.Context()); err == nil {
		reply(w, http.StatusOK, status)
	}
}

func (s Server) serveEvents(w http.ResponseWriter, r *http.Request) {
	// Subscribing before the snapshot may repeat a change, but cannot miss one.
	reader := s.Feed.subscribe()
	if reader == nil {
		refuse(w, http.StatusTooManyRequests, "too-many-watchers", fmt.Sprintf("%d clients are watching already", maxWatchers))
		return
	}
	defer s.Feed.unsubscribe(reader)
	status, err := s.status(r.Context())
	if err != nil {
		return
	}

	w.Header().Set("Content-Type", "application/x-ndjson")
	stream := http.NewResponseController(w)
	_ = stream.SetWriteDeadline(time.Time{}) // a watcher may pause for as long as it likes
	event := api.Event{Time: time.Now(), Type: api.EventSnapshot, Message: status.Summary(), Status: &status}
	for json.NewEncoder(w).Encode(event) == nil && stream.Flush() == nil {
		if missed := s.Feed.takeMissed(reader); missed > 0 {
			event = api.Event{Time: time.Now(), Type: api.EventMissed, Missed: missed, Message: fmt.Sprintf("too slow: missed %d events", missed)}
			continue
		}
		select {
		case event = <-reader.events:
		case <-r.Context().Done():
			return
		}
	}
}
