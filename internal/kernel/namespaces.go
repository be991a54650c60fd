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

// A namespace is an open network namespace. The daemon's own is not opened, since entering it would need a capability.
type namespace struct{ netns.NsHandle }

// eachNamespace calls work for the daemon's namespace, and then for each other that it may enter.
func eachNamespace(work func(namespace) error) error {
	err := work(namespace{netns.None()})
	if !host.MayEnterNamespaces() {
		return err
	}
	for _, path := range otherNamespaces() {
		handle, openErr := netns.GetFromPath(path)
		if openErr == nil {
			err = errors.Join(err, work(namespace{handle}), handle.Close())
		} else if !errors.Is(openErr, os.ErrNotExist) && !errors.Is(openErr, syscall.ESRCH) { // it may have ended
			err = errors.Join(err, openErr)
		}
	}
	return err
}

// otherNamespaces returns a path for each other network namespace that has a name or a process.
func otherNamespaces() (paths []string) {
	var file syscall.Stat_t
	_ = syscall.Stat("/proc/thread-self/ns/net", &file) // without /proc, only the named ones are found
	seen := map[uint64]bool{file.Ino: true}
	for _, pattern := range []string{"/run/netns/*", "/run/docker/netns/*", "/proc/[0-9]*/ns/net"} {
		matches, _ := filepath.Glob(pattern) // the patterns are valid
		for _, path := range matches {
			if syscall.Stat(path, &file) == nil && !seen[file.Ino] {
				seen[file.Ino] = true
				paths = append(paths, path)
			}
		}
	}
	return paths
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
