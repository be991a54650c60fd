package localsock

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	accounts "os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Caller is the process at the other end of a socket, as it was when it connected.
type Caller struct {
	PID    int32
	UID    uint32
	groups []uint32
}

func identify(conn *net.UnixConn) (caller Caller, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return Caller{}, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		if credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			caller = Caller{credentials.Pid, credentials.Uid, append(peerGroups(fd), credentials.Gid)}
		}
	})
	return caller, errors.Join(err, controlErr)
}

// peerGroups returns the caller's supplementary groups. It makes the system call itself, because the unix package has
// no call for SO_PEERGROUPS.
func peerGroups(fd uintptr) []uint32 {
	for groups := make([]uint32, 32); ; {
		size := uint32(4 * len(groups))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/4]
		case unix.ERANGE:
			groups = make([]uint32, size/4)
		default:
			return nil
		}
	}
}

// Rights name the groups of users who may change things. Root, and the daemon's own user, always may.
type Rights struct{ AdminGroup, AttachGroup string }

// CheckAdmin says why a caller may not drain and switch, or returns nil.
func (r Rights) CheckAdmin(c Caller) error {
	if c.UID == 0 || int(c.UID) == os.Geteuid() {
		return nil
	}
	return c.checkMember("admin_group", r.AdminGroup)
}

// CheckAttach says why a caller may not act as a runtime, or returns nil.
func (r Rights) CheckAttach(c Caller) error {
	if r.CheckAdmin(c) == nil {
		return nil
	}
	return c.checkMember("attach_group", r.AttachGroup)
}

// Check reports the groups that do not exist.
func (r Rights) Check() error {
	_, adminErr := lookUpGroup("admin_group", cmp.Or(r.AdminGroup, "0"))
	_, attachErr := lookUpGroup("attach_group", cmp.Or(r.AttachGroup, "0"))
	return errors.Join(adminErr, attachErr)
}

func lookUpGroup(key, group string) (uint32, error) {
	number := group
	if found, err := accounts.LookupGroup(group); err == nil {
		number = found.Gid
	}
	gid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, which is not in /etc/group; give its number instead", key, group)
	}
	return uint32(gid), nil
}

// checkMember looks the group up on each call, so that a group made after the daemon started counts.
func (c Caller) checkMember(key, group string) error {
	if group == "" {
		return fmt.Errorf("permission denied: this needs root, as the configuration has no %s", key)
	}
	gid, err := lookUpGroup(key, group)
	if err != nil {
		return fmt.Errorf("permission denied: %w", err)
	}
	if !slices.Contains(c.groups, gid) {
		return fmt.Errorf("permission denied: user %d is neither root nor in the %s, %s", c.UID, key, group)
	}
	return nil
}
