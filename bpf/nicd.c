/*
 * The two tc programs on each port. They return TC_ACT_UNSPEC for all that they
 * do not take, so that other people's filters still see it.
 */
#include "arp.h"
#include "class.h"
#include "device.h"
#include "liveness.h"
#include "probe.h"
#include "wrap.h"

/* The kernel lends timers and bpf_probe_read_kernel to GPL-compatible programs only. */
char licence[] SEC("license") = "Dual MIT/GPL";

#define AF_INET 2
#define AF_INET6 10
#define PACKET_HOST 0
#define PACKET_OTHERHOST 3
/* A frame of this size fits any path, wrapper and all. */
#define SURELY_FITS 1200
/* What is larger is several segments of a bulk transfer. */
#define LARGEST_FRAME 9216
/* In tc_index, which little else uses. It stays set, since an earlier daemon's program may come next. */
#define SECOND_PASS 0x8000

static __always_inline int redirect(struct __sk_buff *skb, const struct pair *path)
{
	struct bpf_redir_neigh hop = { .nh_family = AF_INET6 };

	if (is_mapped(&path->next_hop)) {
		hop.nh_family = AF_INET;
		hop.ipv4_nh = path->next_hop.words[3];
	} else {
		__builtin_memcpy(hop.ipv6_nh, &path->next_hop, sizeof(hop.ipv6_nh));
	}
	return bpf_redirect_neigh(path->ifindex, &hop, sizeof(hop), 0);
}

/*
 * A veth tells the sender of a packet that its far end refused, which no NIC can. TCP then has nothing in flight, and waits
 * a fixed 200 ms. Sent once more round the same device, the packet is lost like any other, and retransmitted.
 */
static __always_inline int send_unseen(struct __sk_buff *skb)
{
	skb->tc_index |= SECOND_PASS;
	return bpf_redirect(skb->ifindex, 0);
}

/*
 * TCP tries again once within a few milliseconds and, if that is lost too, waits several times as long. So while
 * a path is in doubt, which the first packet heard on it ends, TCP takes the standby. It can bear the reordering.
 */
static __always_inline bool sidesteps(struct __sk_buff *skb, const struct packet *packet, const struct pair *via, const struct pair *standby)
{
	__u32 mtu = 0;

	if (!via->doubted || (packet->role != ROLE_SEGMENT && packet->role != ROLE_BARE_ACK))
		return false;
	/* What reached the same far port would pass there for a sign of life from the path in doubt. */
	if (!differs(&via->remote, &standby->remote))
		return false;
	if (standby->routed || standby->narrow)
		return skb->len <= SURELY_FITS;
	return !bpf_check_mtu(skb, standby->ifindex, &mtu, 0, BPF_MTU_CHK_SEGS);
}

/*
 * Moves a link's packets before its routes can follow. They go from any other port to the
 * path in use, and from there to the standby, but never from the standby: there is no loop.
 */
SEC("tc")
int nicd_egress(struct __sk_buff *skb)
{
	struct pair *link, *via, *standby;
	struct packet packet;
	bool on_standby;
	__u32 via_index;
	int verdict;

	if (skb->tc_index & SECOND_PASS)
		return TC_ACT_UNSPEC;
	if (!parse(skb, &packet)) {
		classify(skb, NULL);
		return TC_ACT_UNSPEC;
	}
	classify(skb, &packet);
	if (packet.role >= ROLE_DISCOVERY)
		return TC_ACT_UNSPEC;
	if (packet.role == ROLE_NICD) {
		stamp_query(skb, &packet);
		return TC_ACT_UNSPEC;
	}
	if (!(link = pair_between(&packet.source, &packet.destination)) || is_wrapped(skb, &packet, link, false))
		return TC_ACT_UNSPEC;
	via_index = ONCE(link->via);
	if (!(via = pair_at(via_index)))
		return TC_ACT_UNSPEC;
	standby = pair_at(ONCE(link->standby));
	on_standby = standby && standby->ifindex == skb->ifindex;

	if (via->ifindex != skb->ifindex) {
		if (on_standby)
			return leave(skb, link, standby);
		/* Until the route's MTU has left room for a wrapper, a large packet has better chances at home. */
		if (needs_wrapping(link, via) && skb->len > SURELY_FITS && link->ifindex == skb->ifindex && has_carrier(skb))
			return TC_ACT_UNSPEC;
		return via->ifindex ? redirect(skb, via) : TC_ACT_UNSPEC;
	}

	if (packet.role != ROLE_BARE_ACK)
		note_sent(via, via_index, packet.role == ROLE_SEGMENT && skb->len > LARGEST_FRAME);
	if (has_carrier(skb)) {
		if (via->carrier_alarmed)
			via->carrier_alarmed = 0;
		if (standby && !on_standby && sidesteps(skb, &packet, via, standby))
			return redirect(skb, standby);
		verdict = leave(skb, link, via);
		if (verdict == TC_ACT_UNSPEC && via->refuses && packet.role == ROLE_SEGMENT)
			return send_unseen(skb);
		return verdict;
	}
	if (!via->carrier_alarmed) {
		via->carrier_alarmed = 1;
		raise_alarm(via_index, true);
	}
	return standby && !on_standby ? redirect(skb, standby) : TC_ACT_UNSPEC;
}

SEC("tc")
int nicd_ingress(struct __sk_buff *skb)
{
	struct pair *pair, *via;
	struct packet packet;

	if (skb->protocol == bpf_htons(ETH_P_ARP) && skb->pkt_type != PACKET_OTHERHOST)
		return receive_arp(skb);
	if (skb->pkt_type != PACKET_HOST || !parse(skb, &packet) || packet.role >= ROLE_DISCOVERY)
		return TC_ACT_UNSPEC;
	if (!(pair = pair_between(&packet.destination, &packet.source)))
		return TC_ACT_UNSPEC;
	if (packet.role == ROLE_NICD)
		return receive_probe(skb, &packet, pair);
	if (is_wrapped(skb, &packet, pair, true)) {
		if (!unwrap(skb, &packet) || !parse(skb, &packet))
			return TC_ACT_SHOT;
		if (packet.role != ROLE_NICD && pair->ifindex == skb->ifindex)
			note_heard(pair);
		return TC_ACT_UNSPEC;
	}

	via = pair_at(ONCE(pair->via)) ?: pair;
	if (via->ifindex == skb->ifindex)
		note_heard(via);
	return TC_ACT_UNSPEC;
}
