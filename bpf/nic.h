/*
 * The state of takeovers, which protect the traffic with hosts that run no nicd. It is part of the record in maps.h,
 * and follows the same rules.
 */
#pragma once

#include "device.h"
#include "liveness.h"

/* Without protects_outside, the verifier removes all the code for takeovers. */
volatile const bool protects_outside;

#define NO_NIC 0xff

/* A nic is a port's device. It has the index of the first port on that device. */
struct nic {
	/* The daemon writes this group. */
	__u64 test_mac;
	__u32 ifindex; /* zero in an unused entry */
	/*
	 * The low byte is the nic whose cable carries this one's frames. The next byte is the standby, or NO_NIC. The
	 * programs swap the two if only the standby has a carrier.
	 */
	__u32 cables;
	__u32 previous;       /* the nic that carried its frames until a moment ago, or NO_NIC */
	__u32 carries_others; /* it has taken another nic over */
	__u32 is_covered;     /* its traffic would survive the loss of its cable */
	__u32 has_fault;      /* its own cable does not work */
	__u32 is_watched;     /* the daemon would probe on an alarm */

	/* The programs write the rest. */
	__u32 segment; /* a bit for each nic that has been seen to share its segment */
	__u32 heard __attribute__((aligned(CACHE_LINE))); /* a unicast frame has come. The daemon clears this */
	__u64 waiting_since;                              /* when the oldest unanswered traffic was sent */
	__u64 holdoff_until;                              /* of the next alarm */
};

/* The answers of a watched host that have come by one nic's cable. The counts wrap. */
struct answers {
	__u64 mac;
	__u32 to_own_mac, to_test_mac;
};

#define MAX_WATCHED 32

struct watched {
	struct address address;
	struct answers by_nic[MAX_PORTS];
};

SHARED_ARRAY(nicd_nics_1, struct nic);
SHARED_ARRAY(nicd_watched_1, struct watched);

/* A bit mask of the nics that have each MAC address, themselves or in a device on top of them. */
TABLE(nicd_owners_1, BPF_MAP_TYPE_HASH, __u64, __u32);

static __always_inline struct nic *nic_at(__u32 index)
{
	return bpf_map_lookup_elem(&nicd_nics_1, &index);
}

static __always_inline __u32 owners_of(__u64 mac)
{
	__u32 *owners = bpf_map_lookup_elem(&nicd_owners_1, &mac);

	return owners ? *owners : 0;
}

/* nic_on returns a device's nic, or NONE. */
GLOBAL __u32 nic_on(__u32 ifindex)
{
	for (__u32 index = 0; index < MAX_PORTS; index++) {
		struct nic *nic = nic_at(index);

		if (nic && nic->ifindex == ifindex)
			return index;
	}
	return NONE;
}

/* An alarm's path has this flag, and a nic's index, if the alarm is about a nic. */
#define ALARM_OF_NIC 0x80000000

/* cable_of returns the nic whose cable is to carry a nic's frames. It fails over if that cable has lost its carrier. */
GLOBAL __u32 cable_of(struct __sk_buff *skb, __u32 index)
{
	struct port *home = port_at(index), *active_port, *standby_port;
	struct nic *nic = nic_at(index);
	__u32 cables, active, standby;

	if (!nic || !home || !nic->ifindex || ONCE(home->detour_bans))
		return index;
	cables = ONCE(nic->cables);
	active = cables & 0xff;
	standby = cables >> 8;
	active_port = port_at(active);
	standby_port = port_at(standby);
	if (!active_port || !standby_port || has_carrier(skb, active_port) || !has_carrier(skb, standby_port))
		return active;
	ONCE(nic->cables) = standby | active << 8;
	raise_alarm(ALARM_OF_NIC | index, true);
	return standby;
}

/* is_covered_by_takeover reports whether a frame that belongs to no link would survive the loss of its port. */
static __always_inline bool is_covered_by_takeover(struct __sk_buff *skb)
{
	struct nic *nic = protects_outside && !is_tagged(skb) ? nic_at(nic_on(skb->ifindex)) : NULL;

	return nic && ONCE(nic->is_covered);
}

/* mac_for_own_cable returns the source for a frame that must leave by its own nic, and must not end a takeover. */
static __always_inline __u64 mac_for_own_cable(struct __sk_buff *skb, __u64 usual)
{
	__u32 index = protects_outside ? nic_on(skb->ifindex) : NONE;
	struct nic *nic = nic_at(index);

	return nic && (ONCE(nic->cables) & 0xff) != index ? nic->test_mac : usual;
}
