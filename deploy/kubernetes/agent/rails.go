package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/nicd/nicd/internal/cli/propose"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A rail is an entry of rails.toml. Every device with an address in the subnet is a port.
type rail struct {
	// Name may be empty, and nicd then finds the paths by probing.
	Name   string       `toml:"name"`
	Subnet netip.Prefix `toml:"subnet"`
	Weight *int         `toml:"weight"`
}

type rails []rail

func parseRails(content []byte) (rails, error) {
	var file struct {
		Rails rails `toml:"rail"`
	}
	err := toml.NewDecoder(bytes.NewReader(content)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return nil, fmt.Errorf("line %d: %s: unknown key", line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if invalid, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := invalid.Position()
		return nil, fmt.Errorf("line %d: %w", line, err)
	} else if err != nil {
		return nil, err
	}
	const most = 256
	if len(file.Rails) == 0 || len(file.Rails) > most {
		return nil, fmt.Errorf("want between 1 and %d [[rail]] entries, found %d", most, len(file.Rails))
	}
	for i, r := range file.Rails {
		if !r.Subnet.IsValid() {
			return nil, fmt.Errorf(`rail %d: subnet: missing; write one such as "10.0.0.0/16"`, i+1)
		}
		overlaps := func(other rail) bool { return other.Subnet.Overlaps(r.Subnet) }
		if at := slices.IndexFunc(file.Rails[:i], overlaps); at >= 0 {
			return nil, fmt.Errorf("rail %d: subnet: %v overlaps that of rail %d", i+1, r.Subnet, at+1)
		}
	}
	return file.Rails, nil
}

func (rs rails) find(address netip.Addr) (rail, bool) {
	at := slices.IndexFunc(rs, func(r rail) bool { return r.Subnet.Contains(address) })
	if at < 0 {
		return rail{}, false
	}
	return rs[at], true
}

// portsOf returns a host's ports, given those that it had before.
//
// A port keeps its address while its device has that address, whatever others are added. A port whose address or device
// is gone stays, because that is the fault that nicd is there for.
func (rs rails) portsOf(host propose.Host, before []port) ([]port, error) {
	host.Addresses = slices.DeleteFunc(slices.Clone(host.Addresses), func(a rtnl.Address) bool {
		_, isOnRail := rs.find(a.Prefix.Addr())
		return !isOnRail
	})
	entry, whyNone := host.Entry("node")
	var ports []port
	for _, found := range entry.Ports {
		ports = append(ports, port{Address: netip.MustParseAddr(found.Address), Device: found.Device})
	}
	for _, old := range before {
		if _, isOnRail := rs.find(old.Address); isOnRail {
			ports = withOldPort(ports, old, host)
		}
	}
	if ports == nil {
		return nil, fmt.Errorf("this node has no port in the subnets of rails.toml: %w", whyNone)
	}
	for i := range ports {
		r, _ := rs.find(ports[i].Address)
		ports[i].Rail = r.Name
		ports[i].Weight = r.Weight
	}
	slices.SortFunc(ports, func(a, b port) int { return a.Address.Compare(b.Address) })
	return ports, nil
}

func withOldPort(ports []port, old port, host propose.Host) []port {
	if slices.ContainsFunc(ports, func(p port) bool { return p.Address == old.Address }) {
		return ports
	}
	successor := slices.IndexFunc(ports, func(p port) bool {
		return p.Device == old.Device && p.Address.Is4() == old.Address.Is4()
	})
	if successor < 0 {
		return append(ports, old)
	}
	if slices.ContainsFunc(host.Addresses, func(a rtnl.Address) bool {
		return a.Prefix.Addr() == old.Address && host.Devices[a.Index].Name == old.Device
	}) {
		ports[successor] = old
	}
	return ports
}
