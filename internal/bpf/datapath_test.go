package bpf

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/nicd/nicd/linkstate"
)

// The kernel runs the programs on made-up frames, as if on lo. Nothing is attached and nothing is sent.
const (
	here, elsewhere = 1, 2
	port            = 7471

	pass, drop, redirect = -1, 2, 7
)

type fixture struct {
	*Datapath
	t                       *testing.T
	local, remote, stranger netip.Addr
}

func bothVersions(t *testing.T, test func(fixture)) {
	t.Helper()
	for _, prefix := range []string{"192.0.2.", "2001:db8::"} {
		t.Run(prefix, func(t *testing.T) {
			address := func(host string) netip.Addr { return netip.MustParseAddr(prefix + host) }
			d, err := Load([]Pair{{address("1"), address("2"), 0}, {address("11"), address("12"), 0}}, Options{Port: port, AlarmDelay: time.Millisecond})
			if err != nil {
				t.Fatal(err)
			}
			defer d.Close()
			d.Bind(0, here)
			d.Bind(1, elsewhere)
			test(fixture{d, t, address("1"), address("2"), address("99")})
		})
	}
}

func frame(from, to netip.Addr, protocol byte, transport []byte) []byte {
	f := append(make([]byte, 12), 0x08, 0x00, 0x45, 0, 0, byte(20+len(transport)), 0, 0, 0, 0, 64, protocol, 0, 0)
	if from.Is6() {
		f = append(make([]byte, 12), 0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(transport)), protocol, 64)
	}
	return slices.Concat(f, from.AsSlice(), to.AsSlice(), transport)
}

func udp(from, to netip.Addr, port uint16, payload []byte) []byte {
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, port), port)
	return frame(from, to, 17, slices.Concat(ports, []byte{0, byte(8 + len(payload)), 0, 0}, payload))
}

func (f fixture) want(verdict int32, what string, program *ebpf.Program, in []byte) []byte {
	f.t.Helper()
	got, out, err := program.Test(in)
	if err != nil || int32(got) != verdict {
		f.t.Fatalf("%s: verdict %d, want %d; %v", what, int32(got), verdict, err)
	}
	return out
}

func sum(packet []byte) (total int) {
	for word := range slices.Chunk(packet, 2) {
		total += int(binary.BigEndian.Uint16(word))
	}
	return total % 0xffff
}

func TestAProbesRoundTrip(t *testing.T) {
	bothVersions(t, func(f fixture) {
		ingress, egress := f.objects.NicdIngress, f.objects.NicdEgress
		query := udp(f.local, f.remote, port, f.Probe(0))
		stamped := f.want(pass, "leaving", egress, query)
		if bytes.Equal(stamped, query) || sum(stamped) != sum(query) {
			f.t.Fatalf("stamped as %x", stamped)
		}

		// The same programs play the far end.
		payload := stamped[len(stamped)-32:]
		arriving := udp(f.remote, f.local, port, payload)
		answer := slices.Concat([]byte("nicdA1Q1"), payload[8:])
		if got := f.want(redirect, "reflected", ingress, arriving); !bytes.Equal(got, udp(f.local, f.remote, port, answer)) || sum(got) != sum(arriving) {
			f.t.Fatalf("reflected as %x", got)
		}

		forged := slices.Clone(answer)
		forged[8]++
		f.want(drop, "wrong token", ingress, udp(f.remote, f.local, port, forged))
		f.want(drop, "too old", ingress, udp(f.remote, f.local, port, slices.Concat(answer[:16], f.Probe(0)[16:])))
		if got := f.Evidence(0); got != (linkstate.Evidence{}) {
			f.t.Fatalf("a query and false answers gave %+v", got)
		}
		f.want(drop, "answer", ingress, udp(f.remote, f.local, port, answer))
		if got := f.Evidence(0); !got.Answered || got.RTT <= 0 || f.Evidence(0).Answered {
			f.t.Errorf("an answer gave %+v, or gave it twice", got)
		}
	})
}

func TestTheReflectorAnswersOnlyPeersOnTheirOwnPort(t *testing.T) {
	bothVersions(t, func(f fixture) {
		ingress := f.objects.NicdIngress
		f.want(pass, "stranger", ingress, udp(f.stranger, f.local, port, f.Probe(0)))
		f.want(pass, "short", ingress, udp(f.remote, f.local, port, f.Probe(0)[:20]))
		f.want(pass, "another UDP port", ingress, udp(f.remote, f.local, port+1, f.Probe(0)))
		f.Bind(0, elsewhere)
		f.want(drop, "wrong device", ingress, udp(f.remote, f.local, port, f.Probe(0)))
	})
}

func TestRedirect(t *testing.T) {
	bothVersions(t, func(f fixture) {
		egress, data := f.objects.NicdEgress, udp(f.local, f.remote, 9, []byte("data"))
		f.want(pass, "unsteered", egress, data)
		f.Steer(0, 0, 1)
		f.want(pass, "at home", egress, data)
		f.Steer(0, 1, 0)
		f.want(pass, "on the standby", egress, data)
		f.Steer(0, 1, -1)
		f.want(redirect, "on a port that the link has left", egress, data)
		f.want(pass, "a probe", egress, udp(f.local, f.remote, port, f.Probe(0)))
		f.want(pass, "RoCE", egress, udp(f.local, f.remote, 4791, []byte("data")))
		f.want(pass, "a stranger's", egress, udp(f.local, f.stranger, 9, []byte("data")))
		if f.local.Is6() {
			f.want(pass, "neighbour discovery", egress, frame(f.local, f.remote, 58, []byte{135, 0, 0, 0}))
		}
	})
}

func TestOnlyTrafficThatExpectsAnAnswerRaisesAnAlarm(t *testing.T) {
	bothVersions(t, func(f fixture) {
		f.Steer(0, 0, -1)
		ack := slices.Concat(make([]byte, 12), []byte{5 << 4, 0x10}, make([]byte, 6))
		if f.want(pass, "bare ACK", f.objects.NicdEgress, frame(f.local, f.remote, 6, ack)); f.pairs[0].WaitingSince != 0 {
			f.t.Error("a bare ACK waits for an answer")
		}
		f.want(pass, "data", f.objects.NicdEgress, frame(f.local, f.remote, 6, append(ack, "data"...)))

		ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
		defer cancel()
		var alarms []Alarm
		if err := f.Watch(ctx, func(a Alarm) { alarms = append(alarms, a); cancel() }); err != nil || !slices.Equal(alarms, []Alarm{{Path: 0}}) {
			f.t.Errorf("got %v, %v", alarms, err)
		}
		if f.want(pass, "reply", f.objects.NicdIngress, frame(f.remote, f.local, 6, ack)); !f.Evidence(0).Heard || f.pairs[0].WaitingSince != 0 {
			f.t.Error("the reply was not noted")
		}
	})
}

// BenchmarkPrograms has the kernel time the programs on a TCP segment of a healthy link, among 8,192 links.
func BenchmarkPrograms(b *testing.B) {
	local, pairs := netip.MustParseAddr("10.0.0.1"), []Pair{}
	for remote := local.Next(); len(pairs) < 8192; remote = remote.Next() {
		pairs = append(pairs, Pair{Local: local, Remote: remote})
	}
	d, err := Load(pairs, Options{Port: port, AlarmDelay: time.Millisecond})
	if err != nil {
		b.Fatal(err)
	}
	defer d.Close()
	d.Bind(0, here)
	d.Steer(0, 0, 1)
	segment := make([]byte, 1400)
	segment[12] = 5 << 4
	run := func(name string, program *ebpf.Program, from, to netip.Addr) {
		b.Run(name, func(b *testing.B) {
			verdict, each, err := program.Benchmark(frame(from, to, 6, segment), b.N, b.ResetTimer)
			if err != nil || int32(verdict) != pass {
				b.Fatal(verdict, err)
			}
			b.ReportMetric(float64(each), "ns/op")
		})
	}
	run("egress", d.objects.NicdEgress, local, pairs[0].Remote)
	run("ingress", d.objects.NicdIngress, pairs[0].Remote, local)
}

func TestTCPTakesTheStandbyOnlyWhileAPathIsInDoubt(t *testing.T) {
	bothVersions(t, func(f fixture) {
		ingress, egress := f.objects.NicdIngress, f.objects.NicdEgress
		segment := slices.Concat(make([]byte, 12), []byte{5 << 4, 0x10}, make([]byte, 6), []byte("data"))
		out, standby := frame(f.local, f.remote, 6, segment), f.pairs[1]
		f.Steer(0, 0, 1)
		f.want(pass, "healthy", egress, out)

		// The peer's witness arrives on the standby. Here all arrives on one device, and only a detour across a router needs no other.
		question, _ := binary.Append(append(f.Probe(1), 1, 1, 0, 0), binary.NativeEndian, [][4]uint32{words(f.remote), words(f.local)})
		f.Bind(1, here)
		f.want(redirect, "witness", ingress, udp(addressOf(standby.Remote.Words), addressOf(standby.Local.Words), port, question))
		f.Bind(1, elsewhere)
		f.SetRouted(1, true)
		f.want(redirect, "in doubt", egress, out)
		f.pairs[1].Remote = f.pairs[0].Remote
		f.want(pass, "a standby to the same far port", egress, out)
		f.pairs[1].Remote = standby.Remote
		f.want(pass, "UDP", egress, udp(f.local, f.remote, 9, nil))
		f.want(pass, "too large for a wrapper", egress, frame(f.local, f.remote, 6, append(segment, make([]byte, 1400)...)))
		f.want(pass, "heard", ingress, frame(f.remote, f.local, 6, segment))
		f.want(pass, "healthy again", egress, out)
	})
}

func addressOf(words [4]uint32) netip.Addr {
	bytes, _ := binary.Append(nil, binary.NativeEndian, words)
	return netip.AddrFrom16([16]byte(bytes)).Unmap()
}

func TestEveryPairIsFoundAndNoOther(t *testing.T) {
	local, pairs := netip.MustParseAddr("10.0.0.1"), []Pair{}
	for remote := local.Next(); len(pairs) < 5000; remote = remote.Next().Next() {
		pairs = append(pairs, Pair{Local: local, Remote: remote})
	}
	d, err := Load(pairs, Options{Port: port})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	f := fixture{Datapath: d, t: t}
	for i, pair := range pairs {
		d.Bind(i, here)
		if f.want(pass, "a stranger's", d.objects.NicdIngress, udp(pair.Remote.Next(), local, 9, nil)); d.Evidence(i).Heard {
			t.Fatalf("a stranger passed for %v", pair)
		}
		if f.want(pass, "its own", d.objects.NicdIngress, udp(pair.Remote, local, 9, nil)); !d.Evidence(i).Heard {
			t.Fatalf("%v was not found", pair)
		}
	}
}
