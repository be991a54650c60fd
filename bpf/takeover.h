/*
 * Carries all of a nic's frames by another nic's cable, unchanged, as an active-backup bond would. This lies below the
 * links: it is the last step for a frame that leaves, and the first for a frame that arrives.
 */
#pragma once

#include "filters.h"
#include "neighbour.h"
#include "nic.h"

#define ETH_P_ANNOUNCEMENT ETH_P_RARP
/* The daemon's probes and announcements have this mark. They leave by the cable of the device that they are sent by. */
#define OWN_CABLE_MARK 0x6e696374
/* The daemon is woken when traffic has gone unanswered for this long. */
#define UNANSWERED_NS 2000000

/* stays_on_its_cable reports whether a frame is for the switch port itself, as those of LLDP and 802.1X are. */
static __always_inline bool stays_on_its_cable(__u64 destination)
{
	return (destination & 0xf0ffffffffffULL) == 0x000000c28001ULL;
}

/* as_from_backup flags a frame so that the nic that it is given to does not count it as heard on its own cable. */
static __always_inline void as_from_backup(struct __sk_buff *skb)
{
	skb->tc_index = (skb->tc_index & ~EGRESS_DONE) | FROM_BACKUP;
}

/* copy_to_nic gives a copy of a frame to a nic, if that nic's frames go by some cable. */
GLOBAL int copy_to_nic(struct __sk_buff *skb, __u32 index, __u32 cable)
{
	struct nic *nic = nic_at(index);

	if (!nic || !nic->ifindex || cable_of(skb, index) != cable)
		return 0;
	return bpf_clone_redirect(skb, nic->ifindex, BPF_F_INGRESS);
}

/* copy_to_nics gives a multicast frame to each nic that uses a cable, except to those in a mask. */
GLOBAL int copy_to_nics(struct __sk_buff *skb, __u32 cable, __u32 except)
{
	__u32 flags = skb->tc_index;

	as_from_backup(skb);
	for (__u32 index = 0; index < MAX_PORTS; index++)
		if (!(except >> index & 1))
			copy_to_nic(skb, index, cable);
	skb->tc_index = flags;
	return 0;
}

/* receives_by reports whether a nic takes the unicast frames that come by a cable. */
GLOBAL int receives_by(struct __sk_buff *skb, __u32 index, __u32 cable)
{
	struct nic *nic = nic_at(index);

	return nic && nic->ifindex && (cable_of(skb, index) == cable || ONCE(nic->previous) == cable);
}

/* receiver_among returns the first nic in a mask that takes the unicast frames that come by a cable, or NONE. */
GLOBAL __u32 receiver_among(struct __sk_buff *skb, __u32 nics, __u32 cable)
{
	for (__u32 index = 0; index < MAX_PORTS; index++)
		if (nics >> index & 1 && receives_by(skb, index, cable))
			return index;
	return NONE;
}

/* give_to_nic passes a unicast frame to a nic. If that is set down, the stack gets the frame by the cable's own nic. */
GLOBAL int give_to_nic(struct __sk_buff *skb, const struct packet *packet, __u32 index, __u32 cable)
{
	struct port *port = port_at(index), *backup = port_at(cable);

	if (!packet || !port || !backup)
		return TC_ACT_UNSPEC;
	if (!(device_state(port) & LINK_STATE_START) && packet->destination_mac == port->mac) {
		set_macs(skb, packet->source_mac, backup->mac);
		port = backup;
	}
	as_from_backup(skb);
	return bpf_redirect(port->ifindex, BPF_F_INGRESS);
}

/* note_awaited wakes the daemon if a cable's traffic gets no answer. */
static __always_inline void note_awaited(struct __sk_buff *skb, __u32 cable)
{
	struct nic *nic = nic_at(cable);
	__u64 now, since;

	if (!nic || !ONCE(nic->is_watched))
		return;
	now = bpf_ktime_get_ns();
	since = ONCE(nic->waiting_since);
	if (!since) {
		ONCE(nic->waiting_since) = now + (skb->len > LARGEST_FRAME ? BULK_GRACE_NS : 0);
	} else if (now > since + UNANSWERED_NS && now >= ONCE(nic->holdoff_until)) {
		ONCE(nic->holdoff_until) = now + alarm_holdoff / 2;
		raise_alarm(ALARM_OF_NIC | cable, false);
	}
}

static __always_inline bool awaits_answer(const struct packet *packet)
{
	return packet->class <= CLASS_IP_IN_IP && !is_multicast(packet->destination_mac);
}

/* leave_by_cable serves the other nics on a cable itself, since no switch sends a frame back to where it came from. */
static __always_inline int leave_by_cable(struct __sk_buff *skb, const struct packet *packet, __u32 cable)
{
	__u32 senders = owners_of(packet->source_mac), receiver;

	if (!senders)
		return TC_ACT_UNSPEC;
	if (is_multicast(packet->destination_mac)) {
		copy_to_nics(skb, cable, senders);
		return TC_ACT_UNSPEC;
	}
	receiver = receiver_among(skb, owners_of(packet->destination_mac) & ~senders, cable);
	return receiver == NONE ? TC_ACT_UNSPEC : give_to_nic(skb, packet, receiver, cable);
}

/* send_by_cable is the egress program's last step, for a frame that would otherwise leave by its device. */
GLOBAL int send_by_cable(struct __sk_buff *skb, const struct packet *packet, __u32 is_ip)
{
	__u32 index = nic_on(skb->ifindex), cable = index;
	struct port *port = port_at(index), *backup;
	struct nic *nic = nic_at(index);

	if (!packet || !nic || !port || is_tagged(skb) || stays_on_its_cable(packet->destination_mac))
		return TC_ACT_UNSPEC;
	if (!ONCE(port->device))
		note_device(skb, port);
	if (skb->mark == OWN_CABLE_MARK || (is_ip && packet->class == CLASS_RDMA))
		return TC_ACT_UNSPEC;
	if (!(skb->tc_index & ON_ITS_CABLE)) {
		cable = cable_of(skb, index);
		if (is_ip && awaits_answer(packet))
			note_awaited(skb, cable);
	}
	if (cable == index)
		return ONCE(nic->carries_others) ? leave_by_cable(skb, packet, cable) : TC_ACT_UNSPEC;

	backup = port_at(cable);
	if (!backup || has_work_for_nic(skb))
		return TC_ACT_UNSPEC;
	/* The links must not take a dead cable for a second path. */
	if (is_ip && packet->class == CLASS_NICD && ONCE(nic->has_fault))
		return lose();
	if (is_ip && !passes_filters(skb, packet))
		return TC_ACT_SHOT;
	skb->tc_index |= ON_ITS_CABLE;
	return transmit(skb, backup->ifindex);
}

/* count_answer counts an answer to ARP or to a neighbour solicitation, if it is from a watched host. */
GLOBAL int count_answer(struct __sk_buff *skb, const struct packet *packet, __u32 cable, __u32 is_to_test_mac)
{
	struct resolution resolution = {};
	struct answers *answers;

	if (!packet || !parse_resolution(skb, packet, &resolution) || resolution.is_request)
		return 0;
	for (__u32 index = 0; index < MAX_WATCHED; index++) {
		__u32 key = index;
		struct watched *host = bpf_map_lookup_elem(&nicd_watched_1, &key);

		if (!host || differs(&host->address, &resolution.sender))
			continue;
		answers = &host->by_nic[bounded(cable, MAX_PORTS - 1)];
		ONCE(answers->mac) = resolution.sender_mac ?: packet->source_mac;
		if (is_to_test_mac)
			ONCE(answers->to_test_mac) += 1;
		else
			ONCE(answers->to_own_mac) += 1;
		break;
	}
	return 0;
}

/* note_segment notes that an announcement from another nic's test address has come by a cable. */
GLOBAL int note_segment(__u64 source, __u32 cable)
{
	struct nic *receiver = nic_at(cable);

	for (__u32 index = 0; receiver && index < MAX_PORTS; index++) {
		struct nic *sender = nic_at(index);

		if (sender && sender->ifindex && sender->test_mac == source)
			ONCE(receiver->segment) |= 1U << index;
	}
	return 0;
}

static __always_inline int receive_multicast(struct __sk_buff *skb, const struct packet *packet, __u32 cable)
{
	if (stays_on_its_cable(packet->destination_mac))
		return TC_ACT_UNSPEC;
	if (skb->protocol == bpf_htons(ETH_P_ANNOUNCEMENT))
		note_segment(packet->source_mac, cable);
	copy_to_nics(skb, cable, owners_of(packet->source_mac) | 1U << cable);
	/* A nic that is taken over gets its copy from its backup. */
	return cable_of(skb, cable) == cable ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}

/* receive_by_cable is the ingress program's first step, for a frame that has come by the device's own cable. */
GLOBAL int receive_by_cable(struct __sk_buff *skb, const struct packet *packet, __u32 is_ip)
{
	__u32 cable = nic_on(skb->ifindex), own = 1U << (cable & (MAX_PORTS - 1)), owners = own, receiver;
	struct port *port = port_at(cable);
	struct nic *nic = nic_at(cable);
	bool is_resolution;

	if (!packet || !nic || !port || is_tagged(skb))
		return TC_ACT_UNSPEC;
	if (is_multicast(packet->destination_mac))
		return receive_multicast(skb, packet, cable);
	is_resolution = is_ip ? packet->class == CLASS_NEIGHBOUR : skb->protocol == bpf_htons(ETH_P_ARP);
	if (packet->destination_mac == nic->test_mac) {
		if (is_resolution)
			count_answer(skb, packet, cable, true);
		return TC_ACT_SHOT;
	}
	if (packet->destination_mac != port->mac)
		owners = owners_of(packet->destination_mac);
	else if (is_resolution)
		count_answer(skb, packet, cable, false);
	if (!owners)
		return TC_ACT_UNSPEC;

	if (nic->waiting_since)
		nic->waiting_since = 0;
	if (!nic->heard)
		nic->heard = 1;
	owners &= ~own;
	if (!owners || (is_ip && packet->class == CLASS_RDMA))
		return TC_ACT_UNSPEC;
	receiver = receiver_among(skb, owners, cable);
	return receiver == NONE ? TC_ACT_UNSPEC : give_to_nic(skb, packet, receiver, cable);
}
