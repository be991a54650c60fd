/*
 * Sends a packet that cannot go into IP in IP whole: in two parts, or by way of lo.
 *
 * A datagram socket's sender blocks while its packets fill its send buffer, but neither a part nor a packet that has
 * passed through lo counts against that buffer. So copies carry the data, and the packet itself waits behind them as a
 * filler: a frame to the port's own address, which the switch discards. The flow hash puts both in one queue, unless
 * the qdisc or the NIC keeps a queue for a connected socket.
 */
#pragma once

#include "blank.h"
#include "label.h"
#include "loopback.h"
#include "note.h"

#define SOCK_STREAM 1

/* is_from_datagram_socket reports whether a packet's sender may have no window to limit it. */
static __always_inline bool is_from_datagram_socket(struct __sk_buff *skb)
{
	struct bpf_sock *socket = skb->sk;

	if (socket)
		socket = bpf_sk_fullsock(socket);
	return socket && socket->type != SOCK_STREAM;
}

/* send_as_filler leaves a packet that it cannot empty with no TTL, in case a switch sends it back. */
static __always_inline int send_as_filler(struct __sk_buff *skb, struct packet *packet, __u32 index)
{
	struct path *path = path_at(index);
	struct port *port = path ? port_at(path->port) : NULL;

	if (!port)
		return lose();
	if (resists_blanking(skb) ? !set_ttl(skb, packet, 0) : !make_blank(skb, packet, ETH_ZLEN, packet->ipv4))
		return lose();
	set_macs(skb, port->mac, port->mac);
	return transmit(skb, port->ifindex);
}

static __always_inline bool request_parts(struct __sk_buff *skb, __u32 index, __u32 link, bool is_optional)
{
	skb->cb[NOTE_PART_ID] = bpf_get_prandom_u32();
	skb->cb[NOTE_IS_OPTIONAL] = is_optional;
	if (request_copy(skb, COPY_AS_FIRST_PART, index, link))
		return false;
	return !request_copy(skb, COPY_AS_SECOND_PART, index, link);
}

/* needs_loopback reports whether the kernel must segment a packet, or fill in its checksum, before it can be cut. */
static __always_inline bool needs_loopback(struct __sk_buff *skb)
{
	return skb->gso_size || offloads_checksum(skb);
}

/* send_in_pieces returns TC_ACT_UNSPEC, with the packet unchanged, if it cannot send it. */
GLOBAL int send_in_pieces(struct __sk_buff *skb, struct packet *packet, __u32 index, __u32 link, __u32 is_optional)
{
	bool has_filler = is_from_datagram_socket(skb), is_sent;

	if (!packet)
		return TC_ACT_UNSPEC;
	/* The copies and the filler inherit the packet's flow hash. */
	bpf_get_hash_recalc(skb);
	if (!needs_loopback(skb))
		is_sent = request_parts(skb, index, link, is_optional);
	else if (has_filler)
		is_sent = !request_copy(skb, COPY_AS_DETOUR, index, link);
	else
		return send_through_loopback(skb, COPY_AS_DETOUR, index, link);
	if (!is_sent)
		return TC_ACT_UNSPEC;
	return has_filler ? send_as_filler(skb, packet, index) : lose();
}
