/* Picks a packet's class in nicd's HTB qdisc, which goes by a packet's priority before it asks any filter. */
#pragma once

#include "packet.h"

/* All zero where nothing is shaped. A packet with the qdisc's own handle passes every class by. */
volatile const __u32 qdisc_handle, own_mark, classes_by_dscp[64];

static __always_inline void classify(struct __sk_buff *skb, const struct packet *packet)
{
	if (!qdisc_handle)
		return;
	if (packet ? packet->role == ROLE_NICD || packet->role == ROLE_DISCOVERY || skb->mark == own_mark : skb->protocol == bpf_htons(ETH_P_ARP))
		skb->priority = qdisc_handle;
	else
		skb->priority = packet ? classes_by_dscp[bounded(packet->dscp, 63)] : 0;
}
