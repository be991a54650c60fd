package console

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

type row struct {
	Rank       uint32        `json:"rank"`
	Port       string        `json:"port"`
	State      string        `json:"state"`
	Cause      string        `json:"cause"`
	Generation uint64        `json:"generation"`
	Current    [2]netip.Addr `json:"current"`
	Standby    [2]netip.Addr `json:"standby"`
	Stale      bool          `json:"stale"`
	// RDMA describes the current path's local port.
	RDMA *api.RDMA `json:"rdma,omitempty"`
}

func (c *Console) printLinks() error {
	for rank := range uint32(c.Channel.Ranks()) {
		link, result := c.Channel.Link(rank)
		if link.Port == hdc.NoPort {
			continue
		}
		r := row{
			Rank:       rank,
			Port:       link.Port.String(),
			State:      link.State.String(),
			Cause:      link.Cause.String(),
			Generation: link.Generation,
			Current:    ends(link.Current),
			Standby:    ends(link.Standby),
			Stale:      result == commands.Stale,
		}
		words := fmt.Sprintf("link %d: %s on %s, generation %d, %s to %s",
			rank, r.State, r.Port, r.Generation, r.Current[0], r.Current[1])
		if r.Standby[0].IsValid() {
			words += fmt.Sprintf(", standby %s to %s", r.Standby[0], r.Standby[1])
		}
		port, _ := c.Channel.RDMAPort(link.Current.Local)
		r.RDMA = api.RDMAOf(linkstate.RDMA{
			State:    port.State,
			Device:   port.Device,
			Port:     port.Port,
			GIDIndex: port.GIDIndex,
		})
		if r.RDMA != nil {
			words += "; " + text.Printable(r.RDMA.Name()) + " " + r.RDMA.Condition()
		}
		if link.Cause != hdc.NoCause {
			words += " (" + r.Cause + ")"
		}
		if r.Stale {
			words += " (stale)"
		}
		if err := c.Print(r, words+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func (c *Console) printBallot() error {
	pending, _ := c.Channel.Pending()
	if pending.Ballot == 0 || pending.Ballot == c.ballot {
		return nil
	}
	c.ballot = pending.Ballot
	choices := strings.Trim(fmt.Sprint(pending.Request), "[]")
	return c.Print(map[string]string{"ballot": choices}, strings.TrimSpace("ballot "+choices)+"\n")
}

func ends(path hdc.Path) [2]netip.Addr { return [2]netip.Addr{path.Local.Addr(), path.Remote.Addr()} }
