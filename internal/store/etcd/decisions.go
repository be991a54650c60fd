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

// nameOf returns a switch's name in etcd. The names sort by time, which prune relies on.
func nameOf(r api.HistoryEntry) string { return fmt.Sprintf("%020d-%s", r.Time.UnixNano(), r.ID) }

// storeIDOf returns etcd's cluster ID, which changes when etcd is restored under a new cluster token.
func storeIDOf(header *etcdserverpb.ResponseHeader) string {
	return fmt.Sprintf("%x", header.GetClusterId())
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }

// Send carries out a request to a commit.DecisionStore: it opens a switch or, given a decision, closes the switch.
func (c *Client) Send(ctx context.Context, p commit.StoreRequest) (commit.StoreRequest, error) {
	if p.Verdict != "" {
		return c.close(ctx, c.prefix+openFolder+nameOf(p.HistoryEntry), p)
	}
	lead, err := c.leastIndexLead(ctx)
	if err != nil {
		return p, err
	}
	openKey, value := c.sign(openFolder+nameOf(p.HistoryEntry), openSwitch{p.HistoryEntry, lead})
	opened, err := c.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut(openKey, value)}, nil))
	if err != nil {
		return p, err
	}
	return commit.StoreRequest{StoreID: storeIDOf(opened.Header)}, nil
}

func (c *Client) close(ctx context.Context, openKey string, p commit.StoreRequest) (commit.StoreRequest, error) {
	key, value := c.sign(decisionsFolder+nameOf(p.HistoryEntry), p.HistoryEntry)
	// A transaction cannot test the cluster ID, so test it first. A write to a restored etcd would leave a false
	// decision in the history.
	seen, err := c.do(ctx, clientv3.OpGet(openKey))
	if err != nil {
		return p, err
	}
	if storeIDOf(seen.Get().Header) != p.StoreID {
		return p, commit.ErrNoRecord
	}
	if err := c.dropRestored(ctx, seen.Get().Kvs); err != nil {
		return p, err
	}
	closed, err := c.commit(ctx, clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(openKey), ">", 0), absent(key)},
		[]clientv3.Op{clientv3.OpPut(key, value), clientv3.OpDelete(openKey)},
		[]clientv3.Op{clientv3.OpGet(key)},
	))
	switch {
	case err != nil:
		return p, err
	case storeIDOf(closed.Header) != p.StoreID:
		return p, commit.ErrNoRecord
	case closed.Succeeded:
		return p, nil
	}
	var existing commit.StoreRequest
	for _, found := range closed.Responses[0].GetResponseRange().GetKvs() {
		err = c.verify(found.Key, found.Value, &existing.HistoryEntry)
	}
	decision := commit.Decision(existing.Verdict)
	if err != nil || decision != commit.Commit && decision != commit.Abort {
		return p, commit.ErrNoRecord
	}
	return existing, nil
}

// record adds a history entry that is known to be final, such as a refusal or an entry that etcd has lost. It never
// replaces an existing entry.
func (c *Client) record(ctx context.Context, entry api.HistoryEntry) error {
	key, value := c.sign(decisionsFolder+nameOf(entry), entry)
	writes := []clientv3.Op{clientv3.OpPut(key, value), clientv3.OpDelete(c.prefix + openFolder + nameOf(entry))}
	_, err := c.commit(ctx, clientv3.OpTxn([]clientv3.Cmp{absent(key)}, writes, nil))
	return err
}

// prune deletes the oldest history. A node that still wants a deleted decision has to get it from the leader.
func (c *Client) prune(ctx context.Context) error {
	kept, err := c.list(ctx, decisionsFolder, clientv3.WithKeysOnly())
	if err != nil || len(kept.Kvs) <= api.HistoryKept {
		return err
	}
	oldest := strings.TrimPrefix(string(kept.Kvs[len(kept.Kvs)-api.HistoryKept].Key), c.prefix+decisionsFolder)
	before := func(folder string) clientv3.Op {
		return clientv3.OpDelete(c.prefix+folder, clientv3.WithRange(c.prefix+folder+oldest))
	}
	_, err = c.commit(ctx, clientv3.OpTxn(nil, []clientv3.Op{before(decisionsFolder), before(openFolder)}, nil))
	return err
}

// History returns the switches that etcd has.
func (c *Client) History(ctx context.Context) (history api.History, _ error) {
	listed, err := c.list(ctx, decisionsFolder, clientv3.WithLimit(2*api.HistoryKept))
	if err != nil {
		return history, err
	}
	for _, found := range listed.Kvs {
		var entry api.HistoryEntry
		if c.verify(found.Key, found.Value, &entry) == nil {
			history.Switches = append(history.Switches, entry)
		}
	}
	if foreign := len(listed.Kvs) - len(history.Switches); foreign > 0 {
		gap := "passed over " + text.Count(foreign, "record") + " that this cluster's keys have not signed"
		history.Gaps = []string{gap}
	}
	return history, nil
}
