package rpc

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

const (
	maxMessageSize = 64 << 20
	closeIdleAfter = time.Minute
	writeWithin    = 10 * time.Second
)

type peer struct {
	*Endpoint
	name string
	// keys and identity are those that the connections use.
	keys       []clusterkey.Key
	identity   identity
	handshakes *rate.Limiter
	// start runs a task until the Endpoint stops or hangUp is called.
	start  func(task func(context.Context))
	hangUp func()

	mu      sync.Mutex // guards the rest
	queue   []commit.Message
	writing bool
	conn    *tls.Conn // the newest, or nil
}

func (e *Endpoint) newPeer(ctx context.Context, name string, config *Config) *peer {
	ctx, cancel := context.WithCancel(ctx)
	return &peer{
		Endpoint:   e,
		name:       name,
		keys:       config.keys,
		identity:   config.identity,
		handshakes: rate.NewLimiter(handshakesPerSecond, handshakesPerSecond),
		start:      func(task func(context.Context)) { e.tasks.Go(func() { task(ctx) }) },
		hangUp:     cancel,
	}
}

func (p *peer) hangUpIfOutdated() bool {
	config := p.config.Load()
	if _, known := config.view.Node(p.name); known && reflect.DeepEqual(config.keys, p.keys) {
		return false
	}
	p.hangUp()
	return true
}

// admit starts the handshake on an incoming connection. It reports false if the peer asks for too many handshakes.
func (p *peer) admit(conn net.Conn) bool {
	if !p.handshakes.Allow() {
		return false
	}
	p.start(func(ctx context.Context) { p.acceptTLS(ctx, tls.Server(conn, p.identity.configFor(p.name))) })
	return true
}

// enqueue queues a message, and starts a goroutine that writes to the peer until the queue is empty.
func (p *peer) enqueue(message commit.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hasRoom(message, len(p.queue), backlog) {
		p.queue = append(p.queue, message)
	}
	if !p.writing {
		p.writing = true
		p.start(func(ctx context.Context) {
			for p.writeQueue(ctx) {
			}
		})
	}
}

func (p *peer) writeQueue(ctx context.Context) (more bool) {
	p.mu.Lock()
	queue, conn := p.queue, p.conn
	p.queue = nil
	p.writing = queue != nil
	p.mu.Unlock()
	if queue == nil {
		return false
	}
	if conn != nil && write(conn, queue) == nil {
		return true
	}
	conn, err := p.dial(ctx)
	if err != nil {
		if ctx.Err() == nil {
			p.handlers.Unreachable(p.name, "cannot reach its nicd: "+err.Error())
		}
		return true
	}
	p.adopt(conn)
	p.tasks.Go(func() { p.read(ctx, conn) })
	_ = write(conn, queue) // the sender repeats what is lost
	return true
}

func write(conn *tls.Conn, messages []commit.Message) error {
	err := conn.SetWriteDeadline(time.Now().Add(writeWithin))
	lines := json.NewEncoder(conn)
	for ; err == nil && len(messages) > 0; messages = messages[1:] {
		err = lines.Encode(messages[0])
	}
	if err != nil {
		conn.NetConn().Close()
	}
	return err
}

func (p *peer) adopt(conn *tls.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conn = conn
}

func (p *peer) acceptTLS(ctx context.Context, conn *tls.Conn) {
	bounded, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	if conn.HandshakeContext(bounded) != nil {
		conn.Close() // the peer that dialled reports the cause
		return
	}
	p.adopt(conn)
	p.read(ctx, conn)
}

func (p *peer) read(ctx context.Context, conn *tls.Conn) {
	defer context.AfterFunc(ctx, func() { conn.NetConn().Close() })()
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxMessageSize)
	for conn.SetReadDeadline(time.Now().Add(closeIdleAfter)) == nil && lines.Scan() {
		message, err := parse(lines.Bytes())
		if err != nil {
			break
		}
		p.handlers.Received(p.name, message)
	}
	conn.NetConn().Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn == conn {
		p.conn = nil
	}
}

func parse(line []byte) (message commit.Message, err error) {
	if err = json.Unmarshal(line, &message); err == nil && !message.Valid() {
		err = errors.New("incomplete message")
	}
	return message, err
}
