package store

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
)

type file struct {
	Version int `json:"version"`
	switchover.Records
}

func pathIn(stateDir string) string { return filepath.Join(stateDir, "switches.json") }

// Load returns the stored records, which are empty before the first Save.
func Load(stateDir string) (switchover.Records, error) {
	var stored file
	err := load(pathIn(stateDir), &stored, "this node's holds", func() error {
		if slices.ContainsFunc(stored.Votes, func(v commit.Vote) bool { return v.Proposal == nil }) {
			return errors.New("a vote names no switch")
		}
		return nil
	})
	return stored.Records, err
}

// Save replaces the records, all at once, and returns when they would survive a power cut.
func Save(stateDir string, records switchover.Records) error {
	return replace(pathIn(stateDir), file{version, records})
}
