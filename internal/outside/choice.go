package outside

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

// announcementsOfAMove is how often the switches are told of a move: at once, and then at each poll.
const announcementsOfAMove = 3

const testMACFailure = " gets no answer to a second MAC address, as under port security or a spoof check"

// obstacle says why a backup's cable cannot carry a device's frames, or returns "" if it can.
func (d *device) obstacle(backup *device) string {
	name := backup.Port.Device
	switch {
	case backup.Cable == d.Cable:
		return name + " is on the same cable"
	case backup.NoBackup != "":
		return name + " " + backup.NoBackup
	case backup.MTU < d.MTU:
		return fmt.Sprintf("%s has an MTU of %d, not %d", name, backup.MTU, d.MTU)
	case !backup.works():
		return backup.fault()
	case backup.testMACFails():
		return name + testMACFailure
	}
	return ""
}

// isProvenFor reports whether a backup is known to share a device's segment, and one of that device's watched hosts
// has lately answered the backup's test address.
func (d *device) isProvenFor(now time.Time, home *device) bool {
	return slices.Contains(d.seen, home) && d.hasProofFrom(now, home.Watch)
}

func (d *device) hasProofFrom(now time.Time, hosts []netip.Addr) bool {
	return slices.ContainsFunc(hosts, func(host netip.Addr) bool {
		return d.targets[host] != nil && now.Sub(d.targets[host].provedAt) < freshFor
	})
}

// isTrusted reports whether a device's cable works, and has served its hold-down: one period for each recent failure.
func (m *Monitor) isTrusted(now time.Time, d *device) bool {
	holdDown := max(m.settings.HoldDown*time.Duration(max(d.flaps, 1)), pollInterval)
	return d.works() && d.isVerified && now.Sub(d.worksSince) >= holdDown
}

// cablesFor lists the devices whose cables could carry a device's frames, the best first. isHeld says which are held.
func (m *Monitor) cablesFor(now time.Time, d *device, isHeld func(*device) bool) (cables []*device) {
	if d.works() {
		cables = append(cables, d)
	}
	for _, backup := range d.segment {
		if d.mayMove() && d.obstacle(backup) == "" {
			cables = append(cables, backup)
		}
	}
	oneIf := map[bool]int{true: 1}
	rank := func(cable *device) []int {
		if cable == d {
			return []int{0, oneIf[isHeld(d)], oneIf[d.hasFailed]}
		}
		isNew := cable != d.via
		return []int{
			// Frames do not leave a cable that works for one that might not.
			oneIf[isNew && d.via.works() && !cable.isProvenFor(now, d)],
			oneIf[isHeld(cable)],
			oneIf[isNew && !m.isTrusted(now, cable)],
			oneIf[isNew],
			oneIf[!cable.isProvenFor(now, d)],
			slices.Index(append(slices.Clone(d.Backups), cable.ID), cable.ID),
			-min(cable.Megabits, d.Megabits),
			m.carried(cable, d),
		}
	}
	slices.SortStableFunc(cables, func(a, b *device) int { return slices.Compare(rank(a), rank(b)) })
	return cables
}

func (m *Monitor) chooseCables(now time.Time) {
	for _, d := range m.devices {
		m.renewFailure(now, d)
		cables := m.cablesFor(now, d, func(cable *device) bool { return cable.isHeld })
		best := d
		if len(cables) > 0 {
			best = cables[0]
		}
		if best != d.via && (!m.isPaused || d.hasNewHold || d.via.hasNewHold || !d.mayMove()) {
			m.move(now, d, best)
		}
		d.standby = nil
		others := slices.DeleteFunc(cables, func(cable *device) bool { return cable == d.via })
		if len(others) > 0 && !m.isPaused {
			d.standby = others[0]
		}
	}
}

// renewFailure decides whether a device that is taken over must wait before it returns. After an undrain it need not,
// if its cable has been seen to work.
func (m *Monitor) renewFailure(now time.Time, d *device) {
	isUndrained := d.hasNewHold && !d.isHeld
	switch {
	case !d.isTakenOver():
	case !d.works():
		d.hasFailed = true
	case isUndrained && d.isVerified, m.settings.AutoFailback && m.isTrusted(now, d):
		d.hasFailed = false
	}
}

func (m *Monitor) move(now time.Time, d, to *device) {
	from := d.via
	if !from.works() {
		m.noteFailure(now, d, to, from.fault(), from.faultCode())
		return
	}
	event := api.Event{Type: api.EventMoved, Code: api.CodeHeld}
	why := from.Port.Device + " is held"
	switch {
	case to == d && !from.isHeld && d.obstacle(from) == "":
		event = api.Event{Type: api.EventFailback, Code: api.CodeOK}
		why = "its hold-down is over"
		if d.hasNewHold {
			why = "its hold has ended"
		}
	case !from.isHeld:
		event.Code = api.CodeNoBackup
		why = d.obstacle(from)
	}
	if d.Ban != "" {
		why = d.Port.Device + " " + d.Ban
	}
	m.changeCable(now, d, to, event, why)
}

// followPrograms takes up a move that the programs have made for a lost carrier.
func (m *Monitor) followPrograms(now time.Time, d, to *device) {
	from := d.via
	if from == to {
		return
	}
	from.isVerified = false
	from.worksSince = now
	m.noteFailure(now, d, to, from.Port.Device+" has no carrier", linkstate.PortNoCarrier.String())
}

func (m *Monitor) noteFailure(now time.Time, d, to *device, why, code string) {
	if d.via == d {
		d.flaps.Add(now.Sub(d.movedAt), m.settings.HoldDown)
		d.hasFailed = true
	}
	m.changeCable(now, d, to, api.Event{Type: api.EventFailure, Code: code}, why)
}

func (m *Monitor) changeCable(now time.Time, d, to *device, event api.Event, why string) {
	d.previous = d.via
	d.via = to
	d.movedAt = now
	d.announcements = announcementsOfAMove
	d.doubt = doubt{}
	m.moves++
	outcome := fmt.Sprintf("%s has taken %s over", to.Port.Device, d.Port.Device)
	if to == d {
		d.hasFailed = false
		outcome = d.Port.Device + " is back on its own cable"
	}
	m.emit(now, d, event, outcome+": "+why)
}

// isCovered reports whether a device's traffic would survive the loss of the device's own cable.
func (m *Monitor) isCovered(now time.Time, d *device) bool {
	return d.isTakenOver() || m.hasProvenStandby(now, d)
}

func (m *Monitor) hasProvenStandby(now time.Time, d *device) bool {
	if d.standby == nil || !d.standby.isVerified {
		return false
	}
	if !d.isTakenOver() && !d.hasProofFrom(now, d.Watch) {
		return false
	}
	return d.standby == d || d.standby.isProvenFor(now, d)
}

// Stranded returns a device whose traffic is covered now, and would be left on a held cable if some ports were held.
// It also returns a port of that cable.
func (m *Monitor) Stranded(now time.Time, held []netip.Addr) (name string, on netip.Addr, found bool) {
	isHeld := func(cable *device) bool { return cable.hasAny(held) }
	for _, d := range m.devices {
		cables := m.cablesFor(now, d, isHeld)
		if !m.isCovered(now, d) || len(cables) == 0 || !isHeld(cables[0]) || d.via.isHeld {
			continue
		}
		return d.Port.Device, cables[0].firstOf(held), true
	}
	return "", netip.Addr{}, false
}

// NeedsCable returns a port among some that are to be held, whose traffic would move but would stop if its cable were
// then pulled.
func (m *Monitor) NeedsCable(held []netip.Addr) (reason string, port netip.Addr, found bool) {
	for _, d := range m.devices {
		isNewlyHeld := !d.isHeld && d.hasAny(held)
		if isNewlyHeld && d.Gap != (Gap{}) && d.State == linkstate.PortUp && len(d.segment) > 0 {
			return d.Gap.Reason, d.firstOf(held), true
		}
	}
	return "", netip.Addr{}, false
}

// Needed describes each takeover that is for a fault which still lasts.
func (m *Monitor) Needed() (faults []string) {
	for _, d := range m.devices {
		if d.isTakenOver() && !d.works() {
			faults = append(faults, d.fault())
		}
	}
	return faults
}
