package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/peer/wire"
)

const (
	// receiveBufferSize has room for a triggered update from each of some thousands of peers at once.
	receiveBufferSize = 8 << 20
	// longestBatch is the most datagrams that are handled as one event. A busy daemon that took only one datagram
	// between two pieces of other work would never catch up.
	longestBatch = 64
)

// A Datagram is what has arrived from a configured peer's address.
type Datagram struct {
	Peer int
	// Unauthentic says that the signature was wrong. The datagram then has no Message.
	Unauthentic bool
	Message     wire.Message
	// Ifindex is the device that the datagram came in by.
	Ifindex  int
	From, To netip.Addr

	header wire.Header
}

// An rxSocket is an ordinary UDP socket, so that what reaches it has passed the host's
// firewall and reverse-path filter as an application's traffic must.
type rxSocket struct {
	*net.UDPConn
	is4 bool
}

// shareOrOpenRXSocket duplicates the receiving socket for an IP version. It opens a new socket if there is none, or if
// the Sockets is nil.
func (s *Sockets) shareOrOpenRXSocket(is4 bool, options Options) (rxSocket, error) {
	if s == nil {
		return openRXSocket(is4, options)
	}
	at := slices.IndexFunc(s.rxSockets, func(rx rxSocket) bool { return rx.is4 == is4 })
	if at < 0 {
		return openRXSocket(is4, options)
	}
	return s.rxSockets[at].duplicate()
}

// duplicate returns another descriptor for the socket. It avoids UDPConn.File, which would make the socket block for a
// moment.
func (rx rxSocket) duplicate() (rxSocket, error) {
	raw, err := rx.SyscallConn()
	if err != nil {
		return rxSocket{}, err
	}
	var duplicate int
	controlErr := raw.Control(func(fd uintptr) { duplicate, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, controlErr); err != nil {
		return rxSocket{}, err
	}
	file := os.NewFile(uintptr(duplicate), "inlet")
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return rxSocket{}, err
	}
	return rxSocket{conn.(*net.UDPConn), rx.is4}, nil
}

func openRXSocket(is4 bool, options Options) (rxSocket, error) {
	network, level, option := "udp6", unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	if is4 {
		network, level, option = "udp4", unix.IPPROTO_IP, unix.IP_PKTINFO
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			// Best effort: in a user namespace the kernel refuses to exceed its own limit.
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBufferSize)
			// With the mark, a router's "too big" is noted on the route that the sending sockets use.
			err = errors.Join(
				unix.SetsockoptInt(int(fd), level, option, 1),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, int(options.Mark)),
			)
		})
		return errors.Join(err, controlErr)
	}}
	conn, err := config.ListenPacket(context.Background(), network, fmt.Sprintf(":%d", options.Port))
	if err != nil {
		return rxSocket{}, fmt.Errorf("network.port: %w", err)
	}
	return rxSocket{conn.(*net.UDPConn), is4}, nil
}

// Receive calls arrived with batches of datagrams until ctx ends, from one goroutine for each IP version. Receive
// checks the signatures itself, so that a flood of forgeries never occupies the caller.
func (s *Sockets) Receive(ctx context.Context, arrived func([]Datagram)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, rx := range s.rxSockets {
		group.Go(func() error { return s.receive(ctx, rx, arrived) })
	}
	return group.Wait()
}

func (s *Sockets) receive(ctx context.Context, rx rxSocket, arrived func([]Datagram)) error {
	defer context.AfterFunc(ctx, func() { _ = rx.SetReadDeadline(time.Now()) })()
	poller, err := rx.SyscallConn()
	r := new(reader)
	batch := make([]Datagram, 0, longestBatch)
	var errno unix.Errno
	// The poller calls readAll whenever datagrams have arrived, until readAll returns true.
	readAll := func(fd uintptr) bool {
		for errno = 0; errno == 0 && ctx.Err() == nil; {
			if batch, errno = s.readBatch(fd, r, batch[:0]); len(batch) > 0 {
				arrived(batch)
			}
		}
		return errno != unix.EAGAIN
	}
	if err == nil {
		err = poller.Read(readAll)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("receive from peers: %w", cmp.Or(err, error(errno)))
}

// readBatch appends the datagrams that count, of the next longestBatch. It gives EAGAIN if none is left.
func (s *Sockets) readBatch(fd uintptr, r *reader, batch []Datagram) ([]Datagram, unix.Errno) {
	for range longestBatch {
		if errno := r.read(fd); errno != 0 {
			return batch, errno
		}
		if verified, counts := s.verify(r.source(), r.payload()); counts {
			verified.Ifindex, verified.To = r.destination()
			batch = append(batch, verified)
		}
	}
	return batch, 0
}

// verify checks and parses a datagram. Only authentic datagrams count, and a limited rate of forgeries.
func (s *Sockets) verify(from netip.Addr, datagram []byte) (_ Datagram, counts bool) {
	peer, configured := s.view.FindPeer(from)
	if !configured {
		return Datagram{}, false
	}
	header, message, err := s.authenticator.Verify(s.view.Peers[peer].Name, datagram)
	if err != nil {
		return Datagram{Peer: peer, Unauthentic: true}, errors.Is(err, wire.ErrUnauthentic) && s.forgeries.Allow()
	}
	return Datagram{Peer: peer, Message: message, header: header, From: from}, true
}
