/* The worker's round: taking the daemon's frames, stepping each queue pair that is due, and reporting on it. */
#include "state.h"

#define SEND_RETRY (5 * MILLISECOND)

/* A lane takes milliseconds to build. Few are built in a round, so that moves and the program's calls wait little. */
enum { BUILDS_PER_ROUND = 4 };

void step_frame(const struct frame *frame)
{
	struct qp *qp = table_get(&library.claims, frame->id);

	if (frame->version != WIRE_VERSION)
		return;
	if (frame->type == FRAME_PORT)
		port_learn(&frame->port);
	if (!qp)
		return;
	lock_data(qp->context);
	if (frame->type == FRAME_MESSAGE) {
		exchange_hear(qp, &frame->message);
	} else if (frame->type == FRAME_LINK && !SAME(qp->c.link, frame->link)) {
		qp->c.link = frame->link;
		qp->c.failed_lanes = 0;
		qp->c.open_at = 0;
	}
	qp->due = 0;
	unlock_data(qp->context);
}

void step_direct_frame(const struct frame *frame)
{
	struct qp *qp = table_get(&library.claims, frame->id);

	if (!qp || frame->version != WIRE_VERSION || frame->type != FRAME_MESSAGE)
		return;
	lock_data(qp->context);
	exchange_hear_directly(qp, frame->message);
	qp->due = 0;
	unlock_data(qp->context);
}

/* step_reattached has every queue pair claimed again, since a new daemon knows of none. */
void step_reattached(void)
{
	struct qp *qp;

	LIST_FOREACH(qp, &library.qps, entry) {
		qp->c.claimed = false;
		qp->due = 0;
	}
}

static enum reason reason_now(const struct qp *qp)
{
	if (qp->c.reason)
		return qp->c.reason;
	if (home_reason(qp))
		return home_reason(qp);
	if (!qp->c.paired || qp->c.is_withdrawn)
		return REASON_UNPAIRED;
	if (standby_is_proven(qp) || is_moving(qp))
		return PROTECTED;
	return qp->c.no_standby ? qp->c.no_standby : REASON_NO_STANDBY;
}

static struct report make_report(const struct qp *qp)
{
	const struct connection *c = &qp->c;
	struct report report = {
		.qp_num = c->active ? c->active->offer.qp_num : c->claim.qp_num,
		.reason = reason_now(qp),
		.moves = c->moves,
	};
	int count = 0;

	if (!is_moving(qp) && c->mode != MODE_UNBORN)
		report.path = active_path(qp);
	if (c->standby)
		report.helpers[count++] = (struct lane_name){ c->standby->offer.path.local, c->standby->offer.qp_num };
	if (c->forwarder)
		report.helpers[count++] = (struct lane_name){ c->claim.home.local, forwarder_qp(qp)->qp_num };
	for (int i = 0; c->is_loopback && i < MAX_DEVICES && count < HELPERS_PER_REPORT; i++) {
		const struct twin *twin = &qp->domain->twins[i];
		if (twin->flusher)
			report.helpers[count++] = (struct lane_name){ twin->port.address, flusher_number(twin) };
	}
	return report;
}

/* tell_daemon returns false if the socket had no room. */
static bool tell_daemon(struct qp *qp)
{
	struct connection *c = &qp->c;
	struct report report = make_report(qp);

	if (!c->claimed) {
		c->claimed = daemon_send(FRAME_CLAIM, c->id, &c->claim, sizeof(c->claim));
		c->reported = (struct report){ 0 };
		c->repeat_at = 0;
	}
	if (c->claimed && !SAME(report, c->reported) && daemon_send(FRAME_REPORT, c->id, &report, sizeof(report)))
		c->reported = report;
	return SAME(report, c->reported);
}

static uint64_t step(struct qp *qp, uint64_t now)
{
	uint64_t due = move_step(qp, now);

	if (daemon_is_attached() && !tell_daemon(qp))
		due = MIN(due, now + SEND_RETRY);
	if ((qp->c.claimed || qp->c.paired) && !qp->c.is_loopback) {
		uint64_t announce_at = unseen_announce(qp, now);
		uint64_t repeat_at = exchange_tell(qp, now);
		due = MIN(due, MIN(announce_at, repeat_at));
	}
	return due;
}

/* step_all returns when the next step is due. */
uint64_t step_all(uint64_t now)
{
	uint64_t next = NEVER;
	struct qp *qp;

	library.builds_left = BUILDS_PER_ROUND;
	lanes_take_events();
	LIST_FOREACH(qp, &library.qps, entry) {
		if (qp->due <= now) {
			lock_data(qp->context);
			qp->due = NEVER;
			uint64_t due = qp->c.id ? step(qp, now) : NEVER;
			if (due < qp->due)
				qp->due = due;
			bool stays = qp->c.reason || home_reason(qp);
			unlock_data(qp->context);
			if (stays)
				twins_trim(qp->domain);
		}
		uint64_t due = qp->due;
		next = MIN(next, due);
	}
	return next;
}
