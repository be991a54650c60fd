//go:build vm

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/test/vm/guest"
)

const (
	protect  = "nicd exec -- "
	pingpong = "ibv_rc_pingpong -d rxe0 -g " + guest.GIDIndex + " -c -e -n 1000000000"
	onRail0  = " -d rxe0 -x " + guest.GIDIndex + " -F"
	// With -u 26 the retries outlast the test, so only nicd moves a queue pair.
	perftest = onRail0 + " -u 26 -s 8192 -t 8 --run_infinitely"
)

// A stockProgram has its server's command, and its client's, in which %s is the server's address.
type stockProgram struct{ name, server, client string }

// rping checks its data, and uses rdma_cm, completion events, sends, reads and writes.
var rping = stockProgram{"rping", "rping -s -V -S 4000", "rping -c -V -S 4000 -a %s"}

// symmetric is a program whose client has the server's command, and then the server's address.
func symmetric(name, command string) stockProgram {
	return stockProgram{name, command, command + " %s"}
}

// stockPrograms returns only rping unless -long is set, because each program takes a minute.
func stockPrograms() []stockProgram {
	if !*long {
		return []stockProgram{rping}
	}
	const rstream = "rstream -T verify -T blocking -S 4096 -C 10 -I 1000000000"
	return []stockProgram{
		rping,
		symmetric("ibv_rc_pingpong", pingpong),
		symmetric("ibv_rc_pingpong with ibv_wr", pingpong+" -N"),
		symmetric("fi_pingpong", "fi_pingpong -p verbs -d rxe0 -e msg -c -S 4096 -I 1000000000"),
		symmetric("ib_write_bw", "ib_write_bw"+perftest),
		symmetric("ib_send_bw", "ib_send_bw"+perftest),
		symmetric("ib_read_bw", "ib_read_bw"+perftest),
		symmetric("ib_write_bw both ways by 16 queue pairs", "ib_write_bw -b -q 16"+perftest),
		symmetric("ibv_srq_pingpong", "ibv_srq_pingpong -d rxe0 -g "+guest.GIDIndex+" -q 4 -c -e -n 1000000000"),
		symmetric("ib_send_bw with a shared receive queue", "ib_send_bw --use-srq -q 2"+perftest),
		symmetric("ib_write_lat", "ib_write_lat"+onRail0+" -u 26 -D 10000"),
		{"qperf", "qperf", "qperf %s -cm1 -t 10000 -m 8192 rc_bi_bw"},
		{"rstream", rstream, rstream + " -s %s"},
	}
}

// shareMore copies the programs that only the long tests run. They need no library that the guests lack.
const shareMore = `../install qperf ibverbs-utils perftest
mkdir "$0"
cd /usr/bin
cp qperf ib_write_lat ibv_srq_pingpong ibv_ud_pingpong "$0"`

// share runs a script on the host that makes a directory of the share, and then another on the guests. It does neither
// if the directory exists.
func (p *pair) share(dir, onHost, onGuests string) {
	p.t.Helper()
	dir = filepath.Join(p.Share, dir)
	if _, err := os.Stat(dir); err == nil {
		return
	}
	if output, err := exec.CommandContext(p.ctx, "sh", "-ec", onHost, dir).CombinedOutput(); err != nil {
		p.t.Fatalf("%v\n%s", err, output)
	}
	p.must(p.Run(p.ctx, "%s", onGuests))
}

// killChildren ends the guest's processes that still have a queue pair, since a job's children may outlive it.
const killChildren = `while pids=$(rdma resource show qp | grep -oP ' pid \K\d+'); do
	kill -KILL $pids || true
	sleep 0.1
done`

func newStockPair(t *testing.T) *pair {
	t.Helper()
	p := newRDMAPair(t)
	p.must(p.AddStockPrograms(p.ctx))
	if *long {
		p.share("more", shareMore, "cp /share/more/* /usr/local/bin/")
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), time.Minute)
		defer cancel()
		for _, g := range []*guest.Guest{p.A, p.B} {
			if t.Failed() {
				output, _ := g.Run(ctx, "tail -n 20 /run/job; nicd status; rdma resource show qp")
				t.Logf("%s:\n%s", g.Name, output)
			}
		}
		if err := errors.Join(p.KillJobs(ctx), p.Run(ctx, killChildren)); err != nil {
			t.Error(err)
		}
	})
	return p
}

func (p *pair) startStock(prefix string, program stockProgram) {
	p.t.Helper()
	p.usesSRQ = strings.Contains(program.server, "srq")
	p.must(p.StartPair(p.ctx, prefix+program.server, prefix+fmt.Sprintf(program.client, p.B.Address(0))))
}

// packets returns how many packets each of b's devices has received, and whether either job has ended.
func (p *pair) packets() (counts [guest.Rails]int, hasEnded bool) {
	p.t.Helper()
	const ended = "grep 'exit [0-9]' /run/job || true"
	output := p.on(p.B, "echo $(cat /sys/class/infiniband/rxe?/ports/1/hw_counters/rcvd_pkts); "+ended)
	numbers, rest, _ := strings.Cut(output, "\n")
	for device, number := range strings.Fields(numbers) {
		var err error
		counts[device], err = strconv.Atoi(number)
		p.must(err)
	}
	return counts, rest+p.on(p.A, ended) != ""
}

// awaitCarrier returns one of some devices, once it has received many packets while all others received none.
func (p *pair) awaitCarrier(devices ...int) int {
	p.t.Helper()
	const many = 200
	for before, _ := p.packets(); ; time.Sleep(200 * time.Millisecond) {
		now, hasEnded := p.packets()
		var busy []int
		for device := range now {
			if now[device] != before[device] {
				busy = append(busy, device)
			}
		}
		// With an SRQ, the first device also sends itself each message that a backup has received.
		if p.usesSRQ && len(busy) > 1 && busy[0] == 0 {
			busy = busy[1:]
		}
		switch {
		case hasEnded:
			p.t.Fatalf("a program ended before any of the devices %v carried its traffic", devices)
		case len(busy) != 1 || !slices.Contains(devices, busy[0]):
			before = now
		case now[busy[0]] > before[busy[0]]+many:
			return busy[0]
		}
	}
}

// awaitProtected waits until both daemons count queue pairs on a device as protected, and name none as unprotected.
func (p *pair) awaitProtected(device int) {
	p.t.Helper()
	const check = `nicd status >/run/status; cat /run/status
		grep -qE '^rxe%d/1 .* [1-9][0-9]* +-$' /run/status && ! grep -q '(process ' /run/status && echo covered`
	for _, g := range []*guest.Guest{p.A, p.B} {
		p.await(g, fmt.Sprintf(check, device), "covered")
	}
}

func (p *pair) awaitProtectedAtHome() {
	p.t.Helper()
	p.awaitCarrier(0)
	p.must(p.AwaitHome(p.ctx))
	p.awaitProtected(0)
}

// outliveSilence takes the jobs through a silent fault and the failback.
func (p *pair) outliveSilence() {
	p.t.Helper()
	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.awaitCarrier(1)
	p.must(p.B.SetSilent(p.ctx, 0, false))
	p.awaitProtectedAtHome()
}

// disturb takes the jobs through a pulled cable, a silent fault and a drain, and the failback from each.
func (p *pair) disturb() {
	p.t.Helper()
	p.awaitProtectedAtHome()
	p.must(p.A.SetCable(p.ctx, 0, false))
	p.awaitCarrier(1)
	p.must(p.A.SetCable(p.ctx, 0, true))
	p.awaitProtectedAtHome()

	p.outliveSilence()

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
