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
	err = errors.Join(b.enslave(ctx, from, to), b.enslave(ctx, to, from))
	return from, to, errors.Join(err, lab.Pause(ctx, 2*time.Second))
}

func (b bond) enslave(ctx context.Context, own, peer *lab.Port) error {
	options := string(b)
	if b == byARP {
		options += " arp_ip_target " + peer.Address.String()
	}
	return runAll(ctx, own.Node.Namespace,
		"ip link add bond0 type bond mode active-backup primary_reselect always "+options,
		"ip address flush eth0", "ip link set eth0 down", "ip link set eth0 master bond0",
		"ip link set bond0 type bond primary eth0",
		"ip address flush eth1", "ip link set eth1 down", "ip link set eth1 master bond0",
		fmt.Sprintf("ip address add %s/16 dev bond0", own.Address), "ip link set bond0 up")
}

// protectAlone leaves the far host with one plain port.
func (b bond) protectAlone(ctx context.Context, l *lab.Lab) (from, to *lab.Port, err error) {
	from, to = l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	err = errors.Join(l.Nodes[1].Ports[1].Remove(), b.enslave(ctx, from, to))
	return from, to, errors.Join(err, lab.Pause(ctx, 2*time.Second))
}

// towardAHostWithoutNicd ends the name of a trial in which only one end is protected.
const towardAHostWithoutNicd = ", toward a host without nicd"

// measureInside runs in a guest, whose kernel has bonding. The name is a fault's name, followed by a bond's monitor.
// Without a monitor, nicd is measured.
func measureInside(ctx context.Context, name string) error {
	f, spec, protect := cut, lab.Spec{}, protector(withNicd)
	if strings.HasPrefix(name, silent.name) {
		f = silent
	}
	name, isAlone := strings.CutSuffix(name, towardAHostWithoutNicd)
	with := bond(strings.TrimPrefix(name, f.name))
	switch {
	case with != "" && isAlone:
		protect = with.protectAlone
	case with != "":
		protect = with.protect
	case isAlone:
		protect = withTakeovers
	}
	if with != "" || isAlone {
		spec.Topology = lab.Flat
	}
	b := bench{binary: "nicd"}
	values, err := b.try(ctx, spec, f.trial(protect, udpOutageEvery(time.Millisecond)).survey)
	if err != nil {
		return err
	}
	fmt.Println(values[0])
	return nil
}
