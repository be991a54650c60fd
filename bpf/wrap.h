/*
 * Routers forward by destination and filter by source, so a detour across them wears the
 * path's own addresses: IP in IP, which needs no module, no device and no state.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "pairs.h"

#define IP_DONT_FRAGMENT 0x4000
#define HOP_LIMIT 64
/* The wrapper is not ECN-capable, since its marks would be lost with it. */
#define ECN_BITS 3

static __always_inline bool make_room(struct __sk_buff *skb, int size, __u64 kind)
{
	/* The route's MTU has left the room, so the segments keep their size. */
	if (!bpf_skb_adjust_room(skb, size, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO | kind))
		return true;
	/* The kernel tracks one layer of tunnel. A second can do without, unless it is still to be segmented. */
	return !skb->gso_size && !bpf_skb_adjust_room(skb, size, BPF_ADJ_ROOM_MAC, 0);
}

static __always_inline bool wrap_ipv4(struct __sk_buff *skb, const struct pair *path)
{
	struct iphdr ip;
	__u32 sum;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = ip.tos & ~ECN_BITS,
		.tot_len = bpf_htons(skb->len - ETH_HLEN + sizeof(ip)),
		.id = ip.id,
		.frag_off = bpf_htons(IP_DONT_FRAGMENT),
		.ttl = HOP_LIMIT,
		.protocol = IPPROTO_IPIP,
		.saddr = path->local.words[3],
		.daddr = path->remote.words[3],
	};
	sum = bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0);
	sum = (sum & 0xffff) + (sum >> 16);
	ip.check = ~(sum + (sum >> 16));
	return make_room(skb, sizeof(ip), BPF_F_ADJ_ROOM_ENCAP_L3_IPV4) && !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

/* The flow label is kept, so that routers can still tell the flows apart. */
static __always_inline bool wrap_ipv6(struct __sk_buff *skb, const struct pair *path)
{
	struct ipv6hdr ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	ip.flow_lbl[0] &= ~(ECN_BITS << 4);
	ip.payload_len = bpf_htons(skb->len - ETH_HLEN);
	ip.nexthdr = IPPROTO_IPV6;
	ip.hop_limit = HOP_LIMIT;
	*(struct address *)&ip.saddr = path->local;
	*(struct address *)&ip.daddr = path->remote;
	return make_room(skb, sizeof(ip), BPF_F_ADJ_ROOM_ENCAP_L3_IPV6) && !bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

static __always_inline bool needs_wrapping(const struct pair *link, const struct pair *path)
{
	return path != link && path->routed;
}

/* Lets a link's packet leave by a path whose device it is on. */
static __always_inline int leave(struct __sk_buff *skb, const struct pair *link, const struct pair *path)
{
	if (!needs_wrapping(link, path))
		return TC_ACT_UNSPEC;
	return (is_ipv4(skb) ? wrap_ipv4(skb, path) : wrap_ipv6(skb, path)) ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}

/* Tells nicd's wrappers from other people's tunnels: they hold a packet of a link to the same peer. */
static __always_inline bool is_wrapped(struct __sk_buff *skb, const struct packet *outer, const struct pair *path, bool inbound)
{
	struct packet inner;
	struct pair *link;

	if (outer->role != ROLE_TUNNEL || !parse_at(skb, outer->transport, &inner))
		return false;
	link = inbound ? pair_between(&inner.destination, &inner.source) : pair_between(&inner.source, &inner.destination);
	return link && link->peer == path->peer;
}

static __always_inline bool unwrap(struct __sk_buff *skb, const struct packet *outer)
{
	return !bpf_skb_adjust_room(skb, ETH_HLEN - outer->transport, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO);
}
