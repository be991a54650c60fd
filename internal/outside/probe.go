package outside

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/linkstate"
)

const (
	pollInterval = 200 * time.Millisecond
	// slowPolls is the number of polls between two proofs, and between two probes of hosts that are down.
	slowPolls = 5
	// pollsPerSearch is the number of polls between two searches for other devices on a segment.
	pollsPerSearch = 50
	// pollsPerTrial is the number of polls between two calls of tryOwnCable.
	pollsPerTrial = 25
	// proofsToMiss is how many probes in a row from the test address must go unanswered for it to have failed.
	proofsToMiss = 3
	// freshFor is how long an answer to a proof counts.
	freshFor = (proofsToMiss + 1) * slowPolls * pollInterval
	// upFor is how long a host counts as up after an answer.
	upFor = (slowPolls + 1) * pollInterval
	// confirmationsNeeded is how many rounds other cables must get an answer in, while a cable in doubt gets none.
	confirmationsNeeded = 3
)

// A doubt is a cable's wait for an answer. The cable is judged by rounds of probes and not by elapsed time alone, so
// that a stall of the daemon cannot make it silent.
type doubt struct {
	// isAlarmed asks for a probe at once.
	isAlarmed bool
	// askedAt is when the first unanswered probe was sent, or zero.
	askedAt              time.Time
	lastRound, nextRound time.Time
	confirmations        int
	// hearsOthers says that frames from other hosts have come meanwhile.
	hearsOthers bool
}

func (d *device) mayDoubt() bool {
	return d.works() && !d.hostsAreDown && len(d.Watch) > 0 && len(d.segment) > 0
}

func (d *device) testMACFails() bool { return d.missedProofs > proofsToMiss }

// collectAnswers notes which hosts have answered since the last step.
func (m *Monitor) collectAnswers(now time.Time) {
	for _, d := range m.devices {
		wanted := slices.Clone(d.Watch)
		for _, other := range d.segment {
			wanted = append(wanted, other.Watch...)
		}
		maps.DeleteFunc(d.targets, func(host netip.Addr, _ *target) bool { return !slices.Contains(wanted, host) })
		for _, host := range wanted {
			answers := m.programs.Answers(d.ID, host)
			t := d.targets[host]
			if t == nil {
				d.targets[host] = &target{Answers: answers}
				continue
			}
			if answers.ToOwnMAC != t.ToOwnMAC {
				t.answeredAt = now
			}
			if answers.ToTestMAC != t.ToTestMAC {
				t.provedAt = now
				d.missedProofs = 0
			}
			t.isMACInDoubt = t.isMACInDoubt && answers == t.Answers
			t.Answers = answers
		}
	}
}

// othersHaveHeard reports whether one of a device's watched hosts has answered by another cable after some time.
func (d *device) othersHaveHeard(after time.Time) bool {
	return slices.ContainsFunc(d.segment, func(other *device) bool {
		return other.Cable != d.Cable && other.hasHeard(d.Watch, after)
	})
}

// judge decides whether a device's cable is silent.
func (m *Monitor) judge(now time.Time, d *device) {
	justBefore := now.Add(-time.Nanosecond)
	switch {
	case d.hasHeard(d.Watch, justBefore):
		d.roundTrip -= d.roundTrip / 8
		if took := now.Sub(d.askedAt); d.lastRound.After(d.askedAt) && took < m.settings.Silence {
			d.roundTrip = max(took, d.roundTrip)
		}
		d.doubt = doubt{}
		d.isSilent = false
		d.hostsAreDown = false
		d.isVerified = true
	case len(d.Watch) == 0 || len(d.segment) == 0:
		d.doubt = doubt{}
		d.isSilent = false
		d.isVerified = true
	case d.hostsAreDown:
		d.hostsAreDown = !d.othersHaveHeard(justBefore)
		d.isVerified = d.hostsAreDown
	case !d.askedAt.IsZero() && !now.Before(d.nextRound):
		m.endRound(now, d)
	}
	if !d.works() {
		d.isVerified = false
		d.worksSince = now
	}
}

func (m *Monitor) endRound(now time.Time, d *device) {
	if d.othersHaveHeard(d.lastRound) {
		d.confirmations++
	}
	d.hearsOthers = m.programs.TakeHeard(d.ID) || d.hearsOthers
	waited := now.Sub(d.askedAt)
	switch {
	case d.confirmations >= confirmationsNeeded && waited >= m.patience(d):
		d.isSilent = true
		d.doubt = doubt{}
	case !d.othersHaveHeard(d.askedAt) && waited >= max(2*m.settings.Silence, 2*pollInterval), waited >= freshFor:
		d.hostsAreDown = true
		d.doubt = doubt{}
	}
}

// patience is how long a cable may go without an answer. A cable that brings other frames gets the whole of the
// silence setting, since its probes may be in a queue.
func (m *Monitor) patience(d *device) time.Duration {
	if d.hearsOthers {
		return m.settings.Silence
	}
	return min(max(m.settings.Silence/8, 2*d.roundTrip), m.settings.Silence)
}

// shortestRound is the least time that a probe's answer is waited for, before more probes are sent.
func (m *Monitor) shortestRound() time.Duration { return max(m.settings.Silence/32, time.Millisecond) }

func (m *Monitor) sendProbes(now time.Time) {
	isPoll := !now.Before(m.nextPoll)
	for _, d := range m.devices {
		switch {
		case !d.askedAt.IsZero():
			if !now.Before(d.nextRound) {
				m.beginRound(now, d)
			}
		case d.mayDoubt() && (isPoll || d.isAlarmed):
			m.programs.TakeHeard(d.ID)
			m.ask(now, d, d.Watch)
			d.doubt = doubt{askedAt: now, lastRound: now, nextRound: now.Add(max(m.shortestRound(), d.roundTrip))}
		case isPoll && (!d.hostsAreDown || m.polls%slowPolls == 0):
			m.ask(now, d, d.Watch)
		}
		d.isAlarmed = false
		if d.announcements == announcementsOfAMove || isPoll && d.announcements > 0 {
			d.announcements--
			m.announce(d)
		}
		if isPoll {
			m.poll(now, d)
		}
	}
	if isPoll {
		m.polls++
		m.nextPoll = now.Add(pollInterval)
	}
}

// beginRound probes by a cable that is in doubt, and then by the others. The first is probed twice, so that a host
// that limits its answers is unlikely to drop only those probes. The rounds slow down as the doubt lasts.
func (m *Monitor) beginRound(now time.Time, d *device) {
	m.ask(now, d, d.Watch)
	// A host with several NICs may have lost the one that this cable knows.
	if d.lastRound.After(d.askedAt) {
		for _, host := range d.Watch {
			d.targets[host].isMACInDoubt = true
		}
	}
	m.ask(now, d, d.Watch)
	for _, other := range d.segment {
		if other.works() && other.Cable != d.Cable {
			m.ask(now, other, d.Watch)
		}
	}
	d.lastRound = now
	d.nextRound = now.Add(max(m.shortestRound(), now.Sub(d.askedAt)/4))
}

// poll does a device's routine work besides its probe.
func (m *Monitor) poll(now time.Time, d *device) {
	isSlowPoll := m.polls%slowPolls == 0
	// What still leaves by the device's own cable, such as LLDP, shows the switches that cable again.
	if isSlowPoll && d.isTakenOver() && d.via.State == linkstate.PortUp {
		m.send(d.via, announcement(d.MAC))
	}
	if d.State != linkstate.PortUp {
		return
	}
	if m.isSearching(d) {
		m.send(d, announcement(d.TestMAC()))
	}
	if d.isTakenOver() && m.polls%pollsPerTrial == 0 && !d.anyHasHeard(d.Watch, now.Add(-upFor)) {
		m.tryOwnCable(d)
	}
	m.prove(now, d, isSlowPoll)
}

// prove probes from a device's test address: each host if that is due, and otherwise those that have yet to answer.
func (m *Monitor) prove(now time.Time, d *device, isDue bool) {
	isSent := false
	for _, host := range slices.SortedFunc(maps.Keys(d.targets), netip.Addr.Compare) {
		isProven := now.Sub(d.targets[host].provedAt) < freshFor
		if isDue || !isProven && !d.testMACFails() {
			isSent = m.askFromTestMAC(now, d, host) || isSent
		}
	}
	if isSent && !d.isTakenOver() && d.hasHeard(d.Watch, now.Add(-pollInterval)) {
		d.missedProofs++
	}
}

// isSearching reports whether a device is to announce its test address at this poll, for the devices that are not yet
// known to share its segment. Those in other subnets seldom do.
func (m *Monitor) isSearching(d *device) bool {
	return slices.ContainsFunc(m.devices, func(other *device) bool {
		interval := pollsPerSearch
		if d.SharesSubnetWith(other.Device) {
			interval = slowPolls
		}
		isUnknown := other.Cable != d.Cable && !slices.Contains(d.seen, other)
		return isUnknown && (m.polls < slowPolls || m.polls%interval == 0)
	})
}

// tryOwnCable probes from a device's own address although the device is taken over. While its test address cannot be
// used, that is the only way to find that its cable works. The switches are put right at the next poll.
func (m *Monitor) tryOwnCable(d *device) {
	for _, host := range d.Watch {
		m.send(d, probe(d.MAC, d.sourceFor(host), MAC{}, host))
	}
	d.announcements = max(d.announcements, 1)
}

// ask probes some hosts by a device's own cable. A router may ignore a probe from an address in another subnet.
func (m *Monitor) ask(now time.Time, d *device, hosts []netip.Addr) {
	if d.State != linkstate.PortUp || len(d.segment) == 0 {
		return
	}
	for _, host := range hosts {
		if d.isTakenOver() || !slices.Contains(d.Watch, host) {
			m.askFromTestMAC(now, d, host)
		} else {
			m.send(d, probe(d.MAC, d.sourceFor(host), d.targets[host].knownMAC(now), host))
		}
	}
}

// askFromTestMAC reports whether it has sent a probe. For IPv4 that probe has no source address, and a host that is
// checking its address at boot would take it for a rival's. So it goes only to a host that has just answered.
func (m *Monitor) askFromTestMAC(now time.Time, d *device, host netip.Addr) bool {
	if !d.anyHasHeard([]netip.Addr{host}, now.Add(-upFor)) {
		return false
	}
	m.send(d, probe(d.TestMAC(), anonymousSource(d.TestMAC(), host), d.targets[host].knownMAC(now), host))
	return true
}

// anyHasHeard reports whether one of some hosts has answered by any cable on a device's segment after some time.
func (d *device) anyHasHeard(hosts []netip.Addr, after time.Time) bool {
	hasHeard := func(cable *device) bool { return cable.hasHeard(hosts, after) }
	return hasHeard(d) || slices.ContainsFunc(d.segment, hasHeard)
}

// knownMAC returns the host's address, or zero if the host may have another by now.
func (t *target) knownMAC(now time.Time) MAC {
	if t.isMACInDoubt || now.Sub(t.heardAt()) > upFor {
		return MAC{}
	}
	return t.MAC
}

// announce shows the switches which cable a device's addresses are on.
func (m *Monitor) announce(d *device) {
	if d.via.State != linkstate.PortUp {
		return
	}
	for _, mac := range append([]MAC{d.MAC}, d.Announced...) {
		m.send(d.via, announcement(mac))
	}
	for _, group := range d.Groups {
		if report, isNeeded := listenerReport(d.via.TestMAC(), group); isNeeded {
			m.send(d.via, report)
		}
	}
}

func (m *Monitor) send(by *device, frame []byte) {
	m.work.Frames = append(m.work.Frames, Frame{by.ID, by.Index, frame})
}
