package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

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

// loadSetup reads the files.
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
	view, err := ViewOf(c, path, node)
	return &setup{c, keys, view}, err
}

// awaitSetup waits for a rank table that is still being written.
func awaitSetup(ctx context.Context, options Options) (*setup, error) {
	for told := false; ; told = true {
		s, err := loadSetup(options.ConfigPath, options.Node)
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

// ViewOf returns the cluster as the named node sees it or, given no name, as the one that has this machine's addresses.
func ViewOf(c *config.Config, path, node string) (_ *cluster.View, err error) {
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
