/* Decides how a packet gets into IP in IP on a path that would take it without the outer header. */
#pragma once

#include "device.h"
#include "encap.h"
#include "mac.h"

enum fitting {
	FIT_NONE,
	FIT_AS_IT_IS,
	FIT_IN_SMALLER_SEGMENTS,
	FIT_IN_PARTS,
	FIT_AFTER_LOOPBACK, /* the kernel must first segment it, or fill in its checksum */
};

static __always_inline __u32 path_mtu(const struct path *path, const struct port *port)
{
	return ONCE(path->mtu) ?: port->mtu;
}

/*
 * takes_smaller_segments reports whether the kernel can lower the size of a packet's segments. A tiny size would wrap.
 * With chained buffers, the segmentation could then crash a kernel before 6.11.
 */
static __always_inline bool takes_smaller_segments(struct __sk_buff *skb, const struct packet *packet)
{
	return packet->class == CLASS_SEGMENT && skb->gso_size > sizeof(struct ipv6hdr) && !has_frag_list(skb);
}

/* fitting_of takes the length of the largest IP packet that the packet will be on the wire. */
GLOBAL int fitting_of(struct __sk_buff *skb, const struct packet *packet, const struct link *link, __u32 index,
		      __u32 length)
{
	struct path *path = path_at(index);
	struct port *port = path ? port_at(path->port) : NULL;
	bool has_room, is_unsegmented_tunnel;

	if (!packet || !link || !port || !port->ifindex || !next_hop_mac(path))
		return FIT_NONE;
	has_room = length + encap_size(path) <= path_mtu(path, port);
	/* The kernel cannot segment two layers of tunnel. */
	is_unsegmented_tunnel = skb->gso_size && is_tunnelled(skb);
	if (has_room && !is_unsegmented_tunnel)
		return FIT_AS_IT_IS;
	if (!is_unsegmented_tunnel && takes_smaller_segments(skb, packet))
		return FIT_IN_SMALLER_SEGMENTS;
	if (awaits_encryption(skb) || length > LARGEST_FRAME)
		return FIT_NONE;
	/* A peer that knows no labels joins no parts. */
	if (!has_room && !(link->peering & PEER_DECODES))
		return FIT_NONE;
	return skb->gso_size || offloads_checksum(skb) ? FIT_AFTER_LOOPBACK : FIT_IN_PARTS;
}
