/*
 * Has the kernel segment a packet and fill in its checksums, which the programs cannot do. The kernel does that work
 * only after tc, and only for a device that cannot. So the packet is sent through lo, which has no offloads for
 * tunnels, and a program on lo's ingress gives the results back to the egress program with a note.
 */
#pragma once

#include "encap.h"
#include "mac.h"
#include "note.h"

#define LOOPBACK_IFINDEX 1

/* The daemon sets the one entry while lo has its program. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} nicd_lo_ready SEC(".maps");

/*
 * A loopback_note takes the place of the MAC addresses, which segmentation copies. The control block is lost on the
 * way, and a filter of the host's may overwrite tc_index.
 */
struct loopback_note {
	__u32 mark : 28;
	__u32 is_wrapped : 1; /* the packet was no tunnel's, and has a second IP header to make it one */
	__u32 kind : 3;       /* a copy_kind, less the first */
	__u64 path : 24, subject : 24;
	__u64 serial : 16; /* random, and the same in all segments of a packet */
} __attribute__((packed));

/* The mark begins a unicast MAC address that is not lo's, so the stack would drop the frame. */
#define LOOPBACK_MARK 0xc696e06

/* is_loopback_ready asks the kernel too, since lo may be set down or lose its programs while no daemon runs. */
static __always_inline bool is_loopback_ready(struct __sk_buff *skb)
{
	struct net_device *loopback = BPF_CORE_READ((struct sk_buff *)skb, dev, nd_net.net, loopback_dev);
	__u32 zero = 0, *is_attached = bpf_map_lookup_elem(&nicd_lo_ready, &zero);

	if (!is_attached || !*is_attached || !(BPF_CORE_READ(loopback, flags) & DEVICE_IS_UP))
		return false;
	if (bpf_core_field_exists(loopback->tcx_ingress))
		return BPF_CORE_READ(loopback, tcx_ingress);
	return BPF_CORE_READ(loopback, miniq_ingress);
}

static __always_inline bool wrap(struct __sk_buff *skb)
{
	bool ipv4 = skb->protocol == bpf_htons(ETH_P_IP);
	__u64 kind = ipv4 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 : BPF_F_ADJ_ROOM_ENCAP_L3_IPV6;
	union ip_header ip = {};

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	if (bpf_skb_adjust_room(skb, ip_header_size(ipv4), BPF_ADJ_ROOM_MAC, kind | BPF_F_ADJ_ROOM_FIXED_GSO))
		return false;
	return reuse_header(skb, &ip, ipv4 ? IPPROTO_IPIP : IPPROTO_IPV6);
}

static __always_inline bool unwrap(struct __sk_buff *skb)
{
	int size = ip_header_size(skb->protocol == bpf_htons(ETH_P_IP));

	return !bpf_skb_adjust_room(skb, -size, BPF_ADJ_ROOM_MAC, 0);
}

/* send_through_loopback returns TC_ACT_UNSPEC, with the packet unchanged, if it cannot send it. */
GLOBAL int send_through_loopback(struct __sk_buff *skb, __u32 kind, __u32 path, __u32 subject)
{
	struct loopback_note note = {
		.mark = LOOPBACK_MARK,
		.is_wrapped = !is_tunnelled(skb),
		.kind = kind - COPY_AS_DETOUR,
		.path = path,
		.subject = subject,
		.serial = bpf_get_prandom_u32(),
	};

	if (!is_loopback_ready(skb) || (note.is_wrapped && !wrap(skb)))
		return TC_ACT_UNSPEC;
	if (bpf_skb_store_bytes(skb, 0, &note, sizeof(note), 0))
		return TC_ACT_SHOT;
	return bpf_redirect(LOOPBACK_IFINDEX, 0);
}

/* The serial numbers of the packets that were last made into probes. */
#define RECENT_SERIALS 64
__u16 probed_serials[RECENT_SERIALS];

/* is_first_segment lets one segment of a packet become a probe. A race between CPUs at worst adds a probe. */
static __always_inline bool is_first_segment(__u16 serial)
{
	__u16 *recent = &probed_serials[bounded(serial, RECENT_SERIALS - 1)];

	if (ONCE(*recent) == serial)
		return false;
	ONCE(*recent) = serial;
	return true;
}

/* return_from_loopback gives a packet that has passed through lo to the egress program of its path's port. */
static __always_inline int return_from_loopback(struct __sk_buff *skb)
{
	struct loopback_note note;
	struct path *path;
	struct port *port;
	__u32 kind;

	if (bpf_skb_load_bytes(skb, 0, &note, sizeof(note)) || note.mark != LOOPBACK_MARK)
		return TC_ACT_UNSPEC;
	/* A packet that the kernel has left as it was would be sent through lo again without end. */
	if (skb->gso_size || (is_tunnelled(skb) && offloads_checksum(skb)))
		return TC_ACT_SHOT;
	kind = COPY_AS_DETOUR + note.kind;
	if (kind != COPY_AS_DETOUR && !is_first_segment(note.serial))
		return TC_ACT_SHOT;
	/* A tunnel's segments may still lack their outer checksums. All go again, so that they stay in order. */
	if (kind == COPY_AS_DETOUR && offloads_checksum(skb))
		return send_through_loopback(skb, kind, note.path, note.subject);
	if (note.is_wrapped && !unwrap(skb))
		return TC_ACT_SHOT;
	path = path_at(note.path);
	port = path ? port_at(path->port) : NULL;
	if (!port)
		return TC_ACT_SHOT;
	set_macs(skb, port->mac, next_hop_mac(path));
	write_note(skb, kind, note.path, note.subject);
	return bpf_redirect(port->ifindex, 0);
}
