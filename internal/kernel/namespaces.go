package kernel

import (
	"context"
	"errors"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A namespace is a network namespace. The daemon's own has no open handle, since entering it would need a capability.
type namespace struct {
	netns.NsHandle
	path  string
	inode uint64
}

// eachNamespace calls work for the daemon's namespace and then, until ctx ends, for each other that has a name or a
// process, if the daemon may enter namespaces.
func eachNamespace(ctx context.Context, work func(namespace) error) error {
	err := work(namespace{NsHandle: netns.None()})
	var own syscall.Stat_t
	if !host.MayEnterNamespaces() || syscall.Stat("/proc/thread-self/ns/net", &own) != nil {
		return err
	}
	seen := map[uint64]bool{own.Ino: true}
	// A name whose namespace has been unmounted is a file on another device.
	var file syscall.Stat_t
	isNew := func(statErr error) bool { return statErr == nil && file.Dev == own.Dev && !seen[file.Ino] }
	for _, path := range namespacePaths() {
		if ctx.Err() != nil {
			break
		}
		if !isNew(syscall.Stat(path, &file)) {
			continue
		}
		// The process may have ended or moved since. A pod that cannot be opened shows as hidden.
		handle, openErr := netns.GetFromPath(path)
		if openErr != nil {
			continue
		}
		if isNew(syscall.Fstat(int(handle), &file)) {
			seen[file.Ino] = true
			err = errors.Join(err, work(namespace{handle, path, file.Ino}))
		}
		handle.Close()
	}
	return err
}

func namespacePaths() []string {
	// The patterns are valid. Only its owner may list a process's directory ns, so no pattern has that.
	named, _ := filepath.Glob("/run/netns/*")
	dockers, _ := filepath.Glob("/run/docker/netns/*")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for i := range processes {
		processes[i] += "/ns/net"
	}
	return slices.Concat(named, dockers, processes)
}

// daemonNamespaceID returns the ID that the daemon's namespace has in this one.
func (n namespace) daemonNamespaceID() (id int, _ error) {
	if !n.IsOpen() {
		return rtnl.SameNamespace, nil
	}
	daemons, err := netns.Get()
	if err != nil {
		return 0, err
	}
	defer daemons.Close()
	err = n.do(func() (err error) {
		id, err = netlink.GetNetNsIdByFd(int(daemons))
		return err
	})
	return id, err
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
