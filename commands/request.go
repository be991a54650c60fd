package commands

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxRanks is the size of the largest group.
const MaxRanks = 131072

// A Choice puts a rank on a backup port, or on its default one.
type Choice struct {
	Rank   uint32
	Backup bool
}

// String gives "0=backup" or "0=default".
func (c Choice) String() string {
	if c.Backup {
		return fmt.Sprintf("%d=backup", c.Rank)
	}
	return fmt.Sprintf("%d=default", c.Rank)
}

// A Request is a set of choices. Their order means nothing.
type Request []Choice

// Sorted returns the request in order of rank, which is how two requests are compared.
func (r Request) Sorted() Request {
	return slices.SortedStableFunc(slices.Values(r), func(a, b Choice) int { return cmp.Compare(a.Rank, b.Rank) })
}

// ParseOrder reads a line such as "switch 0=backup 1=default" or "wait". Every error is a *Failure.
func ParseOrder(line string) (Order, error) {
	words := strings.Fields(strings.ToLower(line))
	if len(words) == 0 {
		return Order{}, Failf(Para, "no command")
	}
	command, err := ParseCommand(words[0])
	if err != nil {
		return Order{}, err
	}
	if command != Switch && command != SetPorts && len(words) > 1 {
		return Order{}, Failf(Para, "%s takes no argument", command)
	}
	order := Order{Command: command}
	for _, word := range words[1:] {
		digits, port, _ := strings.Cut(word, "=")
		rank, err := strconv.ParseUint(digits, 10, 32)
		if err != nil || port != "backup" && port != "default" {
			return Order{}, Failf(Para, "%.40q is not a choice such as 0=backup or 1=default", word)
		}
		order.Request = append(order.Request, Choice{Rank: uint32(rank), Backup: port == "backup"})
	}
	return order, nil
}
