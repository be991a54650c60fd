// Package host identifies the running kernel, the network namespace and this program.
package host

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const claimName = "@nicd"

// ErrOldKernel says that the kernel lacks a feature that nicd cannot do without.
var ErrOldKernel = errors.New("this kernel is too old: nicd needs Linux 5.15 or later")

// BootID returns the random number that the kernel chose when it started.
func BootID() (id [16]byte, err error) {
	content, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return id, err
	}
	digits, err := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(string(content)), "-", ""))
	copy(id[:], digits)
	return id, err
}

// NamespaceCookie identifies the network namespace. Unlike the namespace's inode, the cookie is not reused before a
// reboot.
func NamespaceCookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if errors.Is(err, unix.ENOPROTOOPT) {
		return 0, ErrOldKernel
	}
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	return cookie, nil
}

// ClaimNamespace makes this process the only nicd that may change the network namespace.
// The claim is an abstract socket, which belongs to the namespace and ends with the process.
func ClaimNamespace() (io.Closer, error) {
	claim, err := net.Listen("unix", claimName)
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, errors.New("another nicd is already running in this network namespace" + claimant())
	}
	return claim, err
}

// claimant names the process that holds the claim, or returns "". The holder need not be nicd: any user's process can
// bind the name.
func claimant() string {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	if unix.Connect(fd, &unix.SockaddrUnix{Name: claimName}) != nil {
		return ""
	}
	holder, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return ""
	}
	return fmt.Sprintf(" (process %d of user %d)", holder.Pid, holder.Uid)
}

// CheckPrivilege explains what is missing if this process may not administer the network.
func CheckPrivilege() error {
	if !hasCapability(unix.CAP_NET_ADMIN) {
		return errors.New("this needs root: the process lacks CAP_NET_ADMIN")
	}
	return nil
}

// CheckCapabilities names the capabilities that the daemon needs and this process lacks.
func CheckCapabilities() error {
	var missing []string
	need := func(name string, isMet bool) {
		if !isMet {
			missing = append(missing, name)
		}
	}
	isAdmin := hasCapability(unix.CAP_SYS_ADMIN)
	need("CAP_NET_ADMIN", hasCapability(unix.CAP_NET_ADMIN))
	need("CAP_NET_RAW", hasCapability(unix.CAP_NET_RAW))
	need("CAP_BPF", isAdmin || hasCapability(unix.CAP_BPF))
	need("CAP_PERFMON", isAdmin || hasCapability(unix.CAP_PERFMON))
	if missing != nil {
		return fmt.Errorf("this needs root: the process lacks %s", strings.Join(missing, ", "))
	}
	return nil
}

// MayOpenPrograms reports whether this process may open another's BPF programs and maps by their ids.
func MayOpenPrograms() bool { return hasCapability(unix.CAP_SYS_ADMIN) }

// MayEnterNamespaces reports whether this process may find and enter other processes' network namespaces.
func MayEnterNamespaces() bool {
	return hasCapability(unix.CAP_SYS_ADMIN) && hasCapability(unix.CAP_SYS_PTRACE)
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}
