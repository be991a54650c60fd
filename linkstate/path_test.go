package linkstate_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/linkstate"
)

var timing = linkstate.Timing{Silence: 6 * time.Millisecond, Interval: 250 * time.Millisecond, HoldDown: time.Second}

// A driver plays the caller's part on a virtual clock.
type driver struct {
	linkstate.Path
	now    time.Time
	probes int
}

func alivePath() *driver {
	d := &driver{now: time.Unix(0, 0)}
	d.Path = linkstate.NewPath(d.now, timing)
	d.step(linkstate.Evidence{})
	d.answer(0)
	return d
}

func (d *driver) step(evidence linkstate.Evidence) {
	d.Observe(d.now, evidence)
	if d.WantsProbe(d.now) {
		d.Probed(d.now, d.now)
		d.probes++
	}
}

func (d *driver) answer(rtt time.Duration) { d.step(linkstate.Evidence{Answered: true, RTT: rtt}) }

// silence returns how long the path takes to die when nothing comes back.
func (d *driver) silence() time.Duration {
	began := d.now
	for d.step(linkstate.Evidence{}); !d.is(linkstate.Dead); d.step(linkstate.Evidence{}) {
		d.now = d.Due()
	}
	return d.now.Sub(began)
}

func (d *driver) is(want linkstate.Health) bool {
	health, _ := d.Health()
	return health == want
}

func TestTimeToAVerdict(t *testing.T) {
	busy, slow := alivePath(), alivePath()
	slow.answer(20 * time.Millisecond)
	busy.Suspect(busy.now)
	slow.Suspect(slow.now)
	untried := &driver{Path: linkstate.NewPath(time.Time{}.Add(1), timing), now: time.Time{}.Add(1)}
	for name, test := range map[string]struct {
		path *driver
		want time.Duration
	}{
		"busy":              {busy, timing.Silence},
		"busy, and slow":    {slow, 40 * time.Millisecond},
		"idle":              {alivePath(), 2*timing.Interval + 100*time.Millisecond},
		"never answered to": {untried, 1315 * time.Millisecond},
	} {
		if got := test.path.silence(); got != test.want {
			t.Errorf("%s: dead after %v, want %v", name, got, test.want)
		}
	}
}

func TestALongSilenceBeginsWithAQuickRound(t *testing.T) {
	d := alivePath()
	d.SetTiming(linkstate.Timing{Silence: 80 * time.Millisecond, Interval: timing.Interval})
	began := d.now
	d.Suspect(began)
	for d.step(linkstate.Evidence{}); !d.IsInSeriousDoubt(); d.step(linkstate.Evidence{}) {
		d.now = d.Due()
	}
	if took := d.now.Sub(began); took != linkstate.QuickRound || !d.is(linkstate.Alive) {
		t.Errorf("in serious doubt after %v", took)
	}
	d.silence()
	if took := d.now.Sub(began); took != 80*time.Millisecond {
		t.Errorf("dead after %v", took)
	}
}

func TestAStallCountsAsOneMissHoweverLong(t *testing.T) {
	d := alivePath()
	d.Suspect(d.now)
	d.step(linkstate.Evidence{})
	d.now = d.now.Add(time.Hour)
	if got, want := d.silence(), timing.Silence*3/5; got != want {
		t.Errorf("dead %v after the stall, want %v", got, want)
	}
}

func TestAProbeThatLeavesLateGetsItsWholeWait(t *testing.T) {
	d := alivePath()
	d.Suspect(d.now)
	left := d.now.Add(time.Second)
	d.Probed(d.now, left)
	if d.Due() != left.Add(timing.Silence*2/5) {
		t.Errorf("due %v after the probe left", d.Due().Sub(left))
	}
}

func TestTrafficClearsADoubtButRevivesNothing(t *testing.T) {
	d := alivePath()
	d.Suspect(d.now)
	for range 20 {
		d.now = d.Due()
		d.step(linkstate.Evidence{Heard: true})
	}
	if !d.is(linkstate.Alive) {
		t.Fatal("a path that hears traffic died")
	}
	d.silence()
	d.step(linkstate.Evidence{Heard: true})
	if !d.is(linkstate.Dead) {
		t.Error("traffic in one direction revived the path")
	}
	d.answer(0)
	if !d.is(linkstate.Alive) {
		t.Error("an answer did not revive the path")
	}
}

func TestADeadPathIsProbedForEverButSlowly(t *testing.T) {
	d := alivePath()
	d.silence()
	d.probes = 0
	for end := d.now.Add(time.Hour); d.now.Before(end); d.now = d.Due() {
		d.step(linkstate.Evidence{})
	}
	if want := int(time.Hour / timing.Interval); d.probes < want-1 || d.probes > want+2 {
		t.Errorf("%d probes in an hour, want about %d", d.probes, want)
	}
}

func TestHoldDownGrowsWithFlapsAndDecaysWithQuiet(t *testing.T) {
	d := alivePath()
	flapAfter := func(quiet time.Duration) time.Duration {
		d.now = d.now.Add(quiet)
		d.Fail(d.now)
		d.answer(0)
		return d.TrustedAt().Sub(d.now)
	}
	for flaps := 1; flaps <= 20; flaps++ {
		if got, want := flapAfter(0), time.Duration(min(flaps, 12))*time.Second; got != want {
			t.Fatalf("after %d flaps: %v, want %v", flaps, got, want)
		}
	}
	if got := flapAfter(20 * time.Second); got != 8*time.Second {
		t.Errorf("after 20 s of quiet: %v, want 8s", got)
	}
	if got := flapAfter(time.Hour); got != time.Second || !d.InHoldDown(d.now) || d.InHoldDown(d.now.Add(got)) {
		t.Errorf("after an hour of quiet: %v, want 1s of shakiness", got)
	}
}
