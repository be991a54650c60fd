package steering

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/bpf"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/internal/text"
)

// Cleanup removes all that any nicd put in this network namespace. It knows nicd's
// things by their tags and by the ledger, so it needs no configuration.
// Unless forced, it refuses while a link is on a backup.
//
// It returns the ports that the ledger has no record of, whose sysctls it therefore could not restore.
func Cleanup(stateDir string, force bool) (unrecorded []string, err error) {
	socket, err := openRouteSocket()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	found, _, err := socket.readInstalled()
	devices, devicesErr := rtnl.Devices()
	if err := errors.Join(err, devicesErr); err != nil {
		return nil, err
	}
	if detours := found.detours(devices); detours > 0 && !force {
		return nil, fmt.Errorf("%s on a backup would lose that path: with nicd running, repair or undrain the port first; or use --force", text.Count(detours, "link"))
	}

	// The programs go first: without the routes they would still redirect.
	ledger, ledgerErr := openLedger(stateDir)
	var known []uint32
	if ledgerErr == nil {
		known = ledger.Programs
	}
	ports, err := detachAll(devices, known)
	err = errors.Join(err,
		removeExtra(&found.rules, nil, rule.remove),
		found.removeRoutes(socket, slices.Collect(maps.Keys(found.routes))),
		removeExtra(&found.anchors, nil, socket.removeAnchor),
	)
	if ledgerErr != nil {
		return nil, errors.Join(err, ledgerErr)
	}
	for _, port := range ports {
		if ledger.Devices[port.Index] == nil {
			unrecorded = append(unrecorded, port.Name)
		}
	}
	return unrecorded, errors.Join(err, ledger.releaseExcept(nil), ledger.save())
}

func (in *installed) detours(devices map[int]rtnl.Device) int {
	isUp := func(ifindex int) bool { return devices[ifindex].Flags&unix.IFF_LOWER_UP != 0 }
	homes := slices.Collect(maps.Values(homeTables(in.rules)))
	detours := map[routeKey]bool{}
	for key := range in.routes {
		if used, _ := in.inUse(key.table, key.destination, isUp); in.routes[used].onLink && slices.Contains(homes, key.table) {
			detours[routeKey{table: key.table, destination: key.destination}] = true
		}
	}
	return len(detours)
}

// detachAll returns the devices that had nicd's programs.
func detachAll(devices map[int]rtnl.Device, known []uint32) (ports []rtnl.Device, err error) {
	for _, ifindex := range slices.Sorted(maps.Keys(devices)) {
		had, detachErr := bpf.Detach(ifindex, known)
		if err = errors.Join(err, detachErr); had {
			ports = append(ports, devices[ifindex])
		}
	}
	return ports, err
}
