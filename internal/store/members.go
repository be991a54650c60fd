package store

import (
	"path/filepath"
	"slices"

	"github.com/nicd/nicd/internal/cluster/members"
)

type membersFile struct {
	Version int `json:"version"`
	// ClusterIDs name the cluster, so that a disk which has moved to another cluster does not bring its old peers.
	ClusterIDs []string        `json:"marks"`
	Members    members.Members `json:"members"`
}

func membersIn(stateDir string) string { return filepath.Join(stateDir, "members.json") }

// LoadMembers returns the last known members, if the stored cluster has any of the IDs.
func LoadMembers(stateDir string, clusterIDs []string) (members.Members, error) {
	var stored membersFile
	err := load(membersIn(stateDir), &stored, "any peer until etcd answers", func() error { return nil })
	isStored := func(id string) bool { return slices.Contains(stored.ClusterIDs, id) }
	if err != nil || !slices.ContainsFunc(clusterIDs, isStored) {
		return nil, err
	}
	return stored.Members, nil
}

// SaveMembers replaces the stored members.
func SaveMembers(stateDir string, clusterIDs []string, members members.Members) error {
	return replace(membersIn(stateDir), membersFile{version, clusterIDs, members})
}
