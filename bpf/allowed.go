package bpf

import (
	"errors"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/host"
)

// CheckAllowed returns the reason why the kernel would not let this process load the programs, or nil.
func CheckAllowed() error {
	// The kernel's age comes first, because an old kernel refuses nicd's maps as if a capability were missing.
	if _, err := host.NamespaceCookie(); err != nil {
		return err
	}
	if err := host.CheckCapabilities(); err != nil {
		return err
	}
	// No unprivileged process may make this kind of map.
	trial, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.LRUHash, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if errors.Is(err, unix.EPERM) {
		return errors.New("the kernel refuses this process BPF, although it has the capabilities: " +
			"it is in a user namespace, or under a seccomp filter or a security module")
	}
	if err != nil {
		return err
	}
	return trial.Close()
}
