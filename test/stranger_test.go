package test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// neighbourEtherType is what ARP and neighbour discovery have on a detour.
const neighbourEtherType = 0x88b5

// A guardedSite has a firewall on b that opens one service on eth0 alone, and another on every device.
type guardedSite struct {
	*site
	guarded, open *hosts.Service
	// lastPort makes each forged datagram a new flow, which the firewall cannot take for an established one.
	lastPort uint16
}

func newGuardedSite(t *testing.T, spec lab.Spec) *guardedSite {
	t.Helper()
	s := newControl(t, spec, hosts.Firewall)
	g := &guardedSite{site: s, guarded: s.services[0], open: s.services[1], lastPort: 10000}
	s.shell(s.b, "nft insert rule inet zones in udp dport %d accept", g.open.To.Port())
	if spec.Topology == lab.Routed { // or the router would stop most forgeries
		s.must(s.Fabric.Sysctl("ipv4/conf/all/rp_filter", "0"))
	}
	return g
}

// A sender puts frames on the way to one of b's ports.
type sender struct {
	tap            *lab.Tap
	fromMAC, toMAC net.HardwareAddr
	// sources and destinations are the addresses to try. The first source is the sender's own, and the first
	// destination is the port's.
	sources, destinations []netip.Addr
	// routers is how many lie on the way.
	routers int
	// isPeer marks the peer's port, which may use any form for the links that have their home there.
	isPeer bool
}

// addStranger cables a third host to the network of b's eth1.
func (g *guardedSite) addStranger() sender {
	g.t.Helper()
	address := map[string]string{
		"rails-IPv4": "10.1.0.9/16", "rails-IPv6": "fd00:1::9/64",
		"flat-IPv4": "10.0.1.9/16", "flat-IPv6": "fd00::1:9/64",
		"routed-IPv4": "10.1.9.2/24", "routed-IPv6": "fd00:1:9::2/64",
	}[fabricName(g.Spec)]
	host, err := g.AddHost("stranger")
	g.must(err)
	port := host.NewPort(1, "eth1", address)
	g.must(port.Install())
	tap, err := g.OpenTap(host.Namespace, "eth1")
	g.must(err)
	stranger := sender{
		tap:          tap,
		fromMAC:      g.macOf(host.Namespace, "eth1"),
		sources:      []netip.Addr{port.Address, g.a.Ports[0].Address},
		destinations: []netip.Addr{g.b.Ports[1].Address},
	}
	if g.Topology == lab.Routed {
		// Across routers, only their source filters keep a stranger from using the address of the peer's backup.
		// And what is sent to b's home goes to eth0, with or without nicd.
		stranger.toMAC = g.macOf(g.Fabric, port.SwitchPort())
		stranger.routers = 1
		return stranger
	}
	stranger.toMAC = g.macOf(g.b.Namespace, "eth1")
	stranger.sources = append(stranger.sources, g.a.Ports[1].Address)
	stranger.destinations = append(stranger.destinations, g.b.Ports[0].Address)
	return stranger
}

// asPeer returns a sender whose frames b cannot tell from those of a's port on a rail.
func (g *guardedSite) asPeer(rail int) sender {
	g.t.Helper()
	from, to := g.a.Ports[rail], g.b.Ports[rail]
	tap, err := g.OpenTap(g.Fabric, to.SwitchPort())
	g.must(err)
	peer := sender{
		tap:          tap,
		fromMAC:      g.macOf(g.a.Namespace, from.Device),
		toMAC:        g.macOf(g.b.Namespace, to.Device),
		sources:      []netip.Addr{from.Address, g.a.Ports[0].Address},
		destinations: []netip.Addr{to.Address, g.b.Ports[0].Address},
		isPeer:       true,
	}
	if g.Topology == lab.Routed {
		peer.fromMAC = g.macOf(g.Fabric, to.SwitchPort())
	}
	return peer
}

// A forgery is a datagram in one of the forms that a detour has on the wire.
type forgery struct {
	form                string
	source, destination netip.Addr
	ttl                 int
}

func (f forgery) String() string {
	return fmt.Sprintf("%s from %s to %s with TTL %d", f.form, f.source, f.destination, f.ttl)
}

func (from sender) forgeries() (all []forgery) {
	ttls := []int{defaultTTL, 255}
	for ttl := 135; ttl <= lastReservedTTL; ttl += 8 { // the mark of IP in IP, and the top of each label's band
		ttls = append(ttls, ttl)
	}
	for _, form := range []string{"UDP", "IP in IP", "ethertype 0x88b5"} {
		for _, source := range from.sources {
			for _, destination := range from.destinations {
				for _, ttl := range ttls {
					all = append(all, forgery{form, source, destination, ttl})
				}
			}
		}
	}
	return all
}

// forge sends a forgery to a service, and returns the token under which the service would record it.
func (g *guardedSite) forge(from sender, f forgery, service *hosts.Service) uint64 {
	g.t.Helper()
	request := service.NewRequest(smallDatagram)
	g.lastPort++
	datagram := func(source, destination netip.Addr, ttl int) []byte {
		to := netip.AddrPortFrom(destination, service.To.Port())
		return hosts.Datagram(netip.AddrPortFrom(source, g.lastPort), to, ttl, request)
	}
	etherType := hosts.EtherType(f.source)
	packet := datagram(f.source, f.destination, f.ttl)
	switch f.form {
	case "IP in IP":
		inner := datagram(g.a.Ports[0].Address, g.b.Ports[0].Address, defaultTTL)
		packet = hosts.IPInIP(f.source, f.destination, f.ttl, inner)
	case "ethertype 0x88b5":
		etherType = neighbourEtherType
	}
	g.must(from.tap.Send(hosts.Frame(from.fromMAC, from.toMAC, etherType, packet)))
	return binary.BigEndian.Uint64(request)
}

// forgeAll sends every forgery to a service, and returns the arrival of each forgery that got through.
func (g *guardedSite) forgeAll(from sender, service *hosts.Service) map[forgery]hosts.Arrival {
	g.t.Helper()
	// An honest datagram to the open service shows that the frames before it have been dealt with.
	honest := func() {
		var tokens []uint64
		g.await("an honest datagram", func() bool {
			f := forgery{"UDP", from.sources[0], from.destinations[0], defaultTTL}
			tokens = append(tokens, g.forge(from, f, g.open))
			arrivals := g.open.Arrivals()
			return slices.ContainsFunc(tokens, func(token uint64) bool { return arrivals[token].Source.IsValid() })
		})
	}
	honest() // so that the router knows its neighbour
	sent := map[uint64]forgery{}
	for _, f := range from.forgeries() {
		sent[g.forge(from, f, service)] = f
	}
	honest()
	g.must(lab.Pause(g.ctx, dropWindow))
	arrived := map[forgery]hosts.Arrival{}
	for token, arrival := range service.Arrivals() {
		if f, ok := sent[token]; ok {
			arrived[f] = arrival
		}
	}
	return arrived
}

// wantNoWayIn checks that no forgery passes the firewall, and that those to the open service arrive as they were sent.
func (g *guardedSite) wantNoWayIn(when string, from sender, device string) {
	g.t.Helper()
	for f, arrival := range g.forgeAll(from, g.guarded) {
		g.t.Errorf("%s, %s, %v passed the firewall %v", g.name(), when, f, arrival)
	}
	for f, arrival := range g.forgeAll(from, g.open) {
		want := hosts.Arrival{Source: f.source, Device: device, TTL: f.ttl - from.routers}
		unchanged := f.form == "UDP" && arrival == want
		if arrival.Device != device || !unchanged && !from.isPeer {
			g.t.Errorf("%s, %s, %v arrived %v", g.name(), when, f, arrival)
		}
	}
}

// wantWayIn shows that the forgeries are good enough to pass, if they come from the right port.
func (g *guardedSite) wantWayIn(from sender) {
	g.t.Helper()
	g.await("a forgery from the peer's port pass the firewall", func() bool {
		return len(g.forgeAll(from, g.guarded)) > 0
	})
}

// unusedAddress is in the subnet of the homes of a switched fabric.
func (g *guardedSite) unusedAddress(last byte) netip.Addr {
	address := g.b.Ports[0].Address.AsSlice()
	address[len(address)-1] = last
	unused, _ := netip.AddrFromSlice(address)
	return unused
}

// captureNeighbourRequest returns the frame in which a's request for an address takes the detour.
func (g *guardedSite) captureNeighbourRequest(address netip.Addr) []byte {
	g.t.Helper()
	tap, err := g.OpenTap(g.Fabric, g.b.Ports[1].SwitchPort())
	g.must(err)
	var conn net.Conn
	g.must(g.a.Do(func() (err error) {
		conn, err = net.Dial("udp", netip.AddrPortFrom(address, 9).String())
		return err
	}))
	defer conn.Close()
	var request []byte
	g.await("a neighbour request on the detour", func() bool {
		_, _ = conn.Write([]byte("anyone there?")) // nobody is
		for _, frame := range tap.Frames() {
			if etherTypeOf(frame) == neighbourEtherType && bytes.Contains(frame.Start, address.AsSlice()) {
				request = frame.Start
			}
		}
		return request != nil
	})
	return request
}

func etherTypeOf(frame lab.Frame) uint16 { return binary.BigEndian.Uint16(frame.Start[12:]) }

// wantReplayIgnored sends a captured request twice, for different addresses: as the stranger, and then as the peer.
// Only the peer's may appear on b's eth0.
func (g *guardedSite) wantReplayIgnored(when string, stranger sender, request []byte, asked netip.Addr) {
	g.t.Helper()
	home, err := g.OpenTap(g.b.Namespace, "eth0")
	g.must(err)
	strangers, peers := g.unusedAddress(78).AsSlice(), g.unusedAddress(79).AsSlice()
	replay := bytes.ReplaceAll(request, asked.AsSlice(), strangers)
	copy(replay[6:], stranger.fromMAC)
	g.must(stranger.tap.Send(replay))
	peer := g.asPeer(1)
	var seen []byte
	g.await("the peer's neighbour request on b's eth0", func() bool {
		g.must(peer.tap.Send(bytes.ReplaceAll(request, asked.AsSlice(), peers)))
		for _, frame := range home.Frames() {
			if etherTypeOf(frame) != neighbourEtherType { // which a flat fabric may flood to eth0
				seen = append(seen, frame.Start...)
			}
		}
		return bytes.Contains(seen, peers)
	})
	if bytes.Contains(seen, strangers) {
		g.t.Errorf("%s, the stranger's neighbour request reached eth0", when)
	}
}

func TestAStrangerOnTheBackupsNetworkGainsNothing(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, flat4, flat6, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		g := newGuardedSite(t, spec)
		stranger := g.addStranger()
		g.wantNoWayIn("healthy", stranger, "eth1")
		g.wantNoWayIn("healthy, from the peer's port", g.asPeer(1), "eth1")

		g.must(g.Protect(g.ctx))
		g.awaitProtectedHome()
		g.wantNoWayIn("healthy", stranger, "eth1")

		g.detour(silentFault)
		g.probe("during a silent fault", g.guarded, smallDatagram)
		g.wantWayIn(g.asPeer(1))
		g.wantNoWayIn("during a silent fault", stranger, "eth1")
		if spec.Topology != lab.Routed {
			asked := g.unusedAddress(77)
			g.wantReplayIgnored("during a silent fault", stranger, g.captureNeighbourRequest(asked), asked)
		}
	})
}

func TestAPortOfWeightZeroHandsNothingOver(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, flat4, routed6}, func(t *testing.T, spec lab.Spec) {
		spec.Rails = 3
		spec.PortKeys = map[int]string{2: "weight = 0"}
		g := newGuardedSite(t, spec)
		peer := g.asPeer(2)
		g.wantNoWayIn("healthy", peer, "eth2")
		g.must(g.Protect(g.ctx))
		g.awaitProtectedHome()
		g.wantNoWayIn("healthy", peer, "eth2")
		g.detour(silentFault)
		g.wantWayIn(g.asPeer(1))
		g.wantNoWayIn("during a silent fault", peer, "eth2")
	})
}
