package linkstate

// RDMAState says whether a queue pair can be opened on a port's address.
// The values are in runtimes' link tables, so they never change.
type RDMAState uint8

// The states of a port's RDMA side.
const (
	NoRDMA    RDMAState = 0
	RDMAReady RDMAState = 1
	RDMANoGID RDMAState = 2 // the RDMA port is active, but has no RoCE v2 GID for the address
	RDMADown  RDMAState = 3 // the RDMA port is not active, or its device has gone
)

// String returns the state's stable code.
func (s RDMAState) String() string {
	switch s {
	case NoRDMA:
		return "none"
	case RDMAReady:
		return "ready"
	case RDMANoGID:
		return "no-gid"
	default:
		return "down"
	}
}

// RDMA is the RDMA side of a port.
type RDMA struct {
	State  RDMAState
	Device string
	Port   int
	// GIDIndex is valid while the state is RDMAReady. The index can change whenever the address comes back.
	GIDIndex int
	// Errors is how much each error counter has grown since the watch began. Counters that have not grown are left out.
	// The map is never changed in place.
	Errors map[string]uint64
}

// Lapsed reports whether the port has RDMA that cannot be used now.
func (r RDMA) Lapsed() bool { return r.State != NoRDMA && r.State != RDMAReady }

// SamePlace reports whether two readings differ in nothing but their errors.
func (r RDMA) SamePlace(other RDMA) bool {
	return r.State == other.State && r.Device == other.Device && r.Port == other.Port && r.GIDIndex == other.GIDIndex
}

// ErrorCount sums the errors.
func (r RDMA) ErrorCount() (sum uint64) {
	for _, count := range r.Errors {
		sum += count
	}
	return sum
}
