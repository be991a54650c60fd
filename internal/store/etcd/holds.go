package etcd

import (
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nicd/nicd/internal/api"
)

// PutHolds replaces the copy of a node's holds.
func (c *Client) PutHolds(ctx context.Context, node string, holds []api.Hold) error {
	_, err := c.do(ctx, clientv3.OpPut(c.sign(holdsFolder+node, holds)))
	return err
}

// AddHolds adds etcd's copies of the holds of the nodes that could not be reached.
func (c *Client) AddHolds(ctx context.Context, to *api.Holds) error {
	listed, err := c.list(ctx, holdsFolder)
	if err != nil {
		return err
	}
	var copies []api.Hold
	for _, found := range listed.Kvs {
		var holds []api.Hold
		node := strings.TrimPrefix(string(found.Key), c.prefix+holdsFolder)
		if slices.Contains(to.Unreachable, node) && c.verify(found.Key, found.Value, &holds) == nil {
			copies = append(copies, holds...)
			to.FromEtcd = append(to.FromEtcd, node)
		}
	}
	to.Add(copies)
	return nil
}
