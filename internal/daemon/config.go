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
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/store"
	"github.com/nicd/nicd/internal/store/etcd"
)

// A loadedConfig is everything that the daemon reads from files. It never changes once made.
type loadedConfig struct {
	config *config.Config
	keys   []clusterkey.Key
	view   *cluster.View
	// file is the configuration as read, and config is file plus the members that were learnt from etcd.
	file    *config.Config
	members members.Members
	leftOut []string
	// authorities is the content of etcd.ca_file. It is kept only to detect a change.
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
	loaded := &loadedConfig{config: c, keys: keys, view: view, file: c}
	if err != nil || c.Etcd == nil {
		return loaded, err
	}
	// The file is optional, and etcd.Dial reports a bad one.
	loaded.authorities, _ = os.ReadFile(c.Etcd.CAFile)
	members, err := store.LoadMembers(stateDir, loaded.clusterIDs())
	if err != nil && c.LearnsPeers() { // a node whose file lists its peers does not need the stored members
		return nil, err
	}
	return loaded.withMembers(members)
}

// clusterIDs name the cluster in etcd.
func (loaded *loadedConfig) clusterIDs() []string {
	if loaded.file.Etcd == nil {
		return nil
	}
	return etcd.ClusterIDs(loaded.file.Etcd, loaded.keys)
}

func (loaded *loadedConfig) rights() localsock.Rights {
	return localsock.Rights{AdminGroup: loaded.config.AdminGroup, AttachGroup: loaded.config.AttachGroup}
}

func (loaded *loadedConfig) sameAs(other *loadedConfig) bool {
	mine := []any{loaded.file, loaded.config, loaded.keys, loaded.authorities}
	theirs := []any{other.file, other.config, other.keys, other.authorities}
	return reflect.DeepEqual(mine, theirs)
}

// withMembers returns a copy with other members. The members become peers only if the file lists no peers.
func (loaded loadedConfig) withMembers(members members.Members) (_ *loadedConfig, err error) {
	loaded.members = members
	if loaded.file.LearnsPeers() {
		loaded.config, loaded.leftOut = members.Complete(loaded.file)
		loaded.view, err = cluster.NewView(loaded.config.Nodes, loaded.view.Self.Name)
	}
	return &loaded, err
}

// awaitConfig loads the configuration, and waits while its rank table is still being written.
func awaitConfig(ctx context.Context, options Options) (*loadedConfig, error) {
	for logged := false; ; logged = true {
		loaded, err := loadConfig(options.ConfigPath, options.Node, options.StateDir)
		if !errors.Is(err, config.ErrInitializing) {
			return loaded, err
		}
		if !logged {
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
	loaded, err := loadConfig(path, node, stateDir)
	if err != nil {
		return nil, nil, err
	}
	return loaded.config, loaded.view, nil
}

// viewOf returns the cluster as the named node sees it. Without a name, the node is found by this host's addresses.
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
