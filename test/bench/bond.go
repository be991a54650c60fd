package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// A bond is the monitor of an active-backup bond.
type bond string

const (
	byCarrier bond = "miimon 1"
	byARP     bond = "arp_interval 10"
)

// protect needs both of a node's ports on one switch.
func (b bond) protect(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	from, to = l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	for own, peer := range map[*lab.Port]*lab.Port{from: to, to: from} {
		options := string(b)
		if b == byARP {
			options += " arp_ip_target " + peer.Address.String()
		}
		err = errors.Join(err, runAll(ctx, own.Node.Namespace,
			"ip link add bond0 type bond mode active-backup primary_reselect always "+options,
			"ip address flush eth0", "ip link set eth0 down", "ip link set eth0 master bond0",
			"ip link set bond0 type bond primary eth0",
			"ip address flush eth1", "ip link set eth1 down", "ip link set eth1 master bond0",
			fmt.Sprintf("ip address add %s/16 dev bond0", own.Address), "ip link set bond0 up"))
	}
	return from, to, errors.Join(err, lab.Pause(ctx, 2*time.Second))
}

// measureInside runs in a guest, whose kernel has bonding. The name is a fault's name, followed by a bond's monitor.
// Without a monitor, nicd is measured.
func measureInside(ctx context.Context, name string) error {
	f, spec, protect := cut, lab.Spec{}, protector(withNicd)
	if strings.HasPrefix(name, silent.name) {
		f = silent
	}
	if with := bond(strings.TrimPrefix(name, f.name)); with != "" {
		spec.Topology = lab.Flat
		protect = with.protect
	}
	b := bench{binary: "nicd"}
	values, err := b.try(ctx, spec, f.trial(protect, udpOutageEvery(time.Millisecond)).survey)
	if err != nil {
		return err
	}
	fmt.Println(values[0])
	return nil
}
