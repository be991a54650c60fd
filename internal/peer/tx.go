package peer

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// sendBufferSize is large because packets that wait for a dead neighbour are charged to their socket. If they filled
// the buffer, the probes of healthy paths would be lost too.
const sendBufferSize = 32 << 20

// A txSocket sends by one port. It is a raw socket, because the kernel then picks the next hop by the address given to
// sendto, whatever the packet's own addresses are.
type txSocket struct {
	fd        int
	mtuSocket int // a UDP socket that only looks routes up
	address   netip.Addr
	ifindex   int
	refused   *atomic.Uint64 // counts the packets that the stack refused
}

// openSocket returns a socket whose routes are those that the port would use without nicd.
func openSocket(address netip.Addr, kind, protocol int, mark uint32) (int, error) {
	fd, err := unix.Socket(rtnl.Family(address), kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	// Bind freely, since the host may not have the address yet.
	level, freebind := unix.IPPROTO_IP, unix.IP_FREEBIND
	if address.Is6() {
		level, freebind = unix.IPPROTO_IPV6, unix.IPV6_FREEBIND
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(mark)),
		unix.SetsockoptInt(fd, level, freebind, 1),
		unix.Bind(fd, sockaddr(address)),
	)
	if err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("set up a socket for %s: %w", address, err)
	}
	return fd, nil
}

func openTXSocket(address netip.Addr, options Options) (txSocket, error) {
	fd, err := openSocket(address, unix.SOCK_RAW, unix.IPPROTO_RAW, options.Mark)
	if err != nil {
		return txSocket{}, err
	}
	// Best effort: in a user namespace the kernel refuses to exceed its own limit.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBufferSize)
	// A NIC that does not trust DSCP takes a packet's class from its priority. This fails only without CAP_NET_ADMIN.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, int(options.DSCP>>3))
	mtuSocket, err := openSocket(address, unix.SOCK_DGRAM, 0, options.Mark)
	if err != nil {
		unix.Close(fd)
	}
	return txSocket{fd: fd, mtuSocket: mtuSocket, address: address, refused: new(atomic.Uint64)}, err
}

func (tx *txSocket) close() {
	unix.Close(tx.fd)
	unix.Close(tx.mtuSocket)
}

func (tx *txSocket) bind(ifindex int) {
	if tx.ifindex != ifindex {
		tx.ifindex = ifindex
		for _, fd := range []int{tx.fd, tx.mtuSocket} {
			// The call fails only without the privilege that opened the socket.
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, ifindex)
		}
	}
}

// A nextHop is what sendto is given besides the packet.
type nextHop struct {
	address netip.Addr
	flags   int
}

// send returns zero if the stack took the packet. A refused packet counts as lost, like any other. The socket cannot
// block, so send makes a raw call. That avoids waking Go's monitor thread, which would cost more than the packet.
func (tx *txSocket) send(packet []byte, hop nextHop) unix.Errno {
	if tx.ifindex == 0 {
		return unix.ENODEV
	}
	to := rawSockaddr(hop.address)
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(tx.fd),
		uintptr(unsafe.Pointer(&packet[0])), uintptr(len(packet)), uintptr(hop.flags),
		uintptr(unsafe.Pointer(&to)), unsafe.Sizeof(to))
	return errno
}

// mtu asks the kernel for the largest packet that it would send to a neighbour, and gives zero if there is no route.
// A route may allow less than the device does. Neither call can block, so both are raw.
func (tx *txSocket) mtu(neighbour netip.Addr) int {
	level, option := unix.IPPROTO_IP, unix.IP_MTU
	if neighbour.Is6() {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_MTU
	}
	fd, to := uintptr(tx.mtuSocket), rawSockaddr(neighbour)
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&to)), unsafe.Sizeof(to))
	if errno != 0 {
		return 0
	}
	var mtu int32
	size := uint32(unsafe.Sizeof(mtu))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&mtu)), uintptr(unsafe.Pointer(&size)), 0)
	return int(mtu)
}

// rawSockaddr returns a socket address of either IP version, in a structure that is large enough for both.
func rawSockaddr(address netip.Addr) (raw unix.RawSockaddrInet6) {
	if address.Is6() {
		return unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: address.As16()}
	}
	*(*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: address.As4()}
	return raw
}

func sockaddr(address netip.Addr) unix.Sockaddr {
	if address.Is4() {
		return &unix.SockaddrInet4{Addr: address.As4()}
	}
	return &unix.SockaddrInet6{Addr: address.As16()}
}
