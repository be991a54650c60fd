package switchover

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/linkstate"
)

var (
	epoch = time.Unix(1<<30, 0)

	a0 = netip.MustParseAddr("10.0.0.1")
	a1 = netip.MustParseAddr("10.1.0.1")
	b0 = netip.MustParseAddr("10.0.0.2")
	b1 = netip.MustParseAddr("10.1.0.2")
)

// viewOfA returns node a's view of two nodes on two rails.
func viewOfA(t *testing.T) *cluster.View {
	t.Helper()
	node := func(name string, first, second netip.Addr) cluster.Node {
		return cluster.Node{Name: name, Ports: []cluster.Port{
			{Address: first, Device: "eth0", Rail: "r0"}, {Address: second, Device: "eth1", Rail: "r1"},
		}}
	}
	view, err := cluster.NewView([]cluster.Node{node("a", a0, a1), node("b", b0, b1)}, "a")
	if err != nil {
		t.Fatal(err)
	}
	return view
}

func testSettings() Settings {
	return Settings{DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, []netip.Addr{a0, b0}), Timeout: time.Second}
}

func newManager(t *testing.T, stored Records) *Manager {
	t.Helper()
	view := viewOfA(t)
	ports := []linkstate.Port{{State: linkstate.PortUp, Index: 1}, {State: linkstate.PortUp, Index: 2}}
	engine := failover.New(epoch, view, failover.Settings{Silence: 6 * time.Millisecond}, ports, nil)
	return New(epoch, view, engine, testSettings(), stored)
}

func holdsOf(owner string, ports ...netip.Addr) hold.ChangeSet {
	changeSet := hold.ChangeSet{Claim: hold.Claim{Owner: owner}}
	for _, port := range ports {
		changeSet.Changes = append(changeSet.Changes, hold.Change{Port: port, Hold: true})
	}
	return changeSet
}

var job = cluster.GroupName(1000, "job")

// jobRecords has one hold of a runtime's group, as an earlier daemon would have stored it.
func jobRecords() Records {
	return Records{Set: hold.Set{}.With(holdsOf(job, a0)), Groups: map[string][]netip.Addr{job: {a0, b0}}}
}

func TestWhichHoldsANodeStores(t *testing.T) {
	for _, test := range []struct {
		name, owner string
		want        []netip.Addr
	}{
		{"an operator's, on its own ports only", "alice", []netip.Addr{a0}},
		{"a group's, on any port", cluster.DefaultGroup, []netip.Addr{a0, b0}},
		{"none of a group that is not attached", job, nil},
	} {
		var got []netip.Addr
		for _, h := range newManager(t, Records{}).kept(holdsOf(test.owner, a0, b0)).Holds {
			got = append(got, h.Port)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func TestAHoldOnAnUnknownPortIsStoredButNotListed(t *testing.T) {
	m := newManager(t, Records{Set: hold.Set{}.With(holdsOf("alice", netip.MustParseAddr("10.9.0.1")))})
	if listed, stored := m.Holds(), m.Records().Holds; len(listed) != 0 || len(stored) != 1 {
		t.Errorf("listed %v, stored %v", listed, stored)
	}
}

func TestAGroupsHoldsEndIfItDoesNotReturnAfterARestart(t *testing.T) {
	m := newManager(t, jobRecords())
	m.Run(epoch.Add(reattachWithin - time.Millisecond))
	if len(m.Holds()) != 1 {
		t.Fatal("the hold ended early")
	}
	m.Run(epoch.Add(reattachWithin))
	work := m.Take()
	if work.Save == nil || len(work.Save.Holds) != 0 {
		t.Errorf("want a save without holds, got %+v", work.Save)
	}
	if len(work.Events) != 1 || work.Events[0].Type != api.EventHoldsEnded {
		t.Errorf("want one event that the holds ended, got %v", work.Events)
	}
}

func TestAGroupsHoldsLastUntilItsLastSessionCloses(t *testing.T) {
	m := newManager(t, jobRecords())
	session, failure := m.Open(api.Runtime{Group: job}, cluster.NewGroup(job, []netip.Addr{a0, b0}), nil)
	if failure != nil {
		t.Fatal(failure)
	}
	m.Run(epoch.Add(2 * reattachWithin))
	if len(m.Holds()) != 1 {
		t.Fatal("the hold ended while its group was attached")
	}
	session.Close()
	if holds := m.Holds(); len(holds) != 0 {
		t.Errorf("%v outlived the group", holds)
	}
}

func TestSavesDuringAWriteShareTheNextWrite(t *testing.T) {
	m := newManager(t, Records{})
	saved := 0
	count := func(error) { saved++ }
	m.disk.save(count)
	if m.Take().Save == nil {
		t.Fatal("the first write did not start")
	}
	m.disk.save(count)
	m.disk.save(count)
	if m.Take().Save != nil {
		t.Fatal("a second write started during the first")
	}
	m.Saved(nil)
	if saved != 1 || m.Take().Save == nil {
		t.Fatalf("after the first write, want 1 save done and another write; %d are done", saved)
	}
	m.Saved(nil)
	if saved != 3 || m.Unsaved() {
		t.Errorf("after the second write, %d saves are done, and Unsaved is %t", saved, m.Unsaved())
	}
}
