package propose

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A fake is a device. Its addresses and routes are separated by spaces, and "~" marks a secondary address.
type fake struct {
	name, kind, addresses, routes string
	parent                        string
	gbit                          cluster.Speed
	isDown                        bool
}

func hostOf(fakes ...fake) Host {
	h := Host{Devices: map[int]rtnl.Device{}, Routes: map[int][]netip.Prefix{}, Speeds: map[int]cluster.Speed{}}
	indexes := map[string]int{}
	for i, f := range fakes {
		index := rtnl.Loopback + 1 + i
		indexes[f.name] = index
		device := rtnl.Device{Index: index, Name: f.name, Kind: f.kind, Parent: indexes[f.parent]}
		device.Ethernet = f.kind != "ipoib" && f.kind != "wireguard"
		if !f.isDown {
			device.Flags = unix.IFF_UP
		}
		h.Devices[index] = device
		h.Speeds[index] = f.gbit * cluster.Gbit
		for typed := range strings.FieldsSeq(f.addresses) {
			typed, isSecondary := strings.CutPrefix(typed, "~")
			address := rtnl.Address{Prefix: netip.MustParsePrefix(typed), Index: index, Secondary: isSecondary}
			h.Addresses = append(h.Addresses, address)
		}
		for typed := range strings.FieldsSeq(f.routes) {
			h.Routes[index] = append(h.Routes[index], netip.MustParsePrefix(typed))
		}
	}
	return h
}

func TestProposals(t *testing.T) {
	for name, test := range map[string]struct {
		host Host
		want string
	}{
		"a GPU server with containers": {
			hostOf(
				fake{name: "eno1", addresses: "192.168.0.5/24 2001:db8::5/64", routes: "0.0.0.0/0", gbit: 1},
				fake{name: "eth0", addresses: "10.9.9.9/32 10.0.0.1/24 fe80::1/64", gbit: 100},
				fake{name: "eth1", addresses: "10.1.0.1/24", routes: "169.254.0.0/16 224.0.0.0/4", gbit: 100},
				fake{name: "eth1.7", kind: "vlan", parent: "eth1"},
				fake{name: "mv0", kind: "macvlan", parent: "eth1.7", addresses: "10.7.0.1/24"},
				fake{name: "docker0", kind: "bridge", addresses: "172.17.0.1/16"},
				fake{name: "docker0.5", kind: "vlan", parent: "docker0", addresses: "172.18.0.1/16"},
				fake{name: "flannel.1", kind: "vxlan", addresses: "10.244.0.0/32"},
				fake{name: "cilium_host", kind: "veth", addresses: "10.245.0.9/32"},
				fake{name: "ib0", kind: "ipoib", addresses: "10.8.0.1/24"},
				fake{name: "wg0", kind: "wireguard", addresses: "10.6.0.1/24"}),
			`  { address = "192.168.0.5", device = "eno1", weight = 0 }, # no rail: it has a default route; ` +
				`1Gbit beside 100Gbit, so probably for management
  { address = "10.0.0.1", device = "eth0", rail = "10.0.0.0_24" },
  { address = "10.1.0.1", device = "eth1", rail = "10.1.0.0_24" },
]
# Left out 172.17.0.1 on docker0: a bridge
# Left out 10.244.0.0 on flannel.1: a tunnel or other virtual device (vxlan)
# Left out 10.8.0.1 on ib0: not Ethernet
# Left out 10.6.0.1 on wg0: a tunnel or other virtual device (wireguard)
# Left out 172.18.0.1 on docker0.5: stacked on docker0
# Left out 10.7.0.1 on mv0: stacked on eth1; add it if the cluster's traffic uses it
# Left out 10.245.0.9 on cilium_host: a container's device (veth)
# Left out 2001:db8::5 on eno1: no other port has this IP version, so it would have no backup
`,
		},
		"a slow port is the only backup": {
			hostOf(
				fake{name: "eth0", addresses: "~fd00::9/64 fd00::1/64", gbit: 100},
				fake{name: "eth1", addresses: "fd01::1/64", gbit: 10}),
			`  { address = "fd00::1", device = "eth0", rail = "fd00::_64" },
  { address = "fd01::1", device = "eth1", rail = "fd01::_64" }, # 10Gbit beside 100Gbit, so probably for management
]
`,
		},
		"routers": {
			hostOf(
				fake{name: "bond0", kind: "bond"},
				fake{name: "bond0.2", kind: "vlan", parent: "bond0", addresses: "10.0.3.1/31", routes: "10.0.0.0/16"},
				fake{name: "eth1", addresses: "10.1.3.1/24", routes: "10.1.4.0/24"},
				fake{name: "eth2", addresses: "10.2.3.1/24", isDown: true},
				fake{name: "eth3", addresses: "10.3.3.1/32"}),
			`  { address = "10.0.3.1", device = "bond0.2", rail = "10.0.0.0_16" },
  { address = "10.1.3.1", device = "eth1" }, # no rail: it has routes beyond 10.1.3.0/24
  { address = "10.2.3.1", device = "eth2" }, # no rail: it is down, so its routes are unknown
  { address = "10.3.3.1", device = "eth3" }, # no rail: it has no subnet
]
`,
		},
	} {
		entry, err := test.host.Entry("a")
		if want := "[[node]]\nname = \"a\"\nport = [\n" + test.want; err != nil || entry.String() != want {
			t.Errorf("%s: got %v and\n%swant\n%s", name, err, entry, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		name, want string
		device     fake
	}{
		{"a", "no Ethernet device here has an address", fake{name: "eth0", addresses: "fe80::1/64"}},
		{"a", "10.0.0.1 on br0: a bridge", fake{name: "br0", kind: "bridge", addresses: "10.0.0.1/24"}},
		{"a b", "without spaces", fake{name: "eth0", addresses: "10.0.0.1/24"}},
	} {
		if _, err := hostOf(test.device).Entry(test.name); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
