package hosts

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"sync/atomic"

	"github.com/nicd/nicd/internal/lab"
)

// tokenSize is the size of the number that starts every datagram and connection. The server records arrivals by it.
const tokenSize = 8

// A Service is a flow whose server runs. The server echoes all that it receives.
type Service struct {
	Flow

	lastToken atomic.Uint64
	// closed ends when the lab is closed, which then waits for the tasks.
	closed context.Context
	tasks  sync.WaitGroup

	mu       sync.Mutex
	arrivals map[uint64]Arrival
}

// Serve starts a flow's server, which runs until the lab is closed.
func Serve(l *lab.Lab, flow Flow) (*Service, error) {
	closed, cancel := context.WithCancel(context.Background())
	s := &Service{Flow: flow, closed: closed, arrivals: map[uint64]Arrival{}}
	l.OnClose(func() {
		cancel()
		s.tasks.Wait()
	})
	config := net.ListenConfig{Control: flow.Server.control(flow.To.Addr().Is4())}
	config.SetMultipathTCP(false)
	address := fmt.Sprintf(":%d", flow.To.Port())
	err := flow.Server.In.Do(func() error {
		listener, err := config.Listen(closed, flow.network("tcp"), address)
		if err != nil {
			return err
		}
		s.closeWithLab(listener)
		s.tasks.Go(func() { s.accept(listener) })
		conn, err := config.ListenPacket(closed, flow.network("udp"), address)
		if err != nil {
			return err
		}
		s.closeWithLab(conn)
		s.tasks.Go(func() { s.echoDatagrams(conn.(*net.UDPConn)) })
		return lab.EnlargeBuffers(conn.(*net.UDPConn))
	})
	if err != nil {
		return nil, fmt.Errorf("serve %s: %w", flow.Name, err)
	}
	return s, nil
}

func (s *Service) closeWithLab(socket io.Closer) {
	context.AfterFunc(s.closed, func() { socket.Close() })
}

func (s *Service) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		s.closeWithLab(conn)
		s.tasks.Go(func() { s.echoStream(conn.(*net.TCPConn)) })
	}
}

func (s *Service) echoStream(conn *net.TCPConn) {
	defer conn.Close()
	buffer := make([]byte, 1<<16)
	size, err := io.ReadFull(conn, buffer[:tokenSize])
	if err == nil {
		s.record(buffer, handshakeArrival(conn))
	}
	for err == nil {
		if _, err = conn.Write(buffer[:size]); err == nil {
			size, err = conn.Read(buffer)
		}
	}
}

func (s *Service) echoDatagrams(conn *net.UDPConn) {
	buffer := make([]byte, 1<<16)
	messages := make([]byte, 256)
	for s.closed.Err() == nil {
		size, messagesSize, _, from, err := conn.ReadMsgUDPAddrPort(buffer, messages)
		if err != nil || size < tokenSize {
			continue
		}
		arrival, answer := readArrival(conn, from.Addr().Unmap(), messages[:messagesSize])
		s.record(buffer, arrival)
		_, _, _ = conn.WriteMsgUDPAddrPort(buffer[:size], answer, from) // the client notices a missing echo
	}
}

func (s *Service) record(request []byte, arrival Arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals[binary.BigEndian.Uint64(request)] = arrival
}

func (s *Service) arrivalOf(request []byte) Arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.arrivals[binary.BigEndian.Uint64(request)]
}

// Arrivals returns every datagram and connection that has reached the server, by the number in its first eight bytes.
func (s *Service) Arrivals() map[uint64]Arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.arrivals)
}
