package switchover

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
)

// An RDMAUser is a process or, with no PID, a kernel module, and the numbers of its queue pairs on a port.
type RDMAUser struct {
	PID        int32
	Name       string
	QueuePairs []uint32
}

var (
	whyUnknown = api.Why{
		Code:   api.CodeRDMAUnsupported,
		Reason: "it is not connected yet, or is of a kind that cannot be moved",
	}
	whyNoLink = api.Why{Code: api.CodeRDMANoLink, Reason: "its two addresses are not a link of nicd's"}
)

// onSameDevice reports whether an address is on a port's RDMA device. An IPv4 and an IPv6 port can share a device.
func (r *rdmaPorts) onSameDevice(port int, address netip.Addr) bool {
	other := slices.IndexFunc(r.view.Self.Ports, func(p cluster.Port) bool { return p.Address == address })
	return other >= 0 && other < len(r.ports) && r.ports[other].Device == r.ports[port].Device
}

// accounts returns what a program says of its real queue pairs on a port, by number. A helper needs no protection.
func (r *rdmaPorts) accounts(p *Program, port int) (carriers map[uint32]api.Why, helpers map[uint32]bool) {
	carriers, helpers = map[uint32]api.Why{}, map[uint32]bool{}
	for _, pair := range p.pairs {
		for _, helper := range pair.Helpers {
			if r.onSameDevice(port, helper.Port) {
				helpers[helper.Number] = true
			}
		}
		if pair.Path != (Ends{}) && !r.onSameDevice(port, pair.Path.Local) {
			continue
		}
		switch {
		case pair.Why.Code == api.CodeRDMALoopback:
			helpers[pair.Number] = true
		case !p.links[pair.Home].active:
			carriers[pair.Number] = whyNoLink
		default:
			carriers[pair.Number] = pair.Why
		}
	}
	return carriers, helpers
}

// sortOut returns the part of a user's queue pairs on a port that nothing will move, and counts the protected ones.
func (r *rdmaPorts) sortOut(user RDMAUser, port int) (unprotected api.RDMAUser, protected int) {
	unprotected = api.RDMAUser{PID: user.PID, Name: user.Name}
	at := slices.IndexFunc(*r.programs, func(p *Program) bool { return user.PID != 0 && p.pid == user.PID })
	if at < 0 {
		unprotected.QueuePairs = len(user.QueuePairs)
		return unprotected, 0
	}
	carriers, helpers := r.accounts((*r.programs)[at], port)
	for _, number := range user.QueuePairs {
		switch why, isCarrier := carriers[number]; {
		case isCarrier && why.Code == "":
			protected++
		case isCarrier:
			unprotected.Add(number, why)
		case !helpers[number]:
			unprotected.Add(number, whyUnknown)
		}
	}
	return unprotected, protected
}
