// Package store keeps a node's holds, votes and verdicts on disk.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/switchboard"
)

const version = 1

type file struct {
	Version int `json:"version"`
	switchboard.Records
}

func pathIn(stateDir string) string { return filepath.Join(stateDir, "switches.json") }

// Load returns the stored records, which are empty before the first Save.
func Load(stateDir string) (switchboard.Records, error) {
	path := pathIn(stateDir)
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return switchboard.Records{}, nil
	} else if err != nil {
		return switchboard.Records{}, err
	}
	var stored file
	err = json.Unmarshal(content, &stored)
	if slices.ContainsFunc(stored.Votes, func(v agreement.Vote) bool { return v.Proposal == nil }) {
		err = errors.New("a vote names no switch")
	}
	switch {
	case stored.Version > version:
		return switchboard.Records{}, fmt.Errorf("%s has version %d, which this nicd does not know", path, stored.Version)
	case err == nil && stored.Version != version:
		err = errors.New("it has no version")
	}
	if err != nil {
		return switchboard.Records{}, fmt.Errorf("%s is damaged (%w): move it away to start without this node's holds", path, err)
	}
	return stored.Records, nil
}

// Save replaces the records, all at once, and returns when they would survive a power cut.
func Save(stateDir string, records switchboard.Records) error {
	content, err := json.MarshalIndent(file{version, records}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(pathIn(stateDir), content, 0o600, renameio.WithTempDir(stateDir)); err != nil {
		return err
	}
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// DropHolds keeps the verdicts, which other nodes may yet ask for.
func DropHolds(stateDir string) error {
	records, err := Load(stateDir)
	if err != nil || len(records.Holds) == 0 && records.Pause == nil {
		return err
	}
	return Save(stateDir, switchboard.Records{Records: records.Records})
}
