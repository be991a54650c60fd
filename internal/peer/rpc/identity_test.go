package rpc

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

func TestOnlyTheRightKeyAndNameGetThrough(t *testing.T) {
	key, other := clusterkey.Key{1}, clusterkey.Key{2}
	end := func(self, peer string, keys ...clusterkey.Key) *tls.Config {
		id, err := newIdentity(self, keys)
		if err != nil {
			t.Fatal(err)
		}
		return id.configFor(peer)
	}
	for name, c := range map[string]struct {
		client, server *tls.Config
		trusted        bool
	}{
		"same key":             {end("a", "b", key), end("b", "a", key), true},
		"in a change of keys":  {end("a", "b", key, other), end("b", "a", other, key), true},
		"client's key":         {end("a", "b", other, key), end("b", "a", key), false},
		"server's key":         {end("a", "b", key), end("b", "a", other, key), false},
		"client is not a":      {end("c", "b", key), end("b", "a", key), false},
		"server is not b, too": {end("a", "b", key), end("c", "a", key), false},
	} {
		near, far := net.Pipe()
		results := make(chan error)
		for _, conn := range []*tls.Conn{tls.Client(buffered(near), c.client), tls.Server(buffered(far), c.server)} {
			go func() { results <- conn.Handshake() }()
		}
		err := errors.Join(<-results, <-results, near.Close(), far.Close())
		if (err == nil) != c.trusted || err != nil && !errors.Is(err, errWrongKey) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A bufferedConn reads ahead, as a socket does, so that both ends can write at once.
type bufferedConn struct {
	net.Conn
	arrived chan byte
}

func buffered(conn net.Conn) net.Conn {
	b := bufferedConn{conn, make(chan byte, 1<<16)}
	go func() {
		defer close(b.arrived)
		for one := make([]byte, 1); ; b.arrived <- one[0] {
			if _, err := conn.Read(one); err != nil {
				return
			}
		}
	}()
	return b
}

func (b bufferedConn) Read(into []byte) (int, error) {
	var open bool
	if into[0], open = <-b.arrived; !open {
		return 0, io.EOF
	}
	return 1, nil
}
