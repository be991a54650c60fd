/* The state that the programs share with the daemon. The loader sizes the maps. */
#pragma once

#include "packet.h"

struct ends {
	struct address local, remote;
};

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

	/* As a path, written here. The daemon clears the first six as it reads them. */
	__u32 heard, answered;
	__u32 small_samples, large_samples, slow_samples, slowest_sample;
	__u32 carrier_alarmed;
	__u16 data_seen, query_seen; /* since the peer last asked, by way of a witness */
	__u64 rtt;
	__u64 waiting_since; /* when the oldest traffic that nothing has followed was sent */
	__u64 timer_due;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct ends);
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

static __always_inline struct pair *pair_between(const struct address *local, const struct address *remote)
{
	struct ends ends = { *local, *remote };
	__u32 *index = bpf_map_lookup_elem(&nicd_index, &ends);

	return index ? pair_at(*index) : NULL;
}
