package transport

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

	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/internal/wire"
)

const (
	// Enough for a notice from each of some thousands of peers at once.
	receiveBufferSize = 8 << 20
	// A daemon that took one datagram between each two pieces of other work would, when busy, hear too little ever to catch up.
	longestBatch = 64
)

// An Arrival is a datagram from a configured peer's address.
type Arrival struct {
	Peer int
	// Unauthentic datagrams bring nothing but their Peer.
	Unauthentic bool
	Message     wire.Message
	// Ifindex is the device that it came in by.
	Ifindex  int
	From, To netip.Addr

	header wire.Header
}

// An inlet is an ordinary UDP socket, so that what reaches it has passed the host's
// firewall and reverse-path filter as an application's traffic must.
type inlet struct {
	*net.UDPConn
	is4 bool
}

// shareOrOpenInlet takes a nil Transport for one that has no inlet.
func (t *Transport) shareOrOpenInlet(is4 bool, options Options) (inlet, error) {
	if t == nil {
		return openInlet(is4, options)
	}
	at := slices.IndexFunc(t.inlets, func(in inlet) bool { return in.is4 == is4 })
	if at < 0 {
		return openInlet(is4, options)
	}
	return t.inlets[at].duplicate()
}

// duplicate avoids the library's File, which would make the socket block for a moment.
func (in inlet) duplicate() (inlet, error) {
	raw, err := in.SyscallConn()
	if err != nil {
		return inlet{}, err
	}
	var duplicate int
	controlErr := raw.Control(func(fd uintptr) { duplicate, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, controlErr); err != nil {
		return inlet{}, err
	}
	file := os.NewFile(uintptr(duplicate), "inlet")
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return inlet{}, err
	}
	return inlet{conn.(*net.UDPConn), in.is4}, nil
}

func openInlet(is4 bool, options Options) (inlet, error) {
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
		return inlet{}, fmt.Errorf("network.port: %w", err)
	}
	return inlet{conn.(*net.UDPConn), is4}, nil
}

// destination returns the device and the address that a datagram came to. Both are zero if the kernel did not say.
func (in inlet) destination(control []byte) (ifindex int, _ netip.Addr) {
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
func (in inlet) hasMore() (more bool) {
	raw, _ := in.SyscallConn() // it fails only for a nil connection
	_ = raw.Control(func(fd uintptr) {
		size, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ)
		more = size > 0
	})
	return more
}

// Receive calls arrived with the datagrams that are there, until ctx ends, from one goroutine for each IP version.
// It checks signatures, so that a flood of forgeries never occupies the caller.
func (t *Transport) Receive(ctx context.Context, arrived func([]Arrival)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, in := range t.inlets {
		group.Go(func() error { return t.receive(ctx, in, arrived) })
	}
	return group.Wait()
}

func (t *Transport) receive(ctx context.Context, in inlet, arrived func([]Arrival)) error {
	defer context.AfterFunc(ctx, func() { _ = in.SetReadDeadline(time.Now()) })()
	datagram, control := make([]byte, 1<<16), make([]byte, 128)
	for batch := make([]Arrival, 0, longestBatch); ; batch = batch[:0] {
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

func (t *Transport) open(from netip.Addr, datagram []byte) (_ Arrival, counts bool) {
	peer, configured := t.view.FindPeer(from)
	if !configured {
		return Arrival{}, false
	}
	header, message, err := t.sealer.Open(t.view.Peers[peer].Name, datagram)
	if err != nil {
		return Arrival{Peer: peer, Unauthentic: true}, errors.Is(err, wire.ErrUnauthentic) && t.forgeries.Allow()
	}
	return Arrival{Peer: peer, Message: message, header: header, From: from}, true
}
