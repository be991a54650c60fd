/*
 * A packet with no room for an outer IP header crosses a detour in two parts, which the peer's ingress program joins.
 * The first part has the packet's first bytes, and the second has the rest. Each part is an IP packet between the same
 * addresses as the whole, so it is sent and accepted like any packet of the link, and the two stay in order.
 *
 * IP fragments would need no joining here, but many hosts and container networks drop them.
 */
#pragma once

#include "blank.h"
#include "encap.h"

/* RFC 3692 reserves this protocol for experiments. A host may use it too, so a part also has a mark. */
#define IPPROTO_PART 253
#define FIRST_PART bpf_htonl(0x6e695031)  /* "niP1" */
#define SECOND_PART bpf_htonl(0x6e695032) /* "niP2" */

/* A part_header follows a part's IP header. */
struct part_header {
	__be32 mark;
	__u32 id; /* random, and the same in both parts */
};

/* A front is what the first part carries. Its removal leaves room for two IPv6 headers and a part_header. */
struct front {
	__u32 words[24];
};

struct part_key {
	struct address source;
	__u32 id;
};

/* The fronts that wait for their second parts. The next daemon takes this map over, like those in maps.h. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, struct part_key);
	__type(value, struct front);
} nicd_fronts_1 SEC(".maps");

static __always_inline __u32 part_payload_offset(const struct packet *packet)
{
	return ETH_HLEN + ip_header_size(packet->ipv4) + sizeof(struct part_header);
}

static __always_inline bool store_part_headers(struct __sk_buff *skb, const struct packet *packet, union ip_header *ip,
					       __be32 mark, __u32 id)
{
	struct part_header header = { mark, id };

	if (!reuse_header(skb, ip, IPPROTO_PART))
		return false;
	return !bpf_skb_store_bytes(skb, ETH_HLEN + ip_header_size(packet->ipv4), &header, sizeof(header), 0);
}

/* keep_first_part turns a copy of a packet into its first part. The packet must have no work left for the NIC. */
GLOBAL int keep_first_part(struct __sk_buff *skb, const struct packet *packet, __u32 id)
{
	struct front front = {};

	if (!packet || bpf_skb_load_bytes(skb, ETH_HLEN, &front, sizeof(front)))
		return false;
	if (!make_blank(skb, packet, part_payload_offset(packet) + sizeof(front), packet->ipv4))
		return false;
	if (bpf_skb_store_bytes(skb, part_payload_offset(packet), &front, sizeof(front), 0))
		return false;
	return store_part_headers(skb, packet, (union ip_header *)&front, FIRST_PART, id);
}

/* keep_second_part turns a copy of a packet into its second part. */
GLOBAL int keep_second_part(struct __sk_buff *skb, const struct packet *packet, __u32 id)
{
	union ip_header ip = {};
	__u32 length;

	if (!packet || bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	length = part_payload_offset(packet) + skb->len - ETH_HLEN - sizeof(struct front);
	/* With the IP header gone first, the kernel keeps the transport header's offset within the frame. */
	if (packet->transport <= ETH_HLEN + sizeof(struct front) && !resize(skb, ETH_HLEN - packet->transport))
		return false;
	return resize(skb, length - skb->len) && store_part_headers(skb, packet, &ip, SECOND_PART, id);
}

/* restore_front turns a second part into the whole packet. It refuses a front with addresses that were not checked. */
GLOBAL int restore_front(struct __sk_buff *skb, struct packet *packet, struct front *front)
{
	struct packet part;
	bool is_marked;

	if (!packet || !front)
		return false;
	part = *packet;
	is_marked = ecn_of(skb, part.ipv4) == ECN_CONGESTED;
	if (!resize(skb, ETH_HLEN + sizeof(*front) - part_payload_offset(&part)))
		return false;
	if (bpf_skb_store_bytes(skb, ETH_HLEN, front, sizeof(*front), BPF_F_RECOMPUTE_CSUM))
		return false;
	if (!parse_inner(skb, ETH_HLEN, packet))
		return false;
	if (differs(&packet->source, &part.source) | differs(&packet->destination, &part.destination))
		return false;
	if (is_marked)
		mark_congested(skb, packet->ipv4);
	return true;
}

GLOBAL int hold_front(struct __sk_buff *skb, const struct packet *packet, __u32 id)
{
	struct part_key key;
	struct front front;

	if (!packet || bpf_skb_load_bytes(skb, part_payload_offset(packet), &front, sizeof(front)))
		return 0;
	key = (struct part_key){ packet->source, id };
	bpf_map_update_elem(&nicd_fronts_1, &key, &front, BPF_ANY);
	return 0;
}

/* join_parts reports whether a decapsulated packet is whole: it was no part, or it has now been joined. */
GLOBAL int join_parts(struct __sk_buff *skb, struct packet *packet)
{
	struct part_header header = {};
	struct part_key key;
	struct front *front;
	bool is_joined;

	if (!packet || packet->protocol != IPPROTO_PART)
		return true;
	bpf_skb_load_bytes(skb, packet->transport, &header, sizeof(header));
	if (header.mark == FIRST_PART) {
		hold_front(skb, packet, header.id);
		return false;
	}
	if (header.mark != SECOND_PART)
		return true;
	key = (struct part_key){ packet->source, header.id };
	front = bpf_map_lookup_elem(&nicd_fronts_1, &key);
	if (!front)
		return false;
	is_joined = restore_front(skb, packet, front);
	bpf_map_delete_elem(&nicd_fronts_1, &key);
	return is_joined;
}
