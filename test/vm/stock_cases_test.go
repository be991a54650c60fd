//go:build vm

package vm

import (
	"context"
	"fmt"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

type stockCase struct {
	name string
	run  func(*pair)
}

func TestStockRDMACases(t *testing.T) {
	cases := []stockCase{
		{"devices pass the self-test", passSelfTest},
		{"atomics are named and left alone", leaveAtomicsAlone},
	}
	if *long {
		cases = append(cases, []stockCase{
			{"Open MPI", protectMPI},
			{"retries run out", moveWhenRetriesRunOut},
			{"connecting during a fault", connectDuringFault},
			{"a second fault", outliveSecondFault},
			{"daemons restart on the backup", outliveRestarts},
			{"a user other than root", protectOtherUser},
			{"IPv6", protectIPv6},
			{"no library at the far end", runWithPlainPeer},
			{"no daemon", runWithoutDaemons},
			{"short programs finish", finishShortPrograms},
		}...)
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(newStockPair(t)) })
	}
}

func passSelfTest(p *pair) {
	p.want(p.on(p.A, "nicd doctor --rdma || true"), "rxe0/1 passed the self-test", "rxe1/1 passed the self-test")
}

// wantLeftAlone checks that the jobs run at home, that nicd gives a reason, and that a drain refuses their port.
func (p *pair) wantLeftAlone(reason string) {
	p.t.Helper()
	p.await(p.A, "nicd status", reason)
	p.want(p.on(p.A, "! nicd drain a/port0"), "carries RDMA that nicd cannot move")
	p.awaitCarrier(0)
}

// wantSuccess waits until both jobs have ended well.
func (p *pair) wantSuccess() {
	p.t.Helper()
	for _, g := range []*guest.Guest{p.B, p.A} {
		output, err := g.AwaitJob(p.ctx, "exit 0")
		p.must(err)
		p.want(output, "exit 0")
	}
}

func leaveAtomicsAlone(p *pair) {
	p.startStock(protect, symmetric("", "ib_atomic_bw"+onRail0+" -t 4 --use_old_post_send --run_infinitely"))
	p.wantLeftAlone("such as an atomic")
}

// Only RDMA is dropped, so the link stays at home. Soft-RoCE takes the usual count of 7 retries to mean no limit.
func moveWhenRetriesRunOut(p *pair) {
	const exceeded = "cat /sys/class/infiniband/rxe0/ports/1/hw_counters/retry_exceeded_err"
	p.startStock(protect, symmetric("", "ib_write_bw -R --retry_count=2 -F -s 8192 -t 8 --run_infinitely"))
	p.awaitProtectedAtHome()
	before := p.on(p.A, exceeded)
	p.setUp(`nft 'add table inet roce; add chain inet roce in { type filter hook input priority 0; }
		add rule inet roce in iifname port0 udp dport 4791 drop'`, "nft delete table inet roce")
	p.awaitCarrier(1)
	p.on(p.A, "nicd status >/run/status; ! grep 'on a backup' /run/status")
	if p.on(p.A, exceeded) == before {
		p.t.Error("the queue pair moved before its retries ran out")
	}
	p.must(p.Run(p.ctx, "nft delete table inet roce"))
	p.awaitProtectedAtHome()
}

// With no neighbour entry, the program's own queue pair cannot even be connected.
func connectDuringFault(p *pair) {
	p.must(p.A.SetCable(p.ctx, 0, false))
	p.awaitOnBackup(2)
	p.must(p.Run(p.ctx, "ip neighbour flush dev port0"))
	p.startStock(protect, symmetric("", pingpong))
	p.awaitCarrier(1)
	p.must(p.A.SetCable(p.ctx, 0, true))
	p.awaitProtectedAtHome()
}

func outliveSecondFault(p *pair) {
	p.setUp("rdma link add rxe2 type rxe netdev port2", killChildren+"\nrdma link delete rxe2")
	p.must(p.Protect(p.ctx, p.Config(settings, guest.Rails)))
	p.startStock(protect, rping)
	p.awaitProtectedAtHome()
	p.must(p.B.SetSilent(p.ctx, 0, true))
	backup := p.awaitCarrier(1, 2)
	p.awaitProtected(backup)

	p.must(p.A.SetCable(p.ctx, backup, false))
	defer func() { p.must(p.A.SetCable(context.WithoutCancel(p.ctx), backup, true)) }()
	p.awaitCarrier(3 - backup)
	p.must(p.B.SetSilent(p.ctx, 0, false))
	p.awaitCarrier(0)
}

func outliveRestarts(p *pair) {
	p.startStock(protect, rping)
	p.awaitProtectedAtHome()
	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.awaitCarrier(1)
	p.on(p.A, "systemctl restart nicd")
	p.on(p.B, "systemctl kill --signal KILL nicd; systemctl restart nicd")
	p.awaitCarrier(1)
	p.must(p.B.SetSilent(p.ctx, 0, false))
	p.awaitProtectedAtHome()
}

func protectOtherUser(p *pair) {
	p.must(p.Protect(p.ctx, p.Config("attach_group = 'users'\n"+settings, 2)))
	const user = "setpriv --reuid nobody --regid users --clear-groups "
	p.startStock("prlimit --memlock=unlimited "+user+protect, rping)
	p.awaitProtectedAtHome()
	p.outliveSilence()

	p.must(p.KillJobs(p.ctx))
	p.startStock("prlimit --memlock=8000000 "+user+protect, rping)
	p.await(p.A, "nicd status --json", "rdma-memory")
	p.awaitCarrier(0)
}

func protectIPv6(p *pair) {
	address := p.B.Address6(0)
	p.must(p.StartPair(p.ctx, protect+rping.server+" -a "+address, protect+fmt.Sprintf(rping.client, address)))
	p.disturb()
}

func runWithPlainPeer(p *pair) {
	p.must(p.StartPair(p.ctx, rping.server, protect+fmt.Sprintf(rping.client, p.B.Address(0))))
	p.await(p.A, "nicd status --json", "rdma-unpaired")
	p.wantLeftAlone("rping")
}

func runWithoutDaemons(p *pair) {
	p.removeNicd()
	p.startStock(protect, stockProgram{server: rping.server + " -C 200", client: rping.client + " -C 200"})
	p.wantSuccess()
}

// These programs end while their standbys are being made, or use queue pairs that the library leaves alone.
func finishShortPrograms(p *pair) {
	for _, program := range []stockProgram{
		{server: "rdma_server", client: "rdma_client -s %s"},
		{server: "ucmatose -c 4 -C 100", client: "ucmatose -c 4 -C 100 -s %s"},
		symmetric("", "ibv_ud_pingpong -d rxe0 -g "+guest.GIDIndex+" -s 512 -c -e -n 100"),
		symmetric("", "ib_read_bw -R -F -s 8192 -t 8 -n 200"),
	} {
		p.startStock(protect, program)
		p.wantSuccess()
	}
}
