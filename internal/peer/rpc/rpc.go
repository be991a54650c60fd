// Package rpc carries the messages of the two-phase commit between nodes: lines of JSON over TLS, by any pair of ports
// that works. A connection is made when it is needed, and carries messages both ways.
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
	// handshakesPerSecond limits each peer. Anyone on a peer's host can ask for a handshake, and the daemon runs at a
	// raised priority.
	handshakesPerSecond = 20
	acceptAgainAfter    = 100 * time.Millisecond
)

// Handlers are called from the Endpoint's goroutines.
type Handlers struct {
	Received    func(node string, message commit.Message)
	Unreachable func(node, why string)
}

// An Endpoint is one node's listener and connections.
type Endpoint struct {
	port       uint16
	config     atomic.Pointer[Config]
	configured wake.Signal
	listener   net.Listener
	handlers   Handlers
	tasks      sync.WaitGroup
	outbox     chan outgoing
}

// A Config is the nodes that an Endpoint talks to, and the keys that it uses.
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

// Open listens, but accepts nothing until Run. Call Configure before Run.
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

// Configure sets the nodes and keys, and does not block. A connection stays, unless the keys have changed or its node
// has gone.
func (e *Endpoint) Configure(config *Config) {
	e.config.Store(config)
	e.configured.Send()
}

// Close stops listening.
func (e *Endpoint) Close() { e.listener.Close() }

// Send queues a message for a node, and never blocks. The message may be lost.
func (e *Endpoint) Send(node string, message commit.Message) {
	if !hasRoom(message, len(e.outbox), outboxSize) {
		return
	}
	select {
	case e.outbox <- outgoing{node, &message}:
	default:
	}
}

// hasRoom keeps half of a queue from relayed messages, so that no program can crowd out a switch.
func hasRoom(message commit.Message, queued, size int) bool {
	if message.Step == commit.StepRelay {
		size /= 2
	}
	return queued < size
}

// Run carries messages until ctx ends.
func (e *Endpoint) Run(ctx context.Context, handlers Handlers) error {
	e.handlers = handlers
	defer e.tasks.Wait()
	defer e.Close()
	accepted := make(chan net.Conn)
	e.tasks.Go(func() { e.accept(ctx, accepted) })

	peers := map[string]*peer{}
	find := func(name string, config *Config) *peer {
		if peers[name] == nil {
			peers[name] = e.newPeer(ctx, name, config)
		}
		return peers[name]
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-e.configured:
			maps.DeleteFunc(peers, func(_ string, p *peer) bool { return p.hangUpIfOutdated() })
		case out := <-e.outbox:
			config := e.config.Load()
			if _, known := config.view.Node(out.node); known {
				find(out.node, config).enqueue(*out.message)
			} else {
				e.handlers.Unreachable(out.node, "it is not in the configuration of "+config.view.Self.Name)
			}
		case conn := <-accepted:
			config := e.config.Load()
			from, known := config.view.FindPeer(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
			if !known || !find(config.view.Peers[from].Name, config).admit(conn) {
				conn.Close()
			}
		}
	}
}

func (e *Endpoint) accept(ctx context.Context, accepted chan<- net.Conn) {
	for ctx.Err() == nil {
		conn, err := e.listener.Accept()
		if err != nil { // such as a lack of descriptors, which must not stop failovers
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
