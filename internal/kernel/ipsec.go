package kernel

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// ipsecOffloads returns the ifindexes of the devices that have offloaded IPsec policies. The stack gives such a NIC
// plain text, which another NIC would send unencrypted.
func ipsecOffloads() (map[int]bool, error) {
	request := nl.NewNetlinkRequest(nl.XFRM_MSG_GETPOLICY, unix.NLM_F_DUMP)
	policies, err := rtnl.Whole(func() ([][]byte, error) {
		return request.Execute(unix.NETLINK_XFRM, nl.XFRM_MSG_NEWPOLICY)
	})
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list IPsec policies: %w", err)
	}
	return offloadingDevices(policies)
}

func offloadingDevices(policies [][]byte) (map[int]bool, error) {
	devices := map[int]bool{}
	for _, policy := range policies {
		attributes, err := rtnl.Attributes(policy, nl.SizeofXfrmUserpolicyInfo)
		if err != nil {
			return nil, err
		}
		if offload, exists := attributes[nl.XFRMA_OFFLOAD_DEV]; exists {
			devices[int(rtnl.Uint32(offload))] = true
		}
	}
	return devices, nil
}

// watchIPsec calls changed once it is listening, and whenever the policies may have changed, until ctx ends.
func watchIPsec(ctx context.Context, changed func()) error {
	events, err := nl.Subscribe(unix.NETLINK_XFRM, nl.XFRMNLGRP_POLICY)
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("watch IPsec policies: %w", err)
	}
	defer events.Close()
	defer context.AfterFunc(ctx, events.Close)()
	for err == nil || errors.Is(err, unix.ENOBUFS) {
		changed()
		_, _, err = events.Receive()
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("watch IPsec policies: %w", err)
}
