package bpf

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/nicd/nicd/internal/cluster"
)

// A Gateway is a router on a local port.
type Gateway struct {
	Port    int
	Address netip.Addr
}

func (d *Datapath) gatewayKey(gateway Gateway) nicdGatewayKey {
	return nicdGatewayKey{Address: toAddress(gateway.Address), Port: d.slots.ports[gateway.Port]}
}

// SetGateways names the gateways that the egress program is to keep resolved while their port has links on a backup.
// The MAC address given for a gateway is used only if the programs have not learnt one.
func (d *Datapath) SetGateways(gateways map[Gateway]MAC) error {
	table := d.byName[nicdMapNicdGateways1]
	present, err := readTable[nicdGatewayKey, nicdGateway](table)
	if err != nil {
		return err
	}
	wanted := map[nicdGatewayKey]nicdGateway{}
	for gateway, mac := range gateways {
		key := d.gatewayKey(gateway)
		entry := present[key]
		entry.Mac = cmp.Or(entry.Mac, toWord(mac))
		wanted[key] = entry
	}
	return syncTable(table, wanted, nil)
}

// Gateways returns what SetGateways was last given, by this process or an earlier one. Each gateway has the number of
// requests that the egress program has answered in the gateway's place since the gateway was last heard.
func (d *Datapath) Gateways() (map[Gateway]int, error) {
	present, err := readTable[nicdGatewayKey, nicdGateway](d.byName[nicdMapNicdGateways1])
	gateways := map[Gateway]int{}
	for key, entry := range present {
		if port := slices.Index(d.slots.ports, key.Port); port != NoPort {
			gateways[Gateway{port, key.Address.addr()}] = int(entry.LocalAnswers)
		}
	}
	return gateways, err
}

// GatewayMAC returns what the egress program answers for a gateway: the gateway's latest address, or a placeholder.
func (d *Datapath) GatewayMAC(gateway Gateway) MAC {
	var entry nicdGateway
	if d.byName[nicdMapNicdGateways1].Lookup(d.gatewayKey(gateway), &entry) != nil || entry.Mac == 0 {
		return d.PortPlaceholder(gateway.Port)
	}
	return toMAC(entry.Mac)
}

// PeerMAC returns what the egress program answers for the far port of a switched path: the port's latest address, or
// a placeholder.
func (d *Datapath) PeerMAC(id cluster.PathID) MAC {
	path := d.path(id)
	if word := cmp.Or(atomic.LoadUint64(&path.AnnouncedMac), atomic.LoadUint64(&path.Mac)); word != 0 {
		return toMAC(word)
	}
	return placeholder(path.Link)
}

// AvoidsARP reports whether nicd's own packets on a path must go to their port's placeholder gateway. That is so if the
// port's reverse-path filter drops what comes from the peer: an ARP request would draw the peer's traffic to the port.
func (d *Datapath) AvoidsARP(id cluster.PathID) bool {
	path := d.path(id)
	link := &d.links[path.Link]
	isFiltered := atomic.LoadUint32(&d.ports[path.Port].FiltersByRoute) != 0
	return isFiltered && atomic.LoadUint32(&link.RoutedBy) != none && atomic.LoadUint32(&link.Rerouted) == 0
}

// ConfirmedMAC returns the address from which a switched path's probes are answered. Detours are accepted from that
// address only, and so not at all while it is zero.
func (d *Datapath) ConfirmedMAC(id cluster.PathID) MAC {
	mac, told := atomic.LoadUint64(&d.path(id).Mac), atomic.LoadUint64(&d.path(id).ToldMac)
	if told != 0 && told != mac {
		return MAC{}
	}
	return toMAC(mac)
}

// TrustMAC gives a path's next hop a MAC address that no probe has confirmed yet. It must be called before Attach.
func (d *Datapath) TrustMAC(id cluster.PathID, mac MAC) error {
	path := d.path(id)
	path.Mac = toWord(mac)
	if d.Routed(id) {
		return nil
	}
	path.AnnouncedMac = path.Mac
	table := d.byName[nicdMapNicdMacs1]
	return errors.Join(
		table.Put(nicdMacKey{Mac: path.Mac, Port: uint64(path.Port)}, d.slots.paths[id]),
		table.Put(nicdMacKey{Mac: path.Mac, Port: uint64(path.Port), Peer: path.Peer}, d.slots.paths[id]),
	)
}
