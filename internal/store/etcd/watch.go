package etcd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

const (
	watchWithin     = 2 * time.Second
	maxWatchMessage = 64 << 20
)

// watch returns a function that waits for the next changes in a folder. A key that was deleted has no value.
//
// The watch is a bare stream, which ends with its connection. The etcd client's own watch would resume at the revision
// that it had reached, and would silently miss changes if etcd had meanwhile been restored from a backup.
func (c *Client) watch(ctx context.Context, folder string) (next func() ([]*mvccpb.KeyValue, error), _ error) {
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer time.AfterFunc(watchWithin, func() { cancel(errSilent) }).Stop()
	failure := func(err error) error { return inPlainWords(cmp.Or(context.Cause(ctx), err)) }

	watcher := etcdserverpb.NewWatchClient(c.etcd.ActiveConnection())
	stream, err := watcher.Watch(ctx, grpc.MaxCallRecvMsgSize(maxWatchMessage))
	if err != nil {
		return nil, failure(err)
	}
	prefix := c.prefix + folder
	create := &etcdserverpb.WatchCreateRequest{
		Key:      []byte(prefix),
		RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)),
	}
	request := &etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}}
	_ = stream.Send(request) // after a failure, Recv returns the cause
	next = func() (changes []*mvccpb.KeyValue, _ error) {
		response, err := stream.Recv()
		if err != nil {
			return nil, failure(err)
		}
		if response.Canceled {
			reason := cmp.Or(response.CancelReason, "it has compacted changes that this node had yet to see")
			return nil, errors.New(reason)
		}
		for _, event := range response.Events {
			changes = append(changes, event.Kv)
		}
		return changes, nil
	}
	_, err = next() // the first response confirms the watch
	return next, err
}
