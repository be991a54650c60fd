package config

import (
	"net/netip"
	"slices"
	"strings"
)

// maxWatch is low because each port probes every host.
const maxWatch = 8

// Outside is the protection of the traffic with hosts that run no nicd.
type Outside struct {
	Protect bool
	// Watch is empty if the ports' gateways are to be probed.
	Watch []netip.Addr
}

type fileOutside struct {
	Protect bool     `toml:"protect"`
	Watch   []string `toml:"watch"`
}

func (c *checker) outside(typed fileOutside) Outside {
	const key = "outside.watch"
	outside := Outside{Protect: typed.Protect}
	if len(typed.Watch) > maxWatch {
		c.failf(key, "want at most %d hosts, found %d", maxWatch, len(typed.Watch))
		return outside
	}
	for _, host := range typed.Watch {
		address, err := netip.ParseAddr(strings.TrimSpace(host))
		address = address.Unmap().WithZone("")
		if err != nil || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() {
			c.failf(key, `%.60q is not a host's IP address, such as "10.0.0.254"`, host)
		}
		if !slices.Contains(outside.Watch, address) {
			outside.Watch = append(outside.Watch, address)
		}
	}
	return outside
}
