package verbs

import (
	"net/netip"
	"testing"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

var here, there = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

// The queue pair under test has these numbers at its two ends.
const near, far = 17, 18

// A rig is node a's server with no goroutines. The test says who owns each queue pair, and when the checks run.
type rig struct {
	*Server
	owners map[uint32]rdma.Owner
	sent   []commit.Message
}

func newRig(t testing.TB) *rig {
	view, err := cluster.NewView([]cluster.Node{
		{Name: "a", Ports: []cluster.Port{{Address: here}}}, {Name: "b", Ports: []cluster.Port{{Address: there}}},
	}, "a")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{owners: map[uint32]rdma.Owner{near: {PID: 100, UID: 100}}}
	r.Server = NewServer(Node{
		Do:       func(func(*switchover.Manager)) {},
		Send:     func(_ string, message commit.Message) { r.sent = append(r.sent, message) },
		Owners:   func(linkstate.RDMA) (map[uint32]rdma.Owner, error) { return r.owners, nil },
		Activity: &Activity{},
	})
	r.Configure(view, localsock.Rights{})
	return r
}

func (r *rig) attach(pid int32) *client {
	c := r.newClient(localsock.Caller{PID: pid, UID: uint32(pid)}, func() {})
	c.RDMA([]netip.Addr{here}, []linkstate.RDMA{{State: linkstate.RDMAReady, Device: "rxe0", Port: 1}})
	return c
}

func frameOf(kind uint16, id uint32, body any) frame {
	f, _ := parseFrame((*[frameSize]byte)(appendFrame(nil, kind, id, body)))
	return f
}

func claimOf(id, number uint32) frame {
	return frameOf(frameClaim, id, claimBody{pathOf(switchover.Ends{Local: here, Remote: there}), number, far})
}

// speak has a program claim the queue pair and send a message.
func (r *rig) speak(c *client) {
	c.take(claimOf(1, near))
	c.take(frameOf(frameMessage, 1, uint64(5)))
	r.runChecks(r.takeChecks())
}

func (r *rig) hear(node string, from uint32, nonce byte) {
	message := payload{nonce}
	r.Receive(node, &commit.Relay{From: there, FromNumber: from, To: here, ToNumber: near, Payload: message[:]})
	r.runChecks(r.takeChecks())
}

func messagesOf(c *client) (count int) {
	for _, u := range c.takeUpdates() {
		if u.kind == frameMessage {
			count++
		}
	}
	return count
}

func TestOnlyTheOwnerOfAQueuePairSpeaksForIt(t *testing.T) {
	r := newRig(t)
	owner, other := r.attach(100), r.attach(200)
	r.speak(owner)
	r.speak(other)
	r.hear("b", far, 1)
	if got := [3]int{len(r.sent), messagesOf(owner), messagesOf(other)}; got != [3]int{1, 1, 0} {
		t.Errorf("sent, given to the owner, and given to the other: %v", got)
	}
}

func TestAClaimEndsWhenItsNumberGoesToAnotherProcess(t *testing.T) {
	r := newRig(t)
	c := r.attach(100)
	r.speak(c)
	r.owners[near] = rdma.Owner{PID: 200, UID: 100}
	r.hear("b", far, 1)
	r.speak(c)
	if messagesOf(c) != 0 || len(r.sent) != 1 {
		t.Errorf("the earlier owner still takes part: %d messages sent", len(r.sent))
	}
}

func TestAProgramCannotClaimForAnotherUserWhoHasGotItsProcessID(t *testing.T) {
	r := newRig(t)
	c := r.attach(100)
	r.owners[near] = rdma.Owner{PID: 100, UID: 200}
	r.speak(c)
	r.hear("b", far, 1)
	if messagesOf(c) != 0 || len(r.sent) != 0 {
		t.Error("the program took part")
	}
}

func TestASilentClaimIsCheckedAgainAfterAListingFails(t *testing.T) {
	r := newRig(t)
	c, owners := r.attach(100), r.owners
	c.take(claimOf(1, near))
	r.owners = nil
	r.runChecks(r.takeChecks())
	r.owners = owners
	r.runChecks(r.takeChecks())
	r.hear("b", far, 1)
	if messagesOf(c) != 1 {
		t.Error("the far end is not heard")
	}
}

func TestOnlyTheNamedFarEndIsHeard(t *testing.T) {
	r := newRig(t)
	c := r.attach(100)
	r.speak(c)
	r.hear("b", far+1, 1)
	r.hear("c", far, 1)
	r.Receive("b", &commit.Relay{From: there, FromNumber: far, To: here, ToNumber: near, Payload: []byte{1}})
	r.Receive("b", nil)
	if messagesOf(c) != 0 {
		t.Error("a stranger's message was delivered")
	}
}

func TestAUsersClaimsAreLimited(t *testing.T) {
	r := newRig(t)
	first, second := r.attach(100), r.attach(100)
	for id := range uint32(claimsPerUser) {
		first.take(claimOf(id, id))
	}
	second.take(claimOf(1, near))
	if len(second.claims) != 0 {
		t.Fatal("a claim past the limit was taken")
	}
	first.close()
	r.speak(second)
	if len(r.sent) != 1 {
		t.Error("the closed program's claims still count")
	}
}

func FuzzFrames(f *testing.F) {
	claim := claimOf(1, near)
	valid := appendFrame(nil, frameClaim, 1, claim.Payload)
	valid = appendFrame(valid, frameReport, 1, reportBody{Reason: 99})
	valid = appendFrame(valid, frameMessage, 1, uint64(5))
	f.Add(appendFrame(valid, frameRelease, 1, uint8(0)))
	f.Fuzz(func(t *testing.T, input []byte) {
		r := newRig(t)
		c := r.attach(100)
		for ; len(input) >= frameSize; input = input[frameSize:] {
			if parsed, err := parseFrame((*[frameSize]byte)(input)); err == nil {
				c.take(parsed)
				r.hear("b", far, input[frameSize-1])
				c.takeUpdates()
			}
		}
		for _, message := range r.sent {
			if message.Relay.FromNumber != near || message.Relay.From != here {
				t.Errorf("relayed for a queue pair that the program does not own: %+v", message.Relay)
			}
		}
		c.close()
		if len(r.owned)+len(r.unchecked)+len(c.links)+r.claimsOf[100] != 0 {
			t.Error("a closed program left state behind")
		}
	})
}
