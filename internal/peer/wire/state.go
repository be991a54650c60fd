package wire

import (
	"net/netip"

	"github.com/nicd/nicd/linkstate"
)

// State is all that a node has to tell a peer. A later State supersedes an earlier one, so any may be lost.
type State struct {
	Hello
	// WantsReply asks for the receiver's State.
	WantsReply bool
	// Paused asks the receiver to make no automatic move either.
	Paused bool
	Role   Role
	// Down lists the sender's ports that are not up, and Up the rest.
	Down []DownPort
	Up   []UpPort
	// Known lists the receiver's ports that the sender knows of, if their configurations may differ.
	Known []netip.Addr
	Links []Link
}

// Hello identifies the sending daemon.
type Hello struct {
	BootID  [16]byte
	Version string
	// Config is a digest of what the nodes' configurations should have in common, or zero.
	Config [8]byte
	// AckDelay bounds, in milliseconds, the delayed ACK of every TCP socket at the sender's end. Zero is no bound.
	AckDelay uint8
}

// A Role says whether a node wants its links steered.
type Role uint8

// The roles.
const (
	Steering  Role = 0
	Observing Role = 1
	Leaving   Role = 2
)

// A DownPort is a port that cannot carry traffic.
type DownPort struct {
	Address netip.Addr
	State   linkstate.PortState
}

// An UpPort is a port that can carry traffic.
type UpPort struct {
	Address netip.Addr
	MTU     uint16
	// Healthy counts the port's paths, to any peer, that are alive and lose nothing.
	Healthy uint16
	// Megabits and NUMA are as in linkstate.Port. Queue grades the length of the port's queue.
	Megabits    uint32
	NUMA, Queue uint8
	// MAC is zero from a sender that does not give it.
	MAC [6]byte
	// Cable is equal for the sender's ports that share a cable, or zero. Cable and RDMA are sent only with a MAC.
	Cable uint8
	RDMA  RDMA
}

// RDMA says whether a port has an RDMA device.
type RDMA uint8

// The values of RDMA.
const (
	RDMAUnknown RDMA = 0
	RDMAAbsent  RDMA = 1
	RDMAPresent RDMA = 2
)

// A Link is the sender's state of one link.
type Link struct {
	Home, Via  Ends
	Generation uint64
	// Failed says that the link left its previous path because that path died, and Lossy because it lost packets.
	Failed, Lossy bool
	// Standbys is the order in which to try other paths. Only the link's primary end gives it.
	Standbys   []Ends
	Exclusions []Exclusion
	Hints      []Hint
	// Decoding is zero in a triggered update, and from a version that knows no labels.
	Decoding Decoding
}

// A Decoding says how the sender takes in a link's packets from a detour.
type Decoding struct {
	// Labels says that the sender's programs know labels. Without Labels the other fields are not sent.
	Labels bool
	// Label is the label that the sender wants on the link's packets, or zero.
	Label uint8
	// Shared says that another of the sender's links to the receiver has the same label.
	Shared bool
	// NoDetour says that the sender will send none of the link's packets by another path than its home.
	NoDetour bool
	// Prefixes is a digest of the prefixes of the link's two ports, or zero if they have none.
	Prefixes [4]byte
}

// A Hint asks the link's primary end to put first the best few of the paths that use some ports.
type Hint struct {
	Ports []netip.Addr
	Best  int
}

// An Exclusion asks that a link keep off a port, the sender's or the receiver's.
type Exclusion struct {
	Port netip.Addr
	// ByOperator says that an operator's hold is the cause. Such an exclusion outranks the others.
	ByOperator bool
}

func (s *State) build(b builder) {
	b.record(recordHello, func(b builder) {
		b.flags(s.WantsReply)
		b.AddBytes(s.BootID[:])
		b.counted([]byte(s.Version))
		if s.AckDelay != 0 {
			b.AddUint8(s.AckDelay)
		}
	})
	if s.Paused {
		b.record(recordPaused, func(builder) {})
	}
	if s.Role != Steering {
		b.record(recordRole, func(b builder) { b.AddUint8(uint8(s.Role)) })
	}
	if s.Config != [8]byte{} {
		b.record(recordConfig, func(b builder) { b.AddBytes(s.Config[:]) })
	}
	for _, port := range s.Down {
		b.record(recordDownPort, func(b builder) {
			b.counted(port.Address.AsSlice())
			b.AddUint8(uint8(port.State))
		})
	}
	for _, port := range s.Up {
		b.record(recordUpPort, func(b builder) {
			b.counted(port.Address.AsSlice())
			b.AddUint16(port.MTU)
			b.AddUint16(port.Healthy)
			b.AddUint32(port.Megabits)
			b.AddBytes([]byte{port.NUMA, port.Queue})
			if port.MAC != [6]byte{} {
				b.AddBytes(port.MAC[:])
				b.AddBytes([]byte{port.Cable, uint8(port.RDMA)})
			}
		})
	}
	for _, port := range s.Known {
		b.record(recordKnown, func(b builder) { b.counted(port.AsSlice()) })
	}
	for _, link := range s.Links {
		b.record(recordLink, link.build)
		if link.Decoding.Labels {
			b.record(recordLabel, link.Decoding.build)
		}
		for _, exclusion := range link.Exclusions {
			b.record(recordExclusion, exclusion.build)
		}
		for _, hint := range link.Hints {
			b.record(recordHint, hint.build)
		}
	}
}

func (l Link) build(b builder) {
	b.flags(l.Failed, l.Lossy)
	b.AddUint64(l.Generation)
	b.ends(l.Home, l.Via)
	b.AddUint8(uint8(len(l.Standbys)))
	b.ends(l.Standbys...)
}

func (d Decoding) build(b builder) {
	b.flags(d.Shared, d.NoDetour)
	b.AddUint8(d.Label)
	b.AddBytes(d.Prefixes[:])
}

func (d *Decoding) parse(r reader) bool {
	d.Labels = true
	return r.flags(&d.Shared, &d.NoDetour) && r.ReadUint8(&d.Label) && r.CopyBytes(d.Prefixes[:])
}

func (e Exclusion) build(b builder) {
	b.flags(e.ByOperator)
	b.counted(e.Port.AsSlice())
}

func (h Hint) build(b builder) {
	b.AddBytes([]byte{uint8(h.Best), uint8(len(h.Ports))})
	for _, port := range h.Ports {
		b.counted(port.AsSlice())
	}
}

func (h *Hint) parse(r reader) bool {
	var counts [2]uint8
	ok := r.CopyBytes(counts[:])
	h.Best = int(counts[0])
	for ok && len(h.Ports) < int(counts[1]) {
		var port netip.Addr
		ok = r.address(&port)
		h.Ports = append(h.Ports, port)
	}
	return ok
}

// parse accepts a record that ends after any group of fields, as the records of earlier versions do.
func (p *UpPort) parse(r reader) bool {
	return r.address(&p.Address) && r.ReadUint16(&p.MTU) && r.ReadUint16(&p.Healthy) &&
		(r.Empty() || r.ReadUint32(&p.Megabits) && r.ReadUint8(&p.NUMA) && r.ReadUint8(&p.Queue)) &&
		(r.Empty() || r.CopyBytes(p.MAC[:])) &&
		(r.Empty() || p.MAC == [6]byte{} || r.ReadUint8(&p.Cable) && r.ReadUint8((*uint8)(&p.RDMA)))
}

func (s *State) parseHello(r reader) bool {
	var version []byte
	ok := r.flags(&s.WantsReply) && r.CopyBytes(s.BootID[:]) && r.counted(&version)
	s.Version = string(version)
	r.ReadUint8(&s.AckDelay) // the field is optional
	return ok
}

func (s *State) parseRecord(kind uint8, r reader) (ok bool) {
	switch kind {
	case recordPaused:
		s.Paused = true
		ok = true
	case recordRole:
		ok = r.ReadUint8((*uint8)(&s.Role))
	case recordConfig:
		ok = r.CopyBytes(s.Config[:])
	case recordDownPort:
		var port DownPort
		ok = r.address(&port.Address) && r.ReadUint8((*uint8)(&port.State))
		s.Down = append(s.Down, port)
	case recordUpPort:
		var port UpPort
		ok = port.parse(r)
		s.Up = append(s.Up, port)
	case recordKnown:
		var port netip.Addr
		ok = r.address(&port)
		s.Known = append(s.Known, port)
	case recordLink:
		var link Link
		ok = link.parse(r)
		s.Links = append(s.Links, link)
	case recordExclusion, recordHint, recordLabel:
		ok = len(s.Links) > 0 && s.Links[len(s.Links)-1].parseExtension(kind, r)
	}
	return ok
}

// parseExtension parses a record that adds to the link before it.
func (l *Link) parseExtension(kind uint8, r reader) bool {
	if kind == recordLabel {
		return l.Decoding.parse(r)
	}
	if kind == recordHint {
		l.Hints = append(l.Hints, Hint{})
		return l.Hints[len(l.Hints)-1].parse(r)
	}
	l.Exclusions = append(l.Exclusions, Exclusion{})
	exclusion := &l.Exclusions[len(l.Exclusions)-1]
	return r.flags(&exclusion.ByOperator) && r.address(&exclusion.Port)
}

func (l *Link) parse(r reader) bool {
	var standbys uint8
	ok := r.flags(&l.Failed, &l.Lossy) && r.ReadUint64(&l.Generation) &&
		r.ends(&l.Home) && r.ends(&l.Via) && r.ReadUint8(&standbys)
	for ; ok && standbys > 0; standbys-- {
		var path Ends
		ok = r.ends(&path)
		l.Standbys = append(l.Standbys, path)
	}
	return ok
}
