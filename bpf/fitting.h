/* Fits a packet into IP in IP on a path that would take it without the outer header. */
#pragma once

#include "device.h"
#include "encap.h"
#include "mac.h"

enum fitting {
	FIT_NONE,
	FIT_WHOLE,
	FIT_IN_PIECES,
};

static __always_inline __u32 path_mtu(const struct path *path, const struct port *port)
{
	return ONCE(path->mtu) ?: port->mtu;
}

/*
 * shrink_segments lowers the size of TCP's segments, in a tunnel too, and reports whether it has. The kernel does that
 * when room is added, and refuses for any other protocol. A tiny size would wrap. With chained buffers, the
 * segmentation could then crash a kernel before 6.11.
 */
static __always_inline bool shrink_segments(struct __sk_buff *skb, int bytes)
{
	if (skb->gso_size <= sizeof(struct ipv6hdr) || has_frag_list(skb))
		return false;
	if (bpf_skb_adjust_room(skb, bytes, BPF_ADJ_ROOM_MAC, 0))
		return false;
	return !bpf_skb_adjust_room(skb, -bytes, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO);
}

/* fit returns how a packet is to be sent. Length is that of the largest IP packet that it will be on the wire. */
GLOBAL int fit(struct __sk_buff *skb, const struct link *link, __u32 index, __u32 length)
{
	struct path *path = path_at(index);
	struct port *port = path ? port_at(path->port) : NULL;
	bool has_room;

	if (!link || !port || !port->ifindex || !next_hop_mac(path))
		return FIT_NONE;
	has_room = length + encap_size(path) <= path_mtu(path, port) || shrink_segments(skb, encap_size(path));
	/* The kernel cannot segment two layers of tunnel. */
	if (has_room && !(skb->gso_size && is_tunnelled(skb)))
		return FIT_WHOLE;
	if (awaits_encryption(skb) || length > LARGEST_FRAME)
		return FIT_NONE;
	/* A peer that knows no labels joins no parts. */
	if (!has_room && !(link->peering & PEER_DECODES))
		return FIT_NONE;
	return FIT_IN_PIECES;
}
