package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/lab"
)

// birdConfig takes the node's loopback address, the peer's loopback address, the peer's two ports, BFD's interval and
// any further route attributes.
const birdConfig = `router id %[1]s;
protocol device {}
protocol bfd { interface "*" { interval %[5]d ms; idle tx interval 100 ms; multiplier 3; }; }
protocol kernel { ipv4 { export filter { krt_prefsrc = %[1]s; %[6]s accept; }; }; }
protocol static { ipv4 { preference 200; }; check link; route %[2]s/32 via %[3]s bfd; }
protocol static { ipv4 { preference 100; }; check link; route %[2]s/32 via %[4]s bfd; }
`

// A bird is BIRD with BFD, at real-time priority. With shortRTO it sets the same minimum RTO as nicd.
type bird struct {
	interval time.Duration
	shortRTO bool
}

func (b bird) String() string {
	suffix := map[bool]string{true: ", 5 ms RTO"}[b.shortRTO]
	return fmt.Sprintf("BIRD, BFD %d ms x 3%s", b.interval.Milliseconds(), suffix)
}

// protect starts BIRD, and returns addresses on lo. BIRD cannot protect traffic between the ports' own addresses.
func (b bird) protect(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	var ends [2]*lab.Port
	for i, node := range l.Nodes {
		ends[i] = &lab.Port{Node: node, Address: netip.AddrFrom4([4]byte{10, 255, 0, byte(i + 1)})}
	}
	for i, end := range ends {
		if err := b.start(l, end, ends[1-i]); err != nil {
			return nil, nil, err
		}
	}
	for i, end := range ends {
		if err := lab.Await(ctx, func() bool { return routesByFirstRail(end.Node, ends[1-i]) }); err != nil {
			return nil, nil, err
		}
	}
	// The standby's session may lag.
	return ends[0], ends[1], lab.Pause(ctx, 500*time.Millisecond)
}

func (b bird) start(l *lab.Lab, own, peer *lab.Port) error {
	base := filepath.Join(l.Dir, "bird-"+own.Node.Name)
	config := fmt.Sprintf(birdConfig, own.Address, peer.Address, peer.Node.Ports[0].Address, peer.Node.Ports[1].Address,
		b.interval.Milliseconds(), map[bool]string{true: "krt_rto_min = 5; krt_lock_rto_min = true;"}[b.shortRTO])
	if err := errors.Join(
		os.WriteFile(base+".conf", []byte(config), 0o600),
		own.Node.Do(func() error {
			address := &netlink.Addr{IPNet: rtnl.IPNet(netip.PrefixFrom(own.Address, 32))}
			return netlink.AddrAdd(rtnl.Link(rtnl.Loopback), address)
		}),
	); err != nil {
		return err
	}
	command := exec.Command("chrt", "--rr", "1", "bird", "-f", "-c", base+".conf", "-s", base+".sock")
	command.Stderr = os.Stderr
	return l.StartUntilClose(own.Node.Namespace, command)
}

func routesByFirstRail(node *lab.Node, peer *lab.Port) bool {
	var routes []netlink.Route
	err := node.Do(func() (err error) {
		routes, err = netlink.RouteGet(peer.Address.AsSlice())
		return err
	})
	return err == nil && rtnl.Addr(routes[0].Gw) == peer.Node.Ports[0].Address
}

// movesWithin counts the changes of both nodes' routes to each other.
func (b bird) movesWithin(period time.Duration) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		if _, _, err := b.protect(ctx, l); err != nil {
			return 0, err
		}
		var changes lab.Buffer
		for _, node := range l.Nodes {
			monitor := exec.Command("ip", "-4", "monitor", "route")
			monitor.Stdout = &changes
			if err := l.StartUntilClose(node.Namespace, monitor); err != nil {
				return 0, err
			}
		}
		err := lab.Pause(ctx, period)
		// BIRD may delete a route before it adds the next.
		return float64(strings.Count(changes.String(), "proto bird") - strings.Count(changes.String(), "Deleted")), err
	}
}
