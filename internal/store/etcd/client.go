// Package etcd keeps the decisions on switches, the holds and the members in etcd. docs/etcd.md gives the keys and the
// records.
package etcd

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/config"
)

// The folders under the prefix.
const (
	openFolder      = "open/"
	decisionsFolder = "verdicts/"
	holdsFolder     = "holds/"
	membersFolder   = "members/"
)

// tries are the timeouts of a request's attempts. Each attempt goes to the next of etcd's members, so a silent member
// costs only the first timeout.
var tries = []time.Duration{500 * time.Millisecond, time.Second, 2 * time.Second}

var errSilent = errors.New("it does not answer")

// A Client reads and writes nicd's records.
type Client struct {
	etcd *clientv3.Client
	signer
}

// Dial returns a client without waiting for etcd. It fails only if the settings are wrong.
func Dial(settings *config.Etcd, keys []clusterkey.Key, options ...grpc.DialOption) (*Client, error) {
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay = 200 * time.Millisecond
	reconnect.MaxDelay = 3 * time.Second
	connecting := grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 3 * time.Second}
	dialing := clientv3.Config{
		Endpoints: settings.Endpoints, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: append(options, grpc.WithNoProxy(), grpc.WithConnectParams(connecting)),
	}
	var err error
	if settings.UsesTLS() {
		files := transport.TLSInfo{
			TrustedCAFile: settings.CAFile, CertFile: settings.CertFile, KeyFile: settings.KeyFile,
		}
		if dialing.TLS, err = files.ClientConfig(); err != nil {
			return nil, err
		}
	}
	client, err := clientv3.New(dialing)
	if err != nil {
		return nil, err
	}
	return &Client{client, signer{settings.Prefix, keys}}, nil
}

// Close ends the connections.
func (c *Client) Close() { _ = c.etcd.Close() }

// commit runs a transaction that may safely be repeated.
func (c *Client) commit(ctx context.Context, txn clientv3.Op) (*clientv3.TxnResponse, error) {
	response, err := c.do(ctx, txn)
	return response.Txn(), err
}

func (c *Client) list(ctx context.Context, folder string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	response, err := c.do(ctx, clientv3.OpGet(c.prefix+folder, append(options, clientv3.WithPrefix())...))
	return response.Get(), err
}

func (c *Client) do(ctx context.Context, op clientv3.Op) (response clientv3.OpResponse, err error) {
	for _, timeout := range tries {
		try, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
		if response, err = c.etcd.Do(try, op); err == nil {
			cancel()
			return response, nil
		}
		<-try.Done() // a refusal comes at once, so wait out the timeout to give an election time
		cancel()
	}
	return response, inPlainWords(err)
}

func inPlainWords(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errSilent
	}
	words := status.Convert(err).Message()
	if _, cause, found := strings.Cut(words, `desc = "transport: `); found {
		words = strings.TrimSuffix(cause, `"`)
	}
	return errors.New(words)
}
