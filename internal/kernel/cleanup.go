package kernel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/support/text"
)

// Cleanup removes all that any nicd put in this network namespace. It finds nicd's objects by their tags and by the
// undo log, so it needs no configuration. Unless forced, it refuses while a link is on a backup.
//
// Cleanup returns the ports that the undo log has no record of. Their qdiscs could not be restored.
func Cleanup(dirs Dirs, force bool) (unrecorded []string, err error) {
	devices, err := rtnl.Devices()
	if err != nil {
		return nil, err
	}
	if !force {
		if err := refuseDetours(devices); err != nil {
			return nil, err
		}
	}

	undo, undoErr := openUndoLog(dirs)
	var known []uint32
	if undoErr == nil {
		known = undo.Programs
	}
	ports, err := detachAll(devices, known)
	_, bypassErr := setBypasses(context.Background(), nil, nil)
	err = errors.Join(err, bypassErr, bpf.DropRecord(), routes.RemoveAll())
	if undoErr != nil {
		return nil, errors.Join(err, undoErr)
	}
	for _, port := range ports {
		if undo.Devices[port.Index] == nil {
			unrecorded = append(unrecorded, port.Name)
		}
	}
	return unrecorded, errors.Join(err, undo.releaseExcept(nil), undo.save())
}

func refuseDetours(devices map[int]rtnl.Device) error {
	hasCarrier := func(ifindex int) bool { return devices[ifindex].Flags&unix.IFF_LOWER_UP != 0 }
	detours, routesErr := routes.Detours(hasCarrier)
	record, err := bpf.FindRecord()
	if err := errors.Join(routesErr, err); err != nil {
		return errors.Join(err, record.Close())
	}
	if record != nil {
		detours = max(detours, record.Detours(hasCarrier))
	}
	if detours > 0 {
		err = fmt.Errorf("%s on a backup would lose that path: with nicd running, repair or undrain the port first; "+
			"or use --force", text.Count(detours, "link"))
	}
	if record != nil && len(record.TakenOver()) > 0 && err == nil {
		err = fmt.Errorf("%s is taken over by another port: with nicd running, repair or undrain it first; "+
			"or use --force", devices[record.TakenOver()[0]].Name)
	}
	return errors.Join(err, record.Close())
}

// detachAll returns the ports that had nicd's programs.
func detachAll(devices map[int]rtnl.Device, known []uint32) (ports []rtnl.Device, err error) {
	for _, ifindex := range slices.Sorted(maps.Keys(devices)) {
		had, detachErr := bpf.Detach(ifindex, known)
		err = errors.Join(err, detachErr)
		if had && ifindex != bpf.Loopback {
			ports = append(ports, devices[ifindex])
		}
	}
	return ports, err
}
