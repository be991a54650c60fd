package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"

	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// pinRoot is where the maps are pinned. A process with CAP_SYS_ADMIN can open the maps of any attached program. A
// process without it, such as the systemd unit's, needs pins. Only such a process pins the maps, since a pin would
// outlive a network namespace.
const pinRoot = "/sys/fs/bpf"

func pinDir() (string, error) {
	namespace, err := host.NamespaceCookie()
	return filepath.Join(pinRoot, fmt.Sprintf("nicd-%d", namespace)), err
}

// FindRecord opens the maps that an earlier process left in this network namespace. It returns nil if there are none.
func FindRecord() (*Record, error) {
	open := openPinned
	if host.MayOpenPrograms() {
		attached, err := attachedMaps()
		if err != nil {
			return nil, fmt.Errorf("look for an earlier nicd's maps: %w", err)
		}
		open = func(name string) (*ebpf.Map, error) { return ebpf.NewMapFromID(attached[name]) }
	}
	record, err := openRecord(open)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return record, err
}

func openPinned(name string) (*ebpf.Map, error) {
	dir, err := pinDir()
	if err != nil {
		return nil, err
	}
	return ebpf.LoadPinnedMap(filepath.Join(dir, name), nil)
}

// attachedMaps returns the maps of nicd's newest programs on any port, by name.
func attachedMaps() (map[string]ebpf.MapID, error) {
	devices, err := rtnl.Devices()
	delete(devices, Loopback)
	byName := map[string]ebpf.MapID{}
	for _, h := range hooks {
		var newest uint32
		for ifindex := range devices {
			newest = max(newest, newestProgram(ifindex, h))
		}
		if newest != 0 {
			err = errors.Join(err, addMapsOf(ebpf.ProgramID(newest), byName))
		}
	}
	return byName, err
}

// newestProgram returns zero if a hook has no program of nicd's.
func newestProgram(ifindex int, h hook) (newest uint32) {
	// Both calls fail for a device that has just gone, and queryTCX also fails on a kernel without tcx.
	ids, _, _ := queryTCX(ifindex, h)
	filters, _ := listFilters(ifindex, h)
	for _, filter := range ownFilters(filters) {
		ids = append(ids, uint32(filter.Id))
	}
	for _, id := range ids {
		if id > newest && namedAsOurs(id) {
			newest = id
		}
	}
	return newest
}

func addMapsOf(id ebpf.ProgramID, byName map[string]ebpf.MapID) error {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return err
		}
		mapInfo, err := m.Info()
		m.Close()
		if err != nil {
			return err
		}
		byName[mapInfo.Name] = id
	}
	return nil
}

// Keep makes r the record that the next process finds.
func (r *Record) Keep() error {
	if err := DropRecord(); err != nil || host.MayOpenPrograms() {
		return err
	}
	dir, err := pinDir()
	if err == nil {
		err = os.Mkdir(dir, 0o700)
	}
	for name, m := range r.byName {
		if err == nil {
			err = m.Pin(filepath.Join(dir, name))
		}
	}
	if err != nil {
		return fmt.Errorf("pin the maps: %w", err)
	}
	return nil
}

// DropRecord removes this network namespace's pins.
func DropRecord() error {
	dir, err := pinDir()
	if err != nil {
		return err
	}
	// Removing what is not there would fail on a read-only file system.
	if _, err := os.Stat(dir); err != nil {
		return nil
	}
	return os.RemoveAll(dir)
}
