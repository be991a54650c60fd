package network

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// Send sends one packet of a link's traffic, and returns the path that the packet takes. It calls delivered, unless
// that is nil, if the peer's stack gets the packet.
func (n *Node) Send(id cluster.LinkID, delivered func()) cluster.PathID {
	l := n.link(id)
	by := l.forward()
	by.transmit(Frame{Kind: Traffic, IsDetour: by != l.home}, func(far *path) {
		far.noteHeard()
		home := l.home.farEnd()
		if home == nil || far != home && !home.link.peering.Accepts {
			return
		}
		home.link.noteArrival(far)
		if delivered != nil {
			delivered()
		}
	})
	return by.id
}

// forward picks a packet's path, as the egress program does.
func (l *link) forward() *path {
	active := l.active
	if active == nil {
		return l.home
	}
	by := l.standby
	if active.local.State == linkstate.PortUp || by == nil {
		by = cmp.Or(l.repairPath(), active)
	}
	if active.waitingSince.IsZero() {
		active.waitingSince = active.now()
	}
	return by
}

func (p *path) noteHeard() {
	p.dataSeen = true
	p.waitingSince = time.Time{}
	p.evidence.Heard = true
}

// reportSilence raises an alarm for a path whose traffic goes unanswered, at most four times in each silence.
func (p *path) reportSilence() {
	n, now := p.local.Node, p.now()
	if now.Before(p.nextAlarm) {
		return
	}
	p.nextAlarm = now.Add(n.silence / 4)
	if n.Engine != nil {
		n.Engine.Alarm(now, p.id)
		n.Wake()
	}
}
