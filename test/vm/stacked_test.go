//go:build vm

package vm

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

const addVLANs = `for vlan in 10 20; do
	ip link add link port0 name port0.$vlan up type vlan id $vlan
	ip address add 10.$vlan.0.$me/24 dev port0.$vlan
	ip address add fd00:${vlan}0::$me/64 dev port0.$vlan nodad
done`

const removeVLANs = "systemctl stop nicd; nicd cleanup --force; ip link delete port0.10; ip link delete port0.20"

func vlanAddresses(g *guest.Guest, vlan int) []string {
	return []string{fmt.Sprintf("10.%d.0.%d", vlan, g.Number), fmt.Sprintf("fd00:%d0::%d", vlan, g.Number)}
}

// VLAN 10 is a port beside its parent. VLAN 20 is not nicd's, although its frames have the parent's MAC addresses.
func testVLANs(t *testing.T) {
	p := newPair(t)
	p.removeNicd()
	p.setUp(addVLANs, removeVLANs)
	listed := append(p.homes(), vlanAddresses(p.B, 10)...)
	unlisted := vlanAddresses(p.B, 20)
	all := slices.Concat(listed, unlisted)
	p.listen("7", all...)
	p.diesWithoutNicd(all...)()

	p.must(p.Protect(p.ctx, p.ConfigOf(settings, func(g *guest.Guest) []guest.Port {
		ports := g.Ports(2)
		for _, address := range vlanAddresses(g, 10) {
			vlan := guest.Port{Address: address, Device: "port0.10", Rail: "v10", Keys: `, backup = ["port1"]`}
			ports = append(ports, vlan)
		}
		return ports
	})))
	p.want(p.on(p.A, "! nicd drain a/port0"), "--force goes on regardless")
	p.losesNothing(func() { p.on(p.A, "nicd drain a/port0 --force") }, all...)
	if moved := p.markersOn(1, func() { p.losesNothing(idle, unlisted...) }); moved > 0 {
		t.Errorf("the drain moved the VLAN that is not listed: %d of its packets were seen on rail 1", moved)
	}
	p.losesNothing(func() { p.on(p.A, "nicd undrain a/port0") }, all...)

	for _, set := range []func(present bool) error{
		func(present bool) error { return p.B.SetSilent(p.ctx, 0, present) },
		func(present bool) error { return p.A.SetCable(p.ctx, 0, !present) },
	} {
		p.lostDuring(func() {
			p.must(set(true))
			p.awaitOnBackup(4)
		}, listed...)
		p.losesNothing(func() { p.must(set(false), p.AwaitHome(p.ctx)) }, listed...)
	}
}
