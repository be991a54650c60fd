package host

import (
	"os"
	"runtime/debug"
)

// TuneCollector has a daemon with many pairs of ports collect garbage sooner, since Go would let its heap double.
func TuneCollector(pairs int) {
	const many = 2000
	if pairs > many {
		setGCPercent(30)
	} else {
		setGCPercent(100)
	}
}

// DelayCollector lets the heap grow until TuneCollector is called. Collecting would take half of a large reload.
func DelayCollector() { setGCPercent(200) }

func setGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
