/* Tells the sender of a packet that is too big for a detour. The programs cannot fragment, so DF is ignored. */
#pragma once

#include "device.h"

#define ICMP_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMPV6_TOO_BIG 2
#define ICMP_TTL 64
/* An error quotes this much of the packet, which reaches the inner transport header of VXLAN over IPv4. */
#define QUOTED 96

static __always_inline __u32 header_length(struct __sk_buff *skb, const struct packet *packet)
{
	__u8 offset = 0;

	if (packet->protocol != IPPROTO_TCP)
		return packet->transport - ETH_HLEN + sizeof(struct udphdr);
	bpf_skb_load_bytes(skb, packet->transport + TCP_OFFSET_AND_FLAGS, &offset, sizeof(offset));
	return packet->transport - ETH_HLEN + (offset >> 4) * 4;
}

/* segment_length returns the length of the largest IP packet that a packet will be on the wire. */
GLOBAL __u32 segment_length(struct __sk_buff *skb, const struct packet *packet)
{
	__u32 payload = ONCE(skb->gso_size);
	struct packet inner = {};

	if (!packet || !payload)
		return skb->len - ETH_HLEN;
	if (is_tunnelled(skb) && parse_inner(skb, inner_offset(skb), &inner))
		return header_length(skb, &inner) + payload;
	return header_length(skb, packet) + payload;
}

struct icmp_error {
	__u8 type, code;
	__u16 checksum;
	__be32 mtu;
	__u8 quoted[QUOTED];
};

static __always_inline __u32 store_ipv4_error(struct __sk_buff *skb, const struct packet *packet,
					      struct icmp_error *error)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tot_len = bpf_htons(sizeof(ip) + sizeof(*error)),
		.ttl = ICMP_TTL,
		.protocol = IPPROTO_ICMP,
		.saddr = packet->destination.words[3],
		.daddr = packet->source.words[3],
	};

	ip.check = checksum_of(bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0));
	bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
	error->type = ICMP_UNREACHABLE;
	error->code = ICMP_FRAGMENTATION_NEEDED;
	error->checksum = checksum_of(bpf_csum_diff(NULL, 0, (__be32 *)error, sizeof(*error), 0));
	return ETH_HLEN + sizeof(ip);
}

/* store_icmpv6_header writes the IPv6 header of an ICMPv6 message, and returns the sum of its pseudo-header. */
static __always_inline __u32 store_icmpv6_header(struct __sk_buff *skb, const struct address *source,
						 const struct address *destination, __u16 length, __u8 hop_limit)
{
	struct ipv6hdr ip = {
		.version = 6,
		.payload_len = bpf_htons(length),
		.nexthdr = IPPROTO_ICMPV6,
		.hop_limit = hop_limit,
	};

	*(struct address *)&ip.saddr = *source;
	*(struct address *)&ip.daddr = *destination;
	bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
	return bpf_csum_diff(NULL, 0, (__be32 *)&ip.saddr, 2 * sizeof(ip.saddr), bpf_htonl(length + IPPROTO_ICMPV6));
}

static __always_inline __u32 store_ipv6_error(struct __sk_buff *skb, const struct packet *packet,
					      struct icmp_error *error)
{
	__u32 sum = store_icmpv6_header(skb, &packet->destination, &packet->source, sizeof(*error), ICMP_TTL);

	error->type = ICMPV6_TOO_BIG;
	error->checksum = checksum_of(bpf_csum_diff(NULL, 0, (__be32 *)error, sizeof(*error), sum));
	return ETH_HLEN + sizeof(struct ipv6hdr);
}

/* reply_too_big turns a packet into the ICMP error for it. The error comes from the packet's destination. */
GLOBAL int reply_too_big(struct __sk_buff *skb, const struct packet *packet, __u32 mtu)
{
	struct icmp_error error = { .mtu = bpf_htonl(mtu) };
	__u32 offset;

	if (!packet || bpf_skb_load_bytes(skb, ETH_HLEN, error.quoted, sizeof(error.quoted)))
		return TC_ACT_SHOT;
	offset = packet->ipv4 ? store_ipv4_error(skb, packet, &error) : store_ipv6_error(skb, packet, &error);
	if (bpf_skb_store_bytes(skb, offset, &error, sizeof(error), 0))
		return TC_ACT_SHOT;
	/* The helper refuses a tunnel's packet. The stack then trims it by the length in its header. */
	bpf_skb_change_tail(skb, offset + sizeof(error), 0);
	set_macs(skb, packet->destination_mac, packet->source_mac);
	return inject(skb, skb->ifindex);
}
