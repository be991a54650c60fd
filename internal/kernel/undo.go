package kernel

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/shaping"
)

const undoVersion = 1

// An undoLog records the changes that cannot be told from other programs' changes afterwards: qdiscs, MAC filters and
// BPF programs. Each change is recorded before it is made.
type undoLog struct {
	dirs    Dirs
	name    string
	unsaved bool

	Version int `json:"version"`
	// BootID voids the log after a reboot, which has undone everything in it.
	BootID  string                `json:"boot_id"`
	Devices map[int]*deviceRecord `json:"devices"`
	// Programs are the ids of the latest daemons' programs, of which any may still be attached.
	Programs []uint32 `json:"programs,omitempty"`
}

type deviceRecord struct {
	MadeClsact bool `json:"made_clsact"`
	// Sysctls holds the values that the first release replaced, by a name such as "ipv4/rp_filter".
	Sysctls map[string]string `json:"sysctls"`
	// Qdisc is the root qdisc that nicd replaced, or nil.
	Qdisc *shaping.Original `json:"qdisc,omitempty"`
	// AddedMACs are the addresses that nicd has put in the device's MAC filter.
	AddedMACs []string `json:"added_macs,omitempty"`
}

// Dirs say where the undo log is. The run directory has the latest version. That directory is in memory on most hosts,
// so a failing disk does not stop the daemon's work. The state directory has a copy, in case the run directory is lost.
type Dirs struct {
	Run, State string
	// Store runs a write to the state directory, now or later.
	Store func(write func() error)
}

func openUndoLog(dirs Dirs) (*undoLog, error) {
	boot, bootErr := host.BootID()
	namespace, namespaceErr := host.NamespaceCookie()
	if err := errors.Join(bootErr, namespaceErr); err != nil {
		return nil, err
	}
	log := &undoLog{
		dirs:    dirs,
		name:    fmt.Sprintf("kernel-%d.json", namespace),
		Version: undoVersion, BootID: fmt.Sprintf("%x", boot), Devices: map[int]*deviceRecord{},
	}
	// The run directory's copy is not synced, so a power cut may have damaged it.
	if found, _ := log.read(dirs.Run); found {
		return log, nil
	}
	_, err := log.read(dirs.State)
	return log, err
}

// read loads a directory's copy of the log, if the copy is from this boot.
func (l *undoLog) read(dir string) (found bool, _ error) {
	path := filepath.Join(dir, l.name)
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var stored undoLog
	if err := json.Unmarshal(content, &stored); err != nil {
		return false, fmt.Errorf("%s is damaged; without it, cleanup cannot restore qdiscs: %w", path, err)
	}
	switch {
	case stored.BootID != l.BootID || stored.Devices == nil:
		return false, nil
	case stored.Version != undoVersion:
		return false, fmt.Errorf("%s has version %d, which this nicd does not know", path, stored.Version)
	}
	l.Devices = stored.Devices
	l.Programs = stored.Programs
	return true, nil
}

// save fails only if the run directory cannot be written.
func (l *undoLog) save() error {
	inRun, inState := filepath.Join(l.dirs.Run, l.name), filepath.Join(l.dirs.State, l.name)
	if len(l.Devices) == 0 {
		l.dirs.Store(func() error { return removeIfPresent(inState) })
		return removeIfPresent(inRun)
	}
	content, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	l.dirs.Store(func() error {
		if err := os.MkdirAll(l.dirs.State, 0o700); err != nil {
			return err
		}
		return renameio.WriteFile(inState, content, 0o600, renameio.WithTempDir(l.dirs.State))
	})
	// renameio is not used here, because it syncs the file and the run directory may be on the same slow disk.
	if err := os.WriteFile(inRun+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(inRun+".new", inRun)
}

// removeIfPresent checks for the file first, because a read-only file system refuses to remove even a missing file.
func removeIfPresent(path string) error {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return os.Remove(path)
}

func (l *undoLog) notePrograms(ids []uint32) {
	const kept = 64
	if len(l.Programs) < len(ids) || !slices.Equal(l.Programs[:len(ids)], ids) {
		l.Programs = slices.Concat(ids, l.Programs[:min(len(l.Programs), kept)])
		l.unsaved = true
	}
}

// amend changes a device's record. The change stands even if it cannot be saved, and the next call tries again.
func (l *undoLog) amend(ifindex int, change func(*deviceRecord)) error {
	before := l.Devices[ifindex]
	after := &deviceRecord{Sysctls: map[string]string{}}
	if before != nil {
		after.MadeClsact = before.MadeClsact
		after.Qdisc = before.Qdisc
		after.AddedMACs = before.AddedMACs
		maps.Copy(after.Sysctls, before.Sysctls)
	}
	change(after)
	if reflect.DeepEqual(before, after) && !l.unsaved {
		return nil
	}
	l.Devices[ifindex] = after
	err := l.save()
	l.unsaved = err != nil
	return err
}
