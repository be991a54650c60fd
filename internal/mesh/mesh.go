// Package mesh carries the agreement's messages between nodes: lines of JSON over TLS,
// by any pair of ports that works. Connections are made when they are needed, and serve both ways.
package mesh

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/clusterkey"
)

const (
	// backlog is how many messages wait for one peer. Further ones are dropped, and their sender repeats them.
	backlog = 1024
	// Anyone on a peer's host can ask for a handshake, and the daemon runs at real-time priority.
	handshakesPerSecond = 20
	acceptAgainAfter    = 100 * time.Millisecond
)

// Handlers are called from the mesh's goroutines.
type Handlers struct {
	Received    func(node string, message agreement.Message)
	Unreachable func(node, why string)
}

// A Mesh is one node's listener and connections.
type Mesh struct {
	view     *cluster.View
	port     uint16
	identity identity
	listener net.Listener
	handlers Handlers
	tasks    sync.WaitGroup
	letters  chan letter
}

type letter struct {
	node    string
	message agreement.Message
}

// Open listens, and accepts nothing until Run.
func Open(view *cluster.View, port uint16, keys []clusterkey.Key) (*Mesh, error) {
	id, err := newIdentity(view.Self.Name, keys)
	if err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: limitSilence}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, fmt.Errorf("network.port: %w", err)
	}
	// A leader writes to every node at once.
	return &Mesh{view: view, port: port, identity: id, listener: listener, letters: make(chan letter, backlog+4*len(view.Peers))}, nil
}

// Close stops listening.
func (m *Mesh) Close() { m.listener.Close() }

// Send never blocks. The message may be lost.
func (m *Mesh) Send(node string, message agreement.Message) {
	select {
	case m.letters <- letter{node, message}:
	default:
	}
}

// Run carries messages until ctx ends.
func (m *Mesh) Run(ctx context.Context, handlers Handlers) error {
	m.handlers = handlers
	defer m.tasks.Wait()
	defer m.Close()
	accepted := make(chan net.Conn)
	m.tasks.Go(func() { m.accept(ctx, accepted) })

	peers := map[string]*peer{}
	find := func(node cluster.Node) *peer {
		if peers[node.Name] == nil {
			peers[node.Name] = &peer{Mesh: m, node: node, handshakes: rate.NewLimiter(handshakesPerSecond, handshakesPerSecond)}
		}
		return peers[node.Name]
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case l := <-m.letters:
			if node, known := m.view.Node(l.node); known {
				find(node).post(ctx, l.message)
			} else {
				m.handlers.Unreachable(l.node, "it is not in the configuration of "+m.view.Self.Name)
			}
		case conn := <-accepted:
			from, known := m.view.FindPeer(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
			if !known || !find(m.view.Peers[from]).handshakes.Allow() {
				conn.Close()
				continue
			}
			p := find(m.view.Peers[from])
			m.tasks.Go(func() { p.welcome(ctx, tls.Server(conn, m.identity.configFor(p.node.Name))) })
		}
	}
}

func (m *Mesh) accept(ctx context.Context, accepted chan<- net.Conn) {
	for ctx.Err() == nil {
		conn, err := m.listener.Accept()
		if err != nil { // out of descriptors, perhaps, which must not stop failovers
			select {
			case <-ctx.Done():
			case <-time.After(acceptAgainAfter):
			}
			continue
		}
		select {
		case accepted <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}
}
