package etcd

import (
	"context"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// nameOf sorts by time, which is how the history is cut.
func nameOf(r api.HistoryEntry) string { return fmt.Sprintf("%020d-%s", r.Time.UnixNano(), r.ID) }

// revisionOf changes when etcd is restored under a new cluster token.
func revisionOf(header *etcdserverpb.ResponseHeader) string {
	return fmt.Sprintf("%x", header.GetClusterId())
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }

// Send does the work of an agreement.Register.
func (c *Client) Send(ctx context.Context, p commit.StoreRequest) (commit.StoreRequest, error) {
	if p.Verdict != "" {
		return c.close(ctx, c.prefix+openFolder+nameOf(p.HistoryEntry), p)
	}
	lead, err := c.leastIndexLead(ctx)
	if err != nil {
		return p, err
	}
	ticket, heading := c.seal(openFolder+nameOf(p.HistoryEntry), openSwitch{p.HistoryEntry, lead})
	opened, err := c.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut(ticket, heading)}, nil))
	if err != nil {
		return p, err
	}
	return commit.StoreRequest{Revision: revisionOf(opened.Header)}, nil
}

func (c *Client) close(ctx context.Context, ticket string, p commit.StoreRequest) (commit.StoreRequest, error) {
	key, value := c.seal(verdictsFolder+nameOf(p.HistoryEntry), p.HistoryEntry)
	// A transaction cannot test the stamp, and one that a restored etcd took would leave a false verdict in the history.
	seen, err := c.do(ctx, clientv3.OpGet(ticket))
	if err != nil {
		return p, err
	}
	if revisionOf(seen.Get().Header) != p.Revision {
		return p, commit.ErrNoRecord
	}
	if err := c.dropRestored(ctx, seen.Get().Kvs); err != nil {
		return p, err
	}
	closed, err := c.commit(ctx, clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(ticket), ">", 0), absent(key)},
		[]clientv3.Op{clientv3.OpPut(key, value), clientv3.OpDelete(ticket)},
		[]clientv3.Op{clientv3.OpGet(key)},
	))
	switch {
	case err != nil:
		return p, err
	case revisionOf(closed.Header) != p.Revision:
		return p, commit.ErrNoRecord
	case closed.Succeeded:
		return p, nil
	}
	var standing commit.StoreRequest
	for _, found := range closed.Responses[0].GetResponseRange().GetKvs() {
		err = c.unseal(found.Key, found.Value, &standing.HistoryEntry)
	}
	if verdict := commit.Decision(standing.Verdict); err != nil || verdict != commit.Commit && verdict != commit.Abort {
		return p, commit.ErrNoRecord
	}
	return standing, nil
}

// record adds a ruling that is known to stand, such as a refusal or one that etcd has lost. It too never replaces another.
func (c *Client) record(ctx context.Context, ruling api.HistoryEntry) error {
	key, value := c.seal(verdictsFolder+nameOf(ruling), ruling)
	_, err := c.commit(ctx, clientv3.OpTxn([]clientv3.Cmp{absent(key)}, []clientv3.Op{clientv3.OpPut(key, value), clientv3.OpDelete(c.prefix + openFolder + nameOf(ruling))}, nil))
	return err
}

// prune cuts the history short. A node that still wants one of those verdicts has to get it from the leader.
func (c *Client) prune(ctx context.Context) error {
	kept, err := c.list(ctx, verdictsFolder, clientv3.WithKeysOnly())
	if err != nil || len(kept.Kvs) <= api.HistoryKept {
		return err
	}
	oldest := strings.TrimPrefix(string(kept.Kvs[len(kept.Kvs)-api.HistoryKept].Key), c.prefix+verdictsFolder)
	before := func(folder string) clientv3.Op {
		return clientv3.OpDelete(c.prefix+folder, clientv3.WithRange(c.prefix+folder+oldest))
	}
	_, err = c.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{before(verdictsFolder), before(openFolder)}, nil))
	return err
}

// History returns the switches that etcd has.
func (c *Client) History(ctx context.Context) (history api.History, _ error) {
	listed, err := c.list(ctx, verdictsFolder, clientv3.WithLimit(2*api.HistoryKept))
	if err != nil {
		return history, err
	}
	for _, found := range listed.Kvs {
		var ruling api.HistoryEntry
		if c.unseal(found.Key, found.Value, &ruling) == nil {
			history.Switches = append(history.Switches, ruling)
		}
	}
	if foreign := len(listed.Kvs) - len(history.Switches); foreign > 0 {
		history.Gaps = []string{"passed over " + text.Count(foreign, "record") + " that this cluster's keys have not signed"}
	}
	return history, nil
}
