/*
 * Answers probes, and takes in their answers, without waking any process.
 * Every edit here swaps or complements 16-bit words, so no checksum changes.
 */
#pragma once

#include "device.h"
#include "liveness.h"
#include "mac.h"

#define PROBE_TTL 64

/* The token and the time together are the nonce: an answer older than this is a replay. */
#define PROBE_LIFETIME_NS 10000000000ULL

struct probe {
	__be32 magic, kind;
	__u64 token;
	__u64 sent_at, sent_at_inverted;
};

/*
 * A path query follows a probe, and asks about another path, whose probes go unanswered. If data arrives there and
 * probes do not, the probes are stuck or dropped in a queue, and that path is not dead.
 */
struct path_query {
	__u16 no, yes; /* a yes swaps them */
	struct address asker, answerer;
};

#define PATH_QUERY_MARK 0x0101

/* A sample is a probe with padding that is not a path query. The padding starts with this. */
struct sample {
	__be16 source_port; /* zero, or the one to leave with */
	__u8 number, zero;
};

/* traffic_token is for the probes that the programs make from a path's own traffic. */
static __always_inline __u64 traffic_token(const struct path *path)
{
	return ~path->token;
}

static __always_inline __u32 payload_offset(const struct packet *packet)
{
	return packet->transport + sizeof(struct udphdr);
}

static __always_inline bool load_probe(struct __sk_buff *skb, const struct packet *packet, struct probe *probe)
{
	return !bpf_skb_load_bytes(skb, payload_offset(packet), probe, sizeof(*probe)) && is_probe_start(&probe->magic);
}

static __always_inline bool load_sample(struct __sk_buff *skb, const struct packet *packet, struct sample *sample)
{
	__u32 offset = payload_offset(packet) + sizeof(struct probe);

	return skb->len > offset && skb->len != offset + sizeof(struct path_query) &&
	       !bpf_skb_load_bytes(skb, offset, sample, sizeof(*sample));
}

/* vary_source_port swaps a sample's source port with the one that it asks for. */
static __always_inline void vary_source_port(struct __sk_buff *skb, const struct packet *packet)
{
	struct sample sample;
	__be16 own;

	if (!load_sample(skb, packet, &sample) || !sample.source_port)
		return;
	if (bpf_skb_load_bytes(skb, packet->transport, &own, sizeof(own)))
		return;
	bpf_skb_store_bytes(skb, packet->transport, &sample.source_port, sizeof(own), 0);
	bpf_skb_store_bytes(skb, payload_offset(packet) + sizeof(struct probe), &own, sizeof(own), 0);
}

static __always_inline void store_probe(struct __sk_buff *skb, const struct packet *packet, struct probe *probe)
{
	bpf_skb_store_bytes(skb, payload_offset(packet), probe, sizeof(*probe), 0);
}

/*
 * send_copy repeats a packet to a second MAC address. On a flat fabric the stack may have resolved the peer's port to
 * another of the peer's ports, which is no fault of the path.
 */
static __always_inline void send_copy(struct __sk_buff *skb, const struct packet *packet, __u64 mac)
{
	skb->tc_index |= EGRESS_DONE;
	set_macs(skb, packet->source_mac, mac);
	bpf_clone_redirect(skb, skb->ifindex, 0);
	set_macs(skb, packet->source_mac, packet->destination_mac);
}

/*
 * send_on_path takes a probe or a message that has the addresses of the path that it leaves by. It stamps a query with
 * the time, so a round trip holds no time spent in the daemon or waiting for ARP.
 */
GLOBAL int send_on_path(struct __sk_buff *skb, const struct packet *packet)
{
	__u32 index = packet ? path_between(&packet->source, &packet->destination) : NONE;
	struct path *path = path_at(index);
	struct port *port = path ? port_at(path->port) : NULL;
	struct probe probe;
	bool is_probe, by_placeholder;
	__u64 known;

	if (!packet || !port || port->ifindex != skb->ifindex)
		return TC_ACT_UNSPEC;
	/* Only a packet that the daemon sent to the port's own placeholder is to find its way without the stack. */
	by_placeholder = !path->routed && packet->destination_mac == placeholder(PLACEHOLDER_PORT | path->port);
	if (is_placeholder(packet->destination_mac) && !by_placeholder)
		return TC_ACT_UNSPEC;
	is_probe = load_probe(skb, packet, &probe);
	/* An answer goes back to the router that its query came from, which need not be the stack's choice. */
	if (is_probe && probe.kind == PROBE_ANSWER)
		return TC_ACT_UNSPEC;
	note_device(skb, port);
	if (path->routed && path->mac != packet->destination_mac)
		ONCE(path->mac) = packet->destination_mac;
	if (is_probe) {
		probe.sent_at = bpf_ktime_get_ns();
		probe.sent_at_inverted = ~probe.sent_at;
		store_probe(skb, packet, &probe);
		vary_source_port(skb, packet);
	}
	known = path->routed ? 0 : ONCE(path->told_mac);
	if (by_placeholder && known) {
		set_macs(skb, packet->source_mac, known);
		return transmit(skb, skb->ifindex);
	}
	if (!path->announced_mac)
		note_announced_mac(index, packet->destination_mac);
	if (known && known != packet->destination_mac)
		send_copy(skb, packet, known);
	return TC_ACT_UNSPEC;
}

/* swap_fields exchanges two neighbouring fields of the same size. */
static __always_inline void swap_fields(struct __sk_buff *skb, __u32 offset, const __u32 size)
{
	__u8 both[2 * sizeof(struct address)];

	if (bpf_skb_load_bytes(skb, offset, both, 2 * size))
		return;
	bpf_skb_store_bytes(skb, offset, both + size, size, 0);
	bpf_skb_store_bytes(skb, offset + size, both, size, 0);
}

static __always_inline int reflect(struct __sk_buff *skb, const struct packet *packet, struct probe *probe)
{
	probe->kind = PROBE_ANSWER;
	store_probe(skb, packet, probe);
	set_macs(skb, packet->destination_mac, packet->source_mac);
	if (packet->ipv4)
		swap_fields(skb, ETH_HLEN + offsetof(struct iphdr, saddr), sizeof(__be32));
	else
		swap_fields(skb, ETH_HLEN + offsetof(struct ipv6hdr, saddr), sizeof(struct address));
	/* A NIC that does not trust DSCP takes a packet's class from its priority. */
	skb->priority = packet->dscp >> 3;
	return bpf_redirect(skb->ifindex, 0);
}

static __always_inline void count_sample(struct path *path, __u8 number, __u64 rtt)
{
	__u32 microseconds = rtt / 1000;

	__sync_fetch_and_or(&path->returned[bounded(number / 64, 3)], 1ULL << number % 64);
	if (microseconds > ONCE(path->slow_after))
		__sync_fetch_and_add(&path->slow_samples, 1);
	if (microseconds > ONCE(path->slowest_sample))
		ONCE(path->slowest_sample) = microseconds;
}

static __always_inline void answer_path_query(struct __sk_buff *skb, __u32 offset, __u64 peer)
{
	struct path_query query;
	struct path *path;

	if (bpf_skb_load_bytes(skb, offset, &query, sizeof(query)))
		return;
	path = path_at(path_between(&query.answerer, &query.asker));
	if (!path || path->peer != peer)
		return;
	if (path->data_seen && !path->query_seen)
		swap_fields(skb, offset, sizeof(query.no));
	path->data_seen = 0;
	path->query_seen = 0;
}

static __always_inline void handle_path_reply(struct __sk_buff *skb, __u32 offset, __u64 peer, __u64 sent_at)
{
	struct path_query reply;
	struct path *path;

	if (bpf_skb_load_bytes(skb, offset, &reply, sizeof(reply)))
		return;
	path = path_at(path_between(&reply.asker, &reply.answerer));
	if (!path || path->peer != peer)
		return;
	if (reply.yes) {
		ONCE(path->answered_at) = later(path->answered_at, sent_at);
		ONCE(path->waiting_since) = 0;
		ONCE(path->heard) = 1;
	} else {
		note_reply_about(path);
	}
}

/* receive_probe returns TC_ACT_UNSPEC for a packet that is no probe of this device's. */
GLOBAL int receive_probe(struct __sk_buff *skb, const struct packet *packet, __u32 index)
{
	struct path *path = path_at(index);
	struct sample sample;
	struct probe probe;
	__u32 end, padding;
	__u64 rtt;

	if (!packet || !path || !load_probe(skb, packet, &probe))
		return TC_ACT_UNSPEC;
	if (!leaves_by(path, skb->ifindex))
		return TC_ACT_UNSPEC;
	end = payload_offset(packet) + sizeof(probe);
	padding = skb->len - end;
	if (probe.kind == PROBE_QUERY) {
		path->query_seen = 1;
		if (padding == sizeof(struct path_query))
			answer_path_query(skb, end, path->peer);
		return reflect(skb, packet, &probe);
	}

	rtt = bpf_ktime_get_ns() - probe.sent_at;
	if (probe.token != path->token && probe.token != traffic_token(path))
		return TC_ACT_SHOT;
	if (probe.sent_at != ~probe.sent_at_inverted || rtt >= PROBE_LIFETIME_NS)
		return TC_ACT_SHOT;
	if (padding == sizeof(struct path_query))
		handle_path_reply(skb, end, path->peer, probe.sent_at);
	if (load_sample(skb, packet, &sample))
		count_sample(path, sample.number, rtt);
	/* The reflector leaves the TTL alone, so it has counted the routers both ways. */
	if (path->routed)
		path->hops = (__u8)(PROBE_TTL + 1 - packet->ttl) / 2;
	else
		confirm_mac(index, packet->source_mac);
	/* The daemon takes a path whose traffic has drawn a probe for busy. */
	if (probe.token != path->token)
		ONCE(path->heard) = 1;
	ONCE(path->answered_at) = later(path->answered_at, probe.sent_at);
	ONCE(path->rtt) = rtt;
	ONCE(path->waiting_since) = 0;
	ONCE(path->answered) = 1;
	note_heard_on(path->port);
	return TC_ACT_SHOT; /* tcx would take TC_ACT_STOLEN for "next" */
}
