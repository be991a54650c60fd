//go:build vm

package vm

import (
	"fmt"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

// oneSegment makes b a switch with both of a's cables on it. $me and $peer are as in setUp.
const oneSegment = `[ $me = 1 ] || {
	ip link add switch up type bridge
	ip link set port0 master switch; ip link set port1 master switch
}`

// serveNFS exports a directory of b to a. It fills the kernel's tables itself, since the guests have no mountd.
const serveNFS = `modprobe nfsd; mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
mkdir -p /srv/export; mount -t tmpfs export /srv/export
echo '-3 +4' >/proc/fs/nfsd/versions
mkdir -p /var/lib/nfs/v4recovery; echo 10 >/proc/fs/nfsd/nfsv4gracetime
echo 2 >/proc/fs/nfsd/threads
for client in 10.50.0.1 10.50.0.11; do echo "nfsd $client 2147483647 a" >/proc/net/rpc/auth.unix.ip/channel; done
echo 'a /srv/export 2147483647 9218 65534 65534 0' >/proc/net/rpc/nfsd.export/channel
echo 'a 1 \x00000000 2147483647 /srv/export' >/proc/net/rpc/nfsd.fh/channel`

// writeFiles copies random files to the mount until it is told to stop, and keeps the sum of each.
const writeFiles = `sh -ec 'cd /mnt; n=0; until [ -e /run/stop ]; do
	n=$((n + 1)); head -c 200000 /dev/urandom >/run/block
	dd if=/run/block of=$n conv=fsync status=none; echo "$(md5sum </run/block | cut -c-32)  $n" >>/run/sums
done'`

// joinSegment gives a's ports, or devices on top of them, addresses in one subnet with b's switch.
func (p *pair) joinSegment(home, backup, far string) {
	p.on(p.A, "sysctl -qw net.ipv4.conf.all.arp_ignore=1; "+
		"ip address add 10.50.0.1/24 dev %s; ip address add 10.50.0.11/24 dev %s", home, backup)
	p.on(p.B, "ip address add 10.50.0.2/24 dev %s", far)
}

func (p *pair) protectAlone(home, backup string) {
	const config = "key_file = 'key'\n%s[outside]\nprotect = true\nwatch = ['10.50.0.2']\n[[node]]\nname = 'a'\n" +
		"port = [{ address = '10.50.0.1', device = '%s' }, { address = '10.50.0.11', device = '%s' }]\n"
	p.on(p.A, "cat >/etc/nicd/nicd.toml <<'END'\n%sEND\nsystemctl restart nicd; nicd wait --timeout 5m",
		fmt.Sprintf(config, settings, home, backup))
}

const leaveSegment = `systemctl stop nicd; nicd cleanup --force; ip link delete switch
ip address flush to 10.50.0.0/24; sysctl -qw net.ipv4.conf.all.arp_ignore=0`

// The guests' NICs filter by MAC address as real ones do, and the daemon has only the unit's capabilities.
func TestAnNFSMountWritesThroughACut(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.setUp(oneSegment, "echo 0 >/proc/fs/nfsd/threads; umount -l /srv/export\n"+leaveSegment)
	// Unmounting waits for the server, so it comes before the server stops.
	p.setUp("", "timeout -s KILL 20 umount -fl /mnt")
	p.joinSegment("port0", "port1", "switch")
	p.on(p.B, "%s", serveNFS)
	p.on(p.A, "rm -f /run/stop; : >/run/sums; modprobe nfsv4; "+
		"mount -t nfs4 -o vers=4.1,addr=10.50.0.2,clientaddr=10.50.0.1 10.50.0.2:/ /mnt")
	p.must(p.A.StartJob(p.ctx, writeFiles))
	writesMore := func() {
		p.on(p.A, `n=$(wc -l </run/sums); until [ $(wc -l </run/sums) -gt $((n + 2)) ]; do
			! grep 'exit [0-9]' /run/job || exit 1; sleep 0.2; done`)
	}
	writesMore()
	p.must(p.A.SetCable(p.ctx, 0, false))
	p.on(p.A, `sleep 1; n=$(wc -l </run/sums); sleep 2; [ $(wc -l </run/sums) -le $((n + 1)) ]`)
	p.must(p.A.SetCable(p.ctx, 0, true))

	p.protectAlone("port0", "port1")
	p.throughTakeovers("port0", writesMore)
	p.on(p.A, "touch /run/stop")
	output, err := p.A.AwaitJob(p.ctx, "^exit")
	p.must(err)
	p.want(output, "exit 0")
	p.on(p.B, "cd /srv/export; md5sum --quiet -c <<'END'\n%sEND", p.on(p.A, "cat /run/sums"))
}

// throughTakeovers pulls a's first cable and then silences it, and calls check during and after each fault.
func (p *pair) throughTakeovers(home string, check func()) {
	p.t.Helper()
	for _, set := range []func(present bool) error{
		func(present bool) error { return p.A.SetCable(p.ctx, 0, !present) },
		func(present bool) error { return p.A.SetSilent(p.ctx, 0, present) },
	} {
		p.must(set(true))
		p.await(p.A, "nicd status | grep ^"+home, "TAKEN OVER")
		check()
		p.must(set(false))
		p.await(p.A, "nicd status | grep -v 'TAKEN OVER' | grep -c '10.50.0.2 .* protected'", "2")
		check()
	}
}

func TestTakeoversOfOtherDevices(t *testing.T) {
	t.Run("macvlans", testMacvlanPodsUnderTheUnit)
	testTakeoversOfStackedDevices(t)
}

const portsOnVLANs = `if [ $me = 1 ]; then parents="port0 port1"; else parents=switch; fi
for parent in $parents; do ip link add link $parent name $parent.50 up type vlan id 50; done`

const portsInBonds = `[ $me = 2 ] || for n in 0 1; do
	ip link add bond1$n type bond mode active-backup miimon 10; ip link set port$n down
	ip link set port$n master bond1$n; ip link set bond1$n up
done`

func testTakeoversOfStackedDevices(t *testing.T) {
	for name, setup := range map[string]struct{ script, home, backup, far string }{
		"VLANs": {portsOnVLANs, "port0.50", "port1.50", "switch.50"},
		"bonds": {portsInBonds, "bond10", "bond11", "switch"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.removeNicd()
			const stopNetworkd = "[ $me = 2 ] || systemctl stop systemd-networkd.socket systemd-networkd\n"
			p.setUp(stopNetworkd+oneSegment+"\n"+setup.script,
				leaveSegment+"\nfor device in port0.50 port1.50 bond10 bond11; do ip link delete $device; done\n"+
					"systemctl restart systemd-networkd systemd-networkd-wait-online")
			p.joinSegment(setup.home, setup.backup, setup.far)
			p.protectAlone(setup.home, setup.backup)
			p.throughTakeovers(setup.home, func() { p.pingsAfresh(p.B, "10.50.0.1") })
		})
	}
}

func (p *pair) pingsAfresh(from *guest.Guest, address string) {
	p.t.Helper()
	p.on(from, "ip neighbour flush to %s; until busybox ping -c 1 -W 2 %[1]s; do sleep 0.2; done", address)
}

func testMacvlanPodsUnderTheUnit(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.setUp(oneSegment, leaveSegment+"\nrm /run/netns/pod /etc/systemd/system/nicd.service.d/macvlan.conf\n"+
		"systemctl daemon-reload")
	p.joinSegment("port0", "port1", "switch")
	p.protectAlone("port0", "port1")
	p.on(p.A, `ip netns add pod; ip link add link port0 name eth0 netns pod type macvlan
		ip -n pod address add 10.50.0.9/24 dev eth0; ip -n pod link set eth0 up`)
	// The pod keeps only a process of another user than root, and its name becomes a stale file.
	p.must(p.A.StartJob(p.ctx, "nsenter --net=/run/netns/pod setpriv --reuid nobody sleep infinity"))
	defer func() { p.must(p.KillJobs(p.ctx)) }()
	p.on(p.A, "until pgrep -u nobody -x sleep; do sleep 0.2; done; umount /run/netns/pod")
	p.await(p.A, "nicd doctor", "macvlan.conf")
	p.on(p.A, "install -D -t /etc/systemd/system/nicd.service.d /usr/share/nicd/macvlan.conf; systemctl daemon-reload")
	p.protectAlone("port0", "port1")
	p.throughTakeovers("port0", func() { p.pingsAfresh(p.B, "10.50.0.9") })
	p.on(p.A, "nsenter -n -t $(pgrep -u nobody -x sleep) ip link delete eth0; "+
		"ip link add link port0 name child up type ipvlan")
	defer p.on(p.A, "ip link delete child")
	p.await(p.A, "nicd status", "the ipvlan child needs the carrier of port0")
}
