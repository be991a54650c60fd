// Package mesh carries the agreement's messages between nodes: lines of JSON over TLS,
// by any pair of ports that works. Connections are made when they are needed, and serve both ways.
package rpc

import (
	"context"
	"fmt"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/support/wake"
)

const (
	// backlog is how many messages wait for one peer. Further ones are dropped, and their sender repeats them.
	backlog = 1024
	// outboxSize has room for a leader that writes to every node of a large cluster at once.
	outboxSize = 16 << 10
	// Anyone on a peer's host can ask for a handshake, and the daemon runs at a raised priority.
	handshakesPerSecond = 20
	acceptAgainAfter    = 100 * time.Millisecond
)

// Handlers are called from the mesh's goroutines.
type Handlers struct {
	Received    func(node string, message commit.Message)
	Unreachable func(node, why string)
}

// A Endpoint is one node's listener and connections.
type Endpoint struct {
	port       uint16
	config     atomic.Pointer[Config]
	configured wake.Signal
	listener   net.Listener
	handlers   Handlers
	tasks      sync.WaitGroup
	outbox     chan outgoing
}

// A Config is the nodes that a Mesh talks to, and the keys that it does so under.
type Config struct {
	view     *cluster.View
	keys     []clusterkey.Key
	identity identity
}

// NewConfig derives the node's certificates.
func NewConfig(view *cluster.View, keys []clusterkey.Key) (*Config, error) {
	id, err := newIdentity(view.Self.Name, keys)
	return &Config{view, keys, id}, err
}

type outgoing struct {
	node    string
	message *commit.Message
}

// Open listens, and accepts nothing until Run. Configure must come before that.
func Open(port uint16) (*Endpoint, error) {
	config := net.ListenConfig{Control: limitSilence}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, fmt.Errorf("network.port: %w", err)
	}
	outbox := make(chan outgoing, outboxSize)
	return &Endpoint{port: port, configured: wake.New(), listener: listener, outbox: outbox}, nil
}

// Configure does not block. Connections stay, unless the keys have changed or their node has gone.
func (m *Endpoint) Configure(config *Config) {
	m.config.Store(config)
	m.configured.Send()
}

// Close stops listening.
func (m *Endpoint) Close() { m.listener.Close() }

// Send never blocks. The message may be lost.
func (m *Endpoint) Send(node string, message commit.Message) {
	select {
	case m.outbox <- outgoing{node, &message}:
	default:
	}
}

// Run carries messages until ctx ends.
func (m *Endpoint) Run(ctx context.Context, handlers Handlers) error {
	m.handlers = handlers
	defer m.tasks.Wait()
	defer m.Close()
	accepted := make(chan net.Conn)
	m.tasks.Go(func() { m.accept(ctx, accepted) })

	peers := map[string]*peer{}
	find := func(name string, config *Config) *peer {
		if peers[name] == nil {
			peers[name] = m.newPeer(ctx, name, config)
		}
		return peers[name]
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-m.configured:
			maps.DeleteFunc(peers, func(_ string, p *peer) bool { return p.hangUpIfOutdated() })
		case l := <-m.outbox:
			config := m.config.Load()
			if _, known := config.view.Node(l.node); known {
				find(l.node, config).post(*l.message)
			} else {
				m.handlers.Unreachable(l.node, "it is not in the configuration of "+config.view.Self.Name)
			}
		case conn := <-accepted:
			config := m.config.Load()
			from, known := config.view.FindPeer(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
			if !known || !find(config.view.Peers[from].Name, config).admit(conn) {
				conn.Close()
			}
		}
	}
}

func (m *Endpoint) accept(ctx context.Context, accepted chan<- net.Conn) {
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
