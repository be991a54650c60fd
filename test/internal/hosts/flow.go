package hosts

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// A Flow is a client and a server, for both TCP and UDP.
type Flow struct {
	Name           string
	Client, Server Endpoint
	// To is what the client dials. The server listens on the same port.
	To netip.AddrPort

	// Source and Device are what the server sees if the set-up is the only one, and Dropped says that it sees nothing.
	Source  netip.Addr
	Device  string
	Dropped bool
}

// An Endpoint is where a socket is, and what options it has. Only In is required.
type Endpoint struct {
	In *lab.Namespace
	// Address is what a client binds to.
	Address   netip.Addr
	Device    string
	Mark, TTL int
	// Configure sets any other option.
	Configure func(fd int) error
}

// An Arrival is how a stack saw a packet. The zero Arrival means that no packet came. TCP gives no TTL.
type Arrival struct {
	Source netip.Addr
	Device string
	TTL    int
}

func (a Arrival) String() string {
	if a == (Arrival{}) {
		return "nothing"
	}
	return fmt.Sprintf("(from %s by %q, TTL %d)", a.Source, a.Device, a.TTL)
}

// An Outcome is how the server saw a request, and how the client saw the reply.
type Outcome struct{ Request, Reply Arrival }

func (o Outcome) String() string { return fmt.Sprintf("request %v, reply %v", o.Request, o.Reply) }

func (f Flow) network(protocol string) string {
	if f.To.Addr().Is4() {
		return protocol + "4"
	}
	return protocol + "6"
}

// control returns a function that gives a new socket the endpoint's options, and has the socket report arrivals.
func (e Endpoint) control(is4 bool) func(_, _ string, raw syscall.RawConn) error {
	level := unix.IPPROTO_IPV6
	info, receiveTTL, ttl := unix.IPV6_RECVPKTINFO, unix.IPV6_RECVHOPLIMIT, unix.IPV6_UNICAST_HOPS
	if is4 {
		level = unix.IPPROTO_IP
		info, receiveTTL, ttl = unix.IP_PKTINFO, unix.IP_RECVTTL, unix.IP_TTL
	}
	return func(_, _ string, raw syscall.RawConn) error {
		return withDescriptor(raw, func(fd int) error {
			err := errors.Join(
				unix.SetsockoptInt(fd, level, info, 1),
				unix.SetsockoptInt(fd, level, receiveTTL, 1),
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, e.Mark),
				unix.BindToDevice(fd, e.Device),
			)
			if e.TTL != 0 {
				err = errors.Join(err, unix.SetsockoptInt(fd, level, ttl, e.TTL))
			}
			if e.Configure != nil {
				err = errors.Join(err, e.Configure(fd))
			}
			return err
		})
	}
}

func withDescriptor(raw syscall.RawConn, work func(fd int) error) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = work(int(fd)) })
	return errors.Join(err, controlErr)
}

// readArrival interprets a packet's control messages. It also returns the control messages that send an answer from the
// packet's destination address.
func readArrival(conn syscall.Conn, source netip.Addr, messages []byte) (_ Arrival, answer []byte) {
	if source.Is4() {
		var m ipv4.ControlMessage
		_ = m.Parse(messages) // a failure shows as a missing device
		return Arrival{source, deviceName(conn, m.IfIndex), m.TTL}, (&ipv4.ControlMessage{Src: m.Dst}).Marshal()
	}
	var m ipv6.ControlMessage
	_ = m.Parse(messages)
	return Arrival{source, deviceName(conn, m.IfIndex), m.HopLimit}, (&ipv6.ControlMessage{Src: m.Dst}).Marshal()
}

// deviceName asks by way of a socket, so that the index is looked up in the socket's namespace. It returns "" after a
// failure.
func deviceName(conn syscall.Conn, index int) string {
	raw, err := conn.SyscallConn()
	if err != nil {
		return ""
	}
	var request unix.Ifreq
	request.SetUint32(uint32(index))
	_ = withDescriptor(raw, func(fd int) error { return unix.IoctlIfreq(fd, unix.SIOCGIFNAME, &request) })
	return request.Name()
}

// handshakeArrival tells how the last packet of an accepted connection's handshake arrived.
func handshakeArrival(conn *net.TCPConn) Arrival {
	source := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	level, option := unix.IPPROTO_IPV6, unix.IPV6_2292PKTOPTIONS
	if source.Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_PKTOPTIONS
	}
	var messages []byte
	if raw, err := conn.SyscallConn(); err == nil {
		_ = withDescriptor(raw, func(fd int) (err error) { // a failure shows as a missing device
			messages, err = getOption(fd, level, option)
			return err
		})
	}
	arrival, _ := readArrival(conn, source, messages)
	arrival.TTL = 0
	return arrival
}

// getOption returns a socket's option as bytes. Package unix would end the value at its first zero.
func getOption(fd, level, option int) ([]byte, error) {
	value := make([]byte, 256)
	size := uint32(len(value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&value[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return nil, errno
	}
	return value[:size], nil
}
