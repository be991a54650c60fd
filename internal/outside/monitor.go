package outside

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Settings are the parts of the configuration that takeovers follow.
type Settings struct {
	Protect           bool
	Silence, HoldDown time.Duration
	AutoFailback      bool
}

// Programs is what the BPF programs have seen and done.
type Programs interface {
	// Cables returns the device whose cable carries a device's frames, and the standby.
	Cables(ID) (via, standby ID)
	// TakeHeard reports whether a unicast frame has come by a device's cable since the last call.
	TakeHeard(ID) bool
	// SeenOnSegment lists the devices whose announcements have come by a device's cable.
	SeenOnSegment(ID) []ID
	Answers(by ID, from netip.Addr) Answers
}

// Answers counts a watched host's answers by one cable.
type Answers struct {
	// MAC is the host's, or zero.
	MAC                 MAC
	ToOwnMAC, ToTestMAC uint32
}

// A Steering is all that the programs are told of a device.
type Steering struct {
	// Via is the device whose cable carries the frames of Device. Frames for it may still come by that of Previous.
	Device, Via, Standby, Previous                ID
	CarriesOthers, IsCovered, HasFault, IsWatched bool
}

// A Frame is to be sent by a device, which has some ifindex.
type Frame struct {
	Device ID
	Index  int
	Bytes  []byte
}

// Work is what a step asks of the caller, in the order in which to do it.
type Work struct {
	Steerings []Steering
	Frames    []Frame
	// HoldsChanged says that Holds has another result.
	HoldsChanged bool
	Events       []api.Event
}

// A Monitor watches a node's devices, and chooses a cable for each. The zero Monitor protects nothing.
type Monitor struct {
	settings Settings
	programs Programs
	devices  []*device
	// ports has the latest state of each device, by its ifindex. It may be newer than the devices.
	ports map[int]linkstate.Port

	held     []netip.Addr
	isPaused bool

	polls      int
	nextPoll   time.Time
	hasChanged bool
	due        time.Time
	moves      int
	holds      []Hold
	work       Work
}

// Configure takes new settings.
func (m *Monitor) Configure(settings Settings, programs Programs) {
	m.settings = settings
	m.programs = programs
	m.hasChanged = true
}

// SetDevices takes the host's devices, which the programs must have already. A device that is new to the monitor stays
// on the cable that the programs have for it. A device that is left out returns to its own.
func (m *Monitor) SetDevices(now time.Time, devices []Device) {
	before := m.devices
	m.devices = nil
	var added []*device
	for _, found := range devices {
		at := slices.IndexFunc(before, func(d *device) bool {
			return d.ID == found.ID && d.Index == found.Index && d.MAC == found.MAC
		})
		d := &device{targets: map[netip.Addr]*target{}}
		if at >= 0 {
			d = before[at]
		} else {
			added = append(added, d)
		}
		if at >= 0 && d.isTakenOver() && !slices.Equal(d.Announced, found.Announced) {
			d.announcements = max(d.announcements, 1)
		}
		d.Device = found
		m.devices = append(m.devices, d)
	}
	for _, d := range added {
		m.adopt(now, d)
	}
	for _, d := range before {
		if !slices.Contains(m.devices, d) {
			m.remove(now, d)
		}
	}
	m.hasChanged = true
}

// adopt takes a device's cable from the programs. Why it was taken over is not known, so it serves a hold-down.
func (m *Monitor) adopt(now time.Time, d *device) {
	via, standby := m.programs.Cables(d.ID)
	d.via = d
	d.isHeld = m.isAmongHeld(d)
	d.standby = m.find(standby)
	d.steered = Steering{Device: None, Via: via, Standby: standby}
	if backup := m.find(via); backup != nil && backup != d {
		d.via = backup
		d.hasFailed = !d.isHeld
		d.worksSince = now
	}
	m.nextPoll = now
	m.polls = 0
}

func (m *Monitor) remove(now time.Time, gone *device) {
	if gone.isTakenOver() && m.ports[gone.Index].MAC == gone.MAC {
		event := api.Event{Type: api.EventUnprotected, Code: api.CodeNoBackup}
		m.changeCable(now, gone, gone, event, "it is no longer to be protected")
		m.announce(gone)
	}
	for _, d := range m.devices {
		if d.via == gone {
			d.via = d
			d.announcements = announcementsOfAMove
		}
		if d.previous == gone {
			d.previous = nil
		}
	}
}

func (m *Monitor) find(id ID) *device {
	if at := slices.IndexFunc(m.devices, func(d *device) bool { return d.ID == id }); at >= 0 {
		return m.devices[at]
	}
	return nil
}

// SetPorts takes the state of the local ports. Of the ports on one device, one that is up speaks for it.
func (m *Monitor) SetPorts(ports []linkstate.Port) {
	m.ports = map[int]linkstate.Port{}
	for _, port := range ports {
		if _, isKnown := m.ports[port.Index]; !isKnown || port.State == linkstate.PortUp {
			m.ports[port.Index] = port
		}
	}
	m.hasChanged = true
}

// SetHolds takes the ports that operators hold, and whether automatic moves are paused.
func (m *Monitor) SetHolds(held []netip.Addr, isPaused bool) {
	m.hasChanged = m.hasChanged || !slices.Equal(held, m.held) || isPaused != m.isPaused
	m.held = held
	m.isPaused = isPaused
}

func (m *Monitor) isAmongHeld(d *device) bool { return d.hasAny(m.held) }

func (d *device) hasAny(addresses []netip.Addr) bool { return d.firstOf(addresses).IsValid() }

// firstOf returns the device's first address that is among some, or the invalid address.
func (d *device) firstOf(addresses []netip.Addr) netip.Addr {
	for _, own := range d.Addresses {
		if slices.Contains(addresses, own.Addr()) {
			return own.Addr()
		}
	}
	return netip.Addr{}
}

// Alarm reports that a device's traffic gets no answer, or that the programs have changed the device's cable.
func (m *Monitor) Alarm(id ID) {
	if d := m.find(id); d != nil {
		d.isAlarmed = true
		m.hasChanged = true
	}
}

// Due is when the monitor next wants a step, if nothing happens before. The zero time means never.
func (m *Monitor) Due() time.Time { return m.due }

// NeedsStep reports whether a change has been reported, or Due has come.
func (m *Monitor) NeedsStep(now time.Time) bool {
	return m.hasChanged || !m.due.IsZero() && !now.Before(m.due)
}

// Step brings the monitor up to a time.
func (m *Monitor) Step(now time.Time) Work {
	m.hasChanged = false
	for _, d := range m.devices {
		m.refresh(now, d)
	}
	m.findSegments()
	m.collectAnswers(now)
	for _, d := range m.devices {
		m.judge(now, d)
	}
	m.chooseCables(now)
	m.sendProbes(now)
	m.steer(now)
	m.report(now)

	m.due = time.Time{}
	for _, d := range m.devices {
		m.due = schedule.Earliest(m.due, schedule.Earliest(m.nextPoll, d.nextRound))
	}
	work := m.work
	m.work = Work{}
	return work
}

// refresh applies what has been reported of a device since the last step.
func (m *Monitor) refresh(now time.Time, d *device) {
	d.State = linkstate.PortMissing
	if port, exists := m.ports[d.Index]; exists {
		d.State = port.State
		d.Port.Device = port.Device
		d.MTU = port.MTU
	}
	d.hasNewHold = d.isHeld != m.isAmongHeld(d)
	d.isHeld = m.isAmongHeld(d)
	if d.State != linkstate.PortUp {
		d.isSilent = false
		d.doubt = doubt{}
	}
	via, standby := m.programs.Cables(d.ID)
	if backup := m.find(via); backup != nil && via != d.steered.Via {
		d.steered.Via, d.steered.Standby = via, standby
		m.followPrograms(now, d, backup)
	}
}

func (m *Monitor) findSegments() {
	for _, d := range m.devices {
		d.seen = d.seen[:0]
		d.segment = d.segment[:0]
		for _, other := range m.devices {
			isSeen := m.hasSeen(d, other) || m.hasSeen(other, d)
			if isSeen {
				d.seen = append(d.seen, other)
			}
			if other != d && (isSeen || d.SharesSubnetWith(other.Device)) {
				d.segment = append(d.segment, other)
			}
		}
	}
}

func (m *Monitor) hasSeen(receiver, sender *device) bool {
	return slices.Contains(m.programs.SeenOnSegment(receiver.ID), sender.ID)
}

// lingersFor is how long after a move a device's frames are still taken from its previous cable. The switches may have
// frames for it in their queues.
const lingersFor = 2 * pollInterval

func (m *Monitor) steer(now time.Time) {
	for _, d := range m.devices {
		if now.Sub(d.movedAt) >= lingersFor {
			d.previous = nil
		}
		steering := Steering{
			Device: d.ID, Via: d.via.ID, Standby: d.standby.id(), Previous: d.previous.id(),
			CarriesOthers: m.carried(d, nil) > 0,
			IsCovered:     m.isCovered(now, d),
			HasFault:      !d.works(),
			IsWatched:     d.mayDoubt(),
		}
		if steering != d.steered {
			d.steered = steering
			m.work.Steerings = append(m.work.Steerings, steering)
		}
	}
}

// carried counts the devices that a device has taken over, but for one, which may be nil.
func (m *Monitor) carried(by, except *device) (count int) {
	for _, d := range m.devices {
		if d != by && d != except && d.via == by {
			count++
		}
	}
	return count
}

// A Hold keeps the links off a port that is taken over for a fault. The links would find that port healthy, since
// their traffic too goes by its backup.
type Hold struct {
	Port  netip.Addr
	Words string
}

// Holds returns the holds that the takeovers call for.
func (m *Monitor) Holds() []Hold { return m.holds }
