package bpf

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

func TestAProbesRoundTrip(t *testing.T) {
	withPair(t, false, func(a, b *node) {
		query := a.udp(nicdPortNumber, a.Probe(0)).frame()
		stamped := a.send(pass, "leaving", query)
		if bytes.Equal(stamped, query) || sum(stamped) != sum(query) {
			a.t.Fatalf("stamped as %x", stamped)
		}
		answer := slices.Concat([]byte("nicdA1Q1"), stamped[len(stamped)-24:])
		answerWith := func(payload []byte) []byte { return b.udp(nicdPortNumber, payload).frame() }
		if got := b.receive(redirect, "reflected", stamped); !bytes.Equal(got[12:], answerWith(answer)[12:]) {
			a.t.Fatalf("reflected as %x", got)
		}

		forged := slices.Clone(answer)
		forged[8]++
		a.receive(drop, "wrong token", answerWith(forged))
		a.receive(drop, "too old", answerWith(slices.Concat(answer[:16], a.Probe(0)[16:])))
		if got := a.Evidence(0); got != (linkstate.Evidence{}) {
			a.t.Fatalf("false answers gave %+v", got)
		}
		a.receive(drop, "answer", answerWith(answer))
		if got := a.Evidence(0); !got.Answered || got.RTT <= 0 || a.Evidence(0).Answered {
			a.t.Errorf("an answer gave %+v, or gave it twice", got)
		}
	})
}

func TestAnAnswerConfirmsOnlyTheMACAddressThatThePeerGave(t *testing.T) {
	withPair(t, false, func(a, b *node) {
		stamped := a.send(pass, "leaving", a.udp(nicdPortNumber, a.Probe(0)).frame())
		answer := b.udp(nicdPortNumber, slices.Concat([]byte("nicdA1Q1"), stamped[len(stamped)-24:]))
		answer.fromMAC = MAC{2, 9, 9, 9, 9, 9}
		for _, told := range []MAC{b.mac(0), answer.fromMAC} {
			a.SetPeering(0, cluster.Peering{Accepts: true, MAC: told})
			a.receive(drop, "answer", answer.frame())
			if got := a.ConfirmedMAC(0); got != told {
				a.t.Errorf("confirmed %x, want %x", got, told)
			}
		}
	})
}

func TestTheReflectorAnswersOnlyPeersOnTheirOwnPort(t *testing.T) {
	withPair(t, false, func(a, b *node) {
		strangers := a.udp(nicdPortNumber, a.Probe(0))
		strangers.from = strangers.from.Prev()
		b.receive(pass, "stranger", strangers.frame())
		b.receive(pass, "short", a.udp(nicdPortNumber, a.Probe(0)[:20]).frame())
		b.receive(pass, "another UDP port", a.udp(nicdPortNumber+1, a.Probe(0)).frame())
		b.on(1).receive(pass, "wrong device", a.udp(nicdPortNumber, a.Probe(0)).frame())
	})
}

func TestOnlyTrafficThatExpectsAnAnswerRaisesAnAlarm(t *testing.T) {
	withPair(t, false, func(a, b *node) {
		a.steer(0, cluster.NoPath)
		a.send(pass, "bare ACK", a.tcp(0, nil).frame())
		if a.path(0).WaitingSince != 0 {
			a.t.Error("a bare ACK waits for an answer")
		}
		for a.alarms.AvailableBytes() == 0 && a.link(0).Rounds < 3 {
			a.send(pass, "data", a.tcp(0, []byte("data")).frame())
			time.Sleep(3 * time.Millisecond)
		}
		a.send(pass, "data after the probes", a.tcp(0, []byte("data")).frame())

		ctx, cancel := context.WithTimeout(a.t.Context(), time.Minute)
		defer cancel()
		var alarms []Alarm
		err := a.Watch(ctx, func(alarm Alarm) {
			alarms = append(alarms, alarm)
			cancel()
		})
		if err != nil || !slices.Equal(alarms, []Alarm{{Path: 0}}) {
			a.t.Errorf("got %v, %v", alarms, err)
		}
		a.receive(pass, "reply", b.tcp(0, nil).frame())
		if !a.Evidence(0).Heard || a.path(0).WaitingSince != 0 {
			a.t.Error("the reply was not noted")
		}
	})
}
