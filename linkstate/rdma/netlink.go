package rdma

import (
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// These constants are from the kernel's rdma_netlink.h. The netlink library lacks them.
const (
	commandQueuePairs = 10
	attrQueuePairs    = 19
	attrNumber        = 21
	attrType          = 26
	attrState         = 27
	attrThread        = 28
	attrModule        = 29
)

func listQueuePairs(port linkstate.RDMA) (pairs []queuePair, _ error) {
	device, err := netlink.RdmaLinkByName(port.Device)
	if err != nil {
		return nil, err
	}
	const messageType = nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT | commandQueuePairs
	request := nl.NewNetlinkRequest(messageType, unix.NLM_F_ACK|unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Attrs.Index)))
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port.Port))))
	messages, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return nil, err
	}
	for _, message := range messages {
		attributes, err := rtnl.Attributes(message, 0)
		table, tableErr := nl.ParseRouteAttr(attributes[attrQueuePairs])
		if err := errors.Join(err, tableErr); err != nil {
			return nil, err
		}
		for _, entry := range table {
			qp, err := rtnl.Attributes(entry.Value, 0)
			if err != nil {
				return nil, err
			}
			pairs = append(pairs, queuePair{
				number: rtnl.Uint32(qp[attrNumber]), thread: rtnl.Uint32(qp[attrThread]),
				module: unix.ByteSliceToString(qp[attrModule]),
				kind:   byteOf(qp[attrType]), state: byteOf(qp[attrState]),
			})
		}
	}
	return pairs, nil
}

// byteOf gives a missing attribute a value that no type or state has.
func byteOf(attribute []byte) byte {
	if len(attribute) != 1 {
		return 0xff
	}
	return attribute[0]
}
