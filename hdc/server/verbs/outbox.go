package verbs

import (
	"context"
	"io"
	"net/netip"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/linkstate"
)

// Link implements switchover.ProgramChannel. The writer passes the paths on to each of the link's claims.
func (c *client) Link(home, current, standby switchover.Ends) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.links[home]; l != nil {
		l.paths = linkBody{pathOf(current), pathOf(standby)}
		c.newLinks[l] = true
		c.filled.Send()
	}
}

// RDMA implements switchover.ProgramChannel.
func (c *client) RDMA(addresses []netip.Addr, ports []linkstate.RDMA) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ports = map[netip.Addr]linkstate.RDMA{}
	for i, port := range ports {
		c.ports[addresses[i]] = port
	}
	c.hasNewPorts = true
	c.filled.Send()
}

// Detach implements switchover.ProgramChannel.
func (c *client) Detach() { c.detach() }

func (c *client) write(ctx context.Context, conn io.Writer) {
	defer c.detach()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.filled:
		}
		var out []byte
		for _, f := range c.takeUpdates() {
			out = appendFrame(out, f.kind, f.id, f.body)
		}
		if _, err := conn.Write(out); err != nil {
			return
		}
	}
}

// An update is a frame that has not been encoded, which is work for outside the lock.
type update struct {
	kind uint16
	id   uint32
	body any
}

// takeUpdates puts the ports first, since a path or a message may name one.
func (c *client) takeUpdates() (updates []update) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for address, port := range c.ports {
		if c.hasNewPorts {
			updates = append(updates, update{framePort, 0, portBodyOf(address, port)})
		}
	}
	for l := range c.newLinks {
		for cl := range l.claims {
			if cl.shown != l.paths && c.owned[cl.local] == cl {
				cl.shown = l.paths
				updates = append(updates, update{frameLink, cl.id, l.paths})
			}
		}
	}
	for cl := range c.newClaims {
		updates = append(updates, update{frameMessage, cl.id, cl.inbound[:]})
		cl.inbound = nil
	}
	c.hasNewPorts = false
	clear(c.newLinks)
	clear(c.newClaims)
	return updates
}

func portBodyOf(address netip.Addr, port linkstate.RDMA) portBody {
	body := portBody{Address: address.As16(), Number: uint32(port.Port), GIDIndex: uint32(port.GIDIndex)}
	copy(body.Device[:len(body.Device)-1], port.Device)
	if port.State == linkstate.RDMAReady {
		body.Ready = 1
	}
	return body
}
