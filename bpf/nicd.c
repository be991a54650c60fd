//go:build ignore

/*
 * The two tc programs on each port, and the one on lo. They return TC_ACT_UNSPEC for all that they do not take, so that
 * other programs and filters still see it.
 */
#include "class.h"
#include "egress.h"
#include "ingress.h"
#include "proof.h"
#include "takeover.h"

/* The kernel lends bpf_probe_read_kernel to GPL-compatible programs only. */
char licence[] SEC("license") = "Dual MIT/GPL";

#define PACKET_HOST 0
#define PACKET_OTHERHOST 3

/*
 * report_as_sent keeps a packet's drop from its sender. TCP takes a refused packet for unsent, and ignores every
 * acknowledgement of unsent data. So a connection would hang if it learnt of the drop of a packet whose copy has
 * arrived.
 */
static __always_inline int report_as_sent(struct __sk_buff *skb, int verdict)
{
	if (verdict == TC_ACT_UNSPEC)
		return transmit(skb, skb->ifindex);
	return verdict == TC_ACT_SHOT ? lose() : verdict;
}

SEC("tc")
int nicd_egress(struct __sk_buff *skb)
{
	struct packet packet = {};
	int verdict = TC_ACT_UNSPEC;
	bool is_ip;

	/* The flag stays set, since an earlier daemon's program may come next. */
	if (skb->tc_index & EGRESS_DONE) {
		if (skb->tc_index & HAS_NOTE)
			return send_noted(skb, &packet);
		return protects_outside ? send_by_cable(skb, &packet, parse(skb, &packet)) : TC_ACT_UNSPEC;
	}
	is_ip = parse(skb, &packet);
	classify(skb, &packet, is_ip);
	if (is_tagged(skb))
		return is_ip ? count_sent(skb, &packet) : TC_ACT_UNSPEC;
	if (is_ip ? packet.class == CLASS_NEIGHBOUR : skb->protocol == bpf_htons(ETH_P_ARP))
		verdict = send_resolution(skb, &packet);
	else if (is_ip && packet.class == CLASS_NICD)
		verdict = send_own_packet(skb, &packet);
	else if (is_ip && packet.class != CLASS_RDMA)
		verdict = send_data(skb, &packet);
	/* Traffic that has no way out is lost and not refused, since TCP gives up after 8 s of refusals. */
	if (verdict == TC_ACT_UNSPEC && is_placeholder(packet.destination_mac))
		verdict = packet.class == CLASS_NICD ? TC_ACT_SHOT : lose();
	if (packet.is_duplicated)
		return report_as_sent(skb, verdict);
	return protects_outside && verdict == TC_ACT_UNSPEC ? send_by_cable(skb, &packet, is_ip) : verdict;
}

/*
 * A packet's control block says that it has been handed over to a device. While a daemon starts, an earlier daemon's
 * program runs after this one, and would otherwise take a detoured packet for a sign that the home path works. The
 * mark is in the second word, since GRO leaves a counter in the first that takes every value in time.
 */
enum handover_field { HANDOVER_DEVICE, HANDOVER_MARK };
#define HANDED_OVER 0x6e696348

static __always_inline void mark_handed_over(struct __sk_buff *skb)
{
	skb->cb[HANDOVER_DEVICE] = skb->ifindex;
	skb->cb[HANDOVER_MARK] = HANDED_OVER;
}

static __always_inline bool is_handed_over(const struct __sk_buff *skb)
{
	return skb->cb[HANDOVER_MARK] == HANDED_OVER && skb->cb[HANDOVER_DEVICE] == skb->ifindex;
}

SEC("tc")
int nicd_ingress(struct __sk_buff *skb)
{
	__u32 done = skb->tc_index & (EGRESS_DONE | INGRESS_DONE | ON_ITS_CABLE | FROM_BACKUP), addressed;
	struct packet packet = {};
	int verdict;
	bool is_ip;

	/* The stack may forward the packet, which must then pass the egress program afresh. */
	if (done)
		skb->tc_index ^= done;
	if (done & INGRESS_DONE)
		mark_handed_over(skb);
	if (is_handed_over(skb))
		return TC_ACT_UNSPEC;
	is_ip = parse(skb, &packet);
	verdict = protects_outside && !(done & FROM_BACKUP) ? receive_by_cable(skb, &packet, is_ip) : TC_ACT_UNSPEC;
	if (verdict != TC_ACT_UNSPEC)
		return verdict;
	/* A frame for another MAC address is one that the switch has flooded, unless a stacked device may take it. */
	if (skb->pkt_type == PACKET_OTHERHOST && !is_tagged(skb) && !has_upper_device(skb))
		return TC_ACT_UNSPEC;
	if (skb->pkt_type == PACKET_OTHERHOST || is_tagged(skb))
		return is_ip ? count_received(skb, &packet) : TC_ACT_UNSPEC;
	if (skb->protocol == bpf_htons(ETH_P_RELAY))
		return receive_relayed(skb, &packet);
	if (is_ip ? packet.class == CLASS_NEIGHBOUR : skb->protocol == bpf_htons(ETH_P_ARP)) {
		learn_next_hop(skb, &packet);
		return TC_ACT_UNSPEC;
	}
	if (!is_ip || packet.class == CLASS_RDMA)
		return TC_ACT_UNSPEC;
	if (skb->pkt_type != PACKET_HOST)
		return count_received(skb, &packet);

	addressed = hinted_path_between(&packet.destination, &packet.source);
	verdict = packet.class == CLASS_NICD ? receive_probe(skb, &packet, addressed) : TC_ACT_UNSPEC;
	if (verdict != TC_ACT_UNSPEC)
		return verdict;
	return receive_data(skb, &packet, addressed);
}

SEC("tc")
int nicd_loopback(struct __sk_buff *skb)
{
	return skb->pkt_type == PACKET_OTHERHOST ? return_from_loopback(skb) : TC_ACT_UNSPEC;
}
