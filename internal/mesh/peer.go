package mesh

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/cluster"
)

const (
	maxMessageSize = 64 << 20
	closeIdleAfter = time.Minute
	writeWithin    = 10 * time.Second
)

type peer struct {
	*Mesh
	node       cluster.Node
	handshakes *rate.Limiter

	mu      sync.Mutex // guards the rest
	queue   []agreement.Message
	writing bool
	conn    *tls.Conn // the newest, or nil
}

// post has a goroutine write to the peer for as long as there is something to write.
func (p *peer) post(ctx context.Context, message agreement.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) < backlog {
		p.queue = append(p.queue, message)
	}
	if !p.writing {
		p.writing = true
		p.tasks.Go(func() {
			for p.writeQueue(ctx) {
			}
		})
	}
}

func (p *peer) writeQueue(ctx context.Context) (more bool) {
	p.mu.Lock()
	queue, conn := p.queue, p.conn
	p.queue, p.writing = nil, queue != nil
	p.mu.Unlock()
	if queue == nil {
		return false
	}
	if conn != nil && write(conn, queue) == nil {
		return true
	}
	conn, err := p.dial(ctx)
	if err != nil {
		p.handlers.Unreachable(p.node.Name, "cannot reach its nicd: "+err.Error())
		return true
	}
	p.adopt(conn)
	p.tasks.Go(func() { p.read(ctx, conn) })
	_ = write(conn, queue) // the sender repeats what is lost
	return true
}

func write(conn *tls.Conn, messages []agreement.Message) error {
	err := conn.SetWriteDeadline(time.Now().Add(writeWithin))
	for lines := json.NewEncoder(conn); err == nil && len(messages) > 0; messages = messages[1:] {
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

func (p *peer) welcome(ctx context.Context, conn *tls.Conn) {
	bounded, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	if conn.HandshakeContext(bounded) != nil {
		conn.Close() // the caller reports why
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
		p.handlers.Received(p.node.Name, message)
	}
	conn.NetConn().Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn == conn {
		p.conn = nil
	}
}

func parse(line []byte) (message agreement.Message, err error) {
	if err = json.Unmarshal(line, &message); err == nil && !message.Valid() {
		err = errors.New("incomplete message")
	}
	return message, err
}
