package failover_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/sim/network"
	"github.com/nicd/nicd/internal/sim/simtest"
)

const wireDelay = 50 * time.Microsecond

var epoch = failover.Epoch

// A world is a cluster on the virtual network, with the faults and the observers that a test has set.
type world struct {
	*network.Network
	config []cluster.Node
	hosts  []*host
	cables map[*network.Port]*cable

	random *rand.Rand
	// messageLoss is the share of messages, but not of probes, that vanish.
	messageLoss float64
	onEvent     func(*host, api.Event)
	onWork      func(*host, failover.Work)
	steps       int
}

type host struct {
	*network.Node
	name   string
	cables []*cable
	// thaws is when a host that is frozen, kernel and all, runs again.
	thaws time.Time
	holds []failover.Hold
	// silence, if not zero, replaces the short setting of the other hosts.
	silence time.Duration
	// onlyLabel, if not zero, is the label of all links.
	onlyLabel     uint8
	givesNoLabels bool
	// predatesLabels runs a version that knows no labels.
	predatesLabels bool
}

func newWorld(nodes, rails int, seed uint64) *world {
	return newWorldOn(simtest.Rails, nodes, rails, seed)
}

func newWorldOn(fabric simtest.Fabric, nodes, ports int, seed uint64) *world {
	w := &world{
		Network: network.New(epoch, wireDelay),
		cables:  map[*network.Port]*cable{},
		random:  rand.New(rand.NewPCG(seed, 0)),
		onEvent: func(*host, api.Event) {},
		onWork:  func(*host, failover.Work) {},
	}
	w.Transit = w.transit
	for index := range nodes {
		w.add(simtest.Add(w.Network, fabric, index, ports))
	}
	return w
}

func (w *world) add(config cluster.Node, node *network.Node) {
	h := &host{Node: node, name: config.Name}
	h.Stall = func() time.Duration { return w.stall(h) }
	h.OnWork = func(work failover.Work) { w.noteWork(h, work) }
	h.OnDone = func(events []api.Event) {
		for _, event := range events {
			w.onEvent(h, event)
		}
	}
	for _, port := range node.Ports {
		w.cables[port] = &cable{Port: port, host: h}
		h.cables = append(h.cables, w.cables[port])
	}
	w.config = append(w.config, config)
	w.hosts = append(w.hosts, h)
}

func (w *world) noteWork(h *host, work failover.Work) {
	w.steps++
	if w.steps > 5_000_000 {
		panic("the engines are spinning")
	}
	w.onWork(h, work)
	for _, message := range work.Messages {
		if state := message.Message.State; state != nil && h.predatesLabels {
			for i := range state.Links {
				state.Links[i].Decoding = wire.Decoding{}
			}
		}
	}
}

func (w *world) run(d time.Duration) { w.RunUntil(w.Now().Add(d)) }

// start runs a new daemon, with the last daemon's file unless the host has rebooted.
func (w *world) start(h *host) {
	if h.View == nil {
		w.startWith(h, w.config)
	} else {
		h.startOn(h.View, w.Now())
	}
}

func (w *world) startWith(h *host, nodes []cluster.Node) {
	view, _ := cluster.NewView(nodes, h.name)
	h.startOn(view, w.Now())
}

func (h *host) startOn(view *cluster.View, now time.Time) {
	h.Start(view, h.settings(view))
	h.Engine.SetHolds(now, h.holds)
}

func (w *world) startAll() {
	for _, h := range w.hosts {
		w.start(h)
	}
}

func (h *host) reload(nodes []cluster.Node) {
	view, _ := cluster.NewView(nodes, h.name)
	h.Reload(view, h.settings(view))
}

func (h *host) settings(view *cluster.View) failover.Settings {
	var ports []string
	for _, name := range view.NodeNames() {
		node, _ := view.Node(name)
		ports = append(ports, fmt.Sprint(node.Addresses()))
	}
	digest := sha256.Sum256(fmt.Append(nil, ports))
	var labels []uint8
	for link := range view.LinkIDs() {
		labels = append(labels, cmp.Or(h.onlyLabel, ownLabel(view, link)))
	}
	if h.givesNoLabels {
		labels = nil
	}
	return failover.Settings{
		Hello:   wire.Hello{Config: [8]byte(digest[:])},
		Labels:  labels,
		Silence: cmp.Or(h.silence, 6*time.Millisecond), HoldDown: 2 * time.Second, AutoFailback: true,
	}
}

// ownLabel gives each of the links to a peer another label, which no reload changes.
func ownLabel(view *cluster.View, link cluster.LinkID) uint8 {
	const mostFlatPorts = 3
	local, remote := view.Local(view.Home(link)), view.Remote(view.Home(link))
	if local.Rail == "" {
		return uint8(railOf(local.Address)*mostFlatPorts + railOf(remote.Address) + 1)
	}
	return uint8(railOf(local.Address) + 1)
}

// setHeld changes the holds on a port's own node, which keeps them across restarts.
func (w *world) setHeld(c *cable, held bool, group *cluster.Group) {
	h := c.host
	isSame := func(other failover.Hold) bool {
		return other.Port == c.Address && (other.Group == nil) == (group == nil)
	}
	h.holds = slices.DeleteFunc(h.holds, isSame)
	if held {
		words := "by operator"
		if group != nil {
			words = "by a job"
		}
		h.holds = append(h.holds, failover.Hold{Port: c.Address, Group: group, Words: words})
	}
	if h.Engine != nil {
		h.Engine.SetHolds(w.Now(), h.holds)
	}
}

// job is a group of every port.
func (w *world) job() *cluster.Group {
	var ports []netip.Addr
	for _, node := range w.config {
		ports = append(ports, node.Addresses()...)
	}
	return cluster.NewGroup("job", ports)
}

// ends returns the cables at the two ends of a path.
func (w *world) ends(h *host, path cluster.PathID) (near, far *cable) {
	local, remote := h.Ends(path)
	return w.cables[local], w.cables[remote]
}

// otherEnd returns a link as its peer knows it.
func (w *world) otherEnd(h *host, link cluster.LinkID) (*host, cluster.LinkID) {
	near, far := w.ends(h, h.View.Home(link))
	back, _ := far.host.View.FindLink(far.Address, near.Address)
	return far.host, back
}

func railOf(address netip.Addr) int { return int(address.As4()[1]) }

// rail returns the rail by which a host's packets for a link leave.
func (h *host) rail(link cluster.LinkID) int { return railOf(h.View.Local(h.PathOf(link)).Address) }
