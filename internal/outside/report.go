package outside

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// fault describes a device whose cable does not work.
func (d *device) fault() string {
	words := map[linkstate.PortState]string{
		linkstate.PortUp:        "gets no answer from " + d.watchList(),
		linkstate.PortNoCarrier: "has no carrier",
		linkstate.PortAdminDown: "is set down",
		linkstate.PortMissing:   "is missing",
	}
	return d.Port.Device + " " + cmp.Or(words[d.State], "lacks its address")
}

func (d *device) faultCode() string {
	if d.State == linkstate.PortUp {
		return api.CodeSilent
	}
	return d.State.String()
}

func (d *device) watchList() string {
	var hosts []string
	for _, host := range d.Watch {
		hosts = append(hosts, host.String())
	}
	return text.List(hosts)
}

// whyUnprotected returns the code and the reason of a device that would not survive a fault of its present cable.
func (m *Monitor) whyUnprotected(now time.Time, d *device) (code, reason string) {
	const carrierOnly = ", so only a lost carrier would be seen"
	name := d.Port.Device
	switch {
	case len(d.segment) == 0:
		return api.CodeNoSegment, name + " shares its Ethernet segment with no other port"
	case d.Ban != "":
		return api.CodeNoBackup, name + " " + d.Ban
	case d.testMACFails():
		return api.CodeNoBackup, name + testMACFailure
	case m.isPaused:
		return api.CodePaused, "automatic moves are paused"
	case !d.via.works():
		return api.CodeNoPath, d.via.fault() + ", and no other port can take it over"
	case d.standby == nil:
		return api.CodeNoBackup, "no backup: " + d.obstacles()
	case len(d.Watch) == 0:
		return api.CodeNoWatch, name + " has no host to watch" + carrierOnly
	case d.via.hostsAreDown:
		return api.CodeWatchDown, "no port gets an answer from " + d.watchList() + carrierOnly
	case !slices.Contains(d.seen, d.standby) && d.standby != d:
		return api.CodeProving, name + " has yet to hear a broadcast from " + d.standby.Port.Device
	case !m.hasProvenStandby(now, d):
		return api.CodeProving, "a proof has yet to be answered by " + d.watchList()
	}
	return d.Gap.Code, d.Gap.Reason
}

func (d *device) obstacles() string {
	var obstacles []string
	if !d.works() {
		obstacles = append(obstacles, d.fault())
	}
	for _, backup := range d.segment {
		if obstacle := d.obstacle(backup); obstacle != "" {
			obstacles = append(obstacles, obstacle)
		}
	}
	return strings.Join(obstacles, "; ")
}

// whyTakenOver returns the code and the reason of a device that is not on its own cable.
func (m *Monitor) whyTakenOver(d *device) (code, reason string) {
	name := d.Port.Device
	switch {
	case !d.works():
		return d.faultCode(), d.fault()
	case d.isHeld:
		return api.CodeHeld, name + " is held"
	case m.isPaused:
		return api.CodePaused, "automatic moves are paused"
	case !m.settings.AutoFailback:
		return api.CodeFailbackOff, name + " works, and failback is off"
	}
	return api.CodeHoldDown, name + " works, and is in its hold-down"
}

func (m *Monitor) describe(now time.Time, d *device) api.OutsidePort {
	port := api.OutsidePort{Device: d.Port.Device, Via: d.via.Port.Device, Watch: slices.Clone(d.Watch)}
	port.Silent = d.isSilent
	port.Code, port.Reason = m.whyUnprotected(now, d)
	port.Protected = port.Code == ""
	if d.standby != nil {
		port.Standby = d.standby.Port.Device
	}
	if d.isTakenOver() && d.via.works() {
		port.Code, port.Reason = m.whyTakenOver(d)
		if d.Gap != (Gap{}) {
			port.Reason += "; " + d.Gap.Reason
		}
		// An operator who has drained the port must learn that its cable is still needed.
		if d.works() {
			port.Code = cmp.Or(d.Gap.Code, port.Code)
		}
	}
	port.Code = cmp.Or(port.Code, api.CodeOK)
	port.Since = d.codeFrom
	return port
}

// Describe adds the takeovers to a status, if they are configured.
func (m *Monitor) Describe(now time.Time, status *api.Status) {
	if !m.settings.Protect {
		return
	}
	status.Outside = &api.Outside{Moves: m.moves, Ports: []api.OutsidePort{}}
	for _, d := range m.devices {
		status.Outside.Ports = append(status.Outside.Ports, m.describe(now, d))
	}
}

// report renews the holds, and logs the devices that have gained or lost their protection.
func (m *Monitor) report(now time.Time) {
	var holds []Hold
	for _, d := range m.devices {
		for _, own := range d.Addresses {
			if d.hasFailed && d.isTakenOver() {
				holds = append(holds, Hold{own.Addr(), "while " + d.via.Port.Device + " has taken it over"})
			}
		}
		m.logProtection(now, d)
	}
	m.work.HoldsChanged = !slices.Equal(holds, m.holds)
	m.holds = holds
}

// logProtection logs that a device on its own cable has gained or lost its protection. A move has an event of its own.
func (m *Monitor) logProtection(now time.Time, d *device) {
	port := m.describe(now, d)
	// A device's first second is spent on finding its segment and its hosts.
	isSettling := m.polls <= slowPolls && !port.Protected && !d.isTakenOver()
	if port.Code == d.code {
		return
	}
	d.codeFrom = now
	if isSettling {
		return
	}
	d.code = port.Code
	switch {
	case d.isTakenOver() && port.Code != d.Gap.Code, port.Code == api.CodeProving:
	case port.Protected:
		message := fmt.Sprintf("%s is protected toward hosts without nicd, by %s", port.Device, port.Standby)
		m.emit(now, d, api.Event{Type: api.EventProtected, Code: port.Code}, message)
	default:
		message := fmt.Sprintf("%s is not protected toward hosts without nicd: %s", port.Device, port.Reason)
		m.emit(now, d, api.Event{Type: api.EventUnprotected, Code: port.Code}, message)
	}
}

func (m *Monitor) emit(now time.Time, d *device, event api.Event, message string) {
	event.Time = now
	event.Port = d.Port.Device
	event.Message = text.OneLine(message)
	m.work.Events = append(m.work.Events, event)
}
