// Package propose writes this machine's [[node]] entry, for "nicd init".
package propose

import (
	"fmt"
	"strings"

	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/support/text"
)

// An Entry is this machine as a node of the configuration.
type Entry struct {
	Name    string    `json:"name"`
	Ports   []Port    `json:"ports"`
	LeftOut []LeftOut `json:"left_out,omitempty"`
}

// A Port is a device's main address of one IP version.
type Port struct {
	config.PortEntry
	Subnet string `json:"subnet"`
	// Notes explain the entry to its reader.
	Notes []string `json:"notes,omitempty"`
}

// A LeftOut is an address that is not proposed as a port.
type LeftOut struct {
	Address string `json:"address"`
	Device  string `json:"device"`
	Reason  string `json:"reason"`
}

func (l LeftOut) String() string { return fmt.Sprintf("%s on %s: %s", l.Address, l.Device, l.Reason) }

// check applies the configuration's rules to the entry.
func (e Entry) check() error {
	node := config.NodeEntry{Name: e.Name}
	for _, port := range e.Ports {
		node.Ports = append(node.Ports, port.PortEntry)
	}
	return new(config.NodeSet).Add(node)
}

// String gives the entry as TOML.
func (e Entry) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "[[node]]\nname = %q\nport = [\n", e.Name)
	for _, port := range e.Ports {
		fmt.Fprintf(&out, "  { address = %q, device = %q", port.Address, port.Device)
		if port.Rail != "" {
			fmt.Fprintf(&out, ", rail = %q", port.Rail)
		}
		if port.Weight != nil {
			fmt.Fprintf(&out, ", weight = %d", *port.Weight)
		}
		out.WriteString(" },")
		if port.Notes != nil {
			out.WriteString(" # " + text.Printable(strings.Join(port.Notes, "; ")))
		}
		out.WriteString("\n")
	}
	out.WriteString("]\n")
	for _, left := range e.LeftOut {
		fmt.Fprintf(&out, "# Left out %s\n", text.Printable(left.String()))
	}
	return out.String()
}
