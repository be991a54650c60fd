package rto

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// shortRTO is the RTO of a quiet path at a minimum of 5 ms, on a kernel of 100 Hz. At 250 Hz it is 12 ms.
const shortRTO = 30 * time.Millisecond

func bothVersions(t *testing.T, test func(p *pair)) {
	for name, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(name, func(t *testing.T) { test(newPair(t, ipv6)) })
	}
}

func (p *pair) connectOnLink() *connection { return p.connect(p.b, p.b.Ports[0].Address) }

// linkUp tells both Tuners of the link, with the AckDelay that the other end gives.
func (p *pair) linkUp(a, b *Tuner) {
	a.LinkUp(p.a.Ports[0].Address, p.b.Ports[0].Address, ackDelayOf(p.t, b, p.b))
	b.LinkUp(p.b.Ports[0].Address, p.a.Ports[0].Address, ackDelayOf(p.t, a, p.a))
}

func TestOnlyConnectionsOnALinkAreTuned(t *testing.T) {
	bothVersions(t, func(p *pair) {
		p.tune(p.a, testMinimum)
		p.tune(p.b, testMinimum)
		c := p.connectOnLink()
		c.awaitRTO(shortRTO)
		c.wantNoNeedlessResends()
		p.connect(p.b, p.b.Ports[1].Address).wantDefaultRTO()
		newPair(p.t, p.IPv6).connectOnLink().wantDefaultRTO()
	})
}

func TestALostFirstRequestIsResentEarly(t *testing.T) {
	p := newPair(t, false)
	p.tune(p.a, testMinimum)
	p.tune(p.b, testMinimum)
	p.shell(p.b, "nft 'table ip loss { chain in { type filter hook input priority 0; tcp flags & psh != 0 drop; }; }'")
	request := func(c *connection) {
		_, err := c.client.Write([]byte("request"))
		must(t, err)
	}
	isResent := func(c *connection) bool { return c.info(c.client).Total_retrans > 0 }
	// The request on the link must overtake an earlier one elsewhere. A busy machine can hide that, so this repeats.
	for overtaken := false; !overtaken; {
		control := p.connect(p.b, p.b.Ports[1].Address)
		onLink := p.connectOnLink()
		request(control)
		must(t, lab.Pause(p.ctx, defaultMinimum/4))
		request(onLink)
		for !isResent(onLink) {
			must(t, lab.Pause(p.ctx, time.Millisecond))
		}
		overtaken = !isResent(control)
	}
}

func TestBothEndsMustBeOn(t *testing.T) {
	p := newPair(t, false)
	a := p.tune(p.a, 0)
	b := p.tune(p.b, testMinimum)
	p.connectOnLink().wantDefaultRTO()
	must(t, a.SetMinimum(testMinimum, nil))
	p.connectOnLink().awaitRTO(shortRTO)
	must(t, b.SetMinimum(0, nil))
	p.connectOnLink().wantDefaultRTO()
	if delay := ackDelayOf(t, b, p.b); delay != 0 {
		t.Errorf("a Tuner that is off promises a delayed ACK of %d ms", delay)
	}
}

func TestEveryMinimumIsTakenOrRoundedUp(t *testing.T) {
	p := newPair(t, false)
	tuners := []*Tuner{p.tune(p.a, testMinimum), p.tune(p.b, testMinimum)}
	for _, millis := range []time.Duration{1, 13, 101, 199, 200} {
		minimum := millis * time.Millisecond
		must(t, tuners[0].SetMinimum(minimum, nil), tuners[1].SetMinimum(minimum, nil))
		c := p.connectOnLink()
		c.awaitRTO(minimum + shortRTO)
		c.wantRTOAtLeast(c.client, max(minimum, ackDelayTicks*tuners[0].tick))
	}
}

func TestTheRTOOutlastsTheDelayedACKOfASlowerKernel(t *testing.T) {
	p := newPair(t, false)
	p.tune(p.a, testMinimum)
	slow := p.openTuner()
	slow.tick = 20 * time.Millisecond
	p.start(slow, p.b, testMinimum)
	c := p.connectOnLink()
	c.awaitRTO(defaultMinimum / 2)
	c.wantRTOAtLeast(c.client, ackDelayTicks*slow.tick)
}

func TestAContainerBehindNAT(t *testing.T) {
	p := newPair(t, false)
	p.tune(p.a, testMinimum)
	p.tune(p.b, testMinimum)
	c := p.connect(p.addContainer(), p.b.Ports[0].Address)
	c.awaitRTO(shortRTO)
	c.wantNoNeedlessResends()
}

func TestASettledConnectionRunsNoProgram(t *testing.T) {
	p := newPair(t, false)
	tuner := p.tune(p.a, testMinimum)
	p.tune(p.b, testMinimum)
	counting, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	must(t, err)
	defer counting.Close()
	c := p.connectOnLink()
	runsAfterCalls := func() uint64 {
		c.call(settlingCalls, 0)
		stats, err := tuner.programs.NicdRto.Stats()
		must(t, err)
		return stats.RunCount
	}
	settling := runsAfterCalls()
	settled := runsAfterCalls() - settling
	if settling == 0 || settled != 0 {
		t.Errorf("the program ran %d times at first, and %d times after that", settling, settled)
	}
}

func TestFullSegmentsLeaveRoomForTheOption(t *testing.T) {
	p := newPair(t, false)
	// The tap sees the frames' real sizes only without segmentation offload.
	p.shell(p.a, "ip link set eth0 gso_max_segs 1")
	p.tune(p.a, testMinimum)
	p.tune(p.b, testMinimum)
	tap, err := p.OpenTap(p.a.Namespace, "eth0")
	must(t, err)
	c := p.connectOnLink()
	c.pass(c.client, c.server, 30000)
	option := string([]byte{254, 5, 'n', 'i'})
	full := 0
	for _, frame := range tap.Frames() {
		if frame.Size > 1514 {
			t.Errorf("a frame has %d bytes", frame.Size)
		}
		if frame.Size == 1514 && strings.Contains(string(frame.Start), option) {
			full++
		}
	}
	if full == 0 {
		t.Error("no full frame has the option")
	}
}

func TestOpenConnectionsAreTuned(t *testing.T) {
	bothVersions(t, func(p *pair) {
		c := p.connectOnLink()
		other := p.connect(p.b, p.b.Ports[1].Address)
		a := p.tune(p.a, testMinimum)
		b := p.tune(p.b, testMinimum)
		c.wantDefaultRTO()
		// These fill several batches.
		for i := range 10000 {
			a.LinkUp(p.a.Ports[0].Address, netip.AddrFrom4([4]byte{10, 200, byte(i >> 8), byte(i)}), 1)
		}
		p.linkUp(a, b)
		c.awaitRTO(shortRTO)
		c.wantNoNeedlessResends()
		other.wantDefaultRTO()
	})
}

func TestOpenConnectionsToANodeThatForwards(t *testing.T) {
	p := newPair(t, false)
	toContainer := p.connect(p.addContainer(), p.b.Ports[0].Address)
	p.shell(p.b, "nft insert rule ip nat in accept")
	toHost := p.connectOnLink()
	p.linkUp(p.tune(p.a, testMinimum), p.tune(p.b, testMinimum))
	// A connection that the scans find shows that they have run.
	for toHost.rto(toHost.server) > shortRTO {
		toHost.call(1, time.Millisecond)
	}
	if kernelIsAtLeast(t, 6, 12) {
		toHost.awaitRTO(shortRTO)
	}
	toContainer.wantDefaultRTO()
}

func kernelIsAtLeast(t *testing.T, want ...int) bool {
	var system unix.Utsname
	must(t, unix.Uname(&system))
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	must(t, err)
	return slices.Compare([]int{major, minor}, want) >= 0
}

// A peer that runs the first release has rto_min on its routes, whatever the far socket's delayed ACK is.
func TestAPeerWithAShortRTOFromARoute(t *testing.T) {
	p := newPair(t, false)
	p.shell(p.a, "ip route add %s dev eth0 rto_min 5ms quickack 1", p.b.Ports[0].Address)
	old := p.connectOnLink()
	old.call(settlingCalls, 0)
	const calls = 20
	if resent := old.slowCallsResent(calls); resent <= calls/8 {
		t.Fatalf("only %d of %d requests were resent with no Tuner", resent, calls)
	}

	p.tune(p.b, testMinimum).LinkUp(p.b.Ports[0].Address, p.a.Ports[0].Address, 0)
	for old.slowCallsResent(calls) > calls/8 {
		must(t, p.ctx.Err())
	}
	old.wantNoNeedlessResends()
	p.connectOnLink().wantNoNeedlessResends()
}

func TestAnRTOThatARouteLeftShortFollowsTheMinimum(t *testing.T) {
	p := newPair(t, false)
	p.shell(p.a, "ip route add %s dev eth0 rto_min 60ms", p.b.Ports[0].Address)
	c := p.connectOnLink()
	p.shell(p.a, "ip route del %s", p.b.Ports[0].Address)
	c.wantRTOAtLeast(c.client, 60*time.Millisecond)
	p.tune(p.a, testMinimum).LinkUp(p.a.Ports[0].Address, p.b.Ports[0].Address, 0)
	for c.rto(c.client) > shortRTO {
		c.call(1, time.Millisecond)
	}
}

func TestAFailureToAttachLeavesTheTunerOff(t *testing.T) {
	p := newPair(t, false)
	tuner := p.openTuner()
	tuner.findCgroup = func() (string, error) { return t.TempDir(), nil }
	err := tuner.SetMinimum(testMinimum, nil)
	if !errors.Is(err, unix.EBADF) {
		t.Fatalf("got %v for a directory that is no cgroup", err)
	}
	if delay := ackDelayOf(t, tuner, p.a); delay != 0 {
		t.Errorf("a Tuner that is not attached promises a delayed ACK of %d ms", delay)
	}
	tuner.findCgroup = func() (string, error) { return testCgroup, nil }
	p.start(tuner, p.a, testMinimum)
	p.tune(p.b, testMinimum)
	p.connectOnLink().awaitRTO(shortRTO)
}
