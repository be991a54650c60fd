package report

import (
	"fmt"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/text"
)

func link(l *failover.LinkSnapshot) api.Link {
	status := api.Link{
		Peer: l.Peer.Name, Local: l.Home.Local, Remote: l.Home.Remote,
		State: api.StateUp, Via: l.Active.Name.Local, ViaRemote: l.Active.Remote, Standby: l.Standby,
		OnBackup: l.OnBackup, Protected: l.Protected, Generation: l.Generation, Blame: blames[l.Blame].name,
		Why: whyLink(l),
	}
	status.Since = l.Since
	switch l.Situation {
	case failover.LinkWithoutPeer:
		status.State = api.StateAbsent
		status.Since = l.Peer.Since
	case failover.LinkUnknownToPeer:
		status.State = api.StateAbsent
	case failover.LinkWithoutPath: // the kernel's own routing applies, which knows only the home path
		status.State = api.StateDown
		showAtHome(&status, l.Home)
	default:
	}
	addRemarks(&status, l)
	return status
}

func whyLink(l *failover.LinkSnapshot) api.Why {
	why := explain(l.Fault)
	switch l.Situation {
	case failover.LinkProtected:
		why.Code = api.CodeOK
	case failover.LinkWithoutPeer:
		why = peer(l.Peer).Why
	case failover.LinkUnknownToPeer:
	case failover.LinkWithoutPath:
		why = api.Why{Code: api.CodeNoPath, Reason: whyUnprotected(l.Unprotected).Reason}
	case failover.LinkOnHeldPort:
		why.Code = api.CodeHoldYielded
		why.Reason += ", but no other path is ready" + listAfter(": ", l.Obstacles)
	case failover.LinkOnBackup:
		why = whyOffPath(l.Fault, l)
		why.Reason += listAfter("; no further backup: ", l.Obstacles)
		if l.Peer.State == failover.PeerUnresponsive {
			why.Reason += "; " + peer(l.Peer).Reason
		}
	case failover.LinkLossy:
		why.Code = api.CodeLossy
		why.Reason += ", and no other path is known to be cleaner"
	case failover.LinkUnprotected:
		why = whyUnprotected(l.Unprotected)
	}
	return why
}

// whyOffPath words the fault that keeps a link off a path. A pause is given with its node and the link's obstacles.
func whyOffPath(f failover.Fault, l *failover.LinkSnapshot) api.Why {
	if f.Cause == failover.Paused {
		return whyUnprotected(l.Unprotected)
	}
	return explain(f)
}

// listAfter lists some faults after a lead-in. No faults give "".
func listAfter(lead string, faults []failover.Fault) string {
	if len(faults) == 0 {
		return ""
	}
	return lead + text.List(Faults(faults))
}

func whyUnprotected(u failover.Unprotected) api.Why {
	obstacles := Faults(u.Obstacles)
	switch u.Lack {
	case failover.LacksResumeHere:
		return api.Why{Code: api.CodePaused, Reason: text.List(append(obstacles, "automatic moves are paused"))}
	case failover.LacksResumeThere:
		obstacles = append(obstacles, "automatic moves are paused on "+u.Peer.Name)
		return api.Why{Code: api.CodePaused, Reason: text.List(obstacles)}
	case failover.LacksPath:
		return api.Why{Code: api.CodeNoPath, Reason: "no path: " + text.List(obstacles)}
	case failover.LacksPeer:
		return peer(u.Peer).Why
	case failover.LacksRDMABackup:
		return api.Why{Code: api.CodeNoRDMABackup, Reason: "no backup for its runtime: " + text.List(obstacles)}
	case failover.LacksSecondCable:
		reason := fmt.Sprintf("no backup: %s (%s) and %s (%s) share one cable",
			port(u.Cable.Ports[0]), u.Cable.Addresses[0], port(u.Cable.Ports[1]), u.Cable.Addresses[1])
		return api.Why{Code: api.CodeNoBackup, Reason: reason}
	default:
		if len(obstacles) == 0 {
			return api.Why{Code: api.CodeNoBackup, Reason: "no backup: no other port may carry this link"}
		}
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: " + text.List(obstacles)}
	}
}

// addRemarks adds to a link's status where its fault lies, and any shortcoming of its backup.
func addRemarks(status *api.Link, l *failover.LinkSnapshot) {
	homeCode := wordings[l.HomeCause].code
	if l.Blame != failover.NoBlame && (homeCode == api.CodeSilent || homeCode == api.CodeLossy) {
		status.Reason += "; " + blames[l.Blame].words
	}
	if l.Blame == failover.BlameFabric && l.HomeCause == failover.PortDown {
		status.Reason += "; nor has the peer's port"
	}
	if status.OnBackup && l.ActiveLacksRDMA {
		status.Reason += "; this backup has no RDMA, so no queue pair can use it"
	}
	switch {
	case status.Code != api.CodeOK:
	case l.StandbyLacksRDMA:
		status.Code = api.CodeNoRDMABackup
		status.Reason = "the backup has no RDMA: TCP and UDP would move, but no queue pair could"
	case l.StandbyMTU != failover.MTUDrop{}:
		status.Code = api.CodeSmallBackup
		status.Reason = fmt.Sprintf("the backup's MTU is %d, not %d: TCP will adapt, but larger datagrams may not",
			l.StandbyMTU.To, l.StandbyMTU.From)
	}
}

// markObserved rewrites a link's status for a node that only observes: the link is really at home and unprotected, and
// the reason says what nicd would have done.
func markObserved(status *api.Link, home failover.PathSnapshot) {
	if status.OnBackup {
		status.Reason = fmt.Sprintf("would be on %s: %s", status.Via, status.Reason)
	} else if status.Protected {
		status.Code = api.CodeObserving
		status.Reason = "would be protected"
	}
	status.Protected = false
	showAtHome(status, home)
}

func showAtHome(status *api.Link, home failover.PathSnapshot) {
	status.Via = home.Name.Local
	status.ViaRemote = home.Remote
	status.OnBackup = false
}
