package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"
)

const tcpBlockSize = 4096

// A TCPStream is a lock-step exchange of checked blocks over one connection.
type TCPStream struct {
	// Conn is the client's end. Callers may inspect it, but must not read or write.
	Conn *net.TCPConn

	mu      sync.Mutex
	rounds  int
	longest time.Duration
	failure error
}

// StartTCP connects from an unbound socket, as most programs do, and exchanges
// blocks with the given pause between them until the lab is closed.
func (l *Lab) StartTCP(ctx context.Context, from *Node, to *Port, pause time.Duration) (*TCPStream, error) {
	return l.StartTCPFrom(ctx, from, nil, to, pause)
}

// StartTCPFrom is StartTCP for a socket that is bound to a source.
func (l *Lab) StartTCPFrom(
	ctx context.Context, from *Node, source *net.TCPAddr, to *Port, pause time.Duration,
) (*TCPStream, error) {
	var listener *net.TCPListener
	if err := to.Node.Do(func() (err error) {
		// Go's listeners would otherwise offer MPTCP, which could rescue the stream by itself.
		var config net.ListenConfig
		config.SetMultipathTCP(l.Multipath)
		plain, err := config.Listen(ctx, "tcp", ":0") // on every address, for MPTCP's further subflows
		listener, _ = plain.(*net.TCPListener)
		return err
	}); err != nil {
		return nil, err
	}
	l.OnClose(func() { listener.Close() })

	var client *net.TCPConn
	if err := from.Do(func() (err error) {
		var dialer net.Dialer
		if source != nil {
			dialer.LocalAddr = source
		}
		dialer.SetMultipathTCP(l.Multipath)
		target := netip.AddrPortFrom(to.Address, listener.Addr().(*net.TCPAddr).AddrPort().Port())
		conn, err := dialer.DialContext(ctx, "tcp", target.String())
		client, _ = conn.(*net.TCPConn)
		return err
	}); err != nil {
		return nil, err
	}
	server, err := listener.Accept()
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}

	var tasks sync.WaitGroup
	tasks.Go(func() { echoBlocks(server) })
	l.OnClose(func() {
		server.Close()
		tasks.Wait()
	})
	return l.StartTCPOver(client, pause), nil
}

// StartTCPOver is StartTCP for a connection whose far end already echoes what it receives.
func (l *Lab) StartTCPOver(conn *net.TCPConn, pause time.Duration) *TCPStream {
	s := &TCPStream{Conn: conn}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		err := s.exchange(pause)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = err
	})
	l.closers = append(l.closers, func() {
		s.Conn.Close()
		tasks.Wait()
	})
	return s
}

func echoBlocks(conn net.Conn) {
	defer conn.Close()
	block := make([]byte, tcpBlockSize)
	for {
		if _, err := io.ReadFull(conn, block); err != nil {
			return
		}
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

func (s *TCPStream) exchange(pause time.Duration) error {
	random := rand.NewChaCha8([32]byte{})
	block, echo := make([]byte, tcpBlockSize), make([]byte, tcpBlockSize)
	for {
		_, _ = random.Read(block)
		began := time.Now()
		if _, err := s.Conn.Write(block); err != nil {
			return err
		}
		if _, err := io.ReadFull(s.Conn, echo); err != nil {
			return err
		}
		if !bytes.Equal(block, echo) {
			return errors.New("a block came back changed")
		}
		s.mu.Lock()
		s.rounds++
		s.longest = max(s.longest, time.Since(began))
		s.mu.Unlock()
		time.Sleep(pause)
	}
}

// Progress returns how many exchanges are complete, and the error that ended the stream, if one has.
func (s *TCPStream) Progress() (rounds int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rounds, s.failure
}

// Report waits until the stream has made fresh progress, and returns its longest stall since the last report.
func (s *TCPStream) Report(ctx context.Context) (time.Duration, error) {
	// Enough exchanges for a connection to learn a new rto_min.
	const enough = 30
	start, _ := s.Progress()
	waitErr := Await(ctx, func() bool {
		rounds, err := s.Progress()
		return rounds >= start+enough || err != nil
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.failure, waitErr); err != nil {
		return 0, fmt.Errorf("the TCP stream does not get through: %w", err)
	}
	longest := s.longest
	s.longest = 0
	return longest, nil
}
