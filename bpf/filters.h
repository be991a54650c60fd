/*
 * Keeps a detour within the home port's own tc egress filters. Those run after nicd's program, and no hook follows
 * them. So a copy of a flow's packet goes through them first, and the flow is dropped if that is.
 */
#pragma once

#include "device.h"
#include "note.h"

#define NET_XMIT_DROP 1
#define ENOMEM 12
/* A flow that has passed is checked again after this long. A flow that has not is checked at each packet. */
#define RECHECK_AFTER_NS 100000000

struct flow {
	struct address source, destination;
	__u32 ifindex, mark, ports;
	__u16 protocol, dscp;
};

/* When each flow last passed, by the coarse clock. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, __u64);
} nicd_passed SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct list_head {
	struct list_head *next, *prev;
};

struct tcf_proto {
	struct tcf_proto *next;
	void *root;
};

struct mini_Qdisc {
	struct tcf_proto *filter_list;
};

struct bpf_mprog_bundle {
	__u32 count;
};

struct bpf_mprog_entry {
	struct bpf_mprog_bundle *parent;
};

struct tcx_entry {
	struct mini_Qdisc *miniq;
	struct bpf_mprog_bundle bundle;
};
#pragma clang attribute pop

static __always_inline bool shares_tcx(struct net_device *device)
{
	struct bpf_mprog_bundle *programs = BPF_CORE_READ(device, tcx_egress, parent);
	struct tcx_entry *hook = (void *)programs - bpf_core_field_offset(struct tcx_entry, bundle);

	return BPF_CORE_READ(programs, count) > 1 || BPF_CORE_READ(hook, miniq);
}

/* Each priority of clsact has one kind of filter. The root of nicd's kind begins with the list of its programs. */
static __always_inline bool shares_clsact(struct net_device *device)
{
	struct tcf_proto *priority = BPF_CORE_READ(device, miniq_egress, filter_list);
	struct list_head *programs = BPF_CORE_READ(priority, root);

	return BPF_CORE_READ(priority, next) || BPF_CORE_READ(programs, next) != BPF_CORE_READ(programs, prev);
}

/* has_other_filters asks the kernel itself, so that a filter counts from its first moment, and with no daemon. */
static __always_inline bool has_other_filters(struct __sk_buff *skb)
{
	struct net_device *device = BPF_CORE_READ((struct sk_buff *)skb, dev);

	return bpf_core_field_exists(device->tcx_egress) ? shares_tcx(device) : shares_clsact(device);
}

static __always_inline bool is_copy_dropped(struct __sk_buff *skb, enum copy_kind kind)
{
	int result = request_copy(skb, kind, NONE, NONE);

	return result == NET_XMIT_DROP || result == -ENOMEM;
}

/* passes_filters reports whether the filters of the device that the stack has chosen let a packet's flow leave. */
GLOBAL int passes_filters(struct __sk_buff *skb, const struct packet *packet)
{
	struct flow flow = { .ifindex = skb->ifindex, .mark = skb->mark };
	__u64 now, *passed_at;

	if (!packet || !has_other_filters(skb))
		return true;
	flow.source = packet->source;
	flow.destination = packet->destination;
	flow.protocol = packet->protocol;
	flow.dscp = packet->dscp;
	/* For a protocol without ports these are other bytes, which at worst cause more checks. */
	bpf_skb_load_bytes(skb, packet->transport, &flow.ports, sizeof(flow.ports));
	now = bpf_ktime_get_coarse_ns();
	passed_at = bpf_map_lookup_elem(&nicd_passed, &flow);
	if (passed_at && now < *passed_at + RECHECK_AFTER_NS)
		return true;
	/* A stuck NIC's queue drops every copy. A flow that has passed before then keeps its verdict. */
	if (is_copy_dropped(skb, COPY_FOR_FILTERS) && !(passed_at && is_copy_dropped(skb, COPY_FOR_QUEUE))) {
		bpf_map_delete_elem(&nicd_passed, &flow);
		return false;
	}
	bpf_map_update_elem(&nicd_passed, &flow, &now, BPF_ANY);
	return true;
}
