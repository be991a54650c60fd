package daemon

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/clusterkey"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/rtnl"
)

// A setup is everything that the daemon reads from files.
type setup struct {
	config *config.Config
	keys   []clusterkey.Key
	view   *cluster.View
}

// loadSetup reads the files for the named node or, given no name, for the one that has this machine's addresses.
func loadSetup(path, node string) (*setup, error) {
	invalid := func(err error) (*setup, error) { return nil, &config.Error{Path: path, Err: err} }
	c, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	if c.KeyFile == "" {
		return invalid(errors.New(`key_file: missing; make a key with "nicd keygen"`))
	}
	keys, err := clusterkey.Load(c.KeyFile)
	if err != nil {
		return invalid(fmt.Errorf("key_file: %w", err))
	}
	if node == "" {
		if node, err = identify(c.Nodes); err != nil {
			return nil, fmt.Errorf("%w: check %s, or name the node with --node", err, path)
		}
	}
	view, err := cluster.NewView(c.Nodes, node)
	if err != nil {
		return invalid(err)
	}
	return &setup{c, keys, view}, nil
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
