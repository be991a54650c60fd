package doctor

import (
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

func (c *Checker) checkRDMA() {
	_, found := rdma.Open(c.sysfs, c.view.Self.Addresses(), c.ports)
	if !slices.ContainsFunc(found, func(r linkstate.RDMA) bool { return r.State != linkstate.NoRDMA }) {
		return
	}
	for i, port := range c.view.Self.Ports {
		switch r := api.RDMAOf(found[i]); {
		case r == nil && !port.NeverBackup:
			c.found(api.LevelNote, "rdma", "if it should have, look at its driver",
				"%s has no RDMA, so it is the last resort for the links of the ports that have", port.Name())
		case r == nil:
		case found[i].Lapsed():
			c.found(api.LevelWarning, "rdma", `look at "rdma link", and at the port's address`,
				"%s: %s %s", port.Name(), r.Name(), r.Condition())
		default:
			c.found(api.LevelNote, "rdma", "take the index from the link table, since it can change",
				"%s: %s %s", port.Name(), r.Name(), r.Condition())
		}
	}
	if c.status != nil {
		c.checkRDMAUse()
	}
}

func (c *Checker) checkRDMAUse() {
	for _, port := range c.status.Ports {
		if r := port.RDMA; r != nil && len(r.Errors) > 0 {
			c.found(api.LevelWarning, "rdma", "if they keep growing, look at the cable and the switch's port",
				"%s counts errors: %s", r.Name(), r.ErrorList())
		}
		if r := port.RDMA; r != nil && len(r.Unprotected) > 0 {
			c.found(api.LevelWarning, "rdma", `start both ends with "nicd exec", or attach them as runtimes`,
				"a fault of %s would break %s", port.Device, r.UserList())
		}
	}
}
