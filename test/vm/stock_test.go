//go:build vm

package vm

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/test/vm/guest"
)

const (
	protect  = "nicd exec -- "
	pingpong = "ibv_rc_pingpong -d rxe0 -g " + guest.GIDIndex + " -c -e -n 1000000000"
	// With -u 26 the retries outlast the test, so only nicd moves a queue pair.
	perftest = " -d rxe0 -x " + guest.GIDIndex + " -F -u 26 -s 8192 -t 8 --run_infinitely"
)

// A stockProgram has its server's command, and its client's, in which %s is the server's address.
type stockProgram struct{ name, server, client string }

// stockPrograms returns only rping unless -long is set, because each program takes a minute. rping checks its data, and
// uses rdma_cm, completion events, sends, reads and writes.
func stockPrograms() []stockProgram {
	const libfabric = "fi_pingpong -p verbs -d rxe0 -e msg -c -S 4096 -I 1000000000"
	programs := []stockProgram{{"rping", "rping -s -V -S 4000", "rping -c -V -S 4000 -a %s"}}
	if !*long {
		return programs
	}
	return append(programs, []stockProgram{
		{"ibv_rc_pingpong", pingpong, pingpong + " %s"},
		{"fi_pingpong", libfabric, libfabric + " %s"},
		{"ib_write_bw", "ib_write_bw" + perftest, "ib_write_bw" + perftest + " %s"},
		{"ib_send_bw", "ib_send_bw" + perftest, "ib_send_bw" + perftest + " %s"},
		{"ib_read_bw", "ib_read_bw" + perftest, "ib_read_bw" + perftest + " %s"},
		{"ibv_rc_pingpong with ibv_wr", pingpong + " -N", pingpong + " -N %s"},
	}...)
}

func newStockPair(t *testing.T) *pair {
	t.Helper()
	p := newRDMAPair(t)
	p.must(p.AddStockPrograms(p.ctx))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), time.Minute)
		defer cancel()
		for _, g := range []*guest.Guest{p.A, p.B} {
			if t.Failed() {
				output, _ := g.Run(ctx, "tail -n 20 /run/job; nicd status; rdma resource show qp")
				t.Logf("%s:\n%s", g.Name, output)
			}
		}
		if err := p.KillJobs(ctx); err != nil {
			t.Error(err)
		}
	})
	return p
}

func (p *pair) startStock(prefix string, program stockProgram) {
	p.t.Helper()
	p.must(p.StartPair(p.ctx, prefix+program.server, prefix+fmt.Sprintf(program.client, p.B.Address(0))))
}

// packets returns how many packets b's two devices have received, and whether either job has ended.
func (p *pair) packets() (counts [2]int, hasEnded bool) {
	p.t.Helper()
	const ended = "grep 'exit [0-9]' /run/job || true"
	output := p.on(p.B, "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/rcvd_pkts; "+ended)
	_, err := fmt.Sscan(output, &counts[0], &counts[1])
	p.must(err)
	return counts, strings.Contains(output+p.on(p.A, ended), "exit")
}

// awaitCarrier waits until one device has received many packets while the other received none.
func (p *pair) awaitCarrier(device int) {
	p.t.Helper()
	const many = 200
	for before, _ := p.packets(); ; time.Sleep(200 * time.Millisecond) {
		now, hasEnded := p.packets()
		switch {
		case hasEnded:
			p.t.Fatalf("a program ended before rxe%d carried its traffic", device)
		case now[1-device] != before[1-device]:
			before = now
		case now[device] > before[device]+many:
			return
		}
	}
}

func (p *pair) awaitProtectedAtHome() {
	p.t.Helper()
	p.awaitCarrier(0)
	p.must(p.AwaitHome(p.ctx))
	for _, g := range []*guest.Guest{p.A, p.B} {
		p.await(g, "nicd status | grep -E '^rxe0/1 +10.* [1-9][0-9]* +-$' && echo covered", "covered")
	}
}

// disturb takes the jobs through a pulled cable, a silent fault and a drain, and the failback from each.
func (p *pair) disturb() {
	p.t.Helper()
	p.awaitProtectedAtHome()
	p.must(p.A.SetCable(p.ctx, 0, false))
	p.awaitCarrier(1)
	p.must(p.A.SetCable(p.ctx, 0, true))
	p.awaitProtectedAtHome()

	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.awaitCarrier(1)
	p.must(p.B.SetSilent(p.ctx, 0, false))
	p.awaitProtectedAtHome()

	p.want(p.on(p.A, "nicd drain b/port0"), "moved 2 links")
	p.awaitCarrier(1)
	p.on(p.A, "nicd undrain b/port0")
	p.awaitProtectedAtHome()
}

// wantStall is the control: without the library, no traffic goes by the backup although nicd has moved the link.
func (p *pair) wantStall() {
	p.t.Helper()
	p.awaitCarrier(0)
	before, _ := p.packets()
	p.want(p.on(p.A, "! nicd drain a/port0"), "carries RDMA that nicd cannot move")
	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.awaitOnBackup(2)
	stalled, _ := p.packets()
	p.on(p.A, "nicd wait --timeout 2s || true")
	if after, _ := p.packets(); after != stalled || after[1] != before[1] {
		p.t.Errorf("b's devices had received %v, then %v, then %v", before, stalled, after)
	}
}

func TestStockRDMAProgramsOutliveFaults(t *testing.T) {
	for _, program := range stockPrograms() {
		t.Run(program.name, func(t *testing.T) {
			p := newStockPair(t)
			p.startStock(protect, program)
			p.disturb()
		})
	}
}

func TestStockRDMAProgramsStallWithoutTheLibrary(t *testing.T) {
	for _, program := range stockPrograms() {
		t.Run(program.name, func(t *testing.T) {
			p := newStockPair(t)
			p.startStock("", program)
			p.wantStall()
		})
	}
}

func TestStockRDMADevicesPassTheSelfTest(t *testing.T) {
	p := newRDMAPair(t)
	p.want(p.on(p.A, "nicd doctor --rdma || true"), "rxe0/1 passed the self-test", "rxe1/1 passed the self-test")
}

func TestStockRDMAWithAtomicsIsNamedAndLeftAlone(t *testing.T) {
	p := newStockPair(t)
	const atomics = "ib_atomic_bw -d rxe0 -x " + guest.GIDIndex + " -F -t 4 --use_old_post_send --run_infinitely"
	p.startStock(protect, stockProgram{server: atomics, client: atomics + " %s"})
	p.await(p.A, "nicd status", "such as an atomic")
	p.want(p.on(p.A, "! nicd drain a/port0"), "carries RDMA that nicd cannot move")
	p.awaitCarrier(0)
}
