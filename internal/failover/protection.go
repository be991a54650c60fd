package failover

import (
	"cmp"
	"net/netip"
	"slices"
)

// A Lack is what keeps a link from being protected.
type Lack uint8

// The lacks. A link that has several is given the first.
const (
	LacksResumeHere Lack = iota + 1 // this node is paused
	LacksResumeThere
	LacksPath
	LacksPeer // the peer's daemon does not answer
	LacksRDMABackup
	LacksSecondCable
	LacksBackup
)

// Unprotected says why a link is not protected.
type Unprotected struct {
	Lack Lack
	Peer PeerSnapshot
	// Obstacles are the faults of the paths that the link cannot take. With LacksRDMABackup, only the standby's is
	// given.
	Obstacles []Fault
	// Cable goes with LacksSecondCable.
	Cable *SharedCable
}

// A SharedCable is two ports of one node that one fault would take. The first is in use.
type SharedCable struct {
	Ports     [2]PortName
	Addresses [2]netip.Addr
}

// whyUnprotected says why a link that exists is not protected.
func (l *link) whyUnprotected(store *faultStore) Unprotected {
	p := l.home.peer
	why := Unprotected{Lack: LacksBackup, Peer: p.snapshot(), Obstacles: l.obstacles(nil, store)}
	switch cable := cmp.Or(l.sharedCable("", localEnd), l.sharedCable(p.name, remoteEnd)); {
	case p.pausedHere:
		why.Lack = LacksResumeHere
	case p.pausedThere:
		why.Lack = LacksResumeThere
	case l.hasNoPath():
		why.Lack = LacksPath
	case !p.can().answerProofs:
		why.Lack = LacksPeer
	case l.standby != nil && l.leavesRuntimeNoPath(l.standby):
		why.Lack = LacksRDMABackup
		why.Obstacles = []Fault{l.standby.faultOf(NoRDMA)}
	case cable != nil:
		why.Lack = LacksSecondCable
		why.Cable = cable
	}
	return why
}

// sharedCable returns nil unless all the link's ports at one end share the active path's cable.
func (l *link) sharedCable(node string, end func(*path) *port) *SharedCable {
	used, other := end(l.active), l.otherPort(end)
	if other == nil || !other.sharesCable(used) {
		return nil
	}
	return &SharedCable{
		Ports:     [2]PortName{{node, used.name()}, {node, other.name()}},
		Addresses: [2]netip.Addr{used.config.Address, other.config.Address},
	}
}

// firstUnprotected says why one of the unprotected links is so.
func (e *Engine) firstUnprotected() Unprotected {
	first := slices.IndexFunc(e.links, func(l *link) bool { return l.unprotected })
	return e.links[first].whyUnprotected(new(faultStore))
}
