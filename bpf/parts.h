/*
 * A packet with no room for an outer IP header crosses a detour in two parts, which the peer's ingress program joins.
 * The first part has the packet's front, and the second has the rest. Each part is an IP packet between the same
 * addresses as the whole, so it is sent and accepted like any packet of the link.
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
