package kernel

import (
	"maps"
	"slices"
	"testing"

	"github.com/vishvananda/netlink/nl"
)

// The policies are fakes, since only a real NIC accepts an offloaded policy.
func TestADeviceWithAnOffloadedPolicyIsFound(t *testing.T) {
	const packetMode = 4
	other := nl.NewRtAttr(nl.XFRMA_IF_ID, nl.Uint32Attr(3))
	inSoftware := slices.Concat(make([]byte, nl.SizeofXfrmUserpolicyInfo), other.Serialize())
	offload := nl.NewRtAttr(nl.XFRMA_OFFLOAD_DEV, append(nl.Uint32Attr(7), packetMode, 0, 0, 0))

	got, err := offloadingDevices([][]byte{inSoftware, slices.Concat(inSoftware, offload.Serialize())})
	if err != nil || !maps.Equal(got, map[int]bool{7: true}) {
		t.Errorf("got %v, %v", got, err)
	}
}
