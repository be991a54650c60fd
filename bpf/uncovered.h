/* Counts the traffic on a port that belongs to no link, and so could not be moved. */
#pragma once

#include "nic.h"

#define NSEC_PER_SEC 1000000000ULL

struct uncovered_key {
	struct address remote;
	__u32 ifindex;
};

/* Storage traffic comes in bursts, so the count goes back this many seconds. It is a power of two. */
#define SECONDS_KEPT 16

/* A tally has the bytes of each second up to seen_at, by the coarse clock, at that second's number modulo the size. */
struct tally {
	__u64 seen_at; /* in nanoseconds */
	__u64 bytes[SECONDS_KEPT];
};

/* The stack has no room for a new entry. */
static const struct tally empty_tally;

/* The daemon gives the programs a map of its own, which outlives a reload. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_PERCPU_HASH);
	__uint(max_entries, 1024);
	__type(key, struct uncovered_key);
	__type(value, struct tally);
} nicd_uncovered SEC(".maps");

/* is_stacked_ports reports whether a frame is also seen by a port on top of this one, which counts for itself. */
GLOBAL int is_stacked_ports(struct __sk_buff *skb, __u64 local_mac)
{
	__u32 vlan = is_tagged(skb) ? skb->vlan_tci & VLAN_ID_MASK : 0;
	bool found = false;

	for (__u32 index = 0; index < MAX_PORTS; index++) {
		struct port *port = port_at(index);

		if (!port || port->mac != local_mac)
			continue;
		if (port->ifindex == skb->ifindex && !vlan)
			return false;
		if (port->ifindex != skb->ifindex && port->vlan == vlan)
			found = true;
	}
	return found;
}

/* count_uncovered leaves out a steered link's addresses, which ECMP may send by any port. */
GLOBAL int count_uncovered(struct __sk_buff *skb, const struct address *local, const struct address *remote)
{
	__u64 now = bpf_ktime_get_coarse_ns(), second = now / NSEC_PER_SEC, seconds_passed;
	struct uncovered_key key = { .ifindex = skb->ifindex };
	struct tally *tally;
	struct path *path;
	struct link *link;

	if (!local || !remote || is_covered_by_takeover(skb))
		return 0;
	path = path_at(path_between(local, remote));
	link = path ? link_at(path->link) : NULL;
	if (link && ONCE(link->active) != NONE)
		return 0;
	key.remote = *remote;
	tally = bpf_map_lookup_elem(&nicd_uncovered, &key);
	if (!tally) {
		bpf_map_update_elem(&nicd_uncovered, &key, &empty_tally, BPF_NOEXIST);
		tally = bpf_map_lookup_elem(&nicd_uncovered, &key);
	}
	if (!tally)
		return 0;
	seconds_passed = second - tally->seen_at / NSEC_PER_SEC;
	for (__u32 age = 0; age < SECONDS_KEPT && age < seconds_passed; age++)
		tally->bytes[bounded(second - age, SECONDS_KEPT - 1)] = 0;
	tally->seen_at = now;
	tally->bytes[bounded(second, SECONDS_KEPT - 1)] += skb->len;
	return 0;
}

static __always_inline int count_sent(struct __sk_buff *skb, const struct packet *packet)
{
	if (!is_stacked_ports(skb, packet->source_mac))
		count_uncovered(skb, &packet->source, &packet->destination);
	return TC_ACT_UNSPEC;
}

static __always_inline int count_received(struct __sk_buff *skb, const struct packet *packet)
{
	if (!is_stacked_ports(skb, packet->destination_mac))
		count_uncovered(skb, &packet->destination, &packet->source);
	return TC_ACT_UNSPEC;
}
