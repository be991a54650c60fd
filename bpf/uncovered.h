/* Counts the traffic on a port that belongs to no link, and so could not be moved. */
#pragma once

#include "maps.h"

#define NSEC_PER_SEC 1000000000ULL

struct uncovered_key {
	struct address remote;
	__u32 ifindex;
};

/* A tally has the bytes of one second by the coarse clock, and those of the second before. */
struct tally {
	__u64 second, bytes, earlier_bytes;
};

/* The daemon gives the programs a map of its own, which outlives a reload. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_PERCPU_HASH);
	__uint(max_entries, 1024);
	__type(key, struct uncovered_key);
	__type(value, struct tally);
} nicd_uncovered SEC(".maps");

/* count_uncovered leaves out a steered link's addresses, which a port also sees if they are a stacked port's. */
GLOBAL int count_uncovered(struct __sk_buff *skb, const struct address *local, const struct address *remote)
{
	__u64 second = bpf_ktime_get_coarse_ns() / NSEC_PER_SEC;
	struct uncovered_key key = { .ifindex = skb->ifindex };
	struct tally *tally, first = { second, skb->len };
	struct path *path;
	struct link *link;

	if (!local || !remote)
		return 0;
	path = path_at(path_between(local, remote));
	link = path ? link_at(path->link) : NULL;
	if (link && ONCE(link->active) != NONE)
		return 0;
	key.remote = *remote;
	tally = bpf_map_lookup_elem(&nicd_uncovered, &key);
	if (!tally)
		return bpf_map_update_elem(&nicd_uncovered, &key, &first, BPF_NOEXIST);
	if (tally->second != second) {
		first.earlier_bytes = tally->second + 1 == second ? tally->bytes : 0;
		*tally = first;
	} else {
		tally->bytes += skb->len;
	}
	return 0;
}

static __always_inline int count_sent(struct __sk_buff *skb, const struct packet *packet)
{
	count_uncovered(skb, &packet->source, &packet->destination);
	return TC_ACT_UNSPEC;
}

static __always_inline int count_received(struct __sk_buff *skb, const struct packet *packet)
{
	count_uncovered(skb, &packet->destination, &packet->source);
	return TC_ACT_UNSPEC;
}
