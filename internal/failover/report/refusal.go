package report

import (
	"cmp"
	"fmt"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/text"
)

// Refusal words a switch plan's refusal. Nil gives nil.
func Refusal(r *failover.Refusal) *api.Refusal {
	if r == nil {
		return nil
	}
	var obstacles []failover.Fault
	for _, f := range r.Obstacles {
		obstacles = append(obstacles, withNode(f, r.From.Node))
	}
	direction := "back to"
	if r.Change.Hold {
		direction = "off"
	}
	return &api.Refusal{
		Code: code(r.Obstacles[0]), Port: r.Place.String(),
		Message: fmt.Sprintf("the link from %s to %s cannot move %s %s: %s",
			port(r.From), port(r.To), direction, r.Change.Label, text.List(Faults(obstacles))),
	}
}

// withNode adds this node's name to a fault's local port, for a reader on another node.
func withNode(f failover.Fault, self string) failover.Fault {
	f.Port.Node = cmp.Or(f.Port.Node, self)
	f.Path.Local = self + "/" + f.Path.Local
	return f
}
