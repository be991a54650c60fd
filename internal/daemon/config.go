package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/cluster/members"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/store"
	"github.com/nicd/nicd/internal/store/etcd"
)

// A loadedConfig is everything that the daemon reads from files. It never changes once made.
type loadedConfig struct {
	config *config.Config
	keys   []clusterkey.Key
	view   *cluster.View
	// file is the configuration without the members that were learnt, and members are those.
	file    *config.Config
	members members.Members
	leftOut []string
	// authorities are those of etcd.ca_file, only to tell when they have changed.
	authorities []byte
}

// loadConfig reads the files.
func loadConfig(path, node, stateDir string) (*loadedConfig, error) {
	c, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	keys, err := c.LoadKeys()
	if err != nil {
		return nil, &config.Error{Path: path, Err: err}
	}
	view, err := viewOf(c, path, node)
	s := &loadedConfig{config: c, keys: keys, view: view, file: c}
	if err != nil || c.Etcd == nil {
		return s, err
	}
	s.authorities, _ = os.ReadFile(c.Etcd.CAFile) // there may be none, and dialling reports one that is bad
	members, err := store.LoadMembers(stateDir, s.clusterIDs())
	if err != nil && c.LearnsPeers() { // otherwise nothing depends on them, and etcd has them too
		return nil, err
	}
	return s.with(members)
}

// clusterIDs name the cluster in etcd.
func (s *loadedConfig) clusterIDs() []string {
	if s.file.Etcd == nil {
		return nil
	}
	return etcd.ClusterIDs(s.file.Etcd, s.keys)
}

func (s *loadedConfig) sameAs(other *loadedConfig) bool {
	return reflect.DeepEqual([]any{s.file, s.config, s.keys, s.authorities}, []any{other.file, other.config, other.keys, other.authorities})
}

// with returns the setup for other members. They count only if the file lists no peers.
func (s loadedConfig) with(members members.Members) (_ *loadedConfig, err error) {
	if s.members = members; s.file.LearnsPeers() {
		s.config, s.leftOut = members.Complete(s.file)
		s.view, err = cluster.NewView(s.config.Nodes, s.view.Self.Name)
	}
	return &s, err
}

// awaitConfig waits for a rank table that is still being written.
func awaitConfig(ctx context.Context, options Options) (*loadedConfig, error) {
	for told := false; ; told = true {
		s, err := loadConfig(options.ConfigPath, options.Node, options.StateDir)
		if !errors.Is(err, config.ErrInitializing) {
			return s, err
		}
		if !told {
			options.Log.Infof("waiting: %v", err)
		}
		notify("STATUS=waiting for the rank table\nEXTEND_TIMEOUT_USEC=30000000")
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// LoadView returns what a daemon would start with. It reads the key only if the peers are learnt.
func LoadView(path, node, stateDir string) (*config.Config, *cluster.View, error) {
	c, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	if !c.LearnsPeers() {
		view, err := viewOf(c, path, node)
		return c, view, err
	}
	s, err := loadConfig(path, node, stateDir)
	if err != nil {
		return nil, nil, err
	}
	return s.config, s.view, nil
}

// viewOf returns the cluster as the named node sees it or, given no name, as the one that has this machine's addresses.
func viewOf(c *config.Config, path, node string) (_ *cluster.View, err error) {
	if node == "" {
		if node, err = identify(c.Nodes); err != nil {
			return nil, fmt.Errorf("%w: check %s, or name the node with --node", err, path)
		}
	}
	view, err := cluster.NewView(c.Nodes, node)
	if err != nil {
		return nil, &config.Error{Path: path, Err: err}
	}
	return view, nil
}

func identify(nodes []cluster.Node) (string, error) {
	found, err := rtnl.Addresses()
	if err != nil {
		return "", err
	}
	addresses := make([]netip.Addr, len(found))
	for i, a := range found {
		addresses[i] = a.Prefix.Addr()
	}
	return cluster.Identify(nodes, addresses)
}
