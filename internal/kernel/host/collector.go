package host

import (
	"os"
	"runtime/debug"
)

// TuneCollector sets how soon garbage is collected. A daemon with many paths collects sooner, since Go would let its
// heap double.
func TuneCollector(paths int) {
	const many = 2000
	if paths > many {
		setGCPercent(30)
	} else {
		setGCPercent(100)
	}
}

// DelayCollector lets the heap grow until TuneCollector is called. Collecting would take half the time of a large
// reload.
func DelayCollector() { setGCPercent(200) }

func setGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
