package api

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/support/text"
)

// The codes of an OutsidePort, besides those of a link.
const (
	CodeNoSegment    = "no-segment"
	CodeNoWatch      = "no-watch"
	CodeWatchDown    = "watch-down"
	CodeChildren     = "macvlans-out-of-reach"
	CodeNeedsCarrier = "needs-carrier"
)

// Outside is the protection of a node's traffic with hosts that run no nicd.
type Outside struct {
	// Moves counts the changes of a device's cable since the daemon started.
	Moves int           `json:"moves"`
	Ports []OutsidePort `json:"ports"`
}

// An OutsidePort is the device of one port or more.
type OutsidePort struct {
	Device string `json:"device"`
	// Via is the device whose cable carries the frames, and Standby the one that would next.
	Via     string       `json:"via"`
	Standby string       `json:"standby"`
	Watch   []netip.Addr `json:"watch"`
	// Protected is set if the traffic would survive any fault of Via's cable.
	Protected bool `json:"protected"`
	// Silent is set if the watched hosts answer by another port, but not by this one.
	Silent bool `json:"silent"`
	Why
}

// IsTakenOver reports whether the port's frames go by another port's cable.
func (p OutsidePort) IsTakenOver() bool { return p.Via != p.Device }

// counted lists the ports that should be protected. It leaves out those that are alone on a segment, unless all are.
func (o *Outside) counted() []OutsidePort {
	if o == nil {
		return nil
	}
	shared := slices.DeleteFunc(slices.Clone(o.Ports), func(p OutsidePort) bool { return p.Code == CodeNoSegment })
	if len(shared) == 0 {
		return o.Ports
	}
	return shared
}

// Unprotected says why some port is not protected. It returns "" if all are, or if o is nil.
func (o *Outside) Unprotected() string {
	if o != nil && len(o.Ports) == 0 {
		return "no port has a device yet"
	}
	for _, port := range o.counted() {
		if !port.Protected {
			return port.Reason
		}
	}
	return ""
}

func (o *Outside) summary() []string {
	var protected, takenOver int
	for _, port := range o.counted() {
		if port.Protected {
			protected++
		}
		if port.IsTakenOver() {
			takenOver++
		}
	}
	ports := text.Count(len(o.counted()), "port")
	parts := []string{fmt.Sprintf("%d of %s protected toward hosts without nicd", protected, ports)}
	if takenOver > 0 {
		parts = append(parts, fmt.Sprintf("%d taken over", takenOver))
	}
	return parts
}

func (o *Outside) silentPort(device string) (reason string) {
	for _, port := range o.counted() {
		if port.Device == device && port.Silent {
			return port.Reason
		}
	}
	return ""
}
