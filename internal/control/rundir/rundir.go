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
)

// Default is where the sockets are, unless the caller was told otherwise.
func Default() string { return cmp.Or(os.Getenv("NICD_RUN_DIR"), "/run/nicd") }
