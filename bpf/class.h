/* Picks a packet's class in nicd's HTB qdisc, which goes by a packet's priority before it asks any filter. */
#pragma once

#include "packet.h"

/* All are zero where nothing is shaped. A packet with the qdisc's own handle bypasses every class. */
volatile const __u32 qdisc_handle, own_mark, classes_by_dscp[64];

/* is_control_connection recognises the daemons' TCP, which must not wait behind a full queue of the host's traffic. */
static __always_inline bool is_control_connection(struct __sk_buff *skb, const struct packet *packet)
{
	const __be16 *ports;
	__be16 copy[2];

	if (packet->protocol != IPPROTO_TCP)
		return false;
	ports = header_at(skb, packet->transport, copy, sizeof(copy));
	return ports && (ports[0] == bpf_htons(nicd_port) || ports[1] == bpf_htons(nicd_port));
}

static __always_inline void classify(struct __sk_buff *skb, const struct packet *packet, bool is_ip)
{
	if (!qdisc_handle)
		return;
	if (!is_ip)
		skb->priority = skb->protocol == bpf_htons(ETH_P_ARP) ? qdisc_handle : 0;
	else if (packet->class == CLASS_NICD || packet->class == CLASS_NEIGHBOUR || skb->mark == own_mark)
		skb->priority = qdisc_handle;
	else if (is_control_connection(skb, packet))
		skb->priority = qdisc_handle;
	else
		skb->priority = classes_by_dscp[bounded(packet->dscp, 63)];
}

static __always_inline void bypass_classes(struct __sk_buff *skb)
{
	if (qdisc_handle)
		skb->priority = qdisc_handle;
}
