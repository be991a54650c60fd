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

	"github.com/nicd/nicd/internal/host"
	"github.com/nicd/nicd/internal/shaping"
)

const undoVersion = 1

// An undoLog records the changes that cannot be told from other people's by looking:
// qdiscs and programs. Each is written down before it is made.
type undoLog struct {
	path    string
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
	// Qdisc is the root qdisc that nicd's has replaced, if it has.
	Qdisc *shaping.Original `json:"qdisc,omitempty"`
}

func openUndoLog(stateDir string) (*undoLog, error) {
	boot, bootErr := host.BootID()
	namespace, namespaceErr := host.NamespaceCookie()
	if err := errors.Join(bootErr, namespaceErr); err != nil {
		return nil, err
	}
	fresh := &undoLog{
		path:    filepath.Join(stateDir, fmt.Sprintf("kernel-%d.json", namespace)),
		Version: undoVersion, BootID: fmt.Sprintf("%x", boot), Devices: map[int]*deviceRecord{},
	}
	content, err := os.ReadFile(fresh.path)
	if errors.Is(err, os.ErrNotExist) {
		return fresh, nil
	} else if err != nil {
		return nil, err
	}

	stored := &undoLog{path: fresh.path}
	if err := json.Unmarshal(content, stored); err != nil {
		return nil, fmt.Errorf("%s is damaged; without it, cleanup cannot restore qdiscs: %w", fresh.path, err)
	}
	switch {
	case stored.BootID != fresh.BootID || stored.Devices == nil:
		return fresh, nil
	case stored.Version != undoVersion:
		return nil, fmt.Errorf("%s has version %d, which this nicd does not know", fresh.path, stored.Version)
	}
	return stored, nil
}

func (l *undoLog) save() error {
	if len(l.Devices) == 0 {
		if err := os.Remove(l.path); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	content, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	dir := filepath.Dir(l.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(l.path, content, 0o600, renameio.WithTempDir(dir))
}

func (l *undoLog) notePrograms(ids []uint32) {
	const kept = 64
	if len(l.Programs) < len(ids) || !slices.Equal(l.Programs[:len(ids)], ids) {
		l.Programs, l.unsaved = slices.Concat(ids, l.Programs[:min(len(l.Programs), kept)]), true
	}
}

// amend changes a device's record, which stands only if it could be saved.
func (l *undoLog) amend(ifindex int, change func(*deviceRecord)) error {
	before, known := l.Devices[ifindex]
	after := &deviceRecord{Sysctls: map[string]string{}}
	if before != nil {
		after.MadeClsact, after.Qdisc = before.MadeClsact, before.Qdisc
		maps.Copy(after.Sysctls, before.Sysctls)
	}
	change(after)
	if reflect.DeepEqual(before, after) && !l.unsaved {
		return nil
	}
	l.Devices[ifindex] = after
	err := l.save()
	l.unsaved = l.unsaved && err != nil
	if err != nil && known {
		l.Devices[ifindex] = before
	} else if err != nil {
		delete(l.Devices, ifindex)
	}
	return err
}
