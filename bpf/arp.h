/*
 * Answers ARP on the home path of a link that is away from it. With arp_filter set, the kernel
 * would not, as its route back to the asker leaves by the backup, and the link could never return.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "device.h"
#include "pairs.h"

#define ARP_ETHERNET 1
#define ARP_REQUEST 1
#define ARP_REPLY 2

struct arp_party {
	__u8 mac[ETH_ALEN];
	__be32 address;
} __attribute__((packed));

struct arp_frame {
	struct ethhdr ethernet;
	__be16 hardware, protocol;
	__u8 sizes[2];
	__be16 operation;
	struct arp_party sender, target;
} __attribute__((packed));

static __always_inline int receive_arp(struct __sk_buff *skb)
{
	struct address local, remote;
	struct pair *link, *via;
	struct arp_frame frame;
	struct arp_party self;

	if (skb->vlan_present || bpf_skb_load_bytes(skb, 0, &frame, sizeof(frame)) ||
	    frame.hardware != bpf_htons(ARP_ETHERNET) || frame.protocol != bpf_htons(ETH_P_IP) ||
	    frame.operation != bpf_htons(ARP_REQUEST))
		return TC_ACT_UNSPEC;
	local = mapped(frame.target.address);
	remote = mapped(frame.sender.address);
	if (!(link = pair_between(&local, &remote)) || link->ifindex != skb->ifindex)
		return TC_ACT_UNSPEC;
	if (!(via = pair_at(ONCE(link->via))) || via->ifindex == skb->ifindex || !read_own_mac(skb, self.mac))
		return TC_ACT_UNSPEC;

	self.address = frame.target.address;
	frame.operation = bpf_htons(ARP_REPLY);
	frame.target = frame.sender;
	frame.sender = self;
	__builtin_memcpy(frame.ethernet.h_dest, frame.target.mac, ETH_ALEN);
	__builtin_memcpy(frame.ethernet.h_source, self.mac, ETH_ALEN);
	bpf_skb_store_bytes(skb, 0, &frame, sizeof(frame), 0);
	return bpf_redirect(skb->ifindex, 0);
}
