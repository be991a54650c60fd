package host

import (
	"os"
	"runtime/debug"
)

// TuneCollector collects garbage sooner than Go, which lets a heap double, and sooner still with many pairs of ports.
func TuneCollector(pairs int) {
	const many = 2000
	switch {
	case os.Getenv("GOGC") != "":
	case pairs > many:
		debug.SetGCPercent(30)
	default:
		debug.SetGCPercent(50)
	}
}
