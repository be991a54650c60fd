package api

import (
	"net/netip"
	"testing"
	"time"
)

// healthyStatus returns a node with two ports, two peers, and a protected link from each port to each peer.
// The links are eth0 to b, eth0 to c, eth1 to b and eth1 to c.
func healthyStatus() Status {
	s := Status{Node: "a", Version: "1.0", Config: "c0ffee"}
	s.Peers = []Peer{{Name: "b", State: StateUp}, {Name: "c", State: StateUp}}
	s.Ports = []Port{
		{Device: "eth0", Address: netip.MustParseAddr("192.0.2.1"), State: StateUp},
		{Device: "eth1", Address: netip.MustParseAddr("198.51.100.1"), State: StateUp},
	}
	for _, port := range s.Ports {
		for _, peer := range s.Peers {
			s.Links = append(s.Links, Link{Peer: peer.Name, Local: port.Address, State: StateUp, Protected: true})
		}
	}
	return s
}

// unprotect returns a change that takes the protection of some links away. Each link's reason is the code.
func unprotect(code, blame string, links ...int) func(*Status) {
	return func(s *Status) {
		for _, i := range links {
			s.Links[i].Protected = false
			s.Links[i].Blame = blame
			s.Links[i].Why = Why{Code: code, Reason: code}
		}
	}
}

func cutEth0(blame string) func(*Status) {
	return func(s *Status) {
		s.Ports[0].State = StateDown
		s.Ports[0].Blame = blame
		s.Ports[0].Reason = "eth0 has no carrier"
	}
}

func loseAllPeers(code string) func(*Status) {
	return func(s *Status) {
		s.Links = nil
		for i := range s.Peers {
			s.Peers[i].State = StateAbsent
			s.Peers[i].Code = code
		}
	}
}

func TestPortHealthCountsOnlyTheNodesOwnPorts(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*Status)
		healthy bool
	}{
		"own cable":       {cutEth0(BlameOwnPort), false},
		"own silent port": {unprotect(CodeSilent, BlameOwnPort, 0, 1), false},
		"dead switch":     {cutEth0(BlameFabric), true},
		"no peer":         {loseAllPeers(CodeNoHello), true},
		"no backup":       {unprotect(CodeNoBackup, "", 0, 1, 2, 3), true},
	} {
		s := healthyStatus()
		test.change(&s)
		if got := s.PortHealth(); got.Healthy != test.healthy {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestHealth(t *testing.T) {
	const (
		all  = "node a: 4 of 4 links protected, 0 moves"
		half = "node a: 2 of 4 links protected, 0 moves"
		none = "node a: 0 of 4 links protected, 0 moves"
		disk = "node a: 4 of 4 links protected, STATE DIRECTORY FAILING, 0 moves; " +
			"cannot write to the state directory: full"
		left = "node a: no links, 2 peers absent, 0 moves"
	)
	good := func(message string) Health { return Health{Healthy: true, Message: message} }
	bad := func(message string) Health { return Health{Message: message} }
	for _, test := range []struct {
		name            string
		change          func(*Status)
		lenient, strict Health
	}{
		{"no fault", func(*Status) {}, good(all), good(all)},
		{"own port down", cutEth0(""), bad("eth0 has no carrier"), bad("eth0 has no carrier")},
		{
			"switch down",
			func(s *Status) {
				cutEth0(BlameFabric)(s)
				unprotect(CodeSilent, BlameFabric, 0, 1)(s)
			},
			good(half), bad(half + "; silent"),
		},
		{
			"stuck queue",
			func(s *Status) { s.Ports[1].Why = Why{Code: CodeStuckQueue, Reason: "stuck"} },
			bad("stuck"), bad("stuck"),
		},
		{"a port's paths all silent", unprotect(CodeSilent, BlameOwnPort, 0, 1), bad("silent"), bad("silent")},
		{"a peer's fault", unprotect(CodeSilent, BlamePeer, 0, 2), good(half), bad(half + "; silent")},
		{"peers' ports", unprotect(CodeSilent, BlamePeerPort, 0, 1, 2, 3), good(none), bad(none + "; silent")},
		{"the fabric's fault", unprotect(CodeSilent, BlameFabric, 0, 1), good(half), bad(half + "; silent")},
		{
			"the fabric's fault with one peer",
			func(s *Status) {
				s.Peers = s.Peers[:1]
				s.Links = []Link{s.Links[0], s.Links[2]}
				unprotect(CodeSilent, BlameFabric, 0)(s)
			},
			bad("silent"), bad("silent"),
		},
		{"some without a backup", unprotect(CodeNoBackup, "", 0, 2), good(half), bad(half + "; no-backup")},
		{
			"all without a backup", unprotect(CodeNoBackup, "", 0, 1, 2, 3),
			bad(none + "; no-backup"), bad(none + "; no-backup"),
		},
		{"paused", unprotect(CodePaused, "", 0, 1, 2, 3), good(none), bad(none + "; paused")},
		{"no peer answers", loseAllPeers(CodeNoHello), bad("no peer answers"), bad("no peer answers")},
		{"all peers left", loseAllPeers(CodeLeft), good(left), good(left)},
		{"a warning", func(s *Status) { s.DiskError = "full" }, good(disk), bad(disk)},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := healthyStatus()
			test.change(&s)
			if got := s.Health(false); got != test.lenient {
				t.Errorf("got %q, want %q", got, test.lenient)
			}
			if got := s.Health(true); got != test.strict {
				t.Errorf("strict: got %q, want %q", got, test.strict)
			}
		})
	}
}

func TestNodeSummary(t *testing.T) {
	now := time.Unix(1000, 0)
	inDoubtFor := func(d time.Duration) func(*Status) {
		return func(s *Status) { s.Switches = []Switch{{ID: "7", State: SwitchInDoubt, Since: now.Add(-d)}} }
	}
	for _, test := range []struct {
		name          string
		change        func(*Status)
		state, reason string
	}{
		{"no fault", func(*Status) {}, NodeOK, ""},
		{"own port down", cutEth0(""), NodeFaulty, "eth0 has no carrier"},
		{
			"switch down", cutEth0(BlameFabric),
			NodeAffected, "eth0 has no carrier, like other nodes' ports: look at their switch",
		},
		{"a peer's fault", unprotect(CodeSilent, BlamePeer, 1), NodeAffected, "to c: silent"},
		{
			"the worst link is named",
			func(s *Status) {
				unprotect(CodeNoBackup, "", 0)(s)
				unprotect(CodeNoPath, BlamePeer, 3)(s)
				s.Links[3].State = StateDown
			},
			NodeAffected, "to c: no-path",
		},
		{
			"RDMA down", func(s *Status) { s.Ports[0].RDMA = &RDMA{Device: "mlx5_0", Port: 1} },
			NodeAffected, "mlx5_0/1 is down",
		},
		{"briefly in doubt", inDoubtFor(2 * time.Second), NodeOK, ""},
		{"long in doubt", inDoubtFor(3 * time.Second), NodeAffected, "switch 7 is in doubt"},
		{"etcd up", func(s *Status) { s.Etcd = &Etcd{State: StateUp} }, NodeOK, ""},
		{
			"etcd down", func(s *Status) { s.Etcd = &Etcd{State: StateDown, Reason: "refused"} },
			NodeAffected, "etcd is unreachable: refused",
		},
		{
			"a warning", func(s *Status) { s.RefusedReload = &Why{Reason: "bad key"} },
			NodeAffected, "the last reload was refused: bad key",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := healthyStatus()
			test.change(&s)
			want := NodeSummary{
				Node: "a", Version: "1.0", Config: "c0ffee",
				State: test.state, Summary: s.Summary(), Reason: test.reason,
			}
			if got := s.NodeSummary(now); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}
