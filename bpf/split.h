/*
 * Cuts a full-size TCP segment in two, so that each part has room for an outer IP header. Each part is made from a copy
 * of the segment: the head keeps nearly all of the payload, and the tail keeps the rest.
 */
#pragma once

#include "packet.h"

/* The tail's payload has at least the size of the larger outer header. */
#define LEAST_TAIL 40
#define SUM_CHUNK 128

/* sum_between returns the one's complement sum of a frame's bytes between two offsets. */
GLOBAL __u32 sum_between(struct __sk_buff *skb, __u32 from, __u32 to)
{
	__u32 sum = 0;

	for (int i = 0; i < LARGEST_FRAME / SUM_CHUNK && from < to; i++, from += SUM_CHUNK) {
		__u32 size = to - from < SUM_CHUNK ? to - from : SUM_CHUNK;
		__be32 chunk[SUM_CHUNK / 4] = {};

		bpf_skb_load_bytes(skb, from, chunk, bounded(size - 1, SUM_CHUNK - 1) + 1);
		sum = bpf_csum_diff(NULL, 0, chunk, sizeof(chunk), sum);
	}
	return sum;
}

/* shorten ends a segment's frame at an offset, and corrects the lengths in its IP header and its pseudo-header. */
static __always_inline bool shorten(struct __sk_buff *skb, const struct packet *packet, __u32 end)
{
	__u32 start = ETH_HLEN + (packet->ipv4 ? 0 : sizeof(struct ipv6hdr));
	__u32 field = packet->ipv4 ? offsetof(struct iphdr, tot_len) : offsetof(struct ipv6hdr, payload_len);
	__be16 before = bpf_htons(skb->len - start), after = bpf_htons(end - start);

	if (packet->ipv4 && bpf_l3_csum_replace(skb, ETH_HLEN + offsetof(struct iphdr, check), before, after, 2))
		return false;
	if (bpf_l4_csum_replace(skb, packet->transport + TCP_CHECKSUM, before, after, BPF_F_PSEUDO_HDR | 2))
		return false;
	if (bpf_skb_store_bytes(skb, ETH_HLEN + field, &after, sizeof(after), 0))
		return false;
	return !bpf_skb_change_tail(skb, end, 0);
}

/* remove_from_checksum takes some bytes out of TCP's checksum. The kernel leaves an offloaded checksum as it is. */
static __always_inline bool remove_from_checksum(struct __sk_buff *skb, const struct packet *packet, __u32 from,
						 __u32 to)
{
	return !bpf_l4_csum_replace(skb, packet->transport + TCP_CHECKSUM, 0, ~sum_between(skb, from, to), 0);
}

static __always_inline bool replace_tcp_word(struct __sk_buff *skb, const struct packet *packet, __u32 field,
					     __be32 before, __be32 after)
{
	if (bpf_l4_csum_replace(skb, packet->transport + TCP_CHECKSUM, before, after, sizeof(after)))
		return false;
	return !bpf_skb_store_bytes(skb, packet->transport + field, &after, sizeof(after), 0);
}

struct tcp_start {
	__be32 ports, sequence, acknowledgement, flags_and_window;
};

static __always_inline __be32 tcp_flags(__u8 flags)
{
	return bpf_htonl(flags << 16);
}

static __always_inline bool keep_head(struct __sk_buff *skb, const struct packet *packet, const struct tcp_start *tcp,
				      __u32 cut)
{
	__be32 without_fin = tcp->flags_and_window & ~tcp_flags(TCP_FIN);

	if (!replace_tcp_word(skb, packet, TCP_OFFSET_AND_FLAGS, tcp->flags_and_window, without_fin))
		return false;
	if (!remove_from_checksum(skb, packet, cut, skb->len))
		return false;
	return shorten(skb, packet, cut);
}

static __always_inline bool keep_tail(struct __sk_buff *skb, const struct packet *packet, const struct tcp_start *tcp,
				      __u32 payload, __u32 size)
{
	__u32 cut = skb->len - size;
	__be32 sequence = bpf_htonl(bpf_ntohl(tcp->sequence) + cut - payload);
	__u8 tail[LEAST_TAIL + 1] = {};

	if (!replace_tcp_word(skb, packet, TCP_SEQUENCE, tcp->sequence, sequence))
		return false;
	if (!remove_from_checksum(skb, packet, payload, cut))
		return false;
	if (bpf_skb_load_bytes(skb, cut, tail, size))
		return false;
	if (bpf_skb_store_bytes(skb, payload, tail, size, 0))
		return false;
	return shorten(skb, packet, payload + size);
}

/*
 * keep_part turns a copy of a segment into its head or its tail. It refuses a segment with SYN, RST or URG, since the
 * meaning of those flags depends on the sequence number.
 */
GLOBAL int keep_part(struct __sk_buff *skb, const struct packet *packet, __u32 is_tail)
{
	/* The cut lies at an even offset, since a checksum adds 16-bit words. */
	__u32 tail_size = LEAST_TAIL + bounded(skb->len, 1);
	struct tcp_start tcp;
	__u32 payload;

	if (!packet || bpf_skb_load_bytes(skb, packet->transport, &tcp, sizeof(tcp)))
		return false;
	payload = packet->transport + (bpf_ntohl(tcp.flags_and_window) >> 28) * 4;
	if (tcp.flags_and_window & tcp_flags(TCP_SYN | TCP_RST | TCP_URG) || skb->len <= payload + tail_size)
		return false;
	if (is_tail)
		return keep_tail(skb, packet, &tcp, payload, tail_size);
	return keep_head(skb, packet, &tcp, skb->len - tail_size);
}
