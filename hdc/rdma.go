package hdc

import (
	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/linkstate"
)

// An RDMAPort is what a runtime needs to open a queue pair on one of this node's ports.
type RDMAPort struct {
	State  linkstate.RDMAState
	Device string
	// GIDIndex is valid while the state is ready. It can change whenever the port comes back.
	Port, GIDIndex int
	// Errors is how much the port's error counters have grown since the daemon started or reloaded.
	Errors uint64
}

// RDMAPort reads the RDMA side of the local port with an address, such as a Path's. Changed fires at each change.
func (c *Channel) RDMAPort(local Address) (RDMAPort, commands.Result) {
	a := c.current.Load()
	read := a.memory.ReadRDMAPort(local)
	port := RDMAPort{
		State: linkstate.RDMAState(read.State), Device: read.Device.String(),
		Port: int(read.Port), GIDIndex: int(read.GIDIndex), Errors: read.Errors,
	}
	return port, a.staleResult()
}
