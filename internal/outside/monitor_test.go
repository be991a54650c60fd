package outside

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/nicd/nicd/linkstate"
)

var gateway = netip.MustParseAddr("10.0.0.254")

// A fakeNetwork stands in for the programs, the cables, one switch and the gateway.
type fakeNetwork struct {
	t       *testing.T
	monitor Monitor
	now     time.Time
	ports   []linkstate.Port
	devices []Device

	steerings []Steering
	answers   []Answers
	isSilent  []bool
	// delay is each cable's round trip.
	delay         []time.Duration
	gatewayIsDown bool
	inFlight      []fakeAnswer
}

type fakeAnswer struct {
	at        time.Time
	by        ID
	toTestMAC bool
}

func newFakeNetwork(t *testing.T, size int) *fakeNetwork {
	n := &fakeNetwork{
		t: t, now: time.Unix(1e9, 0),
		answers: make([]Answers, size), isSilent: make([]bool, size), delay: make([]time.Duration, size),
	}
	for i := range size {
		port := linkstate.Port{Device: fmt.Sprint("eth", i), Index: i + 1, Cable: i + 1, MAC: MAC{2, 5: byte(i)}}
		address := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)}), 24)
		n.ports = append(n.ports, port)
		n.devices = append(n.devices, Device{
			ID: ID(i), Port: port, Addresses: []netip.Prefix{address}, Watch: []netip.Addr{gateway},
		})
		n.steerings = append(n.steerings, Steering{Via: ID(i), Standby: None})
	}
	n.monitor.Configure(Settings{true, 80 * time.Millisecond, time.Second, true}, n)
	n.monitor.SetPorts(n.ports)
	n.monitor.SetDevices(n.now, n.devices)
	n.run(time.Second)
	return n
}

func (n *fakeNetwork) Cables(id ID) (via, standby ID) {
	return n.steerings[id].Via, n.steerings[id].Standby
}
func (n *fakeNetwork) TakeHeard(ID) bool                   { return false }
func (n *fakeNetwork) Answers(by ID, _ netip.Addr) Answers { return n.answers[by] }

func (n *fakeNetwork) SeenOnSegment(by ID) (seen []ID) {
	for _, device := range n.devices {
		if device.ID != by {
			seen = append(seen, device.ID)
		}
	}
	return seen
}

func (n *fakeNetwork) works(id ID) bool {
	return n.ports[id].State == linkstate.PortUp && !n.isSilent[id]
}

// run steps the monitor for some time.
func (n *fakeNetwork) run(length time.Duration) {
	for end := n.now.Add(length); n.now.Before(end); n.now = n.monitor.Due() {
		n.step()
		if !n.monitor.Due().After(n.now) {
			n.t.Fatal("the monitor is due again at once")
		}
	}
}

func (n *fakeNetwork) step() {
	var later []fakeAnswer
	for _, answer := range n.inFlight {
		switch {
		case answer.at.After(n.now):
			later = append(later, answer)
		case answer.toTestMAC:
			n.answers[answer.by].ToTestMAC++
		default:
			n.answers[answer.by].ToOwnMAC++
		}
	}
	n.inFlight = later
	work := n.monitor.Step(n.now)
	for _, steering := range work.Steerings {
		n.steerings[steering.Device] = steering
	}
	for _, frame := range work.Frames {
		source, isARP := MAC(frame.Bytes[6:]), frame.Bytes[13] == 0x06
		for _, device := range n.devices {
			via := n.steerings[device.ID].Via
			if source == device.MAC && via != frame.Device && n.monitor.find(device.ID).announcements == 0 {
				n.t.Fatalf("%s's address leaves by eth%d, which would undo its takeover", device.Device, frame.Device)
			}
		}
		if isARP && n.works(frame.Device) && !n.gatewayIsDown {
			answer := fakeAnswer{n.now.Add(n.delay[frame.Device]), frame.Device, source != n.devices[frame.Device].MAC}
			n.inFlight = append(n.inFlight, answer)
		}
	}
}

// After any history of faults and drains, each device ends on the best cable that there is.
func TestDevicesSettleOnCablesThatWork(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := newFakeNetwork(t, 2+random.IntN(3))
		isHeld := make([]bool, len(n.ports))
		for range 12 {
			switch i := random.IntN(len(n.ports)); random.IntN(4) {
			case 0:
				n.ports[i].State = linkstate.PortNoCarrier - n.ports[i].State
			case 1:
				n.isSilent[i] = !n.isSilent[i]
			case 2:
				isHeld[i] = !isHeld[i]
			case 3:
				n.gatewayIsDown = !n.gatewayIsDown
			}
			var held []netip.Addr
			for i, device := range n.devices {
				if isHeld[i] {
					held = append(held, device.Addresses[0].Addr())
				}
			}
			n.monitor.SetPorts(n.ports)
			n.monitor.SetHolds(held, false)
			n.run(time.Duration(random.IntN(2000)) * time.Millisecond)
		}
		n.gatewayIsDown = false
		n.run(20 * time.Second)

		grade := func(id ID) int {
			return map[[2]bool]int{{true, false}: 2, {true, true}: 1}[[2]bool{n.works(id), isHeld[id]}]
		}
		best := 0
		for _, device := range n.devices {
			best = max(best, grade(device.ID))
		}
		for _, device := range n.devices {
			via := n.steerings[device.ID].Via
			if grade(via) < best || best > 0 && grade(device.ID) == best && via != device.ID {
				t.Fatalf("seed %d: %s is on eth%d; ports %v, silent %v, held %v",
					seed, device.Device, via, n.ports, n.isSilent, isHeld)
			}
		}
	}
}

func TestAGatewayThatComesAndGoesMovesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	n := newFakeNetwork(t, 3)
	for range 500 {
		n.gatewayIsDown = !n.gatewayIsDown
		n.monitor.Alarm(ID(random.IntN(3)))
		n.run(time.Duration(random.ExpFloat64() * float64(200*time.Millisecond)))
	}
	if n.monitor.moves > 0 {
		t.Fatalf("%d moves", n.monitor.moves)
	}
}

func TestAQueueThatGrowsOnOneCableMovesNothing(t *testing.T) {
	n := newFakeNetwork(t, 2)
	for delay := range 60 {
		n.delay[0] = time.Duration(delay) * time.Millisecond
		n.run(pollInterval)
	}
	if n.monitor.moves > 0 {
		t.Fatalf("%d moves", n.monitor.moves)
	}
}

func TestEachFailureLengthensTheHoldDown(t *testing.T) {
	n := newFakeNetwork(t, 2)
	for failures := 1; failures <= 3; failures++ {
		n.isSilent[0] = true
		n.run(2 * pollInterval)
		n.isSilent[0] = false
		n.run(time.Duration(failures)*time.Second - 2*pollInterval)
		if n.steerings[0].Via != 1 {
			t.Fatalf("failure %d: back before its hold-down was over", failures)
		}
		n.run(4 * pollInterval)
		if n.steerings[0].Via != 0 {
			t.Fatalf("failure %d: not back after its hold-down", failures)
		}
	}
}

func TestAPauseStopsTakeovers(t *testing.T) {
	n := newFakeNetwork(t, 2)
	n.monitor.SetHolds(nil, true)
	n.isSilent[0] = true
	n.run(time.Second)
	if got := n.steerings[0]; got.Via != 0 || got.Standby != None || got.IsCovered {
		t.Fatalf("paused: %+v", got)
	}
	n.monitor.SetHolds(nil, false)
	n.run(time.Millisecond)
	if n.steerings[0].Via != 1 {
		t.Fatal("no takeover after the pause")
	}
}

func TestAnUndrainWaitsOnlyForACableThatHasNotBeenSeenToWork(t *testing.T) {
	n := newFakeNetwork(t, 2)
	setCarrier := func(state linkstate.PortState) {
		n.ports[0].State = state
		n.monitor.SetPorts(n.ports)
	}
	drain := func(held ...netip.Addr) {
		n.monitor.SetHolds(held, false)
		n.run(3 * pollInterval)
	}
	drain(n.devices[0].Addresses[0].Addr())
	setCarrier(linkstate.PortNoCarrier)
	drain()
	setCarrier(linkstate.PortUp)
	n.run(3 * pollInterval)
	if n.steerings[0].Via != 1 {
		t.Fatal("back with no hold-down, after a fault that began in a drain")
	}
	n.monitor.settings.AutoFailback = false
	drain(n.devices[0].Addresses[0].Addr())
	drain()
	if n.steerings[0].Via != 0 {
		t.Fatal("not back after an undrain")
	}
}
