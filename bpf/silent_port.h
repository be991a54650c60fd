/*
 * Finds a local port that has fallen silent toward all its peers. Each link would have to lose two packets of its own
 * to find that out, which takes long where many links share a port's traffic.
 *
 * A port is silent once eight peers have answered about it by other ports, and nothing has been heard on it meanwhile.
 * Its links then take their alternates, until something is.
 */
#pragma once

#include "device.h"

#define PEERS_FOR_SILENCE 8
/* The peers' replies must span the least time, and twice a round trip. Those older than the longest are forgotten. */
#define LEAST_PORT_SILENCE_NS 600000
#define LONGEST_PORT_DOUBT_NS 1000000000

/* CPUs may race on this. The worst result is a verdict that comes a few replies early or late. */
struct port_doubt {
	__u64 since;
	__u64 peers; /* a bit for each hash of a peer */
	__u32 peer_count;
} __attribute__((aligned(CACHE_LINE)));

struct port_doubt port_doubts[MAX_PORTS];

/* note_reply_about counts a far end's report, by another port, that a path's traffic may not be arriving. */
GLOBAL int note_reply_about(const struct path *path)
{
	struct port *port = path ? port_at(path->port) : NULL;
	struct port_doubt *doubt;
	__u64 now, peer;

	if (!port || ONCE(port->is_silent) || !ONCE(path->waiting_since))
		return 0;
	doubt = &port_doubts[bounded(path->port, MAX_PORTS - 1)];
	now = bpf_ktime_get_ns();
	if (!doubt->peer_count || now > doubt->since + LONGEST_PORT_DOUBT_NS)
		*doubt = (struct port_doubt){ .since = now };
	peer = 1ULL << (path->peer >> 1) % 64; /* the lowest bit is always set */
	if (!(doubt->peers & peer))
		doubt->peer_count++;
	doubt->peers |= peer;
	if (doubt->peer_count < PEERS_FOR_SILENCE)
		return 0;
	if (now > doubt->since + LEAST_PORT_SILENCE_NS && now > doubt->since + 2 * path->rtt)
		ONCE(port->is_silent) = true;
	return 0;
}

/* note_heard_on takes a probe's answer, or traffic. It writes only what changes, since every CPU reads the port. */
GLOBAL int note_heard_on(__u32 index)
{
	struct port_doubt *doubt = &port_doubts[bounded(index, MAX_PORTS - 1)];
	struct port *port = port_at(index);

	if (doubt->peer_count)
		doubt->peer_count = 0;
	if (port && port->is_silent)
		ONCE(port->is_silent) = false;
	return 0;
}

/* way_off_port returns a link's first alternate that is no last resort and whose port seems to work, or NONE. */
GLOBAL __u32 way_off_port(struct __sk_buff *skb, const struct link *link)
{
	for (int i = 0; link && i < ALTERNATES; i++) {
		__u32 index = ONCE(link->alternates[i]);
		struct path *path = path_at(index);
		struct port *port = path ? port_at(path->port) : NULL;

		if (port && !ONCE(port->is_silent) && !(ONCE(link->last_resorts) >> i & 1) && has_carrier(skb, port))
			return index;
	}
	return NONE;
}
