/*
 * Answers probes, and takes in their answers, without waking any process.
 * Every edit here swaps or complements 16-bit words, so no checksum changes.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "liveness.h"

#define PROBE_MAGIC bpf_htonl(0x6e696364)  /* "nicd" */
#define PROBE_QUERY bpf_htonl(0x51314131)  /* "Q1A1" */
#define PROBE_ANSWER bpf_htonl(0x41315131) /* "A1Q1" */

/* The token and the time together are the nonce: an answer older than this is a replay. */
#define PROBE_LIFETIME_NS 10000000000ULL

struct probe {
	__be32 magic, kind;
	__u64 token;
	__u64 sent_at, sent_at_inverted;
};

/*
 * A witness is a probe that also asks about another path, on which probes go unanswered.
 * If data arrives there and probes do not, they are stuck or dropped in a queue, and the path is not dead.
 */
struct question {
	__u16 no, yes; /* a yes swaps them */
	struct address asker, answerer;
};

static __always_inline __u32 probe_offset(const struct packet *packet)
{
	return packet->transport + sizeof(struct udphdr);
}

static __always_inline bool load_probe(struct __sk_buff *skb, const struct packet *packet, struct probe *probe)
{
	return !bpf_skb_load_bytes(skb, probe_offset(packet), probe, sizeof(*probe)) &&
	       probe->magic == PROBE_MAGIC && (probe->kind == PROBE_QUERY || probe->kind == PROBE_ANSWER);
}

static __always_inline void store_probe(struct __sk_buff *skb, const struct packet *packet, struct probe *probe)
{
	bpf_skb_store_bytes(skb, probe_offset(packet), probe, sizeof(*probe), 0);
}

/* Stamped on the way out, a round trip holds no time spent in the daemon or waiting for ARP. */
static __always_inline void stamp_query(struct __sk_buff *skb, const struct packet *packet)
{
	struct probe probe;

	if (!load_probe(skb, packet, &probe) || probe.kind != PROBE_QUERY)
		return;
	probe.sent_at = bpf_ktime_get_ns();
	probe.sent_at_inverted = ~probe.sent_at;
	store_probe(skb, packet, &probe);
}

/* Exchanges two neighbouring fields of the same size. */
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
	swap_fields(skb, 0, ETH_ALEN);
	if (is_ipv4(skb))
		swap_fields(skb, ETH_HLEN + offsetof(struct iphdr, saddr), sizeof(__be32));
	else
		swap_fields(skb, ETH_HLEN + offsetof(struct ipv6hdr, saddr), sizeof(struct address));
	return bpf_redirect(skb->ifindex, 0);
}

/* A sample is a probe with padding, of which a large one has more than a word. */
static __always_inline void count_sample(struct pair *path, __u32 padding, __u64 rtt)
{
	__u32 microseconds = rtt / 1000;

	if (!padding)
		return;
	__sync_fetch_and_add(padding > sizeof(__u64) ? &path->large_samples : &path->small_samples, 1);
	if (microseconds > ONCE(path->slow_after))
		__sync_fetch_and_add(&path->slow_samples, 1);
	if (microseconds > ONCE(path->slowest_sample))
		ONCE(path->slowest_sample) = microseconds;
}

static __always_inline void testify(struct __sk_buff *skb, __u32 offset, const struct pair *witness)
{
	struct question question;
	struct pair *path;

	if (bpf_skb_load_bytes(skb, offset, &question, sizeof(question)))
		return;
	if (!(path = pair_between(&question.answerer, &question.asker)) || path->peer != witness->peer)
		return;
	if (path->data_seen && !path->query_seen)
		swap_fields(skb, offset, sizeof(question.no));
	path->data_seen = path->query_seen = 0;
	path->doubted = 1;
}

static __always_inline void hear_testimony(struct __sk_buff *skb, __u32 offset, const struct pair *witness)
{
	struct question question;
	struct pair *path;

	if (bpf_skb_load_bytes(skb, offset, &question, sizeof(question)))
		return;
	if (!(path = pair_between(&question.asker, &question.answerer)) || path->peer != witness->peer)
		return;
	path->doubted = !question.yes;
	if (question.yes) {
		ONCE(path->waiting_since) = 0;
		ONCE(path->heard) = 1;
	}
}

static __always_inline int receive_probe(struct __sk_buff *skb, const struct packet *packet, struct pair *path)
{
	__u32 end = probe_offset(packet) + sizeof(struct probe);
	bool is_witness = skb->len - end == sizeof(struct question);
	struct probe probe;
	__u64 rtt;

	if (!load_probe(skb, packet, &probe))
		return TC_ACT_UNSPEC;
	/* What came in by another port says nothing about this path. */
	if (path->ifindex != skb->ifindex)
		return TC_ACT_SHOT;
	if (probe.kind == PROBE_QUERY) {
		path->query_seen = 1;
		if (is_witness)
			testify(skb, end, path);
		return reflect(skb, packet, &probe);
	}
	rtt = bpf_ktime_get_ns() - probe.sent_at;
	if (probe.token == path->token && probe.sent_at == ~probe.sent_at_inverted && rtt < PROBE_LIFETIME_NS) {
		if (is_witness)
			hear_testimony(skb, end, path);
		else
			count_sample(path, skb->len - end, rtt);
		path->doubted = 0;
		ONCE(path->rtt) = rtt;
		ONCE(path->waiting_since) = 0;
		ONCE(path->answered) = 1;
	}
	return TC_ACT_SHOT; /* tcx would take "stolen" for "next" */
}
