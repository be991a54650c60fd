/* Notes what each path sent and heard, and wakes the daemon for a path that has a fault. */
#pragma once

#include "silent_port.h"

/* alarm_holdoff is the least nanoseconds between two alarms for one path's silence. */
volatile const __u64 alarm_holdoff;

/* Paths that raise more than an alarm a second share a budget of 4,000 a second, which is spent up to budget_until. */
#define OFTEN_NS 1000000000
#define ALARM_COST_NS 250000
__u64 budget_until;

/* A bulk sender's packet is many frames, and its receiver may answer only for several packets. */
#define BULK_GRACE_NS 1000000

struct alarm {
	__u32 path;
	__u32 no_carrier;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} nicd_alarms SEC(".maps");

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

/* The rate limit applies after an alarm, not before it. So no path's first alarm is delayed, however many fail. */
GLOBAL int report_silence(__u32 index, __u64 now)
{
	struct path *path = path_at(index);
	__u64 next = now + alarm_holdoff;

	if (!path || now < ONCE(path->holdoff_until))
		return 0;
	if (now < path->holdoff_until + OFTEN_NS) {
		budget_until = later(budget_until, now) + ALARM_COST_NS;
		next = later(next, budget_until);
	}
	ONCE(path->holdoff_until) = next;
	raise_alarm(index, false);
	return 0;
}

static __always_inline void note_sent(struct path *path, bool bulk)
{
	if (!ONCE(path->waiting_since))
		ONCE(path->waiting_since) = bpf_ktime_get_ns() + (bulk ? BULK_GRACE_NS : 0);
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
	if (path->waiting_since) {
		path->waiting_since = 0;
		note_heard_on(path->port);
	}
	if (!path->heard)
		path->heard = 1;
}
