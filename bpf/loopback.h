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

/* The daemon sets the one entry once lo has its program. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} nicd_lo_ready SEC(".maps");

/* A loopback_note takes the place of the MAC addresses, which segmentation copies. The control block is lost. */
struct loopback_note {
	__u8 flags;
	__u8 kind;    /* a copy_kind, less the first */
	__u16 serial; /* random, and the same in all segments of a packet */
	__u32 path, subject;
};

enum loopback_flags {
	FOR_ANOTHER_HOST = 0x02, /* makes a unicast MAC address that is not lo's, so the stack would drop the frame */
	IS_WRAPPED = 0x04,       /* the packet was no tunnel's, and has a second IP header to make it one */
};

static __always_inline bool is_loopback_ready(struct __sk_buff *skb)
{
	struct net_device *loopback = BPF_CORE_READ((struct sk_buff *)skb, dev, nd_net.net, loopback_dev);
	__u32 zero = 0, *ready = bpf_map_lookup_elem(&nicd_lo_ready, &zero);

	return ready && *ready && BPF_CORE_READ(loopback, flags) & DEVICE_IS_UP;
}

static __always_inline bool wrap(struct __sk_buff *skb, const struct packet *packet)
{
	__u64 kind = packet->ipv4 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 : BPF_F_ADJ_ROOM_ENCAP_L3_IPV6;
	union ip_header ip = {};

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	if (bpf_skb_adjust_room(skb, fixed_header_size(packet), BPF_ADJ_ROOM_MAC, kind | BPF_F_ADJ_ROOM_FIXED_GSO))
		return false;
	return reuse_header(skb, &ip, packet->ipv4 ? IPPROTO_IPIP : IPPROTO_IPV6);
}

static __always_inline bool unwrap(struct __sk_buff *skb)
{
	int size = skb->protocol == bpf_htons(ETH_P_IP) ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);

	return !bpf_skb_adjust_room(skb, -size, BPF_ADJ_ROOM_MAC, 0);
}

/* send_through_loopback returns TC_ACT_UNSPEC, with the packet unchanged, if it cannot send it. */
GLOBAL int send_through_loopback(struct __sk_buff *skb, const struct packet *packet, __u32 kind, __u32 path,
				 __u32 subject)
{
	struct loopback_note note = { FOR_ANOTHER_HOST, kind - COPY_AS_DETOUR, bpf_get_prandom_u32(), path, subject };

	if (!packet || !is_loopback_ready(skb))
		return TC_ACT_UNSPEC;
	if (!is_tunnelled(skb)) {
		if (!wrap(skb, packet))
			return TC_ACT_UNSPEC;
		note.flags |= IS_WRAPPED;
	}
	if (bpf_skb_store_bytes(skb, 0, &note, sizeof(note), 0))
		return TC_ACT_SHOT;
	skb->tc_index |= HAS_NOTE;
	return transmit(skb, LOOPBACK_IFINDEX);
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

	if (bpf_skb_load_bytes(skb, 0, &note, sizeof(note)))
		return TC_ACT_SHOT;
	/* A packet that the kernel has left as it was would circle for ever. */
	if (skb->gso_size || (is_tunnelled(skb) && offloads_checksum(skb)))
		return TC_ACT_SHOT;
	kind = COPY_AS_DETOUR + note.kind;
	if (kind != COPY_AS_DETOUR && !is_first_segment(note.serial))
		return TC_ACT_SHOT;
	if (note.flags & IS_WRAPPED && !unwrap(skb))
		return TC_ACT_SHOT;
	path = path_at(note.path);
	port = path ? port_at(path->port) : NULL;
	if (!port)
		return TC_ACT_SHOT;
	set_macs(skb, port->mac, next_hop_mac(path));
	write_note(skb, kind, note.path, note.subject);
	return bpf_redirect(port->ifindex, 0);
}
