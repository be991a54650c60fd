package hosts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// resendInterval is the time between the tries of a datagram that has no echo yet.
const resendInterval = 25 * time.Millisecond

func (s *Service) dial(ctx context.Context, protocol string) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: s.Client.control(s.To.Addr().Is4()), KeepAlive: -1}
	dialer.SetMultipathTCP(false)
	if local := netip.AddrPortFrom(s.Client.Address, 0); local.IsValid() {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
		if protocol == "tcp" {
			dialer.LocalAddr = net.TCPAddrFromAddrPort(local)
		}
	}
	err = s.Client.In.Do(func() (err error) {
		conn, err = dialer.DialContext(ctx, s.network(protocol), s.To.String())
		return err
	})
	return conn, err
}

// DialUDP opens a client's socket, which the caller closes.
func (s *Service) DialUDP(ctx context.Context) (*net.UDPConn, error) {
	conn, err := s.dial(ctx, "udp")
	if err != nil {
		return nil, err
	}
	if err := connectAgain(conn.(*net.UDPConn)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn.(*net.UDPConn), nil
}

// connectAgain has the kernel look the route up with the source that it has just picked. IPv6 would otherwise do so
// at the next change of any route, and under a source rule the socket's way would depend on when that comes.
func connectAgain(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return withDescriptor(raw, func(fd int) error {
		peer, err := unix.Getpeername(fd)
		if err != nil {
			return err
		}
		return unix.Connect(fd, peer)
	})
}

// NewRequest returns at least eight bytes that differ from every other request's.
func (s *Service) NewRequest(size int) []byte {
	request := randomBytes(max(size, tokenSize))
	binary.BigEndian.PutUint64(request, s.lastToken.Add(1))
	return request
}

func randomBytes(size int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], rand.Uint64())
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// Probe sends a datagram from a new socket, and repeats it until its echo is back or ctx ends.
// Even with an error, the outcome says whether the request arrived.
func (s *Service) Probe(ctx context.Context, size int) (Outcome, error) {
	conn, err := s.DialUDP(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer conn.Close()
	request := s.NewRequest(size)
	for {
		next := time.Now().Add(resendInterval)
		reply, err := tryDatagram(conn, request, next)
		if err == nil || lab.Pause(ctx, time.Until(next)) != nil || ctx.Err() != nil {
			return Outcome{s.arrivalOf(request), reply}, err
		}
	}
}

func tryDatagram(conn *net.UDPConn, request []byte, deadline time.Time) (Arrival, error) {
	if _, err := conn.Write(request); err != nil {
		return Arrival{}, err
	}
	if err := conn.SetReadDeadline(deadline); err != nil {
		return Arrival{}, err
	}
	echo := make([]byte, len(request)+1)
	messages := make([]byte, 256)
	size, messagesSize, _, from, err := conn.ReadMsgUDPAddrPort(echo, messages)
	if err != nil {
		return Arrival{}, err
	}
	if !bytes.Equal(echo[:size], request) {
		return Arrival{}, errors.New("a datagram came back changed")
	}
	arrival, _ := readArrival(conn, from.Addr().Unmap(), messages[:messagesSize])
	return arrival, nil
}

// StartDatagrams sends datagrams from one socket until the lab is closed, and ignores their fate.
// The server's Arrivals then cover the moments between probes too.
func (s *Service) StartDatagrams(interval time.Duration) error {
	conn, err := s.DialUDP(s.closed)
	if err != nil {
		return err
	}
	s.closeWithLab(conn)
	s.tasks.Go(func() {
		for lab.Pause(s.closed, interval) == nil {
			_, _ = conn.Write(s.NewRequest(tokenSize))
		}
	})
	return nil
}

// A Connection is the client's end of a TCP connection. It is closed with the lab.
type Connection struct {
	*net.TCPConn
	// Arrival is how the server saw the handshake.
	Arrival Arrival

	// unanswered is what Send has written, and Exchange has yet to read back.
	unanswered []byte
}

// Connect opens a connection, and waits until the server has answered on it.
func (s *Service) Connect(ctx context.Context) (*Connection, error) {
	conn, err := s.dial(ctx, "tcp")
	if err != nil {
		return nil, err
	}
	s.closeWithLab(conn)
	c := &Connection{TCPConn: conn.(*net.TCPConn)}
	request := s.NewRequest(tokenSize)
	if err := c.exchange(ctx, request); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	c.Arrival = s.arrivalOf(request)
	return c, nil
}

// Send writes a few bytes and does not wait for their echo, so that the connection is busy during a fault.
func (c *Connection) Send() error {
	data := randomBytes(100)
	c.unanswered = append(c.unanswered, data...)
	_, err := c.Write(data)
	return err
}

// Exchange sends random bytes, and checks their echo. After an error the connection is of no more use.
func (c *Connection) Exchange(ctx context.Context, size int) error {
	return c.exchange(ctx, randomBytes(size))
}

func (c *Connection) exchange(ctx context.Context, data []byte) error {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	defer stop()
	written := make(chan error)
	go func() {
		_, err := c.Write(data)
		written <- err
	}()
	want := slices.Concat(c.unanswered, data)
	c.unanswered = nil
	echo := make([]byte, len(want))
	size, err := io.ReadFull(c, echo)
	if err := errors.Join(err, <-written); err != nil {
		return fmt.Errorf("after %d of %d bytes: %w", size, len(want), cmp.Or(ctx.Err(), err))
	}
	if !bytes.Equal(echo, want) {
		return errors.New("the stream came back changed")
	}
	return nil
}
