// Package outside decides on takeovers, which protect a node's traffic with hosts that run no nicd. In a takeover, all
// of a device's frames go by the cable of another device on the same Ethernet segment, with their own MAC addresses.
//
// The package has no I/O and no clock. The caller reports changes to a Monitor, calls Step after each and at Due, and
// does the work that Step returns.
package outside

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// MaxWatched is the most hosts that a node probes.
const MaxWatched = 32

// A MAC is an Ethernet address.
type MAC = [6]byte

// An ID names a device for as long as its first port is configured.
type ID int

// None is the ID of no device.
const None ID = -1

// A Device is the device of one port or more, as the host has it.
type Device struct {
	ID ID
	// Port is the device's first port.
	linkstate.Port
	// Addresses are those of the device's ports, with the lengths of their subnets.
	Addresses []netip.Prefix
	// Watch lists the hosts to probe.
	Watch []netip.Addr
	// Children are the MAC addresses of the devices on top of this one, such as macvlans.
	Children []MAC
	// Groups are the multicast addresses that the device or its children have joined.
	Groups []MAC

	// Backups are the devices to try first.
	Backups []ID
	// Ban says why the device's frames must not leave by another cable, and NoBackup why its cable must not carry
	// another device's. Both follow the device's name, and are empty if nothing is in the way.
	Ban, NoBackup string

	Survey
}

// A Survey is what a search for a device's children has found.
type Survey struct {
	Gap Gap
	// Announced are the children that a takeover tells the switches of. A macvlan that is turned off, such as that of
	// a backup router in VRRP, must stay silent.
	Announced []MAC
}

// A Gap is traffic that would stop with a device's carrier in spite of a takeover, such as that of a macvlan without a
// bypass. The zero Gap is none.
type Gap struct{ Code, Reason string }

// MACs lists the unicast addresses that a takeover of the device moves.
func (d Device) MACs() []MAC { return append([]MAC{d.MAC}, d.Children...) }

// TestMAC is a second, locally administered address of the device. An answer to it shows that the device's cable
// works for other addresses than its own. A probe from it does not end a takeover, as one from the device's own would.
func (d Device) TestMAC() MAC {
	const locallyAdministered = 0x0a
	sum := sha256.Sum256(fmt.Append(nil, d.MAC, d.VLAN))
	sum[0] = locallyAdministered
	return MAC(sum[:])
}

// Reaches reports whether a host is in one of the device's subnets.
func (d Device) Reaches(host netip.Addr) bool {
	return slices.ContainsFunc(d.Addresses, func(own netip.Prefix) bool {
		return own.Contains(host) || host.Is6() && own.Addr().Is6() && host.IsLinkLocalUnicast()
	})
}

// SharesSubnetWith reports whether two devices have addresses in one subnet.
func (d Device) SharesSubnetWith(other Device) bool {
	return slices.ContainsFunc(d.Addresses, func(own netip.Prefix) bool {
		return slices.ContainsFunc(other.Addresses, own.Overlaps)
	})
}

// sourceFor returns the address from which the device asks for a host.
func (d Device) sourceFor(host netip.Addr) (source netip.Addr) {
	for _, own := range d.Addresses {
		if own.Addr().Is4() == host.Is4() && (!source.IsValid() || own.Contains(host)) {
			source = own.Addr()
		}
	}
	return source
}

// A device is a Device with all that the monitor knows of it.
type device struct {
	Device
	// seen lists the other devices that are known to share its Ethernet segment. segment also has those that should,
	// since they share a subnet with it.
	seen, segment []*device
	// targets are the hosts that it watches, and those that the others on its segment watch.
	targets map[netip.Addr]*target
	isHeld  bool
	// hasNewHold says that it has gained or lost a hold in this step.
	hasNewHold bool

	doubt
	// isSilent says that no watched host answers by its cable, although one does by another.
	isSilent bool
	// hostsAreDown says that its watched hosts answer by no cable.
	hostsAreDown bool
	// isVerified says that its cable has worked since its last fault, as far as that can be seen.
	isVerified bool
	// missedProofs counts the probes from its test address since one was answered.
	missedProofs int
	// roundTrip is the slowest of the recent answers that took more than one round.
	roundTrip time.Duration

	// via is the device whose cable carries its frames, and previous is the one that did until movedAt.
	via, standby, previous *device
	movedAt                time.Time
	// hasFailed says that it is taken over for a fault, and has not been trusted since.
	hasFailed bool
	flaps     linkstate.FlapCount
	// worksSince is when it was last seen to have a fault, or zero.
	worksSince time.Time
	// announcements is how many more times the switches are to be told where its addresses are.
	announcements int

	steered  Steering
	code     string
	codeFrom time.Time
}

// A target is a watched host, as it is seen by one device's cable.
type target struct {
	Answers
	// answeredAt and provedAt are when an answer to the device's own address, and to its test address, was last seen.
	answeredAt, provedAt time.Time
	isMACInDoubt         bool
}

func (t *target) heardAt() time.Time {
	if t.provedAt.After(t.answeredAt) {
		return t.provedAt
	}
	return t.answeredAt
}

func (d *device) works() bool       { return d.State == linkstate.PortUp && !d.isSilent }
func (d *device) isTakenOver() bool { return d.via != d }

// mayMove reports whether the device's frames may go by another cable. A device that has left the host, or has lost
// its address, may have taken its MAC address elsewhere. A switch that allows a port only one address may also
// allow that address on no other port.
func (d *device) mayMove() bool {
	states := []linkstate.PortState{linkstate.PortUp, linkstate.PortNoCarrier, linkstate.PortAdminDown}
	return d.Ban == "" && !d.testMACFails() && slices.Contains(states, d.State)
}

// hasHeard reports whether one of some hosts has answered by the device's cable after some time.
func (d *device) hasHeard(hosts []netip.Addr, after time.Time) bool {
	return slices.ContainsFunc(hosts, func(host netip.Addr) bool {
		return d.targets[host] != nil && d.targets[host].heardAt().After(after)
	})
}

func (d *device) id() ID {
	if d == nil {
		return None
	}
	return d.ID
}
