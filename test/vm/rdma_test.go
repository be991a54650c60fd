//go:build vm

package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

// endlessRetries is a timeout exponent with which a queue pair's retries outlast any test, so only nicd moves a stream.
const endlessRetries = 26

func newRDMAPair(t *testing.T) *pair {
	t.Helper()
	p := newProtectedPair(t, "")
	p.must(p.AddRDMA(p.ctx))
	for _, g := range []*guest.Guest{p.A, p.B} {
		p.await(g, "nicd status | grep -c -E '^rxe./1 .* ready'", "4")
	}
	return p
}

// runsBy waits for the stream to be on an RDMA device, and checks by the devices' own counters that the other device
// carries none of it. Soft-RoCE packets that a route had moved would still be counted on their first device.
func (p *pair) runsBy(device int, standby bool) {
	p.t.Helper()
	p.must(p.AwaitStream(p.ctx, fmt.Sprint("rxe", device), standby))
	p.must(p.Each(func(g *guest.Guest) error {
		const read = "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/rdma_sends\n"
		const some = `start=$(grep -c . /run/stream); ` +
			`until [ $(grep -c . /run/stream) -gt $((start + 1)) ]; do sleep 0.1; done` + "\n"
		output, err := g.Run(p.ctx, read+some+read)
		var before, after [2]int
		_, _ = fmt.Sscan(output, &before[0], &before[1], &after[0], &after[1])
		// A lane that is being proved sends a frame or two.
		used := after[device] - before[device]
		other := after[1-device] - before[1-device]
		if err == nil && (used < 5 || other > 4) {
			err = fmt.Errorf("on %s, rxe%d sent %d messages and the other device %d", g.Name, device, used, other)
		}
		return err
	}))
}

// finishStream checks that each end has received all that the other sent. The example itself checks every message's
// order and bytes.
func (p *pair) finishStream() [2]guest.Report {
	p.t.Helper()
	ends, err := p.FinishStream(p.ctx)
	p.must(err)
	if ends[0].Sent != ends[1].Received || ends[1].Sent != ends[0].Received || ends[0].Sent == 0 {
		p.t.Fatalf("the ends disagree: %+v", ends)
	}
	return ends
}

func (p *pair) rping(rail int) {
	p.t.Helper()
	p.on(p.B, "rping -s -a %s -C 3 -V >/run/rping 2>&1 &", p.B.Address(rail))
	p.await(p.B, "rdma resource show cm_id", "LISTEN")
	p.want(p.on(p.A, "timeout 30 rping -c -a %s -C 3 -V -v", p.B.Address(rail)), "ping data: rdma-ping-2")
	p.on(p.B, "pidwait -x rping || true")
}

func TestAnRDMAStreamOutlivesFaults(t *testing.T) {
	p := newRDMAPair(t)
	p.rping(0)
	p.must(p.StartStream(p.ctx, endlessRetries))
	p.runsBy(0, true)

	p.must(p.A.SetCable(p.ctx, 0, false))
	p.runsBy(1, false)
	p.await(p.A, "journalctl -b NICD_EVENT=rdma-down NICD_RDMA=rxe0/1", "port0: RDMA port rxe0/1 is down")
	p.rping(1)
	p.must(p.A.SetCable(p.ctx, 0, true))
	p.runsBy(0, true)
	p.must(p.AwaitHome(p.ctx))
	p.rping(0)

	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.runsBy(1, false)
	p.must(p.B.SetSilent(p.ctx, 0, false))
	p.runsBy(0, true)

	// The address goes, and its GID returns at another index.
	p.on(p.B, "ip address del %s/24 dev port0", p.B.Address(0))
	p.runsBy(1, false)
	p.on(p.B, "ip address add 10.77.0.1/32 dev port0; ip address add %s/24 dev port0; "+
		"ip address del 10.77.0.1/32 dev port0", p.B.Address(0))
	p.runsBy(0, true)
	p.want(p.on(p.B, "journalctl -b -n 1 NICD_EVENT=rdma-ready"), "rxe0/1 is ready, with GID index 3")

	if ends := p.finishStream(); ends[0].Replayed == 0 || ends[1].Replayed == 0 {
		t.Errorf("the faults cost no message, so nothing was tested: %+v", ends)
	}
}

func TestAnRDMAStreamTakesPartInSwitches(t *testing.T) {
	p := newRDMAPair(t)
	p.must(p.StartStream(p.ctx, endlessRetries))
	p.want(p.on(p.A, "nicd status | grep -E '^group:default +0 '"), "yes")
	// A message that is slow on the old lane is sent again by the new lane. It arrives twice, unless b first hears that
	// the old lane is closed. The delay outlasts the start of the drain, since no message is slow just after it ends.
	p.on(p.B, `nft 'table inet guard { chain input { type filter hook input priority 0; tcp sport 7480 drop; }; }'`)
	p.on(p.A, `tc qdisc add dev port0 root handle 1: prio; tc qdisc add dev port0 parent 1:3 netem delay 6s
		tc filter add dev port0 parent 1: u32 match ip dport 4791 0xffff flowid 1:3`)
	p.await(p.A, "tc -s qdisc show dev port0 parent 1:3 | grep -E 'backlog [0-9]+K?b [1-9][0-9]+p'", "backlog")
	p.want(p.on(p.B, "nicd drain a/port0"), "moved 2 links", "(2 links)")
	p.await(p.A, "tc -s qdisc show dev port0 parent 1:3", "backlog 0b")
	p.runsBy(1, false)
	p.on(p.A, "tc qdisc del dev port0 root")
	p.on(p.B, "nft delete table inet guard")
	p.await(p.A, `ss -Htn 'sport = :7480' | awk '{ print "unsent", $3 }'`, "unsent 0")
	p.want(p.on(p.B, "nicd undrain a/port0"), "moved 2 links")
	p.runsBy(0, true)

	// Another runtime leads a switch, and then gives it up.
	p.on(p.A, "rm -f /run/orders; mkfifo /run/orders; nicd hdc --rank 0 0<>/run/orders >/run/hdc 2>&1 &")
	p.on(p.A, "echo 'switch 0=backup' >/run/orders")
	p.must(p.AwaitStream(p.ctx, "rxe1", false))
	p.on(p.A, "echo fail >/run/orders")
	p.want(p.await(p.A, "cat /run/hdc", "switch-fail"), "plan-switch success")
	p.on(p.A, "pkill -f '^nicd hdc'")
	p.runsBy(0, true)

	// A backup that passes nicd's proofs and no RDMA is voted down.
	p.on(p.B, `nft 'table inet guard { chain input { type filter hook input priority 0; `+
		`iifname port1 udp dport 4791 drop; }; }'`)
	p.want(p.on(p.A, "! nicd drain a/port0 --timeout 30s"), "voted no")
	p.on(p.B, "nft delete table inet guard")
	p.runsBy(0, false)

	if ends := p.finishStream(); ends[0].Moves < 4 || ends[1].Duplicates == 0 {
		t.Errorf("too few moves, or no duplicate to drop: %+v", ends)
	}
}

func TestAnRDMAStreamWithFullWindows(t *testing.T) {
	p := newRDMAPair(t)
	p.on(p.B, "busybox nc -l -p 7481 -e sh -c 'exec window 1 2>/run/window' >/dev/null 2>&1 &")
	p.await(p.B, "ss -ltn", ":7481")
	p.on(p.A, "busybox nc %s 7481 -e sh -c 'exec window 0 2>/run/window'", p.B.Address(0))
	p.await(p.B, "cat /run/window", "all in order")
}

func TestAnRDMAStreamOutlivesAFaultWithNoHelp(t *testing.T) {
	p := newRDMAPair(t)
	p.must(p.StartStream(p.ctx, 17), p.Run(p.ctx, "nicd pause"), p.A.SetSilent(p.ctx, 0, true))
	p.runsBy(1, false)
	p.must(p.A.SetSilent(p.ctx, 0, false), p.Run(p.ctx, "nicd resume"))
	p.runsBy(0, true)
	if ends := p.finishStream(); ends[0].Breaks == 0 {
		t.Errorf("no queue pair ran out of retries: %+v", ends)
	}
	p.await(p.A, "nicd doctor", "rxe0/1 counts errors: ")
}

func TestAProgramThatNeverAttachesIsNamed(t *testing.T) {
	p := newRDMAPair(t)
	p.want(p.on(p.A, "nicd doctor"), "port0: rxe0/1 is ready, with GID index")
	p.on(p.B, "rping -s -a %s >/run/rping 2>&1 &", p.B.Address(0))
	p.await(p.B, "rdma resource show cm_id", "LISTEN")
	// It is stopped once it has connected, to spare the emulator.
	const client = "rping -c -a %s -v >/run/rping 2>&1 & until [ -s /run/rping ]; do sleep 0.1; done; " +
		"kill -STOP $!; echo $!"
	pid := strings.TrimSpace(p.on(p.A, client, p.B.Address(0)))
	user := fmt.Sprintf("rping (process %s, 1 queue pair)", pid)

	p.want(p.await(p.A, "nicd status", user), "1 RDMA queue pair UNPROTECTED")
	p.want(p.on(p.A, "nicd doctor"), "a fault of port0 would break "+user)
	p.want(p.on(p.B, "! nicd drain a/port0"), "a/port0 carries RDMA that nicd cannot move: "+user, "--force")
	p.want(p.on(p.B, "nicd holds; nicd drain a/port1 --dry-run"), "no holds", "would move 2 links")
	p.want(p.on(p.B, "nicd drain a/port0 --force; nicd undrain a/port0"), "forced, although", user)

	p.must(p.Run(p.ctx, "pkill -KILL -x rping || true; pidwait -x rping || true"))
	p.want(p.on(p.B, "nicd drain a/port0 --dry-run"), "would move 2 links")
}

// resolvedDevices connects from an unbound socket to each address, and returns the RDMA devices that a's kernel chose.
func (p *pair) resolvedDevices(addresses ...string) (devices []string) {
	p.t.Helper()
	for _, address := range addresses {
		p.on(p.B, "rping -s -a %s >/run/rping 2>&1 &", address)
		p.await(p.B, "rdma resource show cm_id", "LISTEN")
		// The client is stopped once its data has crossed, to spare the emulator.
		devices = append(devices, strings.TrimSpace(p.on(p.A, `rm -f /run/rping; rping -c -a %s -v >/run/rping 2>&1 &
			until grep -qs 'ping data' /run/rping; do kill -0 $! || { cat /run/rping; exit 1; }; sleep 0.1; done
			kill -STOP $!; rdma resource show cm_id | cut -d ' ' -f 2`, address)))
		p.must(p.Run(p.ctx, "pkill -KILL -x rping || true; pidwait -x rping || true"))
	}
	return devices
}

func TestRDMAResolvesTheSamePortWhileALinkIsDrained(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.must(p.AddRDMA(p.ctx))
	want := []string{"rxe0/1", "rxe0/1"}
	if got := p.resolvedDevices(p.homes()...); !slices.Equal(got, want) {
		t.Fatalf("without nicd, got %q", got)
	}

	p.must(p.Protect(p.ctx, p.Config(settings, 2)))
	p.want(p.on(p.A, "nicd drain a/port0"), "moved 2 links")
	if got := p.resolvedDevices(p.homes()...); !slices.Equal(got, want) {
		t.Errorf("with the link drained, got %q", got)
	}
	p.on(p.A, "nicd undrain a/port0")
}
