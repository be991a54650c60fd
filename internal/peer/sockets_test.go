package peer

import (
	"bytes"
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/peer/wire"
)

// onlyPath is the one path between the nodes a and b.
const onlyPath cluster.PathID = 0

// withoutSockets returns the Sockets of node a or b. No socket is open and the port is not bound, so every send is
// refused before it reaches the kernel.
func withoutSockets(t *testing.T, self string, key clusterkey.Key) *Sockets {
	t.Helper()
	view, err := cluster.NewView([]cluster.Node{
		{Name: "a", Ports: []cluster.Port{{Address: source4}}},
		{Name: "b", Ports: []cluster.Port{{Address: destination4}}},
	}, self)
	if err != nil {
		t.Fatal(err)
	}
	authenticator, err := wire.NewAuthenticator(self, []clusterkey.Key{key})
	if err != nil {
		t.Fatal(err)
	}
	options := packetOptions
	options.Gateway = func(cluster.PathID) netip.Addr { return netip.Addr{} }
	return &Sockets{
		view:          view,
		options:       options,
		authenticator: authenticator,
		sessions:      []wire.ReplayWindow{wire.NewReplayWindow()},
		txSockets:     []txSocket{{fd: -1, address: view.Self.Ports[0].Address, refused: new(atomic.Uint64)}},
		errnos:        make([]atomic.Uint32, 1),
		forgeries:     rate.NewLimiter(0, 1),
		batches:       make(chan []outgoing, 1),
	}
}

func TestPaddedFillsUpAndNeverCuts(t *testing.T) {
	s := withoutSockets(t, "a", clusterkey.Key{1})
	for size, padding := range map[int]int{0: 0, 31: 0, 32: 1, 1500: 1469} {
		packet := s.Padded(onlyPath, []byte("abc"), size)
		checkUDP(t, source4, destination4, packet[20:], append([]byte("abc"), make([]byte, padding)...))
	}
}

func TestRefusalsAreCountedAndOutliveAReload(t *testing.T) {
	s := withoutSockets(t, "a", clusterkey.Key{1})
	s.SendPadded(onlyPath, s.Padded(onlyPath, nil, 1500))
	if err := s.SendError(onlyPath); err != nil {
		t.Errorf("a padded packet set the path's error: %v", err)
	}
	s.Probe(onlyPath, nil)
	if err := s.SendError(onlyPath); !errors.Is(err, unix.ENODEV) {
		t.Errorf("a probe by an unbound port gave %v", err)
	}
	next := withoutSockets(t, "a", clusterkey.Key{1})
	next.Continue(s)
	if got := next.Refused(0); got != 2 {
		t.Errorf("counted %d refusals, want 2", got)
	}
	if next.sessions[0] != s.sessions[0] {
		t.Error("the session was not taken over")
	}
}

func TestFlushHandsOverOnlyAHeavyBatch(t *testing.T) {
	s := withoutSockets(t, "a", clusterkey.Key{1})
	for _, step := range []struct {
		name                     string
		queued, sent, handedOver int
	}{
		{"light", heavyBatch - 1, heavyBatch - 1, 0},
		{"heavy", heavyBatch, 0, 1},
		{"heavy, with the sender behind", heavyBatch, heavyBatch, 1},
	} {
		before := s.Refused(0)
		for range step.queued {
			s.Queue(onlyPath, wire.Message{})
		}
		s.Flush()
		sent := int(s.Refused(0) - before)
		if sent != step.sent || len(s.batches) != step.handedOver || len(s.queued) != 0 {
			t.Errorf("%s: %d sent, %d batches wait, %d still queued", step.name, sent, len(s.batches), len(s.queued))
		}
	}
}

func TestWhichDatagramsCount(t *testing.T) {
	receiver := withoutSockets(t, "b", clusterkey.Key{1})
	authentic := withoutSockets(t, "a", clusterkey.Key{1}).sign(onlyPath, wire.Message{}, 0)
	wrongKey := withoutSockets(t, "a", clusterkey.Key{2}).sign(onlyPath, wire.Message{}, 0)
	for _, c := range []struct {
		name                string
		from                netip.Addr
		datagram            []byte
		counts, unauthentic bool
	}{
		{"authentic", source4, authentic, true, false},
		{"from no peer", source6, authentic, false, false},
		{"not nicd's format", source4, bytes.Repeat([]byte{1}, 100), false, true},
		{"wrong key", source4, wrongKey, true, true},
		{"wrong key, over the rate limit", source4, wrongKey, false, true},
	} {
		got, counts := receiver.verify(c.from, c.datagram)
		if counts != c.counts || got.Unauthentic != c.unauthentic {
			t.Errorf("%s: got %+v, %v", c.name, got, counts)
		}
	}
}
