package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/outside"
)

// A macvlan loses its carrier with its parent, and then drops its frames before any program on the parent sees them.
// Setting its protodown flag to off gives it a carrier again, until its parent's state next changes.

// RestoreCarriers gives a carrier to the macvlans of some devices, in each network namespace that the daemon may enter.
func RestoreCarriers(parents []outside.Device) error {
	var children []outside.MAC
	for _, parent := range parents {
		children = append(children, parent.Children...)
	}
	restore := func() error { return restoreCarriersHere(children) }
	err := restore()
	if !host.MayEnterNamespaces() {
		return err
	}
	for _, path := range namespaces() {
		// A namespace may have ended since it was listed.
		if visitErr := visit(path, restore); !errors.Is(visitErr, os.ErrNotExist) {
			err = errors.Join(err, visitErr)
		}
	}
	return err
}

func restoreCarriersHere(macs []outside.MAC) error {
	devices, err := rtnl.Devices()
	for _, device := range devices {
		isMacvlan := device.Kind == "macvlan" || device.Kind == "macvtap"
		lacksCarrier := device.Flags&(unix.IFF_UP|unix.IFF_LOWER_UP) == unix.IFF_UP
		if isMacvlan && lacksCarrier && !device.IsProtoDown && slices.Contains(macs, device.MAC) {
			err = errors.Join(err, clearProtoDown(device.Index))
		}
	}
	return err
}

func clearProtoDown(ifindex int) error {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(ifindex)
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_PROTO_DOWN, []byte{0}))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// hasChildrenElsewhere reports whether a device has a child that is not in this namespace.
func hasChildrenElsewhere(parent outside.Device) bool {
	devices, _ := rtnl.Devices() // after a failure, all children count as elsewhere
	children := slices.Clone(parent.Children)
	for _, device := range devices {
		children = slices.DeleteFunc(children, func(mac outside.MAC) bool { return mac == device.MAC })
	}
	return len(children) > 0
}

// namespaces returns a path for each network namespace that has a name or a process.
func namespaces() (paths []string) {
	seen := map[uint64]bool{}
	for _, pattern := range []string{"/run/netns/*", "/run/docker/netns/*", "/proc/[0-9]*/ns/net"} {
		matches, _ := filepath.Glob(pattern) // the patterns are valid
		for _, path := range matches {
			var file syscall.Stat_t
			if syscall.Stat(path, &file) == nil && !seen[file.Ino] {
				seen[file.Ino] = true
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// visit calls work in a network namespace. A thread that cannot return from there stays locked, and ends.
func visit(path string, work func() error) error {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	var visitor errgroup.Group
	visitor.Go(func() error {
		runtime.LockOSThread()
		origin, err := netns.Get()
		if err != nil {
			return err
		}
		defer origin.Close()
		if err = netns.Set(namespace); err == nil {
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
