/*
 * Notes what each path sent and heard, and wakes the daemon when one has sent and
 * then heard nothing. While traffic flows both ways, the daemon sleeps.
 */
#pragma once

#include "pairs.h"

#define CLOCK_MONOTONIC 1

/* Nanoseconds for which traffic may go unanswered before the daemon hears of it. */
volatile const __u64 alarm_delay;

/* Paths that raise more than an alarm a second share 4,000 a second. This is the time up to which they have spent them. */
#define OFTEN_NS 1000000000
#define ALARM_COST_NS 250000
__u64 spent_until;

struct alarm {
	__u32 path;
	__u32 no_carrier;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} nicd_alarms SEC(".maps");

/* Apart from the pairs, because a map that holds timers cannot be mapped into memory. */
struct watch {
	struct bpf_timer timer;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct watch);
} nicd_watches SEC(".maps");

/* An alarm that is lost to a full ring costs time only: routine probes find the fault too. */
static __always_inline void raise_alarm(__u32 path, bool no_carrier)
{
	struct alarm alarm = { path, no_carrier };

	bpf_ringbuf_output(&nicd_alarms, &alarm, sizeof(alarm), 0);
}

static __always_inline __u64 later(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

static __always_inline __u64 alarm_due(const struct pair *path, __u64 waiting_since)
{
	return later(waiting_since + alarm_delay, ONCE(path->rest_until));
}

/* A path pays for an alarm afterwards, by resting, so a fault of many quiet paths is told of at once. */
static int on_timer(void *map, __u32 *index, struct watch *watch)
{
	struct pair *path = pair_at(*index);
	__u64 since, now, due;

	if (!path || !(since = ONCE(path->waiting_since)))
		return 0;
	now = bpf_ktime_get_ns();
	if (now >= (due = alarm_due(path, since))) {
		due = now + alarm_delay * 9 / 2;
		if (now < path->rest_until + OFTEN_NS)
			due = later(due, spent_until = later(spent_until, now) + ALARM_COST_NS);
		path->rest_until = due;
		raise_alarm(*index, false);
		return 0;
	}
	path->timer_due = due;
	bpf_timer_start(&watch->timer, due - now, 0);
	return 0;
}

/*
 * Starts a timer at most once in alarm_delay, however many packets pass. Its interrupts slow a flow that takes a whole
 * core, so bulk TCP may go unanswered three times as long. At the default silence, its first retransmission still takes the standby.
 */
static __always_inline void note_sent(struct pair *path, __u32 index, bool bulk)
{
	struct watch *watch;
	__u64 now, since, due;

	if (ONCE(path->waiting_since))
		return;
	now = bpf_ktime_get_ns();
	ONCE(path->waiting_since) = since = bulk ? now + 2 * alarm_delay : now;
	if (now < ONCE(path->timer_due) || !(watch = bpf_map_lookup_elem(&nicd_watches, &index)))
		return;
	path->timer_due = due = alarm_due(path, since);
	bpf_timer_init(&watch->timer, &nicd_watches, CLOCK_MONOTONIC); /* harmless after the first time */
	bpf_timer_set_callback(&watch->timer, on_timer);
	bpf_timer_start(&watch->timer, due - now, 0);
}

/* Writes only what changes, so that the CPUs of a busy path can share its cache line. */
static __always_inline void note_heard(struct pair *path)
{
	if (!path->data_seen)
		path->data_seen = 1;
	if (path->waiting_since)
		path->waiting_since = 0;
	if (path->doubted)
		path->doubted = 0;
	if (!path->heard)
		path->heard = 1;
}
