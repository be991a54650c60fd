/* Reads the little that nicd needs to know about an Ethernet frame. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define IP_FRAGMENT_OFFSET 0x1fff
#define IP_MORE_FRAGMENTS 0x2000
#define TCP_OFFSET_AND_FLAGS 12
#define TCP_SYN_OR_FIN 0x03
#define ND_FIRST_TYPE 133
#define ND_LAST_TYPE 137
#define ROCE_PORT 4791

volatile const __u16 nicd_port;

/* IPv4 addresses are held in their IPv6-mapped form. */
struct address {
	__be32 words[4];
};

static __always_inline struct address mapped(__be32 ipv4)
{
	return (struct address){ { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

static __always_inline bool is_mapped(const struct address *address)
{
	return !address->words[0] && !address->words[1] && address->words[2] == bpf_htonl(0xffff);
}

static __always_inline __u32 differs(const struct address *a, const struct address *b)
{
	return (a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) | (a->words[2] ^ b->words[2]) | (a->words[3] ^ b->words[3]);
}

enum role {
	ROLE_DATA,     /* traffic that the far end may be expected to answer */
	ROLE_SEGMENT,  /* the same, of TCP */
	ROLE_TUNNEL,   /* IP in IP: data, unless it is nicd's own wrapper */
	ROLE_BARE_ACK, /* traffic that nothing answers */
	ROLE_NICD,     /* a probe or a message, which has chosen its own path */
	/* The rest are bound to their wire. */
	ROLE_DISCOVERY, /* of neighbours */
	ROLE_RDMA,      /* as hardware would send it */
};

struct packet {
	struct address source, destination;
	enum role role;
	__u32 dscp;
	__u32 transport; /* offset of the transport header */
};

static __always_inline bool is_ipv4(struct __sk_buff *skb)
{
	return skb->protocol == bpf_htons(ETH_P_IP);
}

/* Masks a value where the compiler would see no need to. Older verifiers forget the bounds of what has been on the stack. */
static __always_inline __u64 bounded(__u64 value, const __u32 mask)
{
	barrier_var(value);
	return value & mask;
}

/* Returns a header where it lies or, if that is not in one piece, its copy. A helper's call costs more than all the rest. */
static __always_inline const void *header_at(struct __sk_buff *skb, __u32 offset, void *copy, const __u32 size)
{
	void *header = (void *)(long)skb->data + (__builtin_constant_p(offset) ? offset : bounded(offset, 0xff));

	if (header + size <= (void *)(long)skb->data_end)
		return header;
	return bpf_skb_load_bytes(skb, offset, copy, size) ? NULL : copy;
}

static __always_inline enum role role_of(struct __sk_buff *skb, __u8 protocol, __u32 offset)
{
	const __be16 *ports;
	const __u8 *bytes;
	__be16 copy[2];

	switch (protocol) {
	case IPPROTO_TCP:
		if (!(bytes = header_at(skb, offset + TCP_OFFSET_AND_FLAGS, copy, 2)))
			break;
		if (skb->len <= offset + (bytes[0] >> 4) * 4 && !(bytes[1] & TCP_SYN_OR_FIN))
			return ROLE_BARE_ACK;
		return ROLE_SEGMENT;
	case IPPROTO_UDP:
		if (!(ports = header_at(skb, offset, copy, sizeof(copy))))
			break;
		if (ports[1] == bpf_htons(ROCE_PORT))
			return ROLE_RDMA;
		/* Both ports must match: an application may be dealt nicd's number on one side. */
		if (ports[0] == bpf_htons(nicd_port) && ports[1] == bpf_htons(nicd_port))
			return ROLE_NICD;
		break;
	case IPPROTO_IPIP:
		return is_ipv4(skb) ? ROLE_TUNNEL : ROLE_DATA;
	case IPPROTO_IPV6:
		return is_ipv4(skb) ? ROLE_DATA : ROLE_TUNNEL;
	case IPPROTO_ICMPV6:
		if ((bytes = header_at(skb, offset, copy, 1)) && bytes[0] >= ND_FIRST_TYPE && bytes[0] <= ND_LAST_TYPE)
			return ROLE_DISCOVERY;
		break;
	}
	return ROLE_DATA;
}

/* Returns false for anything but IP. */
static __always_inline bool parse_at(struct __sk_buff *skb, __u32 offset, struct packet *packet)
{
	struct ipv6hdr copy;
	__u8 protocol;

	if (is_ipv4(skb)) {
		const struct iphdr *ip = header_at(skb, offset, &copy, sizeof(*ip));

		if (!ip)
			return false;
		packet->source = mapped(ip->saddr);
		packet->destination = mapped(ip->daddr);
		packet->dscp = ip->tos >> 2;
		packet->transport = offset + ip->ihl * 4;
		protocol = ip->frag_off & bpf_htons(IP_FRAGMENT_OFFSET | IP_MORE_FRAGMENTS) ? IPPROTO_FRAGMENT : ip->protocol;
	} else if (skb->protocol == bpf_htons(ETH_P_IPV6)) {
		const struct ipv6hdr *ip = header_at(skb, offset, &copy, sizeof(*ip));

		if (!ip)
			return false;
		packet->source = *(struct address *)&ip->saddr;
		packet->destination = *(struct address *)&ip->daddr;
		packet->dscp = ip->priority << 2 | ip->flow_lbl[0] >> 6;
		packet->transport = offset + sizeof(*ip);
		protocol = ip->nexthdr;
	} else {
		return false;
	}
	packet->role = role_of(skb, protocol, packet->transport);
	return true;
}

static __always_inline bool parse(struct __sk_buff *skb, struct packet *packet)
{
	return parse_at(skb, ETH_HLEN, packet);
}
