/*
 * Notes what each path sent and heard, and wakes the daemon when a path has sent and then heard nothing.
 * While traffic flows both ways, the daemon sleeps.
 */
#pragma once

#include "maps.h"

#define CLOCK_MONOTONIC 1

/* alarm_delay is the nanoseconds for which traffic may go unanswered before the daemon hears of it. */
volatile const __u64 alarm_delay;

/* Paths that raise more than an alarm a second share a budget of 4,000 a second, which is spent up to budget_until. */
#define OFTEN_NS 1000000000
#define ALARM_COST_NS 250000
__u64 budget_until;

struct alarm {
	__u32 path;
	__u32 no_carrier;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} nicd_alarms SEC(".maps");

/* The timers are apart from the paths, because a map that holds timers cannot be mapped into memory. */
struct path_timer {
	struct bpf_timer timer;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct path_timer);
} nicd_timers SEC(".maps");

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

static __always_inline __u64 alarm_due(const struct path *path, __u64 waiting_since)
{
	return later(waiting_since + alarm_delay, ONCE(path->holdoff_until));
}

/* The rate limit applies after an alarm, not before it. So no path's first alarm is delayed, however many fail. */
static int on_timer(void *map, __u32 *index, struct path_timer *timer)
{
	struct path *path = path_at(*index);
	__u64 since, now, due;

	if (!path)
		return 0;
	since = ONCE(path->waiting_since);
	if (!since)
		return 0;
	now = bpf_ktime_get_ns();
	due = alarm_due(path, since);
	if (now < due) {
		path->timer_due = due;
		bpf_timer_start(&timer->timer, due - now, 0);
		return 0;
	}
	due = now + alarm_delay * 9 / 2;
	if (now < path->holdoff_until + OFTEN_NS) {
		budget_until = later(budget_until, now) + ALARM_COST_NS;
		due = later(due, budget_until);
	}
	path->holdoff_until = due;
	raise_alarm(*index, false);
	return 0;
}

/*
 * note_sent starts a timer at most once in alarm_delay, however many packets pass. Bulk TCP may go unanswered three
 * times as long, because the timer's interrupts slow a flow that takes a whole core.
 */
static __always_inline void note_sent(struct path *path, __u32 index, bool bulk)
{
	struct path_timer *timer;
	__u64 now, since, due;

	if (ONCE(path->waiting_since))
		return;
	now = bpf_ktime_get_ns();
	since = bulk ? now + 2 * alarm_delay : now;
	ONCE(path->waiting_since) = since;
	if (now < ONCE(path->timer_due))
		return;
	timer = bpf_map_lookup_elem(&nicd_timers, &index);
	if (!timer)
		return;
	due = alarm_due(path, since);
	path->timer_due = due;
	bpf_timer_init(&timer->timer, &nicd_timers, CLOCK_MONOTONIC); /* harmless after the first time */
	bpf_timer_set_callback(&timer->timer, on_timer);
	bpf_timer_start(&timer->timer, due - now, 0);
}

/* note_carrier raises one alarm for each loss of carrier that a path's traffic meets. */
static __always_inline void note_carrier(struct path *path, __u32 index, bool present)
{
	if (path->carrier_reported != present)
		return;
	path->carrier_reported = !present;
	if (!present)
		raise_alarm(index, true);
}

/* note_heard writes only what changes, so that the CPUs of a busy path can share its cache line. */
static __always_inline void note_heard(struct path *path)
{
	if (!path->data_seen)
		path->data_seen = 1;
	if (path->waiting_since)
		path->waiting_since = 0;
	if (!path->heard)
		path->heard = 1;
}
