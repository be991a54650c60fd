package host

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker when a package is built.
var release string

// Version is this program's: its package's, or else as the Go toolchain recorded it.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return strings.Trim(info.Main.Version, "()")
	}
	return "unknown"
}
