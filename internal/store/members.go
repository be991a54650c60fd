package store

import (
	"path/filepath"
	"slices"

	"github.com/nicd/nicd/internal/cluster/members"
)

type membersFile struct {
	Version int `json:"version"`
	// Marks name the cluster, so that a disk which has moved to another does not bring its old peers along.
	Marks   []string        `json:"marks"`
	Members members.Members `json:"members"`
}

func membersIn(stateDir string) string { return filepath.Join(stateDir, "members.json") }

// LoadMembers returns the last known members of the cluster that has any of the marks.
func LoadMembers(stateDir string, marks []string) (members.Members, error) {
	var stored membersFile
	err := load(membersIn(stateDir), &stored, "any peer until etcd answers", func() error { return nil })
	if err != nil || !slices.ContainsFunc(marks, func(mark string) bool { return slices.Contains(stored.Marks, mark) }) {
		return nil, err
	}
	return stored.Members, nil
}

// SaveMembers replaces them.
func SaveMembers(stateDir string, marks []string, members members.Members) error {
	return replace(membersIn(stateDir), membersFile{version, marks, members})
}
