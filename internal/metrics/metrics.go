// Package metrics serves the daemon's state to Prometheus. No label names a peer or a link, so the series do not grow with the cluster.
package metrics

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/api"
)

// Anyone may scrape, and the daemon runs at real-time priority.
const (
	scrapesPerSecond = 20
	maxConnections   = 32
	clientTimeout    = 10 * time.Second
	listenAgainAfter = time.Second
)

// Metrics is an http.Handler.
type Metrics struct {
	http.Handler
	events, moves, switches *prometheus.CounterVec
	failovers               prometheus.Histogram
}

var switchResults = map[api.EventType]string{api.EventSwitched: "done", api.EventRefused: "refused", api.EventInDoubt: "in-doubt", api.EventSplit: "split"}

// New takes the counts of dropped events by who missed them.
func New(status func(context.Context) (api.Status, error), dropped map[string]func() int64) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&state{status: status}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counters := func(name, help, label string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &Metrics{
		Handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		events:   counters("nicd_events_total", "Entries of the log.", "event"),
		moves:    counters("nicd_moves_total", "Changes of a link's path.", "cause"),
		switches: counters("nicd_switches_total", "Planned switches that this node led or voted on.", "result"),
		failovers: with.NewHistogram(prometheus.HistogramOpts{
			Name: "nicd_failover_seconds", Help: "Time from the first sign of a fault to the last link's move.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 14),
		}),
	}
	// A series that is born at 1 hides that step from rate().
	for _, result := range switchResults {
		m.switches.WithLabelValues(result)
	}
	for _, cause := range []string{"no-carrier", api.CodePeerPortDown, api.CodeSilent, api.CodeLossy, string(api.EventFailback), string(api.EventMoved)} {
		m.moves.WithLabelValues(cause)
	}
	for reader, count := range dropped {
		options := prometheus.CounterOpts{Name: "nicd_dropped_events_total", Help: "Events that a slow reader missed.", ConstLabels: prometheus.Labels{"reader": reader}}
		with.NewCounterFunc(options, func() float64 { return float64(count()) })
	}
	return m
}

// Count takes every event, and does not block.
func (m *Metrics) Count(event api.Event) {
	m.events.WithLabelValues(string(event.Type)).Inc()
	if result, ok := switchResults[event.Type]; ok {
		m.switches.WithLabelValues(result).Inc()
	}
	if len(event.Moves) == 0 {
		return
	}
	m.moves.WithLabelValues(cmp.Or(event.Code, string(event.Type))).Add(float64(len(event.Moves)))
	if event.Type == api.EventFailure {
		m.failovers.Observe(event.TookMS / 1000)
	}
}

// Serve answers on a TCP address until ctx ends. One that is taken or missing must not stop failovers, so it is reported once and tried again.
func (m *Metrics) Serve(ctx context.Context, address string, report func(error)) error {
	limiter, routes := rate.NewLimiter(scrapesPerSecond, scrapesPerSecond), http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if limiter.Allow() {
			m.ServeHTTP(w, r)
		} else {
			http.Error(w, "too many requests", http.StatusTooManyRequests)
		}
	})
	server := &http.Server{Handler: routes, MaxHeaderBytes: 8 << 10, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout}
	server.SetKeepAlivesEnabled(false) // so that pacing the connections paces all requests
	defer context.AfterFunc(ctx, func() { server.Close() })()
	for reported := false; ; reported = true {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			err = server.Serve(paced{netutil.LimitListener(listener, maxConnections)})
		}
		if !reported && ctx.Err() == nil {
			report(err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(listenAgainAfter):
		}
	}
}

// paced leaves a flood of connections waiting in the kernel.
type paced struct{ net.Listener }

func (p paced) Accept() (net.Conn, error) {
	time.Sleep(5 * time.Millisecond)
	return p.Listener.Accept()
}
