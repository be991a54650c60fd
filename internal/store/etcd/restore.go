package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nicd/nicd/internal/api"
)

// An openSwitch is the record of a switch that awaits its decision.
//
// Each revision takes an entry of etcd's Raft log, so the log's index minus the revision, the index lead, never falls.
// A restore keeps the revision and starts the log anew, so the lead does fall. The switch may then have had a decision
// that etcd has lost.
type openSwitch struct {
	api.HistoryEntry
	// IndexLead is a lower bound of the index lead when the record was made. It is nil if etcd did not say.
	IndexLead *int64 `json:"index_lead,omitempty"`
}

var errBehind = errors.New("the member that answered is behind the others")

// status returns the status of one of etcd's members.
func (c *Client) status(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, tries[0])
	defer cancel()
	return etcdserverpb.NewMaintenanceClient(c.etcd.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
}

// leastIndexLead returns a lower bound of the index lead. It reads the index before the revision, so that writes in
// between can only lower the result. The result is nil if no member tells its index, as when nicd's user lacks the role
// for that.
func (c *Client) leastIndexLead(ctx context.Context) (*int64, error) {
	for range tries {
		status, statusErr := c.status(ctx)
		later, err := c.list(ctx, openFolder, clientv3.WithCountOnly())
		if err != nil {
			return nil, err
		}
		if statusErr == nil {
			return new(int64(status.RaftIndex) - later.Header.Revision), nil
		}
	}
	return nil, nil
}

// dropRestored deletes each open record that has come from a backup, so that no node trusts the record again.
func (c *Client) dropRestored(ctx context.Context, records []*mvccpb.KeyValue) error {
	for _, record := range records {
		var open openSwitch
		if c.verify(record.Key, record.Value, &open) != nil || open.IndexLead == nil {
			continue
		}
		status, err := c.statusSince(ctx, record.CreateRevision)
		if err != nil {
			return err
		}
		if int64(status.RaftIndex)-status.Header.Revision >= *open.IndexLead {
			continue
		}
		if _, err := c.do(ctx, clientv3.OpDelete(string(record.Key))); err != nil {
			return err
		}
	}
	return nil
}

// statusSince asks one member after another, until one has reached a revision.
func (c *Client) statusSince(ctx context.Context, revision int64) (status *etcdserverpb.StatusResponse, err error) {
	for range 2 * len(tries) {
		status, err = c.status(ctx)
		if err == nil && status.Header.Revision >= revision {
			return status, nil
		}
	}
	if err != nil {
		return nil, inPlainWords(err)
	}
	return nil, errBehind
}
