package test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// addPod gives a port a macvlan pod, which has a process as a real pod has.
func (n *loneNode) addPod(parent *lab.Port) *lab.Port {
	n.t.Helper()
	return n.addPodNumbered(parent, parent.Rail+1)
}

func (n *loneNode) addPodNumbered(parent *lab.Port, number int) *lab.Port {
	n.t.Helper()
	address := map[bool]string{false: "10.0.9.%d/16", true: "fd00::9:%d/64"}[n.IPv6]
	pod, err := hosts.AddPod(n.ctx, n.Lab, parent, fmt.Sprintf(address, number), "bridge")
	n.must(err)
	n.must(n.StartUntilClose(pod.Node.Namespace, exec.Command("sleep", "infinity")))
	return pod
}

// cutParentOf pulls the home's cable, and waits until the kernel has taken a pod's carrier too.
func (n *loneNode) cutParentOf(pod *lab.Port) {
	n.t.Helper()
	n.must(n.home.Cut())
	n.awaitNoCarrier(pod)
}

func (n *loneNode) awaitNoCarrier(pod *lab.Port) {
	n.t.Helper()
	n.await("the pod to lose its carrier", func() bool {
		return strings.Contains(n.shell(pod.Node, "ip link show eth0"), "NO-CARRIER")
	})
}

func (n *loneNode) awaitBypass(pod *lab.Port) {
	n.t.Helper()
	n.await("a bypass", func() bool {
		return strings.Contains(n.shell(pod.Node, "ip link show up"), "nicdp") && n.programs(pod) == 1
	})
}

func TestAReloadAndACleanupRemoveABypass(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	isGone := func() bool { return !strings.Contains(n.shell(pod.Node, "ip link"), "nicdp") && n.programs(pod) == 0 }
	setProtect := func(protect bool) {
		n.must(n.WriteConfig(fmt.Sprintf("key_file = 'key'\n[outside]\nprotect = %t\n", protect) + n.Entry(n.a)))
		n.wantExit(n.a, 0, "reloaded", "reload")
	}
	n.protect()
	setProtect(false)
	n.await("the bypass to go", isGone)
	setProtect(true)
	n.awaitBypass(pod)
	n.a.Kill()
	n.wantExit(n.a, 0, "removed", "cleanup", "--config", n.ConfigPath(), "--state-dir", n.a.StateDir())
	if !isGone() {
		t.Error("the cleanup left the bypass")
	}
}

func TestABypassNeedsNoDaemonAndLeavesNothing(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod, neighbour := n.addPod(n.home), n.addPodNumbered(n.home, 9)
	n.shell(neighbour.Node, "tc qdisc add dev eth0 clsact")
	state := func() (state string) {
		for _, port := range []*lab.Port{n.home, pod, neighbour} {
			state += n.shell(port.Node, "ip -o link | cut -d: -f2; tc qdisc | grep -c clsact || true")
			state += fmt.Sprintln(n.programs(port), "programs")
		}
		return state
	}
	before := state()
	n.protect()
	streams, between := n.startTraffic(pod, n.gateway), n.startTraffic(pod, neighbour)
	n.a.Kill()
	between.losesNothing()
	n.cutParentOf(pod)
	streams.flows()
	n.must(n.a.StartDaemon())
	n.awaitCable(n.home, n.backup)
	streams.losesNothing()
	n.must(n.home.Plug())
	n.awaitCable(n.home, n.home)
	streams.losesNothing()
	between.recovers()

	n.shell(pod.Node, "ip link delete $(ip -o link | grep -o 'nicdp[0-9a-f]*')")
	n.awaitBypass(pod)
	n.cutParentOf(pod)
	streams.flows()
	n.must(n.home.Plug())
	n.awaitCable(n.home, n.home)
	n.wantExit(n.a, 0, "", "leave")
	if after := state(); after != before {
		t.Fatalf("the devices were\n%sand are\n%s", before, after)
	}
}

func TestAPodLosesNothingWhenADrainedCableIsPulled(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.protect()
	streams := n.startTraffic(pod, n.gateway)
	n.wantExit(n.a, 0, "drained", "drain", "a/eth0")
	for range 3 {
		n.cutParentOf(pod)
		n.awaitOutsideCode(n.home, "no-carrier")
		streams.losesNothing()
		n.must(n.home.Plug())
		n.awaitOutsideCode(n.home, api.CodeHeld)
		streams.losesNothing()
	}
	n.shell(pod.Node, "sysctl -qw net.ipv4.conf.all.ignore_routes_with_linkdown=1")
	n.awaitLog(n.a, "eth0 is not protected toward hosts without nicd: eth0 is held; the macvlan eth0")
}

// A port must be shown as protected exactly if its pod outlasts a cut.
func TestAPortIsProtectedOnlyIfItsPodIs(t *testing.T) {
	const linkdown = "sysctl -qw net.ipv4.conf.all.ignore_routes_with_linkdown=1"
	const filter = "tc qdisc replace dev eth0 clsact; tc filter add dev eth0 egress bpf da bytecode '1,6 0 0 0'"
	for name, test := range map[string]struct{ script, reason string }{
		"plain":           {"true", ""},
		"new MAC address": {"ip link set eth0 address 02:00:00:00:09:09", ""},
		"egress filter":   {filter, "would skip its tc egress filters"},
		"linkdown":        {linkdown, "ignore_routes_with_linkdown is set"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newLoneNode(t, flat4)
			pod := n.addPod(n.home)
			n.protect()
			n.shell(pod.Node, "%s", test.script)
			if test.reason == "" {
				n.awaitBypass(n.addPodNumbered(n.home, 9)) // so a survey has seen the change
				n.wantPodToOutlastACut(pod)
				return
			}
			streams := n.startTraffic(pod, n.gateway)
			n.awaitOutsideCode(n.home, api.CodeNeedsCarrier)
			n.awaitOutput(n.a, 1, test.reason, "doctor", "--config", n.ConfigPath())
			n.wantExit(n.a, 1, test.reason, "drain", "a/eth0")
			n.cutParentOf(pod)
			n.awaitOutput(n.a, 0, "eth0 has no carrier; the macvlan eth0 in /proc/", "status")
			n.wantCutOff(streams.udp[0])
		})
	}
}

func (n *loneNode) wantPodToOutlastACut(pod *lab.Port) {
	n.t.Helper()
	n.must(n.a.AwaitProtected(n.ctx))
	streams := n.startTraffic(pod, n.gateway)
	n.cutParentOf(pod)
	n.awaitCable(n.home, n.backup)
	n.connectAfresh(n.gateway, pod)
	streams.flows()
}

func TestAPassthruMacvlanOutlastsACut(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod, err := hosts.AddPod(n.ctx, n.Lab, n.home, "10.0.9.1/16", "passthru")
	n.must(err)
	n.must(n.StartUntilClose(pod.Node.Namespace, exec.Command("sleep", "infinity")), n.a.StartDaemon())
	n.wantPodToOutlastACut(pod)
}

// Only tcx has an egress hook beside an ingress qdisc.
func TestAMacvlanWithAnIngressQdiscNeedsTCX(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.shell(pod.Node, "tc qdisc add dev eth0 ingress")
	n.must(n.a.StartDaemon())
	if bpf.NeedsClsact() {
		n.awaitOutput(n.a, 0, "has an ingress qdisc", "status")
	} else {
		n.wantPodToOutlastACut(pod)
	}
}

func TestAPodThatNicdCannotFindLeavesItsPortUnprotected(t *testing.T) {
	for _, mode := range []string{"bridge", "passthru"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			n := newLoneNode(t, flat4)
			// This pod has neither a name nor a process.
			pod, err := hosts.AddPod(n.ctx, n.Lab, n.home, "10.0.9.1/16", mode)
			n.must(err, n.a.StartDaemon())
			n.awaitOutsideCode(n.home, api.CodeChildren)
			n.must(n.StartUntilClose(pod.Node.Namespace, exec.Command("sleep", "infinity")), n.a.AwaitProtected(n.ctx))
		})
	}
}

// VRRP turns a backup router's macvlan off in this way.
func TestABypassLeavesAMacvlanSilentThatIsTurnedOff(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.protect()
	// One way only, since the macvlan still receives.
	stream, err := n.StartUDP(pod, n.gateway, lab.UDPOptions{Interval: trafficInterval, OneWay: true})
	n.must(err)
	_, err = stream.Report(n.ctx)
	n.must(err)
	n.shell(pod.Node, "ip link set eth0 protodown on")
	n.awaitNoCarrier(pod)
	n.wantCutOff(stream)

	mac := n.portMAC(pod).String()
	n.a.Kill()
	n.protect()
	n.wantExit(n.a, 0, "drained", "drain", "a/eth0")
	if table := n.awaitOnBackup(n.portMAC(n.home).String()); strings.Contains(table, mac) {
		t.Errorf("the takeover announced %s:\n%s", mac, table)
	}
}

func TestAPodCannotSendByItsBypassItself(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.protect()
	n.shell(pod.Node, "ip route add %s dev $(ip -o link | grep -o 'nicdp[0-9a-f]*')", n.gateway.Address)
	veth := strings.TrimSpace(n.shell(pod.Node, "ip -o link | grep nicdp | grep -o 'ether [^ ]*' | cut -c7-"))
	_, err := n.StartUDP(pod, n.gateway, lab.UDPOptions{Interval: trafficInterval, OneWay: true})
	n.must(err)
	n.await("ten frames on the veth", func() bool {
		return n.shell(pod.Node, "awk '/nicdp/ && $11 >= 10' /proc/net/dev") != ""
	})
	if table := n.shell(n.a, "nsenter --net=%s bridge fdb show", n.Fabric.Path()); strings.Contains(table, veth) {
		t.Errorf("the switch has seen %s:\n%s", veth, table)
	}
}

func TestABridgeOnAMacvlanLeavesItsPortUnprotected(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.shell(pod.Node, "ip link add br0 up type bridge; ip link set eth0 master br0")
	n.must(n.a.StartDaemon())
	n.awaitOutput(n.a, 0, "the bridge br0 on it can have no bypass", "status")
}

func TestAPortWhoseRoutesNeedItsCarrierIsUnprotected(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	n.protect()
	n.must(n.a.Sysctl("ipv4/conf/eth0/ignore_routes_with_linkdown", "1"))
	n.awaitOutsideCode(n.home, api.CodeNeedsCarrier)
	n.must(n.a.Sysctl("ipv4/conf/eth0/ignore_routes_with_linkdown", "0"), n.a.AwaitProtected(n.ctx))
}

// Nothing that such a pod sends would show the switch its new port.
func TestATakeoverAnnouncesAPodThatOnlyReceives(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	pod := n.addPod(n.home)
	n.protect()
	n.shell(pod.Node, "sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1")
	mac := n.portMAC(pod).String()
	n.inFabric("bridge fdb replace %s dev a-eth0 master dynamic", mac)
	n.wantExit(n.a, 0, "drained", "drain", "a/eth0")
	n.awaitOnBackup(mac)
}

// awaitOnBackup waits until the switch has learnt a MAC address on the backup's port, and returns all that are there.
func (n *loneNode) awaitOnBackup(mac string) (table string) {
	n.t.Helper()
	n.await(mac+" on the backup's switch port", func() bool {
		table = n.shell(n.a, "nsenter --net=%s bridge fdb show brport a-eth1", n.Fabric.Path())
		return strings.Contains(table, mac)
	})
	return table
}
