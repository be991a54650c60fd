package api

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/support/text"
)

// backgroundRate is more than a login, NTP, DNS and monitoring send together, in bytes a second.
const backgroundRate = 50_000

// Uncovered is the traffic on a port that belongs to no link, so that nicd could not move it.
type Uncovered struct {
	BytesPerSecond uint64 `json:"bytes_per_second"`
	// With lists the remote addresses that have most of the traffic, the busiest first.
	With []AddressRate `json:"with"`
}

// An AddressRate is the traffic with one address, both ways together.
type AddressRate struct {
	Address        netip.Addr `json:"address"`
	BytesPerSecond uint64     `json:"bytes_per_second"`
}

// UncoveredOf sums up the rates by address.
func UncoveredOf(rates map[netip.Addr]uint64) Uncovered {
	const listed = 8
	u := Uncovered{With: []AddressRate{}}
	for address, rate := range rates {
		u.BytesPerSecond += rate
		u.With = append(u.With, AddressRate{address, rate})
	}
	slices.SortFunc(u.With, func(a, b AddressRate) int {
		return cmp.Or(cmp.Compare(b.BytesPerSecond, a.BytesPerSecond), a.Address.Compare(b.Address))
	})
	u.With = u.With[:min(len(u.With), listed)]
	return u
}

// Matters reports whether the traffic exceeds backgroundRate.
func (u Uncovered) Matters() bool { return u.BytesPerSecond > backgroundRate }

// String gives words such as "4.1 MB/s that nicd cannot move, with 10.0.0.9".
func (u Uncovered) String() string {
	var addresses []string
	for _, with := range u.With {
		if len(addresses) == 0 || 100*with.BytesPerSecond >= u.BytesPerSecond {
			addresses = append(addresses, with.Address.String())
		}
	}
	return fmt.Sprintf("%.2f MB/s that nicd cannot move, with %s", float64(u.BytesPerSecond)/1e6, text.List(addresses))
}

// UncoveredPorts describes each device that has uncovered traffic which matters.
func (s Status) UncoveredPorts() (lines []string) {
	for _, port := range s.Ports {
		line := fmt.Sprintf("%s carries %v", port.Device, port.Uncovered)
		if port.Uncovered.Matters() && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}
