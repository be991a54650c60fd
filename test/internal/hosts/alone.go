package hosts

import (
	"context"
	"errors"
	"fmt"

	"github.com/nicd/nicd/internal/lab"
)

// StandAlone makes the first node of a flat lab a cluster by itself, which protects its traffic with hosts without
// nicd. The second node keeps only its eth0, and is the first one's gateway. StandAlone starts no daemon.
func StandAlone(ctx context.Context, l *lab.Lab) (home, gateway *lab.Port, err error) {
	home, gateway = l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	for _, spare := range gateway.Node.Ports[1:] {
		err = errors.Join(err, spare.Remove())
	}
	// With Linux's default, chance would decide which port's MAC address the gateway has for the home's address.
	err = errors.Join(err, home.Node.Sysctl("ipv4/conf/all/arp_ignore", "1"))
	_, routeErr := home.Node.Shell(ctx, fmt.Sprintf("ip route add default via %s dev eth0", gateway.Address))
	config := "key_file = \"key\"\n" + l.Settings + "[outside]\nprotect = true\n" + l.Entry(home.Node)
	return home, gateway, errors.Join(err, routeErr, l.WriteConfig(config))
}

// AddPod makes a host whose eth0 is a macvlan of some mode on a port, with an address in the port's subnet.
func AddPod(ctx context.Context, l *lab.Lab, parent *lab.Port, address, mode string) (*lab.Port, error) {
	pod, err := l.AddHost("pod")
	if err != nil {
		return nil, err
	}
	// Linux 6.1 would refuse a name that the parent's namespace has too.
	const create = "ip link add link %s name new netns %s type macvlan mode %s; " +
		"nsenter --net=%[2]s ip link set new name eth0"
	if _, err := parent.Node.Shell(ctx, fmt.Sprintf(create, parent.Device, pod.Path(), mode)); err != nil {
		return nil, err
	}
	port := pod.NewPort(parent.Rail, "eth0", address)
	return port, port.SetUp()
}
