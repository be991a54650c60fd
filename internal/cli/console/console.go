// Package console drives an HDC channel from typed lines.
package console

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// maxLine has room for a switch of every rank in the largest group.
const maxLine = 4 << 20

// Help lists the commands.
const Help = `  switch 0=backup 1=default   then   wait   then   all-switched   or   fail
  set-ports 0=backup          on every rank of the group, to have nicd lead
  links                       prints the link table
  profiles                    prints the profiles
  lease QUEUE PROFILE [paces] takes a lease and prints each grant, until   release
  rate 10Gbit                 says how fast the lease sends
  hint 1 ADDRESS...           has the links try first the best 1 of some ports
  yes   or   no               with --votes, answers the ballot that was printed
  help                        prints this list
`

// A Console submits each command once the previous one has been answered, and prints every status.
type Console struct {
	Channel *hdc.Channel
	Timeout time.Duration
	// Print reports one result: value is for programs, and words for people.
	Print func(value any, words string) error
	// Status asks the daemon what ports there are. Status is nil if the daemon is on another machine.
	Status func() (api.Status, error)

	awaited      uint64 // the ticket of the command that has no answer yet
	overdue      <-chan time.Time
	ballot       uint64    // the latest ballot that was printed
	grant        hdc.Grant // the latest grant that was printed
	grantAwaited bool
	// garbled is set if the last switch was mistyped. A verdict would then apply to the switch before.
	garbled bool
	// firstFailure is the first failure on the host's side. A failure that the device answers does not count.
	firstFailure *commands.Failure
}

// Run returns at the end of the input. If ctx ends first, a goroutine may be left reading, so the caller should exit.
func (c *Console) Run(ctx context.Context, input io.Reader) error {
	lines, scanner := make(chan string), bufio.NewScanner(text.NewReader(input))
	scanner.Buffer(nil, maxLine)
	go func() {
		defer close(lines)
		for scanner.Scan() {
			lines <- scanner.Text()
		}
	}()
	for {
		posted, changed := c.Channel.Posted(), c.Channel.Changed()
		if err := cmp.Or(c.printStatuses(), c.printBallot(), c.printGrant()); err != nil {
			return err
		}
		var err error
		next := lines
		if c.awaited != 0 || c.grantAwaited {
			next = nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-posted:
		case <-changed:
		case <-c.overdue:
			c.Channel.Submit(commands.Order{Command: commands.Fail}) // so that the device fails the switch too
			err = c.giveUp(commands.Failf(commands.Timeout, "the device did not answer within %v", c.Timeout))
		case line, more := <-next:
			if !more {
				return c.finalError(scanner.Err())
			}
			err = c.execute(strings.TrimSpace(line))
		}
		if err != nil {
			return err
		}
	}
}

func (c *Console) finalError(inputErr error) error {
	switch {
	case inputErr != nil:
		return fmt.Errorf("standard input: %w", inputErr)
	case c.firstFailure != nil:
		return c.firstFailure
	default:
		return nil
	}
}

func (c *Console) printStatuses() error {
	for {
		switch reply, ticket, result := c.Channel.Poll(); {
		case result == commands.NoDaemon && c.awaited != 0:
			return c.giveUp(&commands.Failure{Result: result, Cause: reply.Cause})
		case result != commands.Success:
			return nil
		case ticket == c.awaited:
			c.awaited = 0
			c.overdue = nil
			fallthrough
		default:
			if err := c.print(reply); err != nil {
				return err
			}
		}
	}
}

func (c *Console) execute(line string) error {
	if line == "" || line[0] == '#' {
		return nil
	}
	if fields := strings.Fields(line); leaseCommands[strings.ToLower(fields[0])] != nil {
		return leaseCommands[strings.ToLower(fields[0])](c, fields[1:])
	}
	switch word := strings.ToLower(line); word {
	case "help", "?":
		return c.Print(map[string]string{"help": Help}, Help)
	case "links":
		return c.printLinks()
	case "yes", "no":
		if c.ballot == 0 {
			return c.giveUp(commands.Failf(commands.Para, "no ballot has come"))
		}
		c.Channel.Vote(c.ballot, word == "yes")
		return nil
	}
	order, err := commands.ParseOrder(line)
	if failure, ok := errors.AsType[*commands.Failure](err); ok {
		c.garbled = c.garbled || strings.HasPrefix(strings.ToLower(line), "sw")
		return c.giveUp(failure)
	}
	if order.Command == commands.Switch {
		c.garbled = false
	}
	if c.garbled && (order.Command == commands.Wait || order.Command == commands.AllSwitched) {
		return c.giveUp(commands.Failf(commands.Para, "%s follows a switch that could not be read", order.Command))
	}
	return c.submit(order)
}

func (c *Console) submit(order commands.Order) error {
	ticket, result := c.Channel.Submit(order)
	// The daemon may have been restarted a moment ago, and the channel is then about to attach again.
	deadline := time.After(min(c.Timeout, 2*time.Second))
	for result != commands.Success {
		select {
		case <-time.After(10 * time.Millisecond):
			ticket, result = c.Channel.Submit(order)
		case <-deadline:
			reply, _, _ := c.Channel.Poll()
			return c.giveUp(&commands.Failure{Result: result, Cause: reply.Cause})
		}
	}
	c.awaited = ticket
	c.overdue = time.After(c.Timeout)
	return nil
}

func (c *Console) giveUp(why *commands.Failure) error {
	c.awaited = 0
	c.grantAwaited = false
	c.overdue = nil
	c.firstFailure = cmp.Or(c.firstFailure, why)
	return c.print(why.Reply(0))
}

func (c *Console) print(reply commands.Reply) error {
	return c.Print(api.ReplyOf(reply), text.Printable(reply.String())+"\n")
}
