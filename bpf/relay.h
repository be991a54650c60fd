/*
 * Carries a link's ARP and neighbour discovery along its detour. A relayed frame has the backup ports' MAC addresses
 * and an EtherType of its own, so that no other host on the backup's network acts on it.
 */
#pragma once

#include "neighbour.h"

/* IEEE 802's first local experimental EtherType. */
#define ETH_P_RELAY 0x88b5
/* The stack gives a neighbour up after three requests, a second apart. */
#define REPAIR_LINGERS_NS 3000000000ULL

/* A trailer ends a relayed frame. */
struct trailer {
	struct address sender, receiver; /* the two homes. A frame for every host has no receiver */
	struct ethhdr original;
	__u16 reserved;
};

static __always_inline void relay_copy(struct __sk_buff *skb, __u32 port_index, __u64 mac)
{
	struct port *port = port_at(port_index);

	if (!port || !port->ifindex || !mac)
		return;
	set_macs(skb, port->mac, mac);
	bpf_clone_redirect(skb, port->ifindex, 0);
}

/* relay sends copies of a home port's frame: one along a path, or a broadcast on each port in a mask. */
GLOBAL int relay(struct __sk_buff *skb, const struct ends *homes, __u32 path_index, __u32 ports)
{
	struct path *path = path_at(path_index);
	struct trailer trailer = {};
	__u32 length = skb->len;

	if (!homes || bpf_skb_load_bytes(skb, 0, &trailer.original, sizeof(trailer.original)))
		return 0;
	trailer.sender = homes->local;
	trailer.receiver = homes->remote;
	if (bpf_skb_change_tail(skb, length + sizeof(trailer), 0))
		return 0;
	bpf_skb_store_bytes(skb, length, &trailer, sizeof(trailer), 0);
	set_ethertype(skb, ETH_P_RELAY);
	skb->tc_index |= EGRESS_DONE;

	if (path)
		relay_copy(skb, path->port, ONCE(path->mac));
	for (__u32 index = 0; index < MAX_PORTS; index++)
		if (ports >> index & 1)
			relay_copy(skb, index, BROADCAST_MAC);

	bpf_skb_store_bytes(skb, 0, &trailer.original, sizeof(trailer.original), 0);
	return bpf_skb_change_tail(skb, length, 0);
}

/*
 * relay_unicast relays a frame for one peer's port. An answer goes back by the path that its request came by, because
 * the peer may have seen the fault first.
 */
GLOBAL int relay_unicast(struct __sk_buff *skb, __u32 port_index, __u64 mac, __u32 carrier, __u32 is_request)
{
	struct path *home = path_at(path_to_mac(port_index, mac, ANY_PEER));
	struct link *link = link_at(is_placeholder(mac) ? placeholder_number(mac) : home ? home->link : NONE);
	struct path *path;
	struct ends homes;
	__u32 index;

	if (!link || !(link->peering & PEER_DECODES))
		return 0;
	index = is_request ? NONE : ONCE(link->asked_by);
	if (index != NONE)
		ONCE(link->asked_by) = NONE;
	else if (link->active == link->home && !carrier)
		index = link->standby;
	else
		index = link->active;
	home = path_at(link->home);
	path = path_at(index);
	if (!home || !path || path->routed || index == link->home)
		return 0;
	homes = (struct ends){ home->local, home->remote };
	return relay(skb, &homes, index, 0);
}

/* relay_multicast relays a frame on each port that carries one of the home port's links. */
GLOBAL int relay_multicast(struct __sk_buff *skb, const struct port *home, __u32 carrier)
{
	struct ends homes = {};
	__u32 ports;

	if (!home)
		return 0;
	ports = ONCE(home->active_backups) | (carrier ? 0 : ONCE(home->standby_backups));
	homes.local = home->address;
	return ports ? relay(skb, &homes, NONE, ports) : 0;
}

static __always_inline bool is_in_lasting_repair(const struct port *port)
{
	__u64 latest = ONCE(port->repaired_at);

	return latest && bpf_ktime_get_ns() < latest + REPAIR_LINGERS_NS;
}

/* send_resolution is the egress program's work for ARP and neighbour discovery. */
GLOBAL int send_resolution(struct __sk_buff *skb, const struct packet *packet)
{
	struct resolution resolution = {};
	struct port *port;
	__u64 answer = 0;
	bool carrier;
	__u32 index;

	if (!packet || !parse_resolution(skb, packet, &resolution))
		return TC_ACT_UNSPEC;
	index = port_on(skb->ifindex, resolution.ipv4);
	port = port_at(index);
	if (!port || port->mac != packet->source_mac)
		return TC_ACT_UNSPEC;
	note_device(skb, port);
	if (speaks_for_other_port(skb, port, &resolution)) {
		if (!resolution.is_request)
			return TC_ACT_SHOT;
		set_arp_sender(skb, port->address.words[3]);
	}

	/* A lasting repair counts as a lost carrier, so that the port's neighbours stay resolved. */
	carrier = has_carrier(skb, port) && !is_in_lasting_repair(port);
	if (is_multicast(packet->destination_mac))
		relay_multicast(skb, port, carrier);
	else
		relay_unicast(skb, index, packet->destination_mac, carrier, resolution.is_request);
	/* The stack's own ARP has no socket. A program such as arping is left to learn the truth. */
	if (resolution.is_request && !(resolution.ipv4 && skb->sk))
		answer = local_answer(index, &resolution.target, carrier);
	return answer ? answer_locally(skb, packet, &resolution, answer) : TC_ACT_UNSPEC;
}

/*
 * accepts_detour reports whether a link's packets may come by a path. The caller has checked that they did come from
 * the peer's port at the other end of that path.
 */
static __always_inline bool accepts_detour(const struct link *link, const struct path *home, const struct path *path)
{
	struct port *port = port_at(path->port);

	if (!port || !(ONCE(link->peering) & PEER_ACCEPTED))
		return false;
	/* A link may be on a port already when that is given weight 0. */
	return !port->never_backup || path->port == home->port || path_at(link->active) == path;
}

/* deliver_relayed gives a copy of a restored frame to one home port, if the frame is for a link of that port. */
GLOBAL int deliver_relayed(struct __sk_buff *skb, const struct trailer *trailer, __u64 from, __u32 port_index)
{
	struct port *port = port_at(port_index);
	__u32 home_index, path_index;
	struct path *home, *path;
	struct link *link;
	__u64 source, destination;

	if (!trailer || !port || !receives(port))
		return 0;
	source = mac_at(trailer->original.h_source);
	destination = mac_at(trailer->original.h_dest);
	if (!is_multicast(destination) && differs(&trailer->receiver, &port->address))
		return 0;
	home_index = path_between(&port->address, &trailer->sender);
	home = path_at(home_index);
	link = home ? link_at(home->link) : NULL;
	if (!link || home->routed || link->active == NONE)
		return 0;
	path_index = path_from_mac(port_on(skb->ifindex, is_ipv4(&port->address)), from, home->peer);
	path = path_at(path_index);
	if (!path || !accepts_detour(link, home, path))
		return 0;

	note_announced_mac(home_index, source);
	ONCE(link->asked_by) = path_index;
	set_macs(skb, source, is_multicast(destination) ? destination : port->mac);
	return bpf_clone_redirect(skb, port->ifindex, BPF_F_INGRESS);
}

/* receive_relayed leaves the frame as it came, for a stacked device or another user of the EtherType. */
GLOBAL int receive_relayed(struct __sk_buff *skb, const struct packet *frame)
{
	struct trailer trailer;
	__u32 length = skb->len - sizeof(trailer);

	if (!frame || skb->len < ETH_HLEN + sizeof(struct arp) + sizeof(trailer))
		return TC_ACT_UNSPEC;
	if (bpf_skb_load_bytes(skb, length, &trailer, sizeof(trailer)))
		return TC_ACT_UNSPEC;
	/* The trailer stays on. ARP and IPv6 both ignore what follows their packet. */
	set_ethertype(skb, bpf_ntohs(trailer.original.h_proto));
	skb->tc_index |= INGRESS_DONE;
	for (__u32 index = 0; index < MAX_PORTS; index++)
		deliver_relayed(skb, &trailer, frame->source_mac, index);
	skb->tc_index &= ~INGRESS_DONE;
	set_ethertype(skb, ETH_P_RELAY);
	set_macs(skb, frame->source_mac, frame->destination_mac);
	return TC_ACT_UNSPEC;
}
