// Package metrics serves the daemon's state to Prometheus. No label names a peer or a link, so the number of series
// does not grow with the cluster.
package metrics

import (
	"cmp"
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

// Metrics counts events, and serves the counts and the daemon's state over HTTP.
type Metrics struct {
	http.Handler
	events, moves, switches *prometheus.CounterVec
	failovers               prometheus.Histogram
}

var switchResults = map[api.EventType]string{
	api.EventSwitched: "done",
	api.EventRefused:  "refused",
	api.EventInDoubt:  "in-doubt",
	api.EventSplit:    "split",
}

// New returns the metrics. dropped has, for each kind of reader, a function that counts the events that it missed.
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
			Name:    "nicd_failover_seconds",
			Help:    "Time from the first sign of a fault to the last link's move.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 14),
		}),
	}
	// Create each series at zero, because rate() misses the first step of a series that starts at 1.
	for _, result := range switchResults {
		m.switches.WithLabelValues(result)
	}
	for _, cause := range []string{api.CodePeerPortDown, api.CodeSilent, api.CodeLossy, api.CodeUnproven} {
		m.moves.WithLabelValues(cause)
	}
	for _, cause := range []api.EventType{api.EventFailback, api.EventFollowed, api.EventMoved, api.EventRecovered} {
		m.moves.WithLabelValues(string(cause))
	}
	for cause := linkstate.PortNoCarrier; cause <= linkstate.PortNotEthernet; cause++ {
		m.moves.WithLabelValues(cause.String())
	}
	for reader, count := range dropped {
		options := prometheus.CounterOpts{
			Name:        "nicd_dropped_events_total",
			Help:        "Events that a slow reader missed.",
			ConstLabels: prometheus.Labels{"reader": reader},
		}
		with.NewCounterFunc(options, func() float64 { return float64(count()) })
	}
	return m
}

// Count counts an event. It does not block.
func (m *Metrics) Count(event api.Event) {
	m.events.WithLabelValues(string(event.Type)).Inc()
	if result, ok := switchResults[event.Type]; ok {
		m.switches.WithLabelValues(result).Inc()
	}
}

// CountMoves counts an event's moves. Call it only if the moves were really made.
func (m *Metrics) CountMoves(event api.Event) {
	if len(event.Moves) == 0 {
		return
	}
	m.moves.WithLabelValues(cmp.Or(event.Code, string(event.Type))).Add(float64(len(event.Moves)))
	if event.Type == api.EventFailure {
		m.failovers.Observe(event.TookMS / 1000)
	}
}
