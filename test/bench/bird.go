package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/internal/rtnl"
)

// birdConfig is BFD at 10 ms x 3, with the same minimum RTO as nicd sets.
// Its arguments are the node's loopback address, the peer's, and the peer's ports.
const birdConfig = `router id %[1]s;
protocol device {}
protocol bfd { interface "*" { interval 10 ms; multiplier 3; }; }
protocol kernel { ipv4 { export filter { krt_prefsrc = %[1]s; krt_rto_min = 5; krt_lock_rto_min = true; accept; }; }; }
protocol static { ipv4 { preference 200; }; check link; route %[2]s/32 via %[3]s bfd; }
protocol static { ipv4 { preference 100; }; check link; route %[2]s/32 via %[4]s bfd; }
`

// withBIRD protects two nodes the way BIRD can: traffic must move to addresses on lo.
func withBIRD(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	var ends [2]*lab.Port
	for i, node := range l.Nodes {
		ends[i] = &lab.Port{Node: node, Address: netip.AddrFrom4([4]byte{10, 255, 0, byte(i + 1)})}
	}
	for i, end := range ends {
		if err := startBIRD(l, end, ends[1-i]); err != nil {
			return nil, nil, err
		}
	}
	for i, end := range ends {
		if err := lab.Await(ctx, func() bool { return routesByFirstRail(end.Node, ends[1-i]) }); err != nil {
			return nil, nil, err
		}
	}
	// BFD sessions come up at one packet a second, and the standby's may lag.
	return ends[0], ends[1], lab.Pause(ctx, 2*time.Second)
}

func startBIRD(l *lab.Lab, own, peer *lab.Port) error {
	base := filepath.Join(l.Dir, "bird-"+own.Node.Name)
	config := fmt.Sprintf(birdConfig, own.Address, peer.Address, peer.Node.Ports[0].Address, peer.Node.Ports[1].Address)
	if err := errors.Join(
		os.WriteFile(base+".conf", []byte(config), 0o600),
		own.Node.Do(func() error {
			return netlink.AddrAdd(rtnl.Link(rtnl.Loopback), &netlink.Addr{IPNet: rtnl.IPNet(netip.PrefixFrom(own.Address, 32))})
		}),
	); err != nil {
		return err
	}
	bird := exec.Command("bird", "-f", "-c", base+".conf", "-s", base+".sock")
	bird.Stderr = os.Stderr
	return l.StartUntilClose(own.Node.Namespace, bird)
}

func routesByFirstRail(node *lab.Node, peer *lab.Port) bool {
	var routes []netlink.Route
	err := node.Do(func() (err error) {
		routes, err = netlink.RouteGet(peer.Address.AsSlice())
		return err
	})
	return err == nil && rtnl.Addr(routes[0].Gw) == peer.Node.Ports[0].Address
}
