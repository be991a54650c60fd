package failover

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

const (
	wireDelay  = 50 * time.Microsecond
	alarmDelay = time.Millisecond
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A world runs real engines against a model of the wires and the kernel, on a virtual clock.
type world struct {
	now    time.Time
	config []cluster.Node
	hosts  []*host
	wires  map[netip.Addr]*cable
	timers []timer // in order of time

	random *rand.Rand
	// messageLoss is the share of messages, but not of probes, that vanish.
	messageLoss float64
	onEvent     func(*host, api.Event)
	onWork      func(*host, Work)
	steps       int
}

type timer struct {
	at   time.Time
	fire func()
}

type cable struct {
	host              *host
	rail              int
	state             linkstate.PortState
	dropsIn, dropsOut bool
	// firewalled lets in only packets that are addressed to the cable's own port.
	firewalled bool
	queue      time.Duration
	// loss is the share of frames that the cable drops in each direction, and dropsLarge drops all of full size.
	loss       float64
	dropsLarge bool
	mtu        int
	// routed puts a router between the port and all others.
	routed bool
}

type host struct {
	view        *cluster.View
	engine      *Engine // nil while no daemon runs
	cables      []*cable
	forwardings []cluster.Forwarding
	// peerings are by link. Like the forwardings, the peerings outlive the daemon.
	peerings     []cluster.Peering
	evidence     []linkstate.Evidence
	sampleCounts []SampleCounts
	// thaws is when a host that is frozen, kernel and all, runs again.
	thaws time.Time
	holds []Hold
	boots byte
	// labels gives a link's label. A host with predatesLabels runs a version that knows none.
	labels         func(cluster.LinkID) uint8
	predatesLabels bool
}

func newWorld(nodes, rails int, seed uint64) *world {
	w := &world{
		now:     epoch,
		wires:   map[netip.Addr]*cable{},
		random:  rand.New(rand.NewPCG(seed, 0)),
		onEvent: func(*host, api.Event) {},
		onWork:  func(*host, Work) {},
	}
	for n := range nodes {
		node := cluster.Node{Name: string(rune('a' + n))}
		h := &host{}
		h.labels = func(link cluster.LinkID) uint8 {
			return uint8(railOf(h.view.Local(h.view.Home(link)).Address) + 1)
		}
		for rail := range rails {
			address := netip.AddrFrom4([4]byte{10, byte(rail), 0, byte(n + 1)})
			port := cluster.Port{Address: address, Device: fmt.Sprint("eth", rail), Rail: fmt.Sprint("r", rail)}
			node.Ports = append(node.Ports, port)
			w.wires[address] = &cable{host: h, rail: rail}
			h.cables = append(h.cables, w.wires[address])
		}
		w.config = append(w.config, node)
		w.hosts = append(w.hosts, h)
	}
	return w
}

func (w *world) after(d time.Duration, fire func()) {
	at := w.now.Add(d)
	behindEquals := func(t timer, at time.Time) int { return t.at.Compare(at.Add(1)) }
	place, _ := slices.BinarySearchFunc(w.timers, at, behindEquals)
	w.timers = slices.Insert(w.timers, place, timer{at, fire})
}

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); ; {
		next, fire := end, func() {}
		if len(w.timers) > 0 && w.timers[0].at.Before(next) {
			first := w.timers[0]
			next, fire = first.at, func() { w.timers = w.timers[1:]; first.fire() }
		}
		for _, h := range w.hosts {
			if h.engine != nil && !h.engine.Due().IsZero() && latest(h.engine.Due(), h.thaws).Before(next) {
				next, fire = latest(h.engine.Due(), h.thaws), func() { w.step(h) }
			}
		}
		w.now = latest(w.now, next)
		if next.Equal(end) {
			return
		}
		fire()
	}
}

func railOf(address netip.Addr) int { return int(address.As4()[1]) }

func (h *host) ports() []linkstate.Port {
	var ports []linkstate.Port
	for _, port := range h.view.Self.Ports {
		c := h.cables[railOf(port.Address)]
		subnet := netip.PrefixFrom(port.Address, 24).Masked()
		if c.routed {
			subnet = netip.PrefixFrom(port.Address, 32)
		}
		mtu := cmp.Or(c.mtu, 1500)
		ports = append(ports, linkstate.Port{State: c.state, Index: c.rail + 1, Subnet: subnet, MTU: mtu})
	}
	return ports
}

// reload gives a running daemon a new file, and carries the kernel's records over to the new ids.
func (w *world) reload(h *host, nodes []cluster.Node) {
	before := *h
	h.view, _ = cluster.NewView(nodes, before.view.Self.Name)
	h.forwardings = slices.Repeat([]cluster.Forwarding{cluster.Unsteered}, len(h.view.Links))
	h.peerings = make([]cluster.Peering, len(h.view.Links))
	h.evidence = make([]linkstate.Evidence, len(h.view.Paths))
	h.sampleCounts = make([]SampleCounts, len(h.view.Paths))
	renumber := func(old cluster.PathID) cluster.PathID {
		if old == cluster.NoPath {
			return old
		}
		if path, kept := h.view.FindPath(before.view.Local(old).Address, before.view.Remote(old).Address); kept {
			return path
		}
		return cluster.NoPath
	}
	for old := range before.view.LinkIDs() {
		home := before.view.Home(old)
		if link, kept := h.view.FindLink(before.view.Local(home).Address, before.view.Remote(home).Address); kept {
			left := before.forwardings[old]
			h.forwardings[link] = cluster.Forwarding{Active: renumber(left.Active), Standby: renumber(left.Standby)}
			h.peerings[link] = before.peerings[old]
			h.evidence[renumber(home)] = before.evidence[home]
		}
	}
	h.engine.Reconfigure(w.now, h.view, h.settings(), h.ports())
}

// start runs a new daemon, which adopts whatever forwarding the last daemon left.
func (w *world) start(h *host) {
	if h.view == nil {
		h.view, _ = cluster.NewView(w.config, w.config[slices.Index(w.hosts, h)].Name)
		h.forwardings = slices.Repeat([]cluster.Forwarding{cluster.Unsteered}, len(h.view.Links))
		h.peerings = make([]cluster.Peering, len(h.view.Links))
		h.boots++
	}
	adopted := map[cluster.LinkID]cluster.Forwarding{}
	for link, forwarding := range h.forwardings {
		h.forwardings[link] = cluster.Unsteered
		if forwarding.Active != cluster.NoPath {
			adopted[cluster.LinkID(link)] = forwarding
		}
	}
	h.evidence = make([]linkstate.Evidence, len(h.view.Paths))
	h.sampleCounts = make([]SampleCounts, len(h.view.Paths))
	h.engine = New(w.now, h.view, h.settings(), h.ports(), adopted)
	h.engine.SetHolds(w.now, h.holds)
}

func (h *host) settings() Settings {
	var ports []string
	for _, name := range h.view.NodeNames() {
		node, _ := h.view.Node(name)
		ports = append(ports, fmt.Sprint(node.Addresses()))
	}
	digest := sha256.Sum256(fmt.Append(nil, ports))
	var labels []uint8
	for link := range h.view.LinkIDs() {
		labels = append(labels, h.labels(link))
	}
	return Settings{
		Hello:   wire.Hello{BootID: [16]byte{h.boots}, Config: [8]byte(digest[:])},
		Labels:  labels,
		Silence: 6 * time.Millisecond, HoldDown: 2 * time.Second, AutoFailback: true,
		Evidence:     func(path cluster.PathID) linkstate.Evidence { return take(&h.evidence[path]) },
		SampleCounts: func(path cluster.PathID, _ time.Duration) SampleCounts { return take(&h.sampleCounts[path]) },
	}
}

func (w *world) setState(c *cable, state linkstate.PortState) {
	c.state = state
	if c.host.engine != nil {
		c.host.engine.SetPorts(w.now, c.host.ports())
	}
}

// setHeld changes the holds on a port's own node, which keeps them across restarts.
func (w *world) setHeld(c *cable, held bool, group *cluster.Group) {
	h, port := c.host, w.config[slices.Index(w.hosts, c.host)].Ports[c.rail].Address
	isSame := func(other Hold) bool { return other.Port == port && (other.Group == nil) == (group == nil) }
	h.holds = slices.DeleteFunc(h.holds, isSame)
	if held {
		words := "by operator"
		if group != nil {
			words = "by a job"
		}
		h.holds = append(h.holds, Hold{Port: port, Group: group, Words: words})
	}
	if h.engine != nil {
		h.engine.SetHolds(w.now, h.holds)
	}
}

// job is a group of every port.
func (w *world) job() *cluster.Group {
	return cluster.NewGroup("job", slices.Collect(maps.Keys(w.wires)))
}

func (w *world) step(h *host) {
	w.steps++
	if w.steps > 5_000_000 {
		panic("the engines are spinning")
	}
	work := h.engine.Step(w.now)
	w.onWork(h, work)
	for _, update := range work.Peerings {
		h.peerings[update.Link] = update.Peering
	}
	for _, s := range work.Updates {
		h.forwardings[s.Link] = s.Forwarding
	}
	for _, message := range work.Messages {
		w.enqueue(h, message)
	}
	for _, probe := range work.Probes {
		w.probe(h, probe.Path, func(cluster.PathID, time.Duration) {})
	}
	for _, sample := range work.Samples {
		if from, to := w.ends(h, sample.Path); sample.Large && (from.dropsLarge || to.dropsLarge) {
			continue
		}
		w.probe(h, sample.Path, func(path cluster.PathID, rtt time.Duration) {
			counts := &h.sampleCounts[path]
			counts.Slowest = max(counts.Slowest, rtt)
			counts.Add(sample)
		})
	}
	for _, event := range h.engine.Done(w.now) {
		w.onEvent(h, event)
	}
}

func (w *world) probe(h *host, path cluster.PathID, answered func(path cluster.PathID, rtt time.Duration)) {
	sent := w.now
	local, remote := h.view.Local(path).Address, h.view.Remote(path).Address
	from, to := w.ends(h, path)
	w.carry(from, to, func() {
		if to.host.view == nil { // nicd's programs are not attached
			return
		}
		w.carry(to, from, func() {
			if path, known := h.view.FindPath(local, remote); known { // a reload may have changed its id
				h.evidence[path].Answered = true
				h.evidence[path].RTT = w.now.Sub(sent)
				answered(path, w.now.Sub(sent))
			}
		})
	})
}

// keepBusy has both ends of a path hear each other's traffic for ever.
func (w *world) keepBusy(h *host, link cluster.LinkID) {
	if active := h.forwardings[link].Active; active != cluster.NoPath && h.engine != nil && passes(w.ends(h, active)) {
		h.evidence[active].Heard = true
	}
	w.after(alarmDelay, func() { w.keepBusy(h, link) })
}

func (w *world) ends(h *host, path cluster.PathID) (from, to *cable) {
	return w.wires[h.view.Local(path).Address], w.wires[h.view.Remote(path).Address]
}

func passes(from, to *cable) bool {
	return from.state == linkstate.PortUp && to.state == linkstate.PortUp && !from.dropsOut && !to.dropsIn
}

func (w *world) carry(from, to *cable, arrive func()) {
	lost := from.loss+to.loss > 0 && w.random.Float64() < from.loss+to.loss
	if passes(from, to) && !lost {
		w.deliver(to.host, wireDelay+to.queue, arrive)
	}
}

// deliver lets a host that thaws work through its backlog in any order.
func (w *world) deliver(h *host, delay time.Duration, arrive func()) {
	w.after(delay, func() {
		if w.now.Before(h.thaws) {
			w.deliver(h, h.thaws.Sub(w.now)+time.Duration(w.random.IntN(200_000)), arrive)
		} else {
			arrive()
		}
	})
}

func (w *world) enqueue(h *host, message Message) {
	from, to := w.ends(h, message.Path)
	detoured := message.Message.Proof != nil && h.view.Home(message.Link) != message.Path
	if to.firewalled && detoured || w.random.Float64() < w.messageLoss {
		return
	}
	if state := message.Message.State; state != nil && h.predatesLabels {
		for i := range state.Links {
			state.Links[i].Decoding = wire.Decoding{}
		}
	}
	addressed := message.Path
	if detoured {
		addressed = h.view.Home(message.Link)
	}
	sender, receiver := h.view.Local(addressed).Address, h.view.Remote(addressed).Address
	w.carry(from, to, func() {
		if to.host.engine == nil {
			return
		}
		if peer, known := to.host.view.FindPeer(sender); known {
			to.host.engine.Receive(w.now, peer, to.arrival(receiver, sender), message.Message)
		}
	})
}

// arrival plays the ingress program, which hands an accepted link's packets to its home device if that can take them.
func (c *cable) arrival(local, remote netip.Addr) Arrival {
	at := Arrival{Ifindex: c.rail + 1, Local: local, Remote: remote}
	link, known := c.host.view.FindLink(local, remote)
	home := c.host.cables[railOf(local)]
	if known && c.host.peerings[link].Accepts && home.state != linkstate.PortAdminDown {
		at.Ifindex = home.rail + 1
	}
	return at
}

// keepSending has a link send for ever and never be answered, which is the hardest case to judge.
func (w *world) keepSending(h *host, link cluster.LinkID) {
	if active := h.forwardings[link].Active; active != cluster.NoPath && h.engine != nil && !w.now.Before(h.thaws) {
		if doubted, _ := h.engine.paths[active].Doubt(); doubted.IsZero() || h.evidence[active].Answered {
			h.engine.Alarm(w.now, active)
		}
	}
	w.after(alarmDelay, func() { w.keepSending(h, link) })
}

// rail returns the rail by which a host's packets for a link leave.
func (h *host) rail(link cluster.LinkID) int {
	if active := h.forwardings[link].Active; active != cluster.NoPath {
		return railOf(h.view.Local(active).Address)
	}
	return railOf(h.view.Local(h.view.Home(link)).Address)
}

// take returns a value and clears it, as the kernel's records are cleared when they are read.
func take[T any](record *T) T {
	var zero T
	value := *record
	*record = zero
	return value
}

func (w *world) startAll() {
	for _, h := range w.hosts {
		w.start(h)
	}
}
