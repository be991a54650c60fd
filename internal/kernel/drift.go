package kernel

import (
	"fmt"
	"strings"

	"github.com/nicd/nicd/internal/support/text"
)

// Drift counts what other programs have undone, and nicd has put back.
type Drift struct{ Rules, Routes, Programs int }

func (d Drift) String() string {
	var parts []string
	add := func(count int, noun, format string) {
		if count > 0 {
			parts = append(parts, fmt.Sprintf(format, text.Count(count, noun)))
		}
	}
	add(d.Rules, "rule", "%s")
	add(d.Routes, "route", "%s")
	add(d.Programs, "port", "its programs on %s")
	cause := `systemd-networkd does that when it restarts, and "nicd doctor" shows how to stop it`
	if d.Rules+d.Routes == 0 {
		cause = "another user of tc or tcx, such as a container network, is the likely cause"
	}
	return fmt.Sprintf("put back %s, which another program had undone: %s", strings.Join(parts, ", "), cause)
}
