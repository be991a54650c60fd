package cluster

import "net/netip"

// A Forwarding says where a link's packets go. Either path may be NoPath.
type Forwarding struct {
	// Active is the path in use. Without one, the kernel's own routing applies.
	Active PathID
	// Standby takes over, with no help from the daemon, if the active path's device fails.
	Standby PathID
}

// Unsteered is the forwarding of a link that nicd leaves alone.
var Unsteered = Forwarding{Active: NoPath, Standby: NoPath}

// An Alternate is a path that the kernel may send a link by, on its own, while the active path is in doubt.
type Alternate struct {
	Path PathID
	// IsLastResort keeps the path for a doubt that outlasts the daemon's verdict, since a needless repair would do
	// harm.
	IsLastResort bool
}

// Alternates come best first, and end in NoPath.
type Alternates [3]Alternate

// NoAlternates allow no repair.
var NoAlternates = Alternates{{Path: NoPath}, {Path: NoPath}, {Path: NoPath}}

// EncapSize is what a packet grows by when it is sent as IP in IP.
func EncapSize(address netip.Addr) int {
	if address.Is4() {
		return 20
	}
	return 40
}
