package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// An Entry is this machine as a node of the configuration.
type Entry struct {
	Name  string      `json:"name"`
	Ports []EntryPort `json:"ports"`
}

// An EntryPort is an Ethernet device's first address of one IP version.
type EntryPort struct {
	Address string `json:"address"`
	Device  string `json:"device"`
	Subnet  string `json:"subnet"`
}

// NewEntry lists the devices that could be ports.
func NewEntry(name string) (Entry, error) {
	devices, devicesErr := rtnl.Devices()
	addresses, err := rtnl.Addresses()
	if err := errors.Join(err, devicesErr); err != nil {
		return Entry{}, err
	}
	entry, taken := Entry{Name: name}, map[[2]int]bool{}
	for _, a := range addresses {
		address, device := a.Prefix.Addr(), devices[a.Index]
		if slot := [2]int{a.Index, address.BitLen()}; device.Ethernet && address.IsGlobalUnicast() && !taken[slot] {
			taken[slot] = true
			entry.Ports = append(entry.Ports, EntryPort{address.String(), device.Name, a.Prefix.Masked().String()})
		}
	}
	if entry.Ports == nil {
		return Entry{}, errors.New("no Ethernet device here has an address")
	}
	slices.SortStableFunc(entry.Ports, func(a, b EntryPort) int { return strings.Compare(a.Device, b.Device) })
	return entry, nil
}

// String gives the entry as TOML.
func (e Entry) String() string {
	var out strings.Builder
	out.WriteString("# Remove the ports that the cluster's traffic must not use, such as a management network's.\n")
	fmt.Fprintf(&out, "[[node]]\nname = %q\nport = [\n", e.Name)
	for _, port := range e.Ports {
		fmt.Fprintf(&out, "  { address = %q, device = %q }, # %s\n", port.Address, port.Device, port.Subnet)
	}
	return out.String() + "]\n"
}
