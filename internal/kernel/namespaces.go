package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/kernel/host"
)

// A namespace is a network namespace. The daemon's own has no open handle, since entering it would need a capability.
type namespace struct{ netns.NsHandle }

// eachNamespace calls work for the daemon's namespace, and then for each other that it may enter.
func eachNamespace(work func(namespace) error) error {
	err := work(namespace{netns.None()})
	for path := range otherNamespaces {
		handle, openErr := netns.GetFromPath(path)
		if openErr == nil {
			err = errors.Join(err, work(namespace{handle}), handle.Close())
		} else if !errors.Is(openErr, os.ErrNotExist) && !errors.Is(openErr, syscall.ESRCH) { // it may have ended
			err = errors.Join(err, openErr)
		}
	}
	return err
}

// otherNamespaces yields a path for each other network namespace that has a name or a process, if the daemon may enter
// namespaces.
func otherNamespaces(yield func(path string) bool) {
	var own, file syscall.Stat_t
	if !host.MayEnterNamespaces() || syscall.Stat("/proc/thread-self/ns/net", &own) != nil {
		return
	}
	seen := map[uint64]bool{own.Ino: true}
	// The suffix is no part of the pattern, since only its owner may list a process's directory ns.
	for _, place := range []struct{ pattern, suffix string }{
		{"/run/netns/*", ""}, {"/run/docker/netns/*", ""}, {"/proc/[0-9]*", "/ns/net"},
	} {
		matches, _ := filepath.Glob(place.pattern) // the patterns are valid
		for _, match := range matches {
			// A name whose namespace has been unmounted is a file on another device.
			if syscall.Stat(match+place.suffix, &file) != nil || file.Dev != own.Dev || seen[file.Ino] {
				continue
			}
			seen[file.Ino] = true
			if !yield(match + place.suffix) {
				return
			}
		}
	}
}

// seesOtherNamespaces is false without the capabilities, and in a container that sees only its own processes.
func seesOtherNamespaces() bool {
	for range otherNamespaces {
		return true
	}
	return false
}

// do calls work in the namespace. A thread that cannot return from there stays locked, and ends.
func (n namespace) do(work func() error) error {
	if !n.IsOpen() {
		return work()
	}
	var visitor errgroup.Group
	visitor.Go(func() error {
		runtime.LockOSThread()
		origin, err := netns.Get()
		if err != nil {
			return err
		}
		defer origin.Close()
		if err = netns.Set(n.NsHandle); err == nil {
			err = work()
		}
		if err := netns.Set(origin); err != nil {
			return err
		}
		runtime.UnlockOSThread()
		return err
	})
	return visitor.Wait()
}
