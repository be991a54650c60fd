package routes

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// DefaultGateways returns the gateways of the host's default routes, in any table, by the ifindex of their device.
func (w *Writer) DefaultGateways() (map[int][]netip.Addr, error) {
	isDefault := func(r listedRoute) bool { return !r.destination.IsValid() && !IsOwnProtocol(int(r.protocol)) }
	defaults, _, err := w.socket.listRoutes(unix.RtMsg{Type: unix.RTN_UNICAST}, isDefault)
	gateways := map[int][]netip.Addr{}
	for _, r := range defaults {
		for _, hop := range r.nextHops {
			if hop.gateway.IsValid() {
				gateways[hop.ifindex] = append(gateways[hop.ifindex], hop.gateway)
			}
		}
	}
	return gateways, err
}
