package console

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/support/text"
)

// leaseCommands are the commands about leases and hints, by their first word.
var leaseCommands = map[string]func(*Console, []string) error{
	"profiles": (*Console).printProfiles,
	"lease":    (*Console).lease,
	"rate":     (*Console).setRate,
	"hint":     (*Console).hint,
	"release": func(c *Console, _ []string) error {
		c.Channel.Release()
		return c.awaitGrant()
	},
}

func (c *Console) usageError(usage string) error {
	return c.giveUp(commands.Failf(commands.Para, "want %s", usage))
}

func amountOf(a hdc.Amount) api.Amount {
	return api.Amount{Bandwidth: int64(a.Bandwidth), QueuePairs: int64(a.QueuePairs)}
}

func words(a hdc.Amount) string {
	return fmt.Sprintf("%v, %s", cluster.Speed(a.Bandwidth), text.Count(int(a.QueuePairs), "queue pair"))
}

func (c *Console) printProfiles([]string) error {
	profiles := c.Channel.Profiles()
	if profiles == nil {
		return c.giveUp(commands.Failf(commands.NotSupport, "profiles are off"))
	}
	for _, p := range profiles {
		line := text.Printable("profile "+p.Name+": "+words(p.Amount)) + "\n"
		if err := c.Print(api.Profile{Name: p.Name, Amount: amountOf(p.Amount)}, line); err != nil {
			return err
		}
	}
	return nil
}

func (c *Console) lease(args []string) error {
	const usage = "lease QUEUE PROFILE, and then paces if it will slow down"
	if len(args) < 2 || len(args) > 2 && !slices.Equal(args[2:], []string{"paces"}) {
		return c.usageError(usage)
	}
	if c.Channel.Lease(args[0], args[1], len(args) > 2) == commands.Para {
		return c.usageError("names of at most 63 bytes")
	}
	return c.awaitGrant()
}

// awaitGrant stops reading input until the daemon has answered. A daemon that is down answers once it is back.
func (c *Console) awaitGrant() error {
	c.grantAwaited = true
	c.overdue = time.After(c.Timeout)
	return nil
}

func (c *Console) setRate(args []string) error {
	rate, err := cluster.ParseSpeed(strings.Join(args, ""))
	if err != nil && !slices.Equal(args, []string{"0"}) {
		return c.usageError("a rate such as 10Gbit, or 0")
	}
	c.Channel.SetRate(uint64(rate))
	return nil
}

func (c *Console) hint(args []string) error {
	const usage = "hint, how many to pick, and up to eight ports' addresses; or hint alone"
	var ports []netip.Addr
	best := 0
	for i, arg := range args {
		if port, err := netip.ParseAddr(arg); i > 0 && err == nil {
			ports = append(ports, port)
		} else if best, err = strconv.Atoi(arg); i > 0 || err != nil {
			return c.usageError(usage)
		}
	}
	if at := c.firstUnknown(ports); at >= 0 {
		const format = "%s is no port of this node, nor one that it has a link to"
		return c.giveUp(commands.Failf(commands.Para, format, ports[at]))
	}
	if c.Channel.Hint(ports, best) == commands.Para {
		return c.usageError(usage)
	}
	return nil
}

// firstUnknown returns the index of the first port that the daemon does not know. The result is -1 if the daemon knows
// all the ports, or cannot be asked.
func (c *Console) firstUnknown(ports []netip.Addr) int {
	if c.Status == nil {
		return -1
	}
	status, err := c.Status()
	if err != nil {
		return -1
	}
	return slices.IndexFunc(ports, func(address netip.Addr) bool {
		return !slices.ContainsFunc(status.Ports, func(port api.Port) bool { return port.Address == address }) &&
			!slices.ContainsFunc(status.Links, func(link api.Link) bool { return link.Remote == address })
	})
}

func (c *Console) printGrant() error {
	grant, result := c.Channel.Grant()
	if result != commands.Success || grant == c.grant && !c.grantAwaited {
		return nil
	}
	c.grant = grant
	if c.grantAwaited {
		c.grantAwaited = false
		c.overdue = nil
	}
	line := strings.TrimSuffix("lease "+grant.State.String()+": "+grant.Cause, ": ")
	if grant.State == hdc.Granted || grant.State == hdc.Warned {
		line += " " + words(grant.Amount)
	}
	return c.Print(struct {
		Lease string `json:"lease"`
		api.Amount
		Deadline time.Time `json:"deadline,omitzero"`
		Cause    string    `json:"cause"`
	}{grant.State.String(), amountOf(grant.Amount), grant.Deadline, grant.Cause}, text.Printable(line)+"\n")
}
