package metrics

import (
	"context"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

// Scrapes are limited, because anyone may scrape and the daemon runs at a raised priority.
const (
	scrapesPerSecond = 20
	maxConnections   = 32
	clientTimeout    = 10 * time.Second
	listenAgainAfter = time.Second
)

// Serve answers on a TCP address until ctx ends. An address that is taken or missing must not stop failovers, so Serve
// reports the error once and keeps trying.
func (m *Metrics) Serve(ctx context.Context, address string, report func(error)) error {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", m)
	server := &http.Server{
		Handler:        routes,
		MaxHeaderBytes: 8 << 10,
		ReadTimeout:    clientTimeout,
		WriteTimeout:   clientTimeout,
	}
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

// paced is a listener that accepts at a limited rate, so that a flood of connections waits in the kernel.
type paced struct{ net.Listener }

func (p paced) Accept() (net.Conn, error) {
	time.Sleep(time.Second / scrapesPerSecond)
	return p.Listener.Accept()
}
