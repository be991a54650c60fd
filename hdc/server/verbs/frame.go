package verbs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
)

// The frames on verbs.sock. hdc/verbs/wire.h is the library's copy.
const (
	version     = 1
	frameSize   = 384
	headerSize  = 8
	payloadSize = frameSize - headerSize
)

const (
	frameClaim = iota + 1
	frameRelease
	frameReport
	frameMessage
	frameLink
	framePort
)

type frame struct {
	Version, Type uint16
	ID            uint32
	Payload       payload
}

type payload [payloadSize]byte

// nonce returns the number with which a message begins. It differs for each connection of the sender's.
func (p *payload) nonce() uint64 { return binary.LittleEndian.Uint64(p[:]) }

// decode fills one of the bodies below. It cannot fail, since each is smaller than a payload.
func decode[Body any](p *payload) (body Body) {
	_, _ = binary.Decode(p[:], binary.LittleEndian, &body)
	return body
}

func parseFrame(raw *[frameSize]byte) (frame, error) {
	f := frame{
		Version: binary.LittleEndian.Uint16(raw[0:]), Type: binary.LittleEndian.Uint16(raw[2:]),
		ID: binary.LittleEndian.Uint32(raw[4:]), Payload: payload(raw[headerSize:]),
	}
	if f.Version != version || f.Type < frameClaim || f.Type > frameMessage {
		return frame{}, errors.New("unknown version or type of frame")
	}
	return f, nil
}

func appendFrame(out []byte, kind uint16, id uint32, body any) []byte {
	end := len(out) + frameSize
	out = binary.LittleEndian.AppendUint16(out, version)
	out = binary.LittleEndian.AppendUint16(out, kind)
	out = binary.LittleEndian.AppendUint32(out, id)
	out, _ = binary.Append(out, binary.LittleEndian, body) // every body has a fixed size
	return append(out, bytes.Repeat([]byte{0}, end-len(out))...)
}

type address [16]byte

func (a address) parse() netip.Addr {
	if a == (address{}) {
		return netip.Addr{}
	}
	return netip.AddrFrom16(a).Unmap()
}

type path struct{ Local, Remote address }

func pathOf(ends switchover.Ends) path { return path{ends.Local.As16(), ends.Remote.As16()} }

func (p path) parse() switchover.Ends {
	return switchover.Ends{Local: p.Local.parse(), Remote: p.Remote.parse()}
}

type claimBody struct {
	Home                 path
	Number, RemoteNumber uint32
}

type linkBody struct{ Current, Standby path }

type portBody struct {
	Address                 address
	Device                  [64]byte
	Ready, Number, GIDIndex uint32
}

type reportBody struct {
	Path                  path
	Number, Reason, Moves uint32
	Helpers               [4]struct {
		Port   address
		Number uint32
	}
}

var whyUnpaired = api.Why{
	Code: api.CodeRDMAUnpaired, Reason: "the far end has not answered, and may not run under nicd exec",
}

// reasons is in the order of the library's enum reason.
var reasons = []api.Why{
	{},
	whyUnpaired,
	{Code: api.CodeRDMANoStandby, Reason: "it has no proven standby"},
	{Code: api.CodeRDMAUnsupported, Reason: "it has used an operation that cannot be moved, such as an atomic"},
	{Code: api.CodeRDMAMemory, Reason: "some of its memory cannot be registered on another device"},
	{Code: api.CodeRDMAMemory, Reason: "its process has a limit on locked memory"},
	{Code: api.CodeRDMASelfTest, Reason: "a device has not passed the self-test"},
	{Code: api.CodeRDMAPeer, Reason: "the far end cannot move, or has closed"},
	{Code: api.CodeRDMAFailed, Reason: "it has failed"},
	{Code: api.CodeRDMANoStandby, Reason: "a device or the process lacks the resources for a standby"},
	{Code: api.CodeRDMAUnsupported, Reason: "its two ends have different MTUs"},
	{Code: api.CodeRDMALoopback, Reason: "it is connected to itself"},
	{Code: api.CodeRDMAUnsupported, Reason: "a receive of its shared receive queue has another request's wr_id"},
}

func (r reportBody) parse(home switchover.Ends) switchover.QueuePair {
	pair := switchover.QueuePair{Home: home, Path: r.Path.parse(), Number: r.Number}
	pair.Why = api.Why{Code: api.CodeRDMAUnsupported, Reason: "the library gives a reason that this nicd does not know"}
	if r.Reason < uint32(len(reasons)) {
		pair.Why = reasons[r.Reason]
	}
	for _, helper := range r.Helpers {
		if helper.Number != 0 {
			pair.Helpers = append(pair.Helpers, switchover.Helper{Port: helper.Port.parse(), Number: helper.Number})
		}
	}
	return pair
}
