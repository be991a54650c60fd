/* Sends a link's packet along a path, in a form from which the peer can tell the link. */
#pragma once

#include "encap.h"
#include "filters.h"
#include "fitting.h"
#include "label.h"
#include "mac.h"
#include "mtu.h"
#include "pieces.h"

enum form {
	FORM_NONE,       /* the path cannot carry the packet */
	FORM_PLAIN,      /* switched: the packet's addresses are the link's own */
	FORM_LABELLED,   /* switched: any other packet */
	FORM_TRANSLATED, /* routed: the link's own addresses are replaced by the path's, and a label */
	FORM_ENCAP,
};

static __always_inline bool has_addresses_of(const struct packet *packet, const struct path *path)
{
	return !(differs(&packet->source, &path->local) | differs(&packet->destination, &path->remote));
}

GLOBAL int form_of(const struct packet *packet, const struct path *home, const struct path *path, __u32 peering)
{
	struct port *home_port = home ? port_at(home->port) : NULL;
	bool labels;

	if (!packet || !home_port || !path || ONCE(home_port->detour_bans))
		return FORM_NONE;
	labels = peering & PEER_LABEL && takes_label(packet->ttl, path);
	if (has_addresses_of(packet, home)) {
		if (!path->routed)
			return FORM_PLAIN;
		return labels && !(peering & PEER_SHARES_LABEL) ? FORM_TRANSLATED : FORM_ENCAP;
	}
	if (path->routed) {
		if (peering & PEER_HAS_PREFIXES && path_at(path_behind(&packet->source, &packet->destination)) == home)
			return FORM_ENCAP;
		return FORM_NONE;
	}
	if (peering & PEER_DECODES)
		return labels ? FORM_LABELLED : FORM_ENCAP;
	/* A peer that knows no labels takes the addresses of any of its links on any port. */
	return path_between(&packet->source, &packet->destination) != NONE ? FORM_PLAIN : FORM_NONE;
}

static __always_inline __u8 outer_ttl(const struct path *path)
{
	return path->routed ? USUAL_TTL : ENCAP_TTL;
}

/* detour_mtu returns the largest packet of a link that a path takes in some form. */
static __always_inline __u32 detour_mtu(const struct path *path, const struct port *port, enum form form)
{
	return path_mtu(path, port) - (form == FORM_ENCAP ? encap_size(path) : 0);
}

/* encode_and_send returns TC_ACT_UNSPEC, with the packet unchanged, if it cannot send it. */
GLOBAL int encode_and_send(struct __sk_buff *skb, struct packet *packet, const struct link *link, __u32 index, int form)
{
	struct path *path = path_at(index);
	struct port *port = path ? port_at(path->port) : NULL;
	__u64 mac;
	__u32 outer;
	__u8 ttl;

	if (!packet || !link || !port || form == FORM_NONE)
		return TC_ACT_UNSPEC;
	mac = next_hop_mac(path);
	if (!mac || !port->ifindex)
		return TC_ACT_UNSPEC;
	ttl = labelled_ttl(packet->ttl, link->peering & PEER_LABEL);
	if (form == FORM_LABELLED && !set_ttl(skb, packet, ttl))
		return TC_ACT_SHOT;
	if (form == FORM_TRANSLATED && !translate(skb, packet, &path->local, &path->remote, ttl))
		return TC_ACT_SHOT;
	/* On a switched path the outer addresses are free to name the link. */
	outer = path->routed ? index : link->home;
	if (form == FORM_ENCAP && !encap(skb, packet, outer, outer_ttl(path), link->peering))
		return TC_ACT_UNSPEC;
	set_macs(skb, port->mac, mac);
	return transmit(skb, port->ifindex);
}

enum detour_flags {
	DETOUR_IS_OPTIONAL = 1,
	DETOUR_IS_REPAIR = 2,
	DETOUR_HAS_PASSED_FILTERS = 4,
};

/*
 * hides_repair reports whether the peer could not tell a repair's packet from one that the stack has routed by another
 * port of a flat fabric, although a label would tell it.
 */
static __always_inline bool hides_repair(const struct packet *packet, const struct link *link, const struct path *home,
					 const struct path *path)
{
	return path != home && !differs(&path->remote, &home->remote) && link->peering & PEER_LABEL &&
	       !(link->peering & PEER_SHARES_LABEL) && takes_label(packet->ttl, path);
}

/*
 * would_overflow reports whether a repair that may prove needless is to leave a packet on its own path. Parts that have
 * filled a queue show that fillers do not slow the datagram sockets.
 */
static __always_inline bool would_overflow(struct __sk_buff *skb, const struct link *link)
{
	if (!link->doubted_at || link->takes_last_resorts)
		return false;
	return ONCE(link->has_overflowed) && is_from_datagram_socket(skb);
}

/* send_ip_in_ip returns TC_ACT_UNSPEC if it cannot send a packet. Only the packet's segment size may have changed. */
static __always_inline int send_ip_in_ip(struct __sk_buff *skb, struct packet *packet, const struct link *link,
					 __u32 index, const struct path *home, __u32 flags)
{
	enum fitting fitting = fit(skb, link, index, segment_length(skb, packet));

	if (fitting == FIT_NONE || (flags & DETOUR_IS_OPTIONAL && would_overflow(skb, link)))
		return TC_ACT_UNSPEC;
	if (fitting == FIT_WHOLE)
		return encode_and_send(skb, packet, link, index, FORM_ENCAP);
	return send_in_pieces(skb, packet, index, home->link, flags & DETOUR_IS_OPTIONAL);
}

/* refuse_too_big tells a packet's sender the MTU. A copy tries the home path, which in a planned switch still works. */
static __always_inline int refuse_too_big(struct __sk_buff *skb, struct packet *packet, __u32 mtu)
{
	if (!is_placeholder(packet->destination_mac)) {
		skb->tc_index |= EGRESS_DONE;
		bpf_clone_redirect(skb, skb->ifindex, 0);
		packet->is_duplicated = true;
	}
	return reply_too_big(skb, packet, mtu);
}

/*
 * send_detour returns TC_ACT_UNSPEC for a packet that it has not taken. An optional detour leaves a packet that is too
 * big, and any other detour refuses it.
 */
GLOBAL int send_detour(struct __sk_buff *skb, struct packet *packet, const struct link *link, __u32 index,
		       __u32 flags)
{
	struct path *home, *path = path_at(index);
	struct port *home_port, *port;
	enum form form;
	__u32 mtu;
	bool fits;
	int verdict;

	if (!packet || !link || !path)
		return TC_ACT_UNSPEC;
	home = path_at(link->home);
	home_port = home ? port_at(home->port) : NULL;
	port = port_at(path->port);
	if (!home_port || !port || has_work_for_nic(skb))
		return TC_ACT_UNSPEC;
	form = form_of(packet, home, path, link->peering);
	if (form == FORM_PLAIN && flags & DETOUR_IS_REPAIR && hides_repair(packet, link, home, path))
		form = FORM_LABELLED;
	if (path == home)
		form = FORM_PLAIN;
	if (form == FORM_NONE)
		return TC_ACT_UNSPEC;
	if (port->ifindex != skb->ifindex && !(flags & DETOUR_HAS_PASSED_FILTERS) && !passes_filters(skb, packet))
		return TC_ACT_SHOT;
	mtu = detour_mtu(path, port, FORM_PLAIN);
	fits = skb->len - ETH_HLEN <= mtu || (mtu >= home_port->mtu && home_port->ifindex == skb->ifindex) ||
	       segment_length(skb, packet) <= mtu;
	if (fits && form != FORM_ENCAP)
		return encode_and_send(skb, packet, link, index, form);
	verdict = fits ? send_ip_in_ip(skb, packet, link, index, home, flags) : TC_ACT_UNSPEC;
	if (verdict != TC_ACT_UNSPEC || flags & DETOUR_IS_OPTIONAL)
		return verdict;
	/* Where no room can be made for the outer header, the sender must send smaller packets. */
	if (fits || !(link->peering & PEER_DECODES))
		mtu = detour_mtu(path, port, form);
	return segment_length(skb, packet) > mtu ? refuse_too_big(skb, packet, mtu) : TC_ACT_UNSPEC;
}
