/* Joins a packet's two parts. They may arrive in either order, since a fabric may spread a flow over several paths. */
#pragma once

#include "parts.h"

struct part_key {
	struct address source;
	__u32 id;
};

/* A rest is where the payload of a second part lies in the ring. */
struct rest {
	__u64 position;
	__u32 length;
};

/* A part that has waited this long has lost its partner, and must not meet a later packet with the same id. */
#define PART_LAPSE_NS 2000000000

struct waiting_part {
	__u64 held_at; /* by the coarse clock */
	__be32 mark;
	__u32 is_congested; /* a router has marked it */
	union {
		struct front front;
		struct rest rest;
	};
};

/* The parts that have arrived before their partners. The next daemon takes both maps over, like those in maps.h. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, struct part_key);
	__type(value, struct waiting_part);
} nicd_parts_1 SEC(".maps");

#define REST_RING_SIZE (1 << 20)
#define LONGEST_REST (1 << 14)

/* A rest_ring overwrites its oldest rests. Its spare bytes at the end keep each rest in one piece. */
struct rest_ring {
	__u64 written; /* bytes */
	__u8 bytes[REST_RING_SIZE + LONGEST_REST];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct rest_ring);
} nicd_rests_1 SEC(".maps");

static __always_inline struct rest_ring *rest_ring(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&nicd_rests_1, &zero);
}

/* bounded_length keeps a length from 1 to LONGEST_REST as it is, in a form whose bounds older verifiers know. */
static __always_inline __u64 bounded_length(__u32 length)
{
	return bounded(length - 1, LONGEST_REST - 1) + 1;
}

static __always_inline bool save_rest(struct __sk_buff *skb, __u32 offset, struct rest *rest)
{
	struct rest_ring *ring = rest_ring();
	__u32 length = skb->len - offset;

	if (!ring || length > LARGEST_FRAME)
		return false;
	rest->length = length;
	rest->position = __sync_fetch_and_add(&ring->written, length);
	return !bpf_skb_load_bytes(skb, offset, ring->bytes + rest->position % REST_RING_SIZE, bounded_length(length));
}

/* store_rest writes a saved rest behind a packet's front. It checks only afterwards that the ring still had it. */
static __always_inline bool store_rest(struct __sk_buff *skb, const struct rest *rest)
{
	struct rest_ring *ring = rest_ring();
	__u64 position = rest->position;

	if (!ring)
		return false;
	if (bpf_skb_store_bytes(skb, ETH_HLEN + sizeof(struct front), ring->bytes + position % REST_RING_SIZE,
				bounded_length(rest->length), BPF_F_RECOMPUTE_CSUM))
		return false;
	return ONCE(ring->written) - position <= REST_RING_SIZE;
}

/* hold_part returns false if it could not, or if another CPU has just held the partner. */
GLOBAL int hold_part(struct __sk_buff *skb, const struct packet *packet, __be32 mark, __u32 id)
{
	struct waiting_part part = { .held_at = bpf_ktime_get_coarse_ns(), .mark = mark };
	struct part_key key;

	if (!packet)
		return false;
	part.is_congested = ecn_of(skb, packet->ipv4) == ECN_CONGESTED;
	if (mark == FIRST_PART && bpf_skb_load_bytes(skb, part_payload_offset(packet), &part.front, sizeof(part.front)))
		return false;
	if (mark == SECOND_PART && !save_rest(skb, part_payload_offset(packet), &part.rest))
		return false;
	key = (struct part_key){ packet->source, id };
	return !bpf_map_update_elem(&nicd_parts_1, &key, &part, BPF_NOEXIST);
}

/* swap_checksum_bytes corrects the NIC's sum of a packet whose bytes have moved by an odd distance, if it has one. */
static __always_inline void swap_checksum_bytes(struct __sk_buff *skb)
{
	__u32 sum = bpf_csum_update(skb, 0);

	bpf_csum_update(skb, ~sum);
	bpf_csum_update(skb, sum >> 8 | sum << 24);
}

/* store_front gives a frame room for a front and a rest of some length, and writes the front. */
static __always_inline bool store_front(struct __sk_buff *skb, const struct front *front, __u32 rest_length)
{
	__u32 length = ETH_HLEN + sizeof(*front) + rest_length;

	if ((length - skb->len) % 2)
		swap_checksum_bytes(skb);
	if (!resize_to(skb, length))
		return false;
	return !bpf_skb_store_bytes(skb, ETH_HLEN, front, sizeof(*front), BPF_F_RECOMPUTE_CSUM);
}

/* add_partner turns a part whose payload lies at some offset into the whole packet. */
GLOBAL int add_partner(struct __sk_buff *skb, __u32 offset, const struct waiting_part *partner)
{
	struct front front;

	if (!partner)
		return false;
	if (partner->mark == FIRST_PART)
		return store_front(skb, &partner->front, skb->len - offset);
	if (bpf_skb_load_bytes(skb, offset, &front, sizeof(front)))
		return false;
	return store_front(skb, &front, partner->rest.length) && store_rest(skb, &partner->rest);
}

/* restore_whole refuses a packet whose addresses are not its parts', since only those were checked. */
GLOBAL int restore_whole(struct __sk_buff *skb, struct packet *packet, const struct waiting_part *partner)
{
	struct address source, destination;
	bool is_congested;

	if (!packet || !partner)
		return false;
	source = packet->source;
	destination = packet->destination;
	is_congested = partner->is_congested || ecn_of(skb, packet->ipv4) == ECN_CONGESTED;
	if (!add_partner(skb, part_payload_offset(packet), partner) || !parse_inner(skb, ETH_HLEN, packet))
		return false;
	if (differs(&packet->source, &source) | differs(&packet->destination, &destination))
		return false;
	if (is_congested)
		mark_congested(skb, packet->ipv4);
	return true;
}

/* join_parts reports whether a decapsulated packet is whole: it was no part, or it has now been joined. */
GLOBAL int join_parts(struct __sk_buff *skb, struct packet *packet)
{
	struct part_header header = {};
	struct waiting_part *partner;
	struct part_key key;
	bool is_joined;

	if (!packet || packet->protocol != IPPROTO_PART)
		return true;
	bpf_skb_load_bytes(skb, packet->transport, &header, sizeof(header));
	if (header.mark != FIRST_PART && header.mark != SECOND_PART)
		return true;
	key = (struct part_key){ packet->source, header.id };
	partner = bpf_map_lookup_elem(&nicd_parts_1, &key);
	if (partner && bpf_ktime_get_coarse_ns() > partner->held_at + PART_LAPSE_NS) {
		bpf_map_delete_elem(&nicd_parts_1, &key);
		partner = NULL;
	}
	if (!partner && !hold_part(skb, packet, header.mark, header.id))
		partner = bpf_map_lookup_elem(&nicd_parts_1, &key);
	if (!partner || partner->mark == header.mark)
		return false;
	is_joined = restore_whole(skb, packet, partner);
	bpf_map_delete_elem(&nicd_parts_1, &key);
	return is_joined;
}
