/* Reads ARP and neighbour discovery, and answers for the next hops that a detour must keep resolved. */
#pragma once

#include "mac.h"
#include "mtu.h"

#define ARP_ETHERNET 1
#define ARP_REQUEST 1
#define ARP_REPLY 2
/* The daemon takes a gateway for dead after this many requests that it has not answered. */
#define MISSES_TO_DIE 3
#define IPV6_GROUP_MAC_PREFIX 0x3333
#define ND_HOP_LIMIT 255
#define ND_SOURCE_MAC 1
#define ND_TARGET_MAC 2
/* The router flag is set in every answer, because the stack drops its routes by a neighbour that clears the flag. */
#define ND_ROUTER_SOLICITED_OVERRIDE 0xe0

struct arp_party {
	__u8 mac[ETH_ALEN];
	__be32 address;
} __attribute__((packed, aligned(2)));

struct arp {
	__be16 hardware, protocol;
	__u8 sizes[2];
	__be16 operation;
	struct arp_party sender, target;
};

struct nd {
	__u8 type, code;
	__u16 checksum;
	__u8 flags, reserved[3];
	struct address target;
	__u8 option, option_length, mac[ETH_ALEN];
};

/* A resolution is a request for a target's MAC address, or a reply. Both give the sender's, or leave it zero. */
struct resolution {
	struct address sender, target;
	__u64 sender_mac;
	bool ipv4, is_request;
};

static __always_inline bool parse_arp(struct __sk_buff *skb, struct resolution *resolution)
{
	struct arp arp;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &arp, sizeof(arp)))
		return false;
	resolution->ipv4 = true;
	resolution->is_request = arp.operation == bpf_htons(ARP_REQUEST);
	resolution->sender = mapped(arp.sender.address);
	resolution->sender_mac = mac_at(arp.sender.mac);
	resolution->target = mapped(arp.target.address);
	return arp.hardware == bpf_htons(ARP_ETHERNET) && arp.protocol == bpf_htons(ETH_P_IP);
}

static __always_inline bool parse_nd(struct __sk_buff *skb, const struct packet *packet, struct resolution *resolution)
{
	struct nd nd = {};

	if (packet->ttl != ND_HOP_LIMIT || bpf_skb_load_bytes(skb, packet->transport, &nd, offsetof(struct nd, option)))
		return false;
	/* The helper leaves zeros if there is no option. */
	bpf_skb_load_bytes(skb, packet->transport + offsetof(struct nd, option), &nd.option,
			   sizeof(nd) - offsetof(struct nd, option));
	resolution->is_request = nd.type == ND_SOLICITATION;
	resolution->sender = resolution->is_request ? packet->source : nd.target;
	resolution->target = resolution->is_request ? nd.target : packet->destination;
	if (nd.option == (resolution->is_request ? ND_SOURCE_MAC : ND_TARGET_MAC))
		resolution->sender_mac = mac_at(nd.mac);
	return true;
}

/* parse_resolution takes ARP, or a packet of CLASS_NEIGHBOUR. */
GLOBAL int parse_resolution(struct __sk_buff *skb, const struct packet *packet, struct resolution *resolution)
{
	if (!packet || !resolution)
		return false;
	return skb->protocol == bpf_htons(ETH_P_ARP) ? parse_arp(skb, resolution) : parse_nd(skb, packet, resolution);
}

/* learn_next_hop notes the MAC address that a peer's port, or a gateway, announces on a port. */
GLOBAL int learn_next_hop(struct __sk_buff *skb, const struct packet *packet)
{
	struct resolution resolution = {};
	struct gateway *gateway;
	struct port *port;
	__u32 index;

	if (!packet || !parse_resolution(skb, packet, &resolution))
		return 0;
	index = port_on(skb->ifindex, resolution.ipv4);
	port = port_at(index);
	if (!port)
		return 0;
	gateway = gateway_at(index, &resolution.sender);
	if (gateway) {
		/*
		 * An answer to a unicast solicitation may leave the address out. The frame's source need not be a
		 * virtual router's address, so it counts only if the gateway is new or has been dead.
		 */
		if (resolution.sender_mac || !gateway->mac || gateway->local_answers >= MISSES_TO_DIE)
			ONCE(gateway->mac) = resolution.sender_mac ?: packet->source_mac;
		ONCE(gateway->local_answers) = 0;
	}
	if (!resolution.sender_mac)
		return 0;
	return note_announced_mac(path_between(&port->address, &resolution.sender), resolution.sender_mac);
}

/*
 * local_answer returns the MAC address to give the stack for a target, or zero to leave the request to the network.
 * A link's packets reach the egress program only while their next hop is resolved on the home port. A gateway cannot
 * be asked by way of a detour, and a peer whose home is down cannot answer.
 */
GLOBAL __u64 local_answer(__u32 port_index, const struct address *target, __u32 carrier)
{
	struct port *port = port_at(port_index);
	struct gateway *gateway;
	struct link *link;
	struct path *home;

	if (!port || !target)
		return 0;
	gateway = gateway_at(port_index, target);
	if (gateway && (ONCE(port->active_backups) || (!carrier && ONCE(port->standby_backups)))) {
		ONCE(gateway->local_answers) += 1;
		return ONCE(gateway->mac) ?: placeholder(PLACEHOLDER_PORT | port_index);
	}

	home = path_at(path_between(&port->address, target));
	link = home ? link_at(home->link) : NULL;
	if (!link || home->routed || link->active == NONE)
		return 0;
	if (link->active == link->home && (carrier || link->standby == NONE))
		return 0;
	return ONCE(home->announced_mac) ?: ONCE(home->mac) ?: placeholder(home->link);
}

static __always_inline bool store_arp_reply(struct __sk_buff *skb, __u64 mac)
{
	struct arp_party asker;
	struct arp arp;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &arp, sizeof(arp)))
		return false;
	asker = arp.sender;
	arp.operation = bpf_htons(ARP_REPLY);
	arp.sender.address = arp.target.address;
	put_mac(arp.sender.mac, mac);
	arp.target = asker;
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &arp, sizeof(arp), 0);
}

static __always_inline bool store_advertisement(struct __sk_buff *skb, const struct resolution *request, __u64 mac)
{
	const __u32 offset = ETH_HLEN + sizeof(struct ipv6hdr);
	struct nd nd = {
		.type = ND_ADVERTISEMENT,
		.flags = ND_ROUTER_SOLICITED_OVERRIDE,
		.target = request->target,
		.option = ND_TARGET_MAC,
		.option_length = 1,
	};
	__u32 sum;

	if (bpf_skb_change_tail(skb, offset + sizeof(nd), 0))
		return false;
	put_mac(nd.mac, mac);
	sum = store_icmpv6_header(skb, &request->target, &request->sender, sizeof(nd), ND_HOP_LIMIT);
	nd.checksum = checksum_of(bpf_csum_diff(NULL, 0, (__be32 *)&nd, sizeof(nd), sum));
	return !bpf_skb_store_bytes(skb, offset, &nd, sizeof(nd), 0);
}

/*
 * address_to_group readdresses a unicast solicitation to its target's multicast group, and returns that group's MAC
 * address. Only then must the answer give the target's.
 */
static __always_inline __u64 address_to_group(struct __sk_buff *skb, const struct packet *packet)
{
	struct address group = { { bpf_htonl(0xff020000), 0, bpf_htonl(1), bpf_htonl(0xff000000) } };
	__u32 change;

	group.words[3] |= packet->destination.words[3];
	change = bpf_csum_diff((__be32 *)&packet->destination, sizeof(group), group.words, sizeof(group), 0);
	bpf_skb_store_bytes(skb, ETH_HLEN + offsetof(struct ipv6hdr, daddr), &group, sizeof(group), 0);
	bpf_l4_csum_replace(skb, packet->transport + offsetof(struct nd, checksum), 0, change, BPF_F_PSEUDO_HDR);
	return IPV6_GROUP_MAC_PREFIX | (__u64)group.words[3] << 16;
}

/*
 * answer_locally turns the stack's request into its answer. The request goes on the wire first. A unicast one is also
 * broadcast, so that a next hop whose MAC address has changed can say so.
 */
GLOBAL int answer_locally(struct __sk_buff *skb, const struct packet *packet, const struct resolution *request,
			  __u64 mac)
{
	if (!packet || !request)
		return TC_ACT_UNSPEC;
	skb->tc_index |= EGRESS_DONE;
	if (!is_placeholder(packet->destination_mac))
		bpf_clone_redirect(skb, skb->ifindex, 0);
	if (!is_multicast(packet->destination_mac)) {
		set_macs(skb, packet->source_mac, request->ipv4 ? BROADCAST_MAC : address_to_group(skb, packet));
		bpf_clone_redirect(skb, skb->ifindex, 0);
	}
	if (!(request->ipv4 ? store_arp_reply(skb, mac) : store_advertisement(skb, request, mac)))
		return TC_ACT_SHOT;
	set_macs(skb, mac, packet->source_mac);
	return inject(skb, skb->ifindex);
}

/* is_reachable reports whether a switched link is steered, and has a detour or a home port with a carrier. */
static __always_inline bool is_reachable(struct __sk_buff *skb, const struct path *home)
{
	struct link *link = home ? link_at(home->link) : NULL;
	struct port *port = home ? port_at(home->port) : NULL;

	if (!link || !port || home->routed || link->active == NONE)
		return false;
	return link->active != link->home || has_carrier(skb, port);
}

/*
 * speaks_for_other_port reports whether ARP from a port tells a peer that another port's address is here, although
 * that other port can speak for itself. Linux does so on a flat fabric, and the peer's choice between the two is then
 * left to chance.
 */
GLOBAL int speaks_for_other_port(struct __sk_buff *skb, const struct port *port, const struct resolution *arp)
{
	struct port *owner;
	struct path *path;

	if (!port || !arp || !arp->ipv4 || !differs(&arp->sender, &port->address))
		return false;
	path = path_at(path_between(&arp->sender, &arp->target));
	owner = path ? port_at(path->port) : NULL;
	if (!owner || owner->filters_by_route || !is_reachable(skb, path))
		return false;
	return is_reachable(skb, path_at(path_between(&port->address, &arp->target)));
}

static __always_inline void set_arp_sender(struct __sk_buff *skb, __be32 address)
{
	bpf_skb_store_bytes(skb, ETH_HLEN + offsetof(struct arp, sender.address), &address, sizeof(address), 0);
}
