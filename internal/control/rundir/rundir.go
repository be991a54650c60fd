// Package rundir names the daemon's sockets.
package rundir

import (
	"cmp"
	"os"
)

// The sockets in the run directory.
const (
	Control = "control.sock"
	HDC     = "hdc.sock"
	Verbs   = "verbs.sock"
)

// Default returns the run directory to use when no flag names one.
func Default() string { return cmp.Or(os.Getenv("NICD_RUN_DIR"), "/run/nicd") }
