package failover

import (
	"time"

	"github.com/nicd/nicd/linkstate"
)

// A Cause says why a link does not, or cannot, take a path.
type Cause uint8

// The causes. Each comment names the fields of a Fault that go with the cause. The causes of loss must stay together,
// for isLoss. NoBackupPort must stay last, since the test of package report checks the wordings up to there.
const (
	NoCause Cause = iota

	PortDown     // Port, which is local, is in State
	PeerPortDown // Port is in State
	Silent       // Path answers no probe
	NoRoute      // Path answers no probe, and the kernel has no route for it

	Lossy             // Path loses LossPercent of its round trips
	LossyAtPeer       // Path has loss that only the peer has measured
	LossyForFlows     // Path drops whole flows
	LossyForLarge     // Path loses large packets
	LossyAndCongested // Path had loss, and is too congested for a loss test

	DetourBanned       // links cannot leave the local Port, for the reason in Detail
	DetourBannedByPeer // the peer accepts no detour of the link whose home is Path
	ProofFailed        // Path answers probes, but no proof
	Proving            // Path has no fault, and awaits a proof
	NoRDMA             // Path has no RDMA
	ZeroWeight         // one of the path's ports has weight 0
	FailedLately       // the path has failed lately, so it comes after the others

	Held        // Port is held, with the hold's Words in Detail if the hold is known here
	HoldYielded // the link stays on a held port
	Paused      // automatic moves are paused
	FailbackOff // the home Port works, but there is no automatic failback
	HoldDown    // the home Port works, and its hold-down ends after Wait

	NoLink         // the two ports form no link
	NoHello        // the peer has not reported the link
	PeerDown       // the daemon on Port.Node does not answer
	PlanTimedOut   // the daemon on Port.Node did not answer a switch's proofs in time
	FollowTimedOut // the daemon on Port.Node did not follow a switch in time
	StaysAway      // the daemon on Port.Node does not bring its end of the link home
	PathRemoved    // the planned path has left the configuration
	NoBackupPort   // the port that a switch labels as Detail has no backup
)

func (c Cause) isSilence() bool { return c == Silent || c == NoRoute }
func (c Cause) isLoss() bool    { return c >= Lossy && c <= LossyAndCongested }

// A Fault is a cause with its particulars. The zero Fault means that nothing is known to be wrong.
type Fault struct {
	Cause       Cause
	State       linkstate.PortState
	Port        PortName
	Path        PathName
	LossPercent float64
	Wait        time.Duration
	// Detail is text that the engine's caller supplied.
	Detail string
}

// A PortName names a port. Node is empty where the port can only be a local one.
type PortName struct{ Node, Device string }

// A PathName names a path by its local device, its peer and the peer's device.
type PathName struct{ Local, Peer, Remote string }

// SeenBy says how this node learnt of a fault.
type SeenBy uint8

// The sources of news of a fault.
const (
	SeenByNetlink SeenBy = iota + 1
	SeenByProbes
	SeenByPeer
)

// Blame says where a fault lies.
type Blame uint8

// The places of a fault.
const (
	NoBlame Blame = iota
	BlameOwnPort
	BlamePeerPort
	BlameFabric
	BlamePeer
)
