package lab

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// UDPOptions shape a stream.
type UDPOptions struct {
	// Interval is the time between datagrams. A sender that was delayed catches up.
	Interval time.Duration
	// OneWay counts datagrams where they arrive, and sends nothing back.
	OneWay bool
	// Unbound leaves the choice of source address to the kernel.
	Unbound bool
	DSCP    int
	// Burst, if set, is how many datagrams go before each Rest.
	Burst int
	Rest  time.Duration
	// Size is the size of a datagram. The least is 64 bytes.
	Size int
}

// A UDPStream is numbered datagrams from one port's address to another's, and their echoes.
type UDPStream struct {
	options UDPOptions
	stopped atomic.Bool
	tasks   sync.WaitGroup

	mu        sync.Mutex
	arrived   []bool // one for each that was sent
	newest    int
	counted   int
	reordered int
	failure   error
}

// StartUDP starts a stream, which runs until the lab is closed.
func (l *Lab) StartUDP(from, to *Port, options UDPOptions) (*UDPStream, error) {
	var server, client *net.UDPConn
	if err := to.Node.Do(func() (err error) {
		server, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(to.Address, 0)))
		return err
	}); err != nil {
		return nil, err
	}
	source := net.UDPAddrFromAddrPort(netip.AddrPortFrom(from.Address, 0))
	if options.Unbound {
		source = nil
	}
	if err := from.Node.Do(func() (err error) {
		client, err = net.DialUDP("udp", source, server.LocalAddr().(*net.UDPAddr))
		return err
	}); err != nil {
		return nil, errors.Join(err, server.Close())
	}

	s := &UDPStream{options: options, newest: -1}
	l.closers = append(l.closers, func() {
		s.stopped.Store(true)
		client.Close()
		server.Close()
		s.tasks.Wait()
	})
	err := errors.Join(EnlargeBuffers(server), EnlargeBuffers(client), setDSCP(client, to.Address, options.DSCP))
	if err != nil {
		return nil, err
	}
	s.tasks.Go(func() { s.send(client) })
	s.tasks.Go(func() { s.receive(server, !options.OneWay) })
	s.tasks.Go(func() { s.receive(client, false) })
	return s, nil
}

// SetOption sets a socket's option.
func SetOption(conn syscall.Conn, level, option, value int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, value) })
	return errors.Join(err, controlErr)
}

// EnlargeBuffers gives a socket large buffers, so that a slow reader is not mistaken for loss in the network.
func EnlargeBuffers(conn *net.UDPConn) error {
	const size = 64 << 20
	return errors.Join(
		SetOption(conn, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size),
		SetOption(conn, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size),
	)
}

func setDSCP(conn *net.UDPConn, to netip.Addr, dscp int) error {
	if to.Is4() {
		return SetOption(conn, unix.IPPROTO_IP, unix.IP_TOS, dscp<<2)
	}
	return SetOption(conn, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, dscp<<2)
}

// Nap sleeps for times that are too short for Go's own timers. A signal ends it early.
func Nap(d time.Duration) { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) }

func (s *UDPStream) send(conn *net.UDPConn) {
	// Go's sleep is too coarse for 10 kHz. nanosleep, on a thread with no timer slack, is fine enough.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)

	datagram := make([]byte, max(s.options.Size, 64))
	for number, due := 0, time.Now(); !s.stopped.Load(); number, due = number+1, due.Add(s.options.Interval) {
		if s.options.Burst > 0 && number%s.options.Burst == 0 {
			due = time.Now().Add(s.options.Rest)
		}
		for wait := time.Until(due); wait > 0; wait = time.Until(due) {
			Nap(wait)
		}
		s.mu.Lock()
		s.arrived = append(s.arrived, false)
		s.mu.Unlock()
		binary.BigEndian.PutUint64(datagram, uint64(number))
		_, err := conn.Write(datagram)
		s.fail(err)
	}
}

func (s *UDPStream) receive(conn *net.UDPConn, echo bool) {
	datagram := make([]byte, max(s.options.Size, 64))
	for !s.stopped.Load() {
		size, from, err := conn.ReadFromUDPAddrPort(datagram)
		switch {
		case err != nil:
		case echo:
			_, err = conn.WriteToUDPAddrPort(datagram[:size], from)
		default:
			err = s.arrive(int(binary.BigEndian.Uint64(datagram)))
		}
		s.fail(err)
	}
}

func (s *UDPStream) arrive(number int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if number >= len(s.arrived) || s.arrived[number] {
		return fmt.Errorf("datagram %d arrived twice, or was never sent", number)
	}
	if number < s.newest {
		s.reordered++
	}
	s.arrived[number] = true
	s.newest = max(s.newest, number)
	return nil
}

func (s *UDPStream) fail(err error) {
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = cmp.Or(s.failure, err)
	}
}

// Progress returns how many datagrams were sent, and the number of the newest that arrived.
func (s *UDPStream) Progress() (sent, newest int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrived), s.newest
}

// A UDPReport covers the time since the previous report.
type UDPReport struct {
	// Reordered counts the datagrams that arrived after a later one.
	Lost, Reordered int
	// Outage is the time that the lost datagrams stand for.
	Outage time.Duration
	// Err is the first error that a socket gave, which would have ended a naive program.
	Err error
}

// Report waits until datagrams sent after the call get through, and then counts the losses.
func (s *UDPStream) Report(ctx context.Context) (UDPReport, error) {
	// Two rounds, so that whatever was overtaken during the first has arrived too.
	var end int
	for range 2 {
		_, end = s.Progress()
		sent, _ := s.Progress()
		hasAdvanced := func() bool {
			_, newest := s.Progress()
			return newest >= sent+20
		}
		if err := Await(ctx, hasAdvanced); err != nil {
			return UDPReport{}, fmt.Errorf("the UDP stream does not get through: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	report := UDPReport{Reordered: s.reordered, Err: s.failure}
	for _, arrived := range s.arrived[s.counted:end] {
		if !arrived {
			report.Lost++
		}
	}
	report.Outage = time.Duration(report.Lost) * s.options.Interval
	s.counted = end
	s.reordered = 0
	s.failure = nil
	return report, nil
}
