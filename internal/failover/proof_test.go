package failover_test

import (
	"net/netip"
	"testing"

	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

func TestAProofCountsOnlyIfItArrivesAsTrafficMust(t *testing.T) {
	const homeDevice, backupDevice, otherDevice = 1, 2, 9
	link := wire.Ends{Sender: netip.MustParseAddr("10.0.0.2"), Receiver: netip.MustParseAddr("10.0.0.1")}
	backup := wire.Ends{Sender: netip.MustParseAddr("10.1.0.2"), Receiver: netip.MustParseAddr("10.1.0.1")}
	for _, c := range []struct {
		name       string
		home       linkstate.PortState
		own, peers wire.Role
		device     int
		addresses  wire.Ends
		counts     bool
	}{
		{name: "by the home", device: homeDevice, addresses: link, counts: true},
		{name: "by the backup", device: backupDevice, addresses: link},
		{name: "still translated", device: homeDevice, addresses: backup},
		{
			name: "no carrier, by the home",
			home: linkstate.PortNoCarrier, device: homeDevice, addresses: link, counts: true,
		},
		{name: "no carrier, by the backup", home: linkstate.PortNoCarrier, device: backupDevice, addresses: link},
		{
			name: "set down, by the backup",
			home: linkstate.PortAdminDown, device: backupDevice, addresses: link, counts: true,
		},
		{name: "set down, by no port", home: linkstate.PortAdminDown, device: otherDevice, addresses: link},
		{name: "set down, still translated", home: linkstate.PortAdminDown, device: backupDevice, addresses: backup},
		{name: "this node observes", own: wire.Observing, device: backupDevice, addresses: link, counts: true},
		{name: "the peer observes", peers: wire.Observing, device: backupDevice, addresses: link, counts: true},
	} {
		w, a, _ := startedPair(asConfigured)
		a.cables[0].SetState(c.home)
		a.Engine.Settings().Role = c.own
		if c.peers == wire.Observing {
			a.Engine.SetObserving(0)
		}
		at := failover.Arrival{Ifindex: c.device, Local: c.addresses.Receiver, Remote: c.addresses.Sender}
		a.Engine.Receive(w.Now(), 0, at, wire.Message{Proof: &wire.Proof{Link: link, Path: backup}})
		if answered := a.Engine.HasReplies(0); answered != c.counts {
			t.Errorf("%s: answered: %t", c.name, answered)
		}
	}
}
