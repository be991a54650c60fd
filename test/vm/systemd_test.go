//go:build vm

package vm

import "testing"

func TestTheUnitUnderSystemd(t *testing.T) {
	p := newProtectedPair(t, "")
	p.listen("7", p.homes()...)
	const mainPID = "$(systemctl show -P MainPID nicd)"
	// A unit that is ready answers at once. A restart keeps the run directory, which a container may have mounted.
	p.losesNothing(func() {
		const restart = "mkdir /mounted; mount --bind /run/nicd /mounted; systemctl restart nicd; " +
			"nicd status --run-dir /mounted; umount /mounted"
		p.want(p.on(p.A, restart), "node a:")
	})
	t.Log(p.on(p.A, "systemd-analyze security --threshold 35 nicd >/run/score; tail -n 1 /run/score"))
	p.await(p.A, "systemctl status nicd", `Status: "node a: 4 of 4 links protected`)
	p.want(p.on(p.A, "cat /proc/%s/status", mainPID), "NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t000000c000803400")
	p.want(p.on(p.A, "nsenter -t %s -m touch /etc/nicd/written || true", mainPID), "Read-only file system")

	p.lostDuring(func() { p.must(p.A.SetCable(p.ctx, 0, false)) })
	p.await(p.A, "systemctl status nicd", "2 on a backup")
	const lastFailure = "journalctl -b -n 1 -x -o verbose NICD_EVENT=failure NICD_PORT=port0 NICD_CODE=no-carrier"
	p.want(p.await(p.A, lastFailure, "port0 has no carrier"),
		"PRIORITY=4", "NICD_PEERS=b", "_SYSTEMD_UNIT=nicd.service", "Subject: Links left a path that failed")
	if others := p.on(p.A, "journalctl -b -q NICD_EVENT=started NICD_PORT=port0"); others != "" {
		t.Errorf("the journal's filter lets through:\n%s", others)
	}

	p.losesNothing(func() {
		before := p.on(p.A, "echo %s", mainPID)
		p.on(p.A, "sed -i s/200ms/300ms/ /etc/nicd/nicd.toml; systemctl reload nicd")
		p.await(p.A, "journalctl -b NICD_EVENT=reloaded", "reloaded as node a")
		p.want(p.on(p.A, "echo nonsense >>/etc/nicd/nicd.toml; systemctl reload nicd || echo refused"), "refused")
		p.await(p.A, "journalctl -b NICD_EVENT=reload-failed", "keeping the old configuration")
		p.want(p.on(p.A, "sed -i /nonsense/d /etc/nicd/nicd.toml; echo %s", mainPID), before)

		p.on(p.A, "kill -STOP %s", mainPID)
		p.await(p.A, "echo $(systemctl show -p NRestarts -p SubState nicd)", "NRestarts=1 SubState=running")
		p.want(p.on(p.A, "journalctl -b -u nicd _PID=1"), "Watchdog timeout")
		p.await(p.A, "journalctl -b -n 1 NICD_EVENT=started", "taking over 4 links")
	})
}

func TestNetworkdRestartsInMidFailover(t *testing.T) {
	p := newProtectedPair(t, "")
	p.listen("7", p.homes()...)
	restart := func() { p.must(p.Run(p.ctx, "systemctl restart systemd-networkd")) }

	p.lostDuring(func() {
		p.must(p.A.SetCable(p.ctx, 0, false))
		restart()
	})
	p.losesNothing(restart)
	p.losesNothing(func() { p.must(p.A.SetCable(p.ctx, 0, true), p.AwaitHome(p.ctx)) })

	// Without the drop-in that spares nicd's rules, they are put back.
	const dropIn = "/usr/lib/systemd/networkd.conf.d/nicd.conf"
	p.must(p.B.SetSilent(p.ctx, 0, true))
	p.lostDuring(func() {
		p.on(p.A, "mv %[1]s /run; systemctl restart systemd-networkd; mv /run/nicd.conf %[1]s", dropIn)
		p.await(p.A, "journalctl -b NICD_EVENT=repaired", "systemd-networkd")
	})
	restart()
}
