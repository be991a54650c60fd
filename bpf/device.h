/* Reads what the kernel knows of the device that a packet is on. */
#pragma once

#include "packet.h"

#include <bpf/bpf_core_read.h>

#define LINK_STATE_START (1 << 0)
#define LINK_STATE_NOCARRIER (1 << 2)

struct net_device {
	unsigned long state;
	const unsigned char *dev_addr;
} __attribute__((preserve_access_index));

struct sk_buff {
	struct net_device *dev;
} __attribute__((preserve_access_index));

/* Set where the kernel has the function, which lets a program read its structures with no helper's call. */
volatile const bool reads_directly;
void *bpf_cast_to_kern_ctx(void *context) __ksym;

/*
 * These bits change at once, where the netlink event may follow a second later. A device that is being
 * set down counts as without carrier too: TCP waits 200 ms after a packet that its own host refused.
 */
static __always_inline bool has_carrier(struct __sk_buff *skb)
{
	unsigned long state;

	if (reads_directly)
		state = ((struct sk_buff *)bpf_cast_to_kern_ctx(skb))->dev->state;
	else
		state = BPF_CORE_READ((struct sk_buff *)skb, dev, state);
	return (state & (LINK_STATE_START | LINK_STATE_NOCARRIER)) == LINK_STATE_START;
}

static __always_inline bool read_own_mac(struct __sk_buff *skb, __u8 mac[ETH_ALEN])
{
	return !bpf_probe_read_kernel(mac, ETH_ALEN, BPF_CORE_READ((struct sk_buff *)skb, dev, dev_addr));
}
