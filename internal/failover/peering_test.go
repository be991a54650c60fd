package failover_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/sim/simtest"
	"github.com/nicd/nicd/linkstate"
)

// startedPair calls prepare on two nodes with two rails, and then starts both.
func startedPair(prepare func(w *world, a, b *host)) (w *world, a, b *host) {
	return startedPairOn(simtest.Rails, prepare)
}

func startedPairOn(fabric simtest.Fabric, prepare func(w *world, a, b *host)) (w *world, a, b *host) {
	w = newWorldOn(fabric, 2, 2, 0)
	a, b = w.hosts[0], w.hosts[1]
	prepare(w, a, b)
	w.start(a)
	w.start(b)
	w.run(time.Second)
	return w, a, b
}

func asConfigured(*world, *host, *host) {}

// recordPeerings gathers the values that a host's engine hands out for its first link from now on.
func (w *world) recordPeerings(of *host) *[]cluster.Peering {
	var values []cluster.Peering
	w.onWork = func(h *host, work failover.Work) {
		for _, update := range work.Peerings {
			if h == of && update.Link == 0 {
				values = append(values, update.Peering)
			}
		}
	}
	return &values
}

var (
	olderVersion = cluster.Peering{Accepts: true, HasProved: true}
	noLabel      = cluster.Peering{Accepts: true, HasProved: true, Decodes: true}
	labelOne     = cluster.Peering{Accepts: true, HasProved: true, Decodes: true, Label: 1}
	sharedLabel  = cluster.Peering{Accepts: true, HasProved: true, Decodes: true, Label: 7, SharedLabel: true}
)

func TestAPeeringSaysWhatThePeerReported(t *testing.T) {
	labelAll := func(label uint8) func(*world, *host, *host) {
		return func(_ *world, _, b *host) { b.onlyLabel = label }
	}
	for _, c := range []struct {
		name    string
		prepare func(w *world, a, b *host)
		want    cluster.Peering
	}{
		{"a label", asConfigured, labelOne},
		{"no label", func(_ *world, _, b *host) { b.givesNoLabels = true }, noLabel},
		{"a later version's label", labelAll(14), noLabel},
		{"a shared label", labelAll(7), sharedLabel},
		{"an older version", func(_ *world, _, b *host) { b.predatesLabels = true }, olderVersion},
		{"ports that never answered each other", func(w *world, a, b *host) {
			w.config[0].Ports[0].Rail = ""
			a.cables[0].Subnet = netip.PrefixFrom(a.cables[0].Address, 32)
			b.cables[0].Subnet = netip.PrefixFrom(b.cables[0].Address, 32)
		}, cluster.Peering{Accepts: true}},
	} {
		if _, a, _ := startedPair(c.prepare); a.Peering(0) != c.want {
			t.Errorf("%s: got %+v", c.name, a.Peering(0))
		}
	}
}

func TestPrefixesCountOnlyWhileTheFilesAgree(t *testing.T) {
	w, a, b := startedPair(func(w *world, _, _ *host) {
		w.config[0].Ports[0].Prefixes = []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}
	})
	if !a.Peering(0).Prefixes || !b.Peering(0).Prefixes || a.Peering(1).Prefixes {
		t.Errorf("with one file: %+v and %+v", a.Peering(0), b.Peering(0))
	}
	w.config[0].Ports = slices.Clone(w.config[0].Ports)
	w.config[0].Ports[0].Prefixes = []netip.Prefix{netip.MustParsePrefix("10.244.2.0/24")}
	w.startWith(b, w.config)
	w.run(time.Second)
	if a.Peering(0).Prefixes || b.Peering(0).Prefixes {
		t.Errorf("with two files: %+v and %+v", a.Peering(0), b.Peering(0))
	}
}

func TestWhatClearsAPeering(t *testing.T) {
	// linkless hands a the state of a daemon on b that has confirmed no link yet.
	linkless := func(w *world, a, b *host, role wire.Role) {
		state := b.Engine.StateFor(0)
		state.Links = nil
		state.Role = role
		b.Stop()
		a.Engine.ReceiveState(w.Now(), 0, state)
	}
	for _, c := range []struct {
		name   string
		happen func(w *world, a, b *host)
		want   []cluster.Peering
	}{
		{"the peer restarts", func(w *world, _, b *host) { w.start(b) }, []cluster.Peering{labelOne}},
		{"the peer's daemon stops", func(_ *world, _, b *host) { b.Stop() }, nil},
		{"the peer's state lacks the link", func(w *world, a, b *host) { linkless(w, a, b, wire.Steering) }, nil},
		{"the link moves", func(_ *world, _, b *host) { b.cables[0].SetState(linkstate.PortNoCarrier) }, nil},
		{"this node restarts", func(w *world, a, _ *host) { w.start(a) }, []cluster.Peering{labelOne}},
		{"both restart", func(w *world, a, b *host) {
			w.start(a)
			linkless(w, a, b, wire.Steering)
		}, nil},
		{"this node reboots and hears nothing", func(w *world, a, b *host) {
			b.Stop()
			a.Reboot()
			w.start(a)
		}, nil},
		{"the peer is downgraded", func(w *world, _, b *host) {
			b.predatesLabels = true
			w.start(b)
		}, []cluster.Peering{olderVersion}},
		{"the peer reboots", func(w *world, _, b *host) {
			b.Reboot()
			w.start(b)
		}, []cluster.Peering{{Accepts: true}, {Accepts: true, Decodes: true, Label: 1}, labelOne}},
		{"the peer leaves", func(w *world, a, b *host) { linkless(w, a, b, wire.Leaving) }, []cluster.Peering{{}}},
		{"the peer's file loses the port", func(w *world, _, b *host) {
			nodes := slices.Clone(w.config)
			nodes[1].Ports = nodes[1].Ports[1:]
			b.reload(nodes)
		}, []cluster.Peering{{}}},
	} {
		w, a, b := startedPair(asConfigured)
		got := w.recordPeerings(a)
		c.happen(w, a, b)
		w.run(5 * time.Second)
		if !slices.Equal(*got, c.want) {
			t.Errorf("%s: got %+v", c.name, *got)
		}
	}
}

func TestNoProofIsAskedForBeforeItsLabelIsHandedOut(t *testing.T) {
	for seed := range seeds() {
		w := newWorld(3, 2, seed)
		w.messageLoss = 0.3
		asked := 0
		w.onWork = func(h *host, work failover.Work) {
			for _, message := range work.Messages {
				if proof := message.Message.Proof; proof == nil || proof.IsAnswer {
					continue
				}
				asked++
				if h.Peering(message.Link).Label == 0 {
					t.Fatalf("seed %d: %s asks for a proof without a label", seed, h.View.Self.Name)
				}
			}
		}
		w.startAll()
		w.run(2 * time.Second)
		if asked == 0 {
			t.Fatalf("seed %d: no proof was asked for", seed)
		}
	}
}

func TestANewLabelIsProvenAtOnceAndTheLinkStaysProtected(t *testing.T) {
	w, a, b := startedPair(func(_ *world, _, b *host) { b.predatesLabels = true })
	proven := false
	w.onWork = func(h *host, work failover.Work) {
		if h != a {
			return
		}
		if !a.Engine.IsProtected(0) {
			t.Error("the link is not protected")
		}
		if len(work.Peerings) > 0 {
			proven = slices.ContainsFunc(work.Messages, func(message failover.Message) bool {
				return message.Message.Proof != nil && !message.Message.Proof.IsAnswer && message.Link == 0
			})
		}
	}
	b.predatesLabels = false
	w.start(b)
	w.run(100 * time.Millisecond)
	if !proven {
		t.Error("the step that handed out the label asked for no proof")
	}
}

func TestALinkWithQueuePairsIsProbedOnlyAsOftenAsItsMoveNeeds(t *testing.T) {
	const silence = 80 * time.Millisecond
	w, a, _ := startedPair(func(_ *world, a, _ *host) { a.silence = silence })
	a.Engine.SetHasQueuePairs(w.Now(), 0, true)
	probesInASecond := func() (probes int) {
		w.onWork = func(h *host, work failover.Work) {
			if h == a {
				probes += len(work.Probes)
			}
		}
		w.run(time.Second)
		return probes
	}
	a.Engine.SetActive(w.Now(), 0, true)
	withRuntime := probesInASecond()
	a.Engine.SetActive(w.Now(), 0, false)
	if without := probesInASecond(); without > 70 || withRuntime < 600 {
		t.Errorf("%d probes a second, and %d with a runtime", without, withRuntime)
	}
	a.cables[0].Silent = true
	w.run(silence * 3 / 2)
	if a.rail(0) != 1 {
		t.Error("the link is still on its silent path")
	}
}
