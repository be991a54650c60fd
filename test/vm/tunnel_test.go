//go:build vm

package vm

import (
	"fmt"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

// addWireGuard defines "wireguard DEVICE PORT ENDPOINT ALLOWED". Each guest's key is made of its number.
const addWireGuard = `key() { printf "%032d" $(($1 * 1111)) | base64; }
wireguard() {
	ip link add $1 up type wireguard
	key $me >/run/wireguard.key
	wg set $1 private-key /run/wireguard.key listen-port $2 fwmark 51820 \
		peer $(key $peer | wg pubkey) endpoint $3:$2 allowed-ips $4
}
umask 077
`

const removeWireGuard = "ip link delete wg4; ip link delete wg6\n"

// staysEncrypted fails if the marker can be read on either of nicd's rails during some work.
func (p *pair) staysEncrypted(work func()) {
	p.t.Helper()
	var onBackup int
	onHome := p.markersOn(0, func() { onBackup = p.markersOn(1, work) })
	if onHome+onBackup > 0 {
		p.t.Fatalf("packets left outside the tunnel: %d seen on rail 0, and %d on rail 1", onHome, onBackup)
	}
}

// throughFaults runs traffic to b's homes through a drain and each kind of fault, and back.
func (p *pair) throughFaults() {
	p.t.Helper()
	p.losesNothing(func() {
		p.on(p.A, "nicd drain a/port0")
		p.on(p.A, "nicd undrain a/port0")
	})
	faults := []func(present bool){
		func(present bool) { p.must(p.B.SetSilent(p.ctx, 0, present)) },
		func(present bool) {
			p.on(p.A, "ip link set port0 %s", map[bool]string{true: "down", false: "up"}[present])
		},
	}
	for _, set := range faults {
		p.lostDuring(func() {
			set(true)
			p.awaitOnBackup(2)
		})
		p.lostDuring(func() {
			set(false)
			p.must(p.AwaitHome(p.ctx))
		})
	}
}

func TestTunnelsAndVLANs(t *testing.T) {
	t.Run("WireGuard by a mark rule", testWireGuardByAMarkRule)
	if *long {
		t.Run("WireGuard by a host route", testWireGuardByAHostRoute)
		t.Run("IP in IP", testIPIPTunnels)
		t.Run("VLANs", testVLANs)
	}
}

// The tunnels run on the third rail, which nicd does not know.
func testWireGuardByAHostRoute(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.listen("7", p.homes()...)
	if p.markersOn(0, func() { p.losesNothing(idle) }) == 0 {
		t.Fatal("the capture misses packets that are in no tunnel")
	}
	p.setUp(addWireGuard+`wireguard wg4 51824 10.2.0.$peer 10.0.0.$peer
		wireguard wg6 51826 [fd00:12::$peer] fd00:10::$peer
		ip route add 10.0.0.$peer/32 dev wg4 src 10.0.0.$me
		ip route add fd00:10::$peer/128 dev wg6 src fd00:10::$me`, removeWireGuard)
	p.staysEncrypted(func() {
		p.losesNothing(func() { p.must(p.B.SetSilent(p.ctx, 0, true)) })
		p.must(p.B.SetSilent(p.ctx, 0, false))
	})

	p.staysEncrypted(func() {
		p.losesNothing(func() { p.must(p.Protect(p.ctx, p.Config(settings, 2))) })
		p.throughFaults()
	})
}

// The tunnels' endpoints are the homes that they carry, as wg-quick's rule allows. So the tunnels must fail over.
func testWireGuardByAMarkRule(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.listen("7", p.homes()...)
	p.setUp(addWireGuard+`wireguard wg4 51824 10.0.0.$peer 10.0.0.$peer
		wireguard wg6 51826 [fd00:10::$peer] fd00:10::$peer
		ip route add 10.0.0.$peer dev wg4 src 10.0.0.$me table 51820
		ip route add fd00:10::$peer dev wg6 src fd00:10::$me table 51820
		for version in -4 -6; do ip $version rule add priority 99 not fwmark 51820 table 51820; done`,
		removeWireGuard+"ip -4 rule delete priority 99; ip -6 rule delete priority 99")
	p.staysEncrypted(p.diesWithoutNicd(p.homes()...))

	p.staysEncrypted(func() {
		p.lostDuring(func() { p.must(p.Protect(p.ctx, p.Config(settings, 2))) })
		p.throughFaults()
	})
}

// diesWithoutNicd returns a control: traffic to some addresses flows, and stops when the first rail does.
func (p *pair) diesWithoutNicd(addresses ...string) func() {
	return func() {
		p.t.Helper()
		p.losesNothing(idle, addresses...)
		p.must(p.B.SetSilent(p.ctx, 0, true))
		p.wantCalls("silent", "7", addresses...)
		p.must(p.B.SetSilent(p.ctx, 0, false))
	}
}

// addRoutedPorts gives the first two ports addresses that are reached by way of a gateway, which is the peer itself.
// Across gateways nicd has a use of its own for IP in IP, and must tell its packets from a tunnel's.
const addRoutedPorts = `for rail in 0 1; do
	ip address add 172.2$rail.$me.1/24 dev port$rail
	ip address add fd00:2$rail:$me::1/64 dev port$rail nodad
	ip route add 172.2$rail.$peer.0/24 via 10.$rail.0.$peer src 172.2$rail.$me.1
	ip route add fd00:2$rail:$peer::/64 via fd00:1$rail::$peer src fd00:2$rail:$me::1
done`

const removeRoutedPorts = `systemctl stop nicd; nicd cleanup --force
for rail in 0 1; do
	ip route delete fd00:2$rail:$peer::/64
	ip address delete 172.2$rail.$me.1/24 dev port$rail
	ip address delete fd00:2$rail:$me::1/64 dev port$rail
done`

func routedPorts(g *guest.Guest) []guest.Port {
	ports := g.Ports(2)
	for rail := range 2 {
		ports[2*rail].Address = fmt.Sprintf("172.2%d.%d.1", rail, g.Number)
		ports[2*rail+1].Address = fmt.Sprintf("fd00:2%d:%d::1", rail, g.Number)
	}
	return ports
}

// The tunnels "over" join the homes, and carry addresses of their own.
// The tunnels "beside" join the backups, and carry the homes' addresses. pulse gets in by a tunnel or not at all.
const addIPIP = `tunnels() {
	ip link add ${1}4 up type ipip local 172.2$2.$me.1 remote 172.2$2.$peer.1 dev port$2
	ip link add ${1}6 up type ip6tnl mode ip6ip6 local fd00:2$2:$me::1 remote fd00:2$2:$peer::1 \
		dev port$2 encaplimit none
}
tunnels over 0
ip address add 192.168.0.$me/24 dev over4
ip address add fd00:99::$me/64 dev over6 nodad
tunnels beside 1
nft 'table inet guard { chain input { type filter hook input priority 0
	iifname { over4, over6, beside4, beside6 } accept
	meta l4proto { tcp, udp } th dport 7 drop
	meta l4proto { tcp, udp } th sport 7 drop
}; }'`

const removeIPIP = `nft delete table inet guard
for tunnel in over4 over6 beside4 beside6; do ip link delete $tunnel; done`

const routeHomesBeside = `ip route add 172.20.$peer.1/32 dev beside4 src 172.20.$me.1
ip route add fd00:20:$peer::1/128 dev beside6 src fd00:20:$me::1`

func testIPIPTunnels(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.setUp(addRoutedPorts, removeRoutedPorts)
	p.setUp(addIPIP, removeIPIP)
	inner := []string{"192.168.0.2", "fd00:99::2"}
	homes := []string{routedPorts(p.B)[0].Address, routedPorts(p.B)[1].Address}
	p.listen("7", append(inner, homes...)...)
	drainAndBreak := func(addresses []string) (lost int) {
		t.Helper()
		p.losesNothing(func() { p.want(p.on(p.A, "nicd drain a/port0"), "moved 2 links") }, addresses...)
		p.on(p.A, "nicd undrain a/port0")
		lost = p.lostDuring(func() {
			p.must(p.B.SetSilent(p.ctx, 0, true))
			p.awaitOnBackup(2)
		}, addresses...)
		p.losesNothing(func() { p.must(p.B.SetSilent(p.ctx, 0, false), p.AwaitHome(p.ctx)) }, addresses...)
		return lost
	}

	p.diesWithoutNicd(inner...)()
	p.wantCalls("silent", "7", homes...)
	p.must(p.Protect(p.ctx, p.ConfigOf(settings, routedPorts)))
	drainAndBreak(inner)

	p.removeNicd()
	p.setUp(routeHomesBeside, "")
	// The kernel drops what a device sends at the instant when it gets a clsact qdisc, so nicd is not left to add one.
	p.setUp("tc qdisc add dev port1 clsact", "systemctl stop nicd; tc qdisc delete dev port1 clsact")
	p.losesNothing(idle, homes...)
	p.losesNothing(func() { p.must(p.Protect(p.ctx, p.ConfigOf(settings, routedPorts))) }, homes...)
	if lost := drainAndBreak(homes); lost > 0 {
		t.Errorf("a fault of the home cost the tunnel between the backups %d datagrams", lost)
	}
}
