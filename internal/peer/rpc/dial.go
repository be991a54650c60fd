package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	connectWithin = 1500 * time.Millisecond
	// nextPairAfter is the wait before the next pair of ports is tried. Earlier attempts go on meanwhile.
	nextPairAfter = 50 * time.Millisecond
	// silenceLimit is how long a connection's data may go unacknowledged. The connection is then dropped, so that
	// another port can be tried.
	silenceLimit = 700 * time.Millisecond
)

func limitSilence(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
	return errors.Join(err, controlErr)
}

func (p *peer) dial(ctx context.Context) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	plain, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain, p.identity.configFor(p.name))
	if err = conn.HandshakeContext(ctx); err == nil {
		return conn, nil
	}
	plain.Close()
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errors.New("its host answers, but the daemon does not")
	}
	return nil, err
}

type attempt struct {
	conn net.Conn
	err  error
}

// connect returns the first connection that any pair of ports gives.
func (p *peer) connect(ctx context.Context) (winner net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	started := 0
	view := p.config.Load().view
	node, _ := view.Node(p.name) // a node that has gone has no ports
	for _, remote := range node.Ports {
		for _, local := range view.Self.Ports {
			if _, ok := view.FindPath(local.Address, remote.Address); ok {
				delay := min(time.Duration(started)*nextPairAfter, connectWithin/2)
				p.tasks.Go(func() { attempts <- p.connectAfter(ctx, delay, local.Address, remote.Address) })
				started++
			}
		}
	}
	for range started {
		switch a := <-attempts; {
		case a.err != nil:
			err = cmp.Or(err, a.err)
		case winner == nil:
			winner = a.conn
			cancel()
		default:
			a.conn.Close()
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, cmp.Or(err, fmt.Errorf("no port of %s shares a rail with it", view.Self.Name))
}

func (p *peer) connectAfter(ctx context.Context, delay time.Duration, local, remote netip.Addr) attempt {
	if delay > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
	dialer := net.Dialer{Control: limitSilence, LocalAddr: &net.TCPAddr{IP: local.AsSlice()}}
	to := netip.AddrPortFrom(remote, p.port)
	conn, err := dialer.DialContext(ctx, "tcp", to.String())
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = fmt.Errorf("TCP to %s: %w", to, errno)
	}
	return attempt{conn, err}
}
