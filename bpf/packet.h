/* Parses the headers of an Ethernet frame. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define IP_FRAGMENT_OFFSET 0x1fff
#define IP_MORE_FRAGMENTS 0x2000
#define TCP_OFFSET_AND_FLAGS 12
#define TCP_CHECKSUM 16
#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define ND_SOLICITATION 135
#define ND_ADVERTISEMENT 136
#define ROCE_PORT 4791
#define VLAN_ID_MASK 0xfff
#define BROADCAST_MAC 0xffffffffffffULL
/* A larger packet is several segments of a bulk transfer. */
#define LARGEST_FRAME 9216

/*
 * A function that is not static is verified once, not at each call, which keeps the programs within the verifier's
 * limits. The verifier makes such a function check its pointer arguments for NULL.
 */
#define GLOBAL __attribute__((noinline))

/* Flags in skb->tc_index tell a later pass through the programs that the packet needs nothing more. */
#define EGRESS_DONE 0x8000
#define INGRESS_DONE 0x4000
/* This flag, with EGRESS_DONE, marks a copy that the egress program has yet to edit. */
#define HAS_NOTE 0x2000
/* These flags mark a frame that a takeover has sent to another device: on its way out, and on its way in. */
#define ON_ITS_CABLE 0x1000
#define FROM_BACKUP 0x0800

volatile const __u16 nicd_port;

/* An IPv4 address is held in its IPv6-mapped form. */
struct address {
	__be32 words[4];
};

static __always_inline struct address mapped(__be32 ipv4)
{
	return (struct address){ { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

static __always_inline __u32 differs(const struct address *a, const struct address *b)
{
	return (a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) | (a->words[2] ^ b->words[2]) |
	       (a->words[3] ^ b->words[3]);
}

static __always_inline bool is_ipv4(const struct address *address)
{
	return !(address->words[0] | address->words[1] | (address->words[2] ^ bpf_htonl(0xffff)));
}

/* A MAC address is held in the first six bytes of a word, so that one store replaces it. Zero means unknown. */
static __always_inline __u64 mac_at(const void *bytes)
{
	const __u16 *parts = bytes;

	return parts[0] | (__u64)parts[1] << 16 | (__u64)parts[2] << 32;
}

static __always_inline void put_mac(void *bytes, __u64 mac)
{
	__u16 *parts = bytes;

	parts[0] = mac;
	parts[1] = mac >> 16;
	parts[2] = mac >> 32;
}

static __always_inline bool is_multicast(__u64 mac)
{
	return mac & 1;
}

static __always_inline void set_macs(struct __sk_buff *skb, __u64 source, __u64 destination)
{
	__u16 both[ETH_ALEN];

	put_mac(both, destination);
	put_mac(both + ETH_ALEN / 2, source);
	bpf_skb_store_bytes(skb, 0, both, sizeof(both), 0);
}

static __always_inline void set_ethertype(struct __sk_buff *skb, __u16 ethertype)
{
	__be16 field = bpf_htons(ethertype);

	bpf_skb_store_bytes(skb, offsetof(struct ethhdr, h_proto), &field, sizeof(field), 0);
}

/* A tagged frame belongs to a VLAN device, which is a port of its own or no port at all. */
static __always_inline bool is_tagged(struct __sk_buff *skb)
{
	return skb->vlan_present && skb->vlan_tci & VLAN_ID_MASK;
}

/* checksum_of turns a sum from bpf_csum_diff into the value of a checksum field. */
static __always_inline __u16 checksum_of(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

#define PROBE_MAGIC bpf_htonl(0x6e696364)  /* "nicd" */
#define PROBE_QUERY bpf_htonl(0x51314131)  /* "Q1A1" */
#define PROBE_ANSWER bpf_htonl(0x41315131) /* "A1Q1" */

static __always_inline bool is_probe_start(const __be32 *words)
{
	return words[0] == PROBE_MAGIC && (words[1] == PROBE_QUERY || words[1] == PROBE_ANSWER);
}

enum packet_class {
	CLASS_DATA,      /* traffic that the far end may be expected to answer */
	CLASS_SEGMENT,   /* the same, of TCP */
	CLASS_IP_IN_IP,  /* the same, unless the outer header is nicd's */
	CLASS_BARE_ACK,  /* traffic that nothing answers */
	CLASS_NICD,      /* a probe or a message */
	CLASS_NEIGHBOUR, /* a neighbour solicitation or advertisement */
	CLASS_RDMA,      /* Soft-RoCE, which stays on its port as hardware RDMA would */
};

struct packet {
	struct address source, destination;
	__u64 source_mac, destination_mac;
	__u16 transport; /* the offset of the transport header */
	__u8 protocol;   /* IPPROTO_FRAGMENT if there is no transport header to read */
	__u8 class, ttl, dscp;
	bool ipv4;
	bool fragment;
	bool is_duplicated; /* a copy is on its way to the peer */
};

/* bounded masks a value where the compiler sees no need to. Older verifiers forget the bounds of a spilled register. */
static __always_inline __u64 bounded(__u64 value, const __u32 mask)
{
	barrier_var(value);
	return value & mask;
}

/* header_at returns a header in place, or a copy if it is not in the linear data. A helper call costs far more. */
static __always_inline const void *header_at(struct __sk_buff *skb, __u32 offset, void *copy, const __u32 size)
{
	void *header = (void *)(long)skb->data + (__builtin_constant_p(offset) ? offset : bounded(offset, 0xfff));

	if (header + size <= (void *)(long)skb->data_end)
		return header;
	return bpf_skb_load_bytes(skb, offset, copy, size) ? NULL : copy;
}

static __always_inline enum packet_class class_of(struct __sk_buff *skb, const struct packet *packet)
{
	const __be32 *payload;
	const __be16 *ports;
	const __u8 *bytes;
	__be32 copy[2];

	switch (packet->protocol) {
	case IPPROTO_TCP:
		bytes = header_at(skb, packet->transport + TCP_OFFSET_AND_FLAGS, copy, 2);
		if (bytes && skb->len <= packet->transport + (bytes[0] >> 4) * 4 && !(bytes[1] & (TCP_SYN | TCP_FIN)))
			return CLASS_BARE_ACK;
		return CLASS_SEGMENT;
	case IPPROTO_UDP:
		ports = header_at(skb, packet->transport, copy, 2 * sizeof(*ports));
		if (!ports)
			break;
		if (ports[1] == bpf_htons(ROCE_PORT))
			return CLASS_RDMA;
		if (ports[1] != bpf_htons(nicd_port))
			break;
		if (ports[0] == bpf_htons(nicd_port))
			return CLASS_NICD;
		/* Of nicd's packets only a sample has another source port. An application may have nicd's number. */
		payload = header_at(skb, packet->transport + sizeof(struct udphdr), copy, sizeof(copy));
		if (payload && is_probe_start(payload))
			return CLASS_NICD;
		break;
	case IPPROTO_IPIP:
	case IPPROTO_IPV6:
		return CLASS_IP_IN_IP;
	case IPPROTO_ICMPV6:
		bytes = header_at(skb, packet->transport, copy, 1);
		if (bytes && !packet->ipv4 && (bytes[0] == ND_SOLICITATION || bytes[0] == ND_ADVERTISEMENT))
			return CLASS_NEIGHBOUR;
		break;
	}
	return CLASS_DATA;
}

static __always_inline bool parse_ipv4(struct __sk_buff *skb, __u32 offset, struct packet *packet)
{
	struct iphdr copy;
	const struct iphdr *ip = header_at(skb, offset, &copy, sizeof(copy));

	if (!ip)
		return false;
	packet->ipv4 = true;
	packet->source = mapped(ip->saddr);
	packet->destination = mapped(ip->daddr);
	packet->dscp = ip->tos >> 2;
	packet->ttl = ip->ttl;
	packet->transport = offset + ip->ihl * 4;
	packet->fragment = ip->frag_off & bpf_htons(IP_FRAGMENT_OFFSET | IP_MORE_FRAGMENTS);
	packet->protocol = ip->frag_off & bpf_htons(IP_FRAGMENT_OFFSET) ? IPPROTO_FRAGMENT : ip->protocol;
	return true;
}

static __always_inline bool parse_ipv6(struct __sk_buff *skb, __u32 offset, struct packet *packet)
{
	struct ipv6hdr copy;
	const struct ipv6hdr *ip = header_at(skb, offset, &copy, sizeof(copy));
	struct ipv6_opt_hdr options;

	if (!ip)
		return false;
	packet->ipv4 = false;
	packet->source = *(struct address *)&ip->saddr;
	packet->destination = *(struct address *)&ip->daddr;
	packet->dscp = ip->priority << 2 | ip->flow_lbl[0] >> 6;
	packet->ttl = ip->hop_limit;
	packet->transport = offset + sizeof(*ip);
	packet->fragment = ip->nexthdr == IPPROTO_FRAGMENT;
	packet->protocol = ip->nexthdr;
	/* BIG TCP puts a hop-by-hop header before TCP, and segmentation removes it. */
	if (packet->protocol == IPPROTO_HOPOPTS &&
	    !bpf_skb_load_bytes(skb, packet->transport, &options, sizeof(options))) {
		packet->protocol = options.nexthdr;
		packet->transport += (options.hdrlen + 1) * 8;
	}
	return true;
}

/* parse_inner reads the IP header at an offset. It leaves the MAC addresses and the class as they are. */
GLOBAL int parse_inner(struct __sk_buff *skb, __u32 offset, struct packet *packet)
{
	__u8 first;

	if (!packet || bpf_skb_load_bytes(skb, offset, &first, sizeof(first)))
		return false;
	if (first >> 4 == 4)
		return parse_ipv4(skb, offset, packet);
	return first >> 4 == 6 && parse_ipv6(skb, offset, packet);
}

/* parse returns false for anything but IP. It reads the MAC addresses of any frame. */
static __always_inline bool parse(struct __sk_buff *skb, struct packet *packet)
{
	struct ethhdr copy __attribute__((aligned(2)));
	const struct ethhdr *ethernet = header_at(skb, 0, &copy, sizeof(copy));
	bool is_ip = false;

	if (!ethernet)
		return false;
	packet->source_mac = mac_at(ethernet->h_source);
	packet->destination_mac = mac_at(ethernet->h_dest);
	if (skb->protocol == bpf_htons(ETH_P_IP))
		is_ip = parse_ipv4(skb, ETH_HLEN, packet);
	else if (skb->protocol == bpf_htons(ETH_P_IPV6))
		is_ip = parse_ipv6(skb, ETH_HLEN, packet);
	if (is_ip)
		packet->class = packet->fragment ? CLASS_DATA : class_of(skb, packet);
	return is_ip;
}
