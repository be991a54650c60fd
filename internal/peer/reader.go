package peer

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// backlog is more datagrams in a row than routine work brings.
const backlog = 8

// A reader holds the latest datagram that it has read, with the datagram's addresses.
type reader struct {
	from unix.RawSockaddrInet6 // or the shorter RawSockaddrInet4
	// control is the only control message that the socket asks for. For IPv4, info holds the shorter Inet4Pktinfo.
	control struct {
		unix.Cmsghdr
		info unix.Inet6Pktinfo
	}
	buffer [1 << 16]byte
	size   uintptr
	// inARow counts the datagrams since the socket was last empty.
	inARow int
}

// read takes the next datagram. The socket cannot block, so read makes a raw call, as txSocket.send does. In a backlog
// it makes an ordinary call, which wakes Go's monitor thread: otherwise a flood could keep other goroutines waiting.
func (r *reader) read(fd uintptr) (errno unix.Errno) {
	vector := unix.Iovec{Base: &r.buffer[0]}
	vector.SetLen(len(r.buffer))
	r.control.Cmsghdr = unix.Cmsghdr{}
	header := unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&r.from)), Namelen: unix.SizeofSockaddrInet6,
		Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&r.control)),
	}
	header.SetControllen(int(unsafe.Sizeof(r.control)))
	if r.inARow >= backlog {
		r.size, _, errno = unix.Syscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&header)), unix.MSG_DONTWAIT)
	} else {
		r.size, _, errno = unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&header)), unix.MSG_DONTWAIT)
	}
	r.inARow++
	if errno != 0 {
		r.inARow = 0
	}
	return errno
}

func (r *reader) payload() []byte { return r.buffer[:r.size] }

func (r *reader) source() netip.Addr {
	if r.from.Family == unix.AF_INET {
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&r.from)).Addr)
	}
	return netip.AddrFrom16(r.from.Addr)
}

// destination returns the device and the address that the datagram came to. Both are zero if the kernel did not say.
func (r *reader) destination() (ifindex int, _ netip.Addr) {
	switch r.control.Type {
	case unix.IP_PKTINFO:
		info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&r.control.info))
		return int(info.Ifindex), netip.AddrFrom4(info.Addr)
	case unix.IPV6_PKTINFO:
		return int(r.control.info.Ifindex), netip.AddrFrom16(r.control.info.Addr)
	default:
		return 0, netip.Addr{}
	}
}
