// Package control is both ends of control.sock: HTTP and JSON over a unix socket.
package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/control/rundir"
)

// Any local user may read, so these limits keep each user from occupying the daemon.
const (
	maxConnections    = 512
	maxWatchers       = 64
	requestsPerSecond = 500
	// A long answer counts as one more request for each linksPerRequest links or switchesPerRequest switches in it.
	linksPerRequest    = 64
	switchesPerRequest = 8
	// A query of every node counts as requestsPerRound requests, and a scrape as requestsPerScrape.
	requestsPerRound  = 10
	requestsPerScrape = 25
	maxHeaderBytes    = 8 << 10
	maxBodyBytes      = 2 << 20
	clientTimeout     = 10 * time.Second
)

// Listen creates the socket.
func Listen(runDir string) (*localsock.Listener, error) {
	limits := localsock.Limits{Connections: maxConnections, PerSecond: requestsPerSecond}
	return localsock.Listen(runDir, rundir.Control, limits)
}

// A Daemon carries out the socket's requests, and checks each caller's rights. A refusal is an *api.Refusal.
type Daemon interface {
	Status(context.Context) (api.Status, error)
	Overview(context.Context) (api.Overview, error)
	Cluster(context.Context) (api.Cluster, error)
	Explain(ctx context.Context, peer string) (api.Explanation, error)
	Leave(context.Context, localsock.Caller, api.LeaveRequest) (api.Left, error)
	Reload(context.Context, localsock.Caller, struct{}) (api.Reloaded, error)
	Profiles(context.Context) ([]api.Profile, error)
	Holds(context.Context) (api.Holds, error)
	History(context.Context) (api.History, error)
	Forget(context.Context, localsock.Caller, api.ForgetRequest) (api.Forgotten, error)
	Switch(context.Context, localsock.Caller, api.SwitchRequest) (api.SwitchResult, error)
	Pause(context.Context, localsock.Caller, api.SwitchOptions) (api.SwitchResult, error)
	Resume(context.Context, localsock.Caller, api.SwitchOptions) (api.SwitchResult, error)
	Resolve(context.Context, localsock.Caller, api.SwitchOptions) ([]api.Resolution, error)
	Command(context.Context, localsock.Caller, api.Command) (api.CommandReply, error)
}

// A Server answers on the control socket.
type Server struct {
	Daemon  Daemon
	Feed    *Feed
	Metrics http.Handler
}

type connKey struct{}

func connOf(r *http.Request) *localsock.Conn { return r.Context().Value(connKey{}).(*localsock.Conn) }

// Serve answers until ctx ends.
func (s Server) Serve(ctx context.Context, listener *localsock.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/status", s.serveStatus)
	routes.HandleFunc("GET /v1/events", s.serveEvents)
	routes.HandleFunc("GET /v1/holds", s.serveHolds)
	routes.HandleFunc("GET /v1/history", s.serveHistory)
	routes.HandleFunc("POST /v1/forget", serveOrder(s.Daemon.Forget))
	routes.HandleFunc("GET /v1/profiles", s.serveProfiles)
	routes.HandleFunc("GET /v1/cluster", s.serveCluster)
	routes.HandleFunc("GET /v1/overview", s.serveOverview)
	routes.HandleFunc("GET /metrics", s.serveMetrics)
	routes.HandleFunc("GET /v1/explain/{peer}", s.serveExplanation)
	routes.HandleFunc("POST /v1/leave", serveOrder(s.Daemon.Leave))
	routes.HandleFunc("POST /v1/reload", serveOrder(s.Daemon.Reload))
	routes.HandleFunc("POST /v1/switch", serveOrder(s.Daemon.Switch))
	routes.HandleFunc("POST /v1/pause", serveOrder(s.Daemon.Pause))
	routes.HandleFunc("POST /v1/resume", serveOrder(s.Daemon.Resume))
	routes.HandleFunc("POST /v1/resolve", serveOrder(s.Daemon.Resolve))
	routes.HandleFunc("POST /v1/commands", serveOrder(s.Daemon.Command))
	server := &http.Server{
		Handler: limitRate(routes),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			conn.(*localsock.Conn).SetIdle(true)
			return context.WithValue(ctx, connKey{}, conn)
		},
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

func limitRate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		connOf(r).SetIdle(false)
		defer connOf(r).SetIdle(true)
		if !connOf(r).Limiter.Allow() {
			reply(w, nil, api.Refusef(api.CodeRateLimit, "too many requests: try again shortly"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// charge counts extra requests against the caller's rate limit.
func charge(r *http.Request, requests int) {
	connOf(r).Limiter.ReserveN(time.Now(), min(requests, requestsPerSecond))
}

// httpStatuses has the refusals that are not 409, Conflict.
var httpStatuses = map[string]int{
	api.CodeBadRequest:  http.StatusBadRequest,
	api.CodeTooLarge:    http.StatusRequestEntityTooLarge,
	api.CodeDenied:      http.StatusForbidden,
	api.CodeRateLimit:   http.StatusTooManyRequests,
	codeTooManyWatchers: http.StatusTooManyRequests,
	api.CodeTimeout:     http.StatusGatewayTimeout,
}

// reply sends body or, if err is not nil, a refusal.
func reply(w http.ResponseWriter, body any, err error) {
	status := http.StatusOK
	if err != nil {
		refusal, ok := errors.AsType[*api.Refusal](err)
		if !ok {
			refusal = api.Refusef(api.CodeRestarted, "%v", err)
		}
		body = refusal
		status = cmp.Or(httpStatuses[refusal.Code], http.StatusConflict)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientTimeout)) // the work may have taken long
	w.Header().Set("Content-Type", "application/json")
	line, _ := json.Marshal(body) // every type of the api can be encoded
	// The answer has a length and is flushed, because after a leave the daemon is about to stop.
	w.Header().Set("Content-Length", strconv.Itoa(len(line)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(line, '\n')) // fails only if the client has gone
	_ = http.NewResponseController(w).Flush()
}
