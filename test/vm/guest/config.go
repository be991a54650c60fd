package guest

import (
	"fmt"
	"strings"
)

// A Port is a port's entry in a configuration. Keys holds any further keys, each after a comma.
type Port struct{ Address, Device, Rail, Keys string }

// Ports lists the guest's first rails with both IP versions. The IPv4 ports on rail 0 are the ranks 0 and 1.
func (g *Guest) Ports(rails int) []Port {
	var ports []Port
	for rail := range rails {
		for _, address := range []string{g.Address(rail), g.Address6(rail)} {
			ports = append(ports, Port{Address: address, Device: fmt.Sprint("port", rail), Rail: fmt.Sprint("r", rail)})
		}
	}
	ports[0].Keys = fmt.Sprint(", rank = ", g.Number-1)
	return ports
}

// Config returns a configuration with some settings, and the guests' ports on the first rails.
func (p *Pair) Config(settings string, rails int) string {
	return p.ConfigOf(settings, func(g *Guest) []Port { return g.Ports(rails) })
}

// ConfigOf returns a configuration with some settings, and the ports that a function gives for each guest.
func (p *Pair) ConfigOf(settings string, ports func(*Guest) []Port) string {
	var config strings.Builder
	config.WriteString("key_file = \"key\"\n" + settings + "\n")
	for _, g := range []*Guest{p.A, p.B} {
		fmt.Fprintf(&config, "[[node]]\nname = %q\nport = [\n", g.Name)
		for _, port := range ports(g) {
			fmt.Fprintf(&config, "{ address = %q, device = %q, rail = %q%s },\n",
				port.Address, port.Device, port.Rail, port.Keys)
		}
		config.WriteString("]\n")
	}
	return config.String()
}
