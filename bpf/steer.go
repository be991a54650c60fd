package bpf

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// NoPort is the index of no local port.
const NoPort = -1

func setFlag(flag *uint32, set bool) {
	var value uint32
	if set {
		value = 1
	}
	atomic.StoreUint32(flag, value)
}

// SetPort tells the programs of a local port's device. If the port has lost its address, its paths stay routed or
// switched as they were.
func (d *Datapath) SetPort(index int, state linkstate.Port) {
	port := d.port(index)
	if atomic.SwapUint32(&port.Ifindex, uint32(state.Index)) != uint32(state.Index) {
		atomic.StoreUint64(&port.Device, 0)
	}
	atomic.StoreUint64(&port.Mac, toWord(state.MAC))
	atomic.StoreUint32(&port.Mtu, uint32(state.MTU))
	atomic.StoreUint32(&port.Vlan, uint32(state.VLAN))
	setFlag(&port.Receives, state.Receives())
	if !state.Subnet.IsValid() {
		return
	}
	for path := range d.view.PathIDs() {
		if d.view.Paths[path].Local == index {
			setFlag(&d.path(path).Routed, state.Routes(d.view.Remote(path).Address))
		}
	}
}

// SetFiltersByRoute says whether the stack ignores, on a port, a neighbour that it routes by another port.
func (d *Datapath) SetFiltersByRoute(port int, filters bool) {
	setFlag(&d.port(port).FiltersByRoute, filters)
}

// DetourBans are the reasons for which a port's links must stay on it, whatever their forwarding.
type DetourBans uint32

// The reasons for a ban.
const (
	BanForIPsec DetourBans = 1 << iota
	BanForFilter
)

// SetDetourBans replaces a port's bans.
func (d *Datapath) SetDetourBans(port int, bans DetourBans) {
	atomic.StoreUint32(&d.port(port).DetourBans, uint32(bans))
}

// DetourBans returns what SetDetourBans was last given, by this process or an earlier one.
func (d *Datapath) DetourBans(port int) DetourBans {
	return DetourBans(atomic.LoadUint32(&d.port(port).DetourBans))
}

// Routed reports whether a path's far port is outside the subnet that its local port has, or last had.
func (d *Datapath) Routed(path cluster.PathID) bool {
	return atomic.LoadUint32(&d.path(path).Routed) != 0
}

// SetMTU sets the size of the largest packet that a path carries.
func (d *Datapath) SetMTU(path cluster.PathID, mtu int) {
	atomic.StoreUint32(&d.path(path).Mtu, uint32(mtu))
}

// Steer sends a link's next packet by its active path, or by its standby while the active path has no carrier.
func (d *Datapath) Steer(id cluster.LinkID, forwarding cluster.Forwarding) {
	link := d.link(id)
	before := nicdLink{Home: link.Home, Active: link.Active, Standby: link.Standby}
	after := before
	after.Active = d.slots.ofPath(forwarding.Active)
	after.Standby = d.slots.ofPath(forwarding.Standby)
	d.countBackup(after, +1)
	atomic.StoreUint32(&link.Active, after.Active)
	atomic.StoreUint32(&link.Standby, after.Standby)
	d.countBackup(before, -1)
	if before.Active == none && after.Active != none && d.options.Coverage != nil {
		d.options.Coverage.grownAt.Store(coarseNow())
	}
}

// SetAlternates gives a link the paths for a local repair.
func (d *Datapath) SetAlternates(id cluster.LinkID, alternates cluster.Alternates) {
	link := d.link(id)
	// While the paths change, all count as last resorts, so that a held path never passes for an ordinary one.
	atomic.StoreUint32(&link.LastResorts, math.MaxUint32)
	var lastResorts uint32
	for i, alternate := range alternates {
		atomic.StoreUint32(&link.Alternates[i], d.slots.ofPath(alternate.Path))
		if alternate.IsLastResort {
			lastResorts |= 1 << i
		}
	}
	atomic.StoreUint32(&link.LastResorts, lastResorts)
}

// Repairs counts the local repairs of the links whose home is a port, by these programs and earlier ones.
func (d *Datapath) Repairs(port int) uint64 { return atomic.LoadUint64(&d.port(port).Repairs) }

// Forwarding returns what Steer last gave a link, in this process or an earlier one.
func (d *Datapath) Forwarding(id cluster.LinkID) cluster.Forwarding {
	link := d.link(id)
	return cluster.Forwarding{
		Active:  d.slots.pathIn(atomic.LoadUint32(&link.Active)),
		Standby: d.slots.pathIn(atomic.LoadUint32(&link.Standby)),
	}
}

func (d *Datapath) countBackups() {
	clear(d.backups[:])
	for link := range d.view.LinkIDs() {
		d.countBackup(*d.link(link), +1)
	}
	for _, slot := range d.slots.ports {
		d.writeBackups(slot)
	}
}

// countBackup adds a link to the counts of its home port's backups, or takes it away.
func (d *Datapath) countBackup(link nicdLink, change int) {
	if link.Active == none {
		return
	}
	home := d.paths[link.Home].Port
	if link.Active != link.Home {
		d.backups[home][d.paths[link.Active].Port].active += change
	}
	if link.Standby != none && link.Standby != link.Home {
		d.backups[home][d.paths[link.Standby].Port].standby += change
	}
	d.writeBackups(home)
}

func (d *Datapath) writeBackups(home uint32) {
	var active, standby uint32
	for slot, count := range d.backups[home] {
		if count.active > 0 {
			active |= 1 << slot
		}
		if count.standby > 0 {
			standby |= 1 << slot
		}
	}
	atomic.StoreUint32(&d.ports[home].ActiveBackups, active)
	atomic.StoreUint32(&d.ports[home].StandbyBackups, standby)
}

// SetPeering says what a link's peer can do.
func (d *Datapath) SetPeering(link cluster.LinkID, peering cluster.Peering) {
	word := nicdPeering(peering.Label)
	add := func(flag nicdPeering, set bool) {
		if set {
			word |= flag
		}
	}
	add(nicdPeeringPEER_ACCEPTED, peering.Accepts)
	add(nicdPeeringPEER_HAS_PROVED, peering.HasProved)
	add(nicdPeeringPEER_DECODES, peering.Decodes)
	add(nicdPeeringPEER_SHARES_LABEL, peering.SharedLabel)
	add(nicdPeeringPEER_HAS_PREFIXES, peering.Prefixes)
	atomic.StoreUint32((*uint32)(&d.link(link).Peering), uint32(word))
	atomic.StoreUint64(&d.path(d.view.Home(link)).ToldMac, toWord(peering.MAC))
}

// Peering returns what SetPeering last gave a link, in this process or an earlier one.
func (d *Datapath) Peering(link cluster.LinkID) cluster.Peering {
	word := nicdPeering(atomic.LoadUint32((*uint32)(&d.link(link).Peering)))
	return cluster.Peering{
		Accepts:     word&nicdPeeringPEER_ACCEPTED != 0,
		HasProved:   word&nicdPeeringPEER_HAS_PROVED != 0,
		Decodes:     word&nicdPeeringPEER_DECODES != 0,
		Label:       uint8(word & nicdPeeringPEER_LABEL),
		SharedLabel: word&nicdPeeringPEER_SHARES_LABEL != 0,
		Prefixes:    word&nicdPeeringPEER_HAS_PREFIXES != 0,
		MAC:         toMAC(atomic.LoadUint64(&d.path(d.view.Home(link)).ToldMac)),
	}
}

// A StackRoute says how the stack routes a link's own addresses.
type StackRoute struct {
	// Port is the port by which the stack sends the link's packets in place of the home, or NoPort. The stack uses
	// another port if the home has no route, or on a flat fabric.
	Port int
	// Rerouted says that the home has no route. The programs then take the link's outgoing packets from Port, and give
	// its incoming packets to the stack by Port.
	Rerouted bool
	// UntilUp says that the home's route comes back the moment that its device is set up.
	UntilUp bool
}

// SetStackRoute tells the programs how the stack routes a link's own addresses.
func (d *Datapath) SetStackRoute(id cluster.LinkID, route StackRoute) {
	slot := uint32(none)
	if route.Port != NoPort {
		slot = d.slots.ports[route.Port]
	}
	atomic.StoreUint32(&d.link(id).RoutedBy, slot)
	setFlag(&d.link(id).Rerouted, route.Rerouted)
	setFlag(&d.link(id).UntilUp, route.UntilUp)
}

// StackRoute returns what SetStackRoute last gave a link, in this process or an earlier one.
func (d *Datapath) StackRoute(id cluster.LinkID) StackRoute {
	link := d.link(id)
	return StackRoute{
		Port:     slices.Index(d.slots.ports, atomic.LoadUint32(&link.RoutedBy)),
		Rerouted: atomic.LoadUint32(&link.Rerouted) != 0,
		UntilUp:  atomic.LoadUint32(&link.UntilUp) != 0,
	}
}
