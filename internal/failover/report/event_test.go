package report

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/failover"
)

func TestAFailureNamesThePortsThatChanged(t *testing.T) {
	moveTo := func(local, peer, remote string) failover.MoveSnapshot {
		return failover.MoveSnapshot{
			From: failover.PathName{Local: "eth0", Peer: peer, Remote: "eth0"},
			To:   failover.PathName{Local: local, Peer: peer, Remote: remote},
		}
	}
	for _, test := range []struct {
		moves     []failover.MoveSnapshot
		observing bool
		want      string
	}{
		{
			moves: []failover.MoveSnapshot{moveTo("eth0", "b", "eth1")},
			want:  "eth0 is silent toward b/eth0 (seen by probes): moved 1 link to eth0 toward b/eth1 in 2.0 ms",
		},
		{
			moves: []failover.MoveSnapshot{moveTo("eth0", "b", "eth1"), moveTo("eth1", "c", "eth0")},
			want: "eth0 is silent toward b/eth0, c (seen by probes): " +
				"moved 1 link to eth1, 1 link to eth0 toward b/eth1 in 2.0 ms",
		},
		{
			moves:     []failover.MoveSnapshot{moveTo("eth1", "b", "eth1")},
			observing: true,
			want:      "eth0 is silent toward b (seen by probes): would have moved 1 link to eth1 in 2.0 ms",
		},
	} {
		failed := failover.Event{
			Kind: failover.EventFailure, Port: "eth0", Faults: []failover.Fault{{Cause: failover.Silent}},
			SeenBy: failover.SeenByProbes, Moves: test.moves, Took: 2 * time.Millisecond,
		}
		if got := event(failed, test.observing).Message; got != test.want {
			t.Errorf("got  %s\nwant %s", got, test.want)
		}
	}
}
