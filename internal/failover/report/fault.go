// Package report puts the failover engine's causes, snapshots and events into words and into the control socket's
// types. All the English about failover is here.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// A wording is a cause's code and its sentence.
type wording struct {
	code     string
	sentence func(failover.Fault) string
}

var wordings = map[failover.Cause]wording{
	failover.PortDown:     {"", portState}, // the port's state is the code
	failover.PeerPortDown: {api.CodePeerPortDown, portState},
	failover.Silent:       {api.CodeSilent, ofPath("is silent")},
	failover.NoRoute:      {api.CodeSilent, ofPath("has no route")},

	failover.Lossy:         {api.CodeLossy, lossRate},
	failover.LossyAtPeer:   {api.CodeLossy, ofPath("loses packets")},
	failover.LossyForFlows: {api.CodeLossy, ofPath("drops whole flows (a dead member of a trunk or an ECMP group?)")},
	failover.LossyForLarge: {api.CodeLossy, ofPath("loses large packets (MTU?)")},

	failover.LossyAndCongested: {api.CodeLossy, ofPath("lost packets, and is too congested to be cleared")},

	failover.DetourBanned:       {api.CodeUnproven, ban},
	failover.DetourBannedByPeer: {api.CodeUnproven, peersBan},
	failover.ProofFailed: {
		api.CodeUnproven, ofPath("answers probes but drops the link's full-size packets (MTU or firewall?)"),
	},
	failover.Proving:      {api.CodeProving, ofPath("awaits its proof")},
	failover.NoRDMA:       {api.CodeNoRDMABackup, ofPath("has no RDMA")},
	failover.ZeroWeight:   {api.CodeNoBackup, fixed("a port has weight 0")},
	failover.FailedLately: {api.CodeHoldDown, fixed("it failed lately, so it comes after the others")},

	failover.Held:        {api.CodeHeld, held},
	failover.Paused:      {api.CodePaused, fixed("failover is paused")},
	failover.FailbackOff: {api.CodeFailbackOff, failbackOff},
	failover.HoldDown:    {api.CodeHoldDown, holdDown},

	failover.PeerDown:       {api.CodeNodeDown, ofDaemon("does not answer")},
	failover.PlanTimedOut:   {api.CodeTimeout, ofDaemon("did not answer in time")},
	failover.FollowTimedOut: {api.CodeTimeout, ofDaemon("did not follow in time")},
	failover.StaysAway:      {api.CodeNoPath, ofDaemon("does not bring its end home")},
	failover.PathRemoved:    {api.CodeMismatch, fixed("its path has left the configuration")},
	failover.NoBackupPort:   {api.CodeNoBackup, noBackupPort},
}

func code(f failover.Fault) string {
	if f.Cause == failover.PortDown {
		return f.State.String()
	}
	return wordings[f.Cause].code
}

// sentence words a fault. The zero Fault gives "".
func sentence(f failover.Fault) string {
	if w, found := wordings[f.Cause]; found {
		return w.sentence(f)
	}
	return ""
}

func explain(f failover.Fault) api.Why { return api.Why{Code: code(f), Reason: sentence(f)} }

// Faults words some faults, sorted and without repeats. No faults give nil.
func Faults(faults []failover.Fault) []string {
	var sentences []string
	for _, f := range faults {
		if f.Cause != failover.NoCause {
			sentences = append(sentences, sentence(f))
		}
	}
	return distinct(sentences)
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// Path words a path, as in "eth0 to b/eth0".
func Path(p failover.PathName) string { return p.Local + " to " + farPort(p) }

func farPort(p failover.PathName) string { return p.Peer + "/" + p.Remote }

func port(p failover.PortName) string {
	if p.Node == "" {
		return p.Device
	}
	return p.Node + "/" + p.Device
}

func fixed(words string) func(failover.Fault) string {
	return func(failover.Fault) string { return words }
}

func ofPath(words string) func(failover.Fault) string {
	return func(f failover.Fault) string { return Path(f.Path) + " " + words }
}

func ofDaemon(words string) func(failover.Fault) string {
	return func(f failover.Fault) string { return "nicd on " + f.Port.Node + " " + words }
}

var portStates = map[linkstate.PortState]string{
	linkstate.PortNoCarrier:   "has no carrier",
	linkstate.PortAdminDown:   "is administratively down",
	linkstate.PortMissing:     "is missing",
	linkstate.PortNoAddress:   "lacks its address",
	linkstate.PortReleased:    "has given up its address",
	linkstate.PortNotEthernet: "is not an Ethernet device",
}

// PortState words the state of a port that is not up, to follow the port's name.
func PortState(state linkstate.PortState) string { return cmp.Or(portStates[state], "is down") }

func portState(f failover.Fault) string { return port(f.Port) + " " + PortState(f.State) }

func lossRate(f failover.Fault) string {
	return fmt.Sprintf("%s loses %.2g%% of round trips", Path(f.Path), min(99, f.LossPercent))
}

func ban(f failover.Fault) string { return port(f.Port) + " " + f.Detail }

func peersBan(f failover.Fault) string {
	return Path(f.Path) + " may take no detour: see the status of " + f.Path.Peer
}

func held(f failover.Fault) string {
	if f.Detail == "" {
		return port(f.Port) + " is held"
	}
	return port(f.Port) + " is held " + f.Detail
}

func failbackOff(f failover.Fault) string { return port(f.Port) + " works, but failback.auto is off" }

func holdDown(f failover.Fault) string {
	roundedUp := f.Wait.Truncate(time.Second) + time.Second
	return fmt.Sprintf("%s works again; hold-down ends in %v", port(f.Port), roundedUp)
}

func noBackupPort(f failover.Fault) string { return f.Detail + " has no backup port" }

// A term is a value's name in JSON, and its words in a sentence.
type term struct{ name, words string }

var seenBy = map[failover.SeenBy]term{
	failover.SeenByNetlink: {api.SeenByNetlink, "seen by netlink"},
	failover.SeenByProbes:  {api.SeenByProbes, "seen by probes"},
	failover.SeenByPeer:    {api.SeenByPeer, "told by the peer"},
}

var blames = map[failover.Blame]term{
	failover.BlameOwnPort:  {api.BlameOwnPort, "the fault is at this node's port"},
	failover.BlamePeerPort: {api.BlamePeerPort, "the fault is at the peer's port"},
	failover.BlameFabric:   {api.BlameFabric, "the fault is in the fabric between"},
	failover.BlamePeer:     {api.BlamePeer, "the peer is dead or cut off, or nicd was removed from it"},
}
