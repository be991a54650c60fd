package host

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker when a package is built.
var release string

// Version returns this program's version: the package's release, or else what the Go toolchain recorded.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return strings.Trim(info.Main.Version, "()")
	}
	return "unknown"
}
