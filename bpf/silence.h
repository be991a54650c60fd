/*
 * Finds a local port that has fallen silent toward all its peers. Each link would have to lose two packets of its own
 * to find that out, which takes long where many links share a port's traffic.
 *
 * A port is silent once several peers have answered about it by other ports, and none has answered on it. Its links
 * then take their alternates, until the first answer on the port.
 */
#pragma once

#include "liveness.h"

#define REPLIES_FOR_SILENCE 8
/* The replies must span this time, and twice the round trip of the path that the last is about. */
#define LEAST_PORT_SILENCE_NS 600000

/* CPUs may race on this. The worst result is a verdict that comes a few replies early or late. */
struct port_doubt {
	__u64 since, last_peer;
	__u32 replies;
} __attribute__((aligned(CACHE_LINE)));

struct port_doubt port_doubts[MAX_PORTS];

/* note_reply_about counts a far end's report, by another port, that a path's traffic may not be arriving. */
GLOBAL int note_reply_about(const struct path *path)
{
	struct port *port = path ? port_at(path->port) : NULL;
	struct port_doubt *doubt;
	__u64 now;

	if (!port || ONCE(port->is_silent) || !ONCE(path->waiting_since))
		return 0;
	doubt = &port_doubts[bounded(path->port, MAX_PORTS - 1)];
	if (doubt->replies && doubt->last_peer == path->peer)
		return 0;
	now = bpf_ktime_get_ns();
	if (!doubt->replies)
		doubt->since = now;
	doubt->last_peer = path->peer;
	doubt->replies++;
	if (doubt->replies >= REPLIES_FOR_SILENCE && now > doubt->since + later(LEAST_PORT_SILENCE_NS, 2 * path->rtt))
		ONCE(port->is_silent) = true;
	return 0;
}

/* note_answer_on writes only what changes, since every CPU reads the port. */
GLOBAL int note_answer_on(__u32 index)
{
	struct port_doubt *doubt = &port_doubts[bounded(index, MAX_PORTS - 1)];
	struct port *port = port_at(index);

	if (doubt->replies)
		doubt->replies = 0;
	if (port && port->is_silent)
		ONCE(port->is_silent) = false;
	return 0;
}

/* way_off_port returns a link's first alternate that is on another port and no last resort, or NONE. */
GLOBAL __u32 way_off_port(const struct link *link, __u32 port)
{
	for (int i = 0; link && i < ALTERNATES; i++) {
		__u32 index = ONCE(link->alternates[i]);
		struct path *path = path_at(index);

		if (path && path->port != port && !(ONCE(link->last_resorts) >> i & 1))
			return index;
	}
	return NONE;
}
