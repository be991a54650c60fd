package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/peer/wire"
)

const (
	// Enough for a notice from each of some thousands of peers at once.
	receiveBufferSize = 8 << 20
	// A daemon that took one datagram between each two pieces of other work would, when busy, hear too little ever to catch up.
	longestBatch = 64
)

// An Datagram is a datagram from a configured peer's address.
type Datagram struct {
	Peer int
	// Unauthentic datagrams bring nothing but their Peer.
	Unauthentic bool
	Message     wire.Message
	// Ifindex is the device that it came in by.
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

// shareOrOpenRXSocket takes a nil Transport for one that has no inlet.
func (t *Sockets) shareOrOpenRXSocket(is4 bool, options Options) (rxSocket, error) {
	if t == nil {
		return openRXSocket(is4, options)
	}
	at := slices.IndexFunc(t.rxSockets, func(in rxSocket) bool { return in.is4 == is4 })
	if at < 0 {
		return openRXSocket(is4, options)
	}
	return t.rxSockets[at].duplicate()
}

// duplicate avoids the library's File, which would make the socket block for a moment.
func (in rxSocket) duplicate() (rxSocket, error) {
	raw, err := in.SyscallConn()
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
	return rxSocket{conn.(*net.UDPConn), in.is4}, nil
}

func openRXSocket(is4 bool, options Options) (rxSocket, error) {
	network, level, option := "udp6", unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	if is4 {
		network, level, option = "udp4", unix.IPPROTO_IP, unix.IP_PKTINFO
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			// Best effort, as for the outlets.
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBufferSize)
			// With the mark, a router's "too big" is noted on the route that the outlets use.
			err = errors.Join(unix.SetsockoptInt(int(fd), level, option, 1), unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, int(options.Mark)))
		})
		return errors.Join(err, controlErr)
	}}
	conn, err := config.ListenPacket(context.Background(), network, fmt.Sprintf(":%d", options.Port))
	if err != nil {
		return rxSocket{}, fmt.Errorf("network.port: %w", err)
	}
	return rxSocket{conn.(*net.UDPConn), is4}, nil
}

// destination returns the device and the address that a datagram came to. Both are zero if the kernel did not say.
func (in rxSocket) destination(control []byte) (ifindex int, _ netip.Addr) {
	if in.is4 {
		var info ipv4.ControlMessage
		_ = info.Parse(control)
		return info.IfIndex, rtnl.Addr(info.Dst)
	}
	var info ipv6.ControlMessage
	_ = info.Parse(control)
	return info.IfIndex, rtnl.Addr(info.Dst)
}

// hasMore reports whether a read would return at once.
func (in rxSocket) hasMore() (more bool) {
	raw, _ := in.SyscallConn() // it fails only for a nil connection
	_ = raw.Control(func(fd uintptr) {
		size, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ)
		more = size > 0
	})
	return more
}

// Receive calls arrived with the datagrams that are there, until ctx ends, from one goroutine for each IP version.
// It checks signatures, so that a flood of forgeries never occupies the caller.
func (t *Sockets) Receive(ctx context.Context, arrived func([]Datagram)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, in := range t.rxSockets {
		group.Go(func() error { return t.receive(ctx, in, arrived) })
	}
	return group.Wait()
}

func (t *Sockets) receive(ctx context.Context, in rxSocket, arrived func([]Datagram)) error {
	defer context.AfterFunc(ctx, func() { _ = in.SetReadDeadline(time.Now()) })()
	datagram, control := make([]byte, 1<<16), make([]byte, 128)
	for batch := make([]Datagram, 0, longestBatch); ; batch = batch[:0] {
		for read := 0; read == 0 || read < longestBatch && in.hasMore(); read++ {
			size, controlSize, _, from, err := in.ReadMsgUDPAddrPort(datagram, control)
			if err != nil && ctx.Err() != nil {
				arrived(batch)
				return nil
			} else if err != nil {
				return fmt.Errorf("receive from peers: %w", err)
			}
			if arrival, counts := t.open(from.Addr(), datagram[:size]); counts {
				arrival.Ifindex, arrival.To = in.destination(control[:controlSize])
				batch = append(batch, arrival)
			}
		}
		if len(batch) > 0 {
			arrived(batch)
		}
	}
}

func (t *Sockets) open(from netip.Addr, datagram []byte) (_ Datagram, counts bool) {
	peer, configured := t.view.FindPeer(from)
	if !configured {
		return Datagram{}, false
	}
	header, message, err := t.authenticator.Verify(t.view.Peers[peer].Name, datagram)
	if err != nil {
		return Datagram{Peer: peer, Unauthentic: true}, errors.Is(err, wire.ErrUnauthentic) && t.forgeries.Allow()
	}
	return Datagram{Peer: peer, Message: message, header: header, From: from}, true
}
