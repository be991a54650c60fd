/* Reads what the kernel knows of the device that a packet is on. */
#pragma once

#include "packet.h"

#include <bpf/bpf_core_read.h>

#define LINK_STATE_NOCARRIER (1 << 2)

struct net_device {
	unsigned long state;
	const unsigned char *dev_addr;
} __attribute__((preserve_access_index));

struct sk_buff {
	struct net_device *dev;
} __attribute__((preserve_access_index));

/* The driver sets this bit at once; the netlink event may follow a second later. */
static __always_inline bool has_carrier(struct __sk_buff *skb)
{
	return !(BPF_CORE_READ((struct sk_buff *)skb, dev, state) & LINK_STATE_NOCARRIER);
}

static __always_inline bool read_own_mac(struct __sk_buff *skb, __u8 mac[ETH_ALEN])
{
	return !bpf_probe_read_kernel(mac, ETH_ALEN, BPF_CORE_READ((struct sk_buff *)skb, dev, dev_addr));
}
