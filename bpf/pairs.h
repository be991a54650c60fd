/* The state that the programs share with the daemon. The loader sizes the maps. */
#pragma once

#include "packet.h"

/*
 * A local and a remote port: both a path, and the link whose home that path is.
 * The daemon maps these into its memory, so it steers and reads without a system call.
 */
struct pair {
	/* As a link: the pairs that are its path in use and its standby. Out of range means none. */
	__u32 via, standby;

	/* As a path, written by the daemon. */
	struct address local, remote, next_hop;
	__u64 token; /* random: a probe's answer must carry it */
	__u32 ifindex, peer;
	__u32 slow_after; /* microseconds, as is slowest_sample */
	__u32 routed; /* it crosses a router, so other links' packets must be wrapped */
	__u32 narrow; /* it takes smaller packets than its device does */
	__u32 refuses; /* its device hands back what it cannot deliver */

	/* As a path, written here. The daemon clears the first six as it reads them. */
	__u32 heard, answered;
	__u32 small_samples, large_samples, slow_samples, slowest_sample;
	__u16 carrier_alarmed;
	__u16 doubted; /* either end has called a witness, and nothing has been heard since */
	__u16 data_seen, query_seen; /* since the peer last asked, by way of a witness */
	__u64 rtt;
	__u64 waiting_since; /* when the oldest traffic that nothing has followed was sent; later for bulk TCP */
	__u64 timer_due, rest_until;
};

/* Finds a pair by its addresses. It is a hash table of our own, because the kernel's costs three times as much. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} nicd_index SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct pair);
} nicd_pairs SEC(".maps");

/* Reads a field that another CPU, or the daemon, may be writing. */
#define ONCE(field) (*(volatile typeof(field) *)&(field))

static __always_inline struct pair *pair_at(__u32 index)
{
	return bpf_map_lookup_elem(&nicd_pairs, &index);
}

/* The loader picks these so that every pair lies within REACH slots of its hash. */
#define REACH 6
volatile const __u64 hash_factors[8];
volatile const __u32 hash_shift;

static __always_inline struct pair *pair_between(const struct address *local, const struct address *remote)
{
	__u64 hash = 0;

	for (int i = 0; i < 4; i++)
		hash += local->words[i] * hash_factors[i] + remote->words[i] * hash_factors[4 + i];
#pragma nounroll
	for (__u32 step = 0; step < REACH; step++) {
		__u32 slot = (hash >> hash_shift) + step;
		__u32 *index = bpf_map_lookup_elem(&nicd_index, &slot);
		struct pair *pair = index ? pair_at(*index) : NULL;

		if (!pair)
			break;
		if (!(differs(&pair->local, local) | differs(&pair->remote, remote)))
			return pair;
	}
	return NULL;
}
