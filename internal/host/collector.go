package host

import (
	"os"
	"runtime/debug"
)

// TuneCollector has a daemon with many pairs of ports collect garbage sooner, since Go would let its heap double.
func TuneCollector(pairs int) {
	const many = 2000
	switch {
	case os.Getenv("GOGC") != "":
	case pairs > many:
		debug.SetGCPercent(30)
	default:
		debug.SetGCPercent(100)
	}
}
