/*
 * The move of a queue pair to its standby. Callers hold both locks.
 *
 * 1. The leader proposes a lane that both ends have proven. Nothing has stopped yet, and the follower may refuse.
 * 2. The follower fences, posts its unfinished receives on the new lane, and reports its position.
 * 3. The leader does the same.
 * 4. Each end checks the other's position against its log, and resumes from there.
 *
 * No end resumes before the other has fenced, so the old lane can place nothing afterwards.
 */
#include "state.h"

/* FLUSH_GRACE is how long flushes wait for the error that caused them, which may come by the other CQ. */
#define FLUSH_GRACE (20 * MILLISECOND)
/* REPAIR_DEADLINE is how long a broken lane waits for a move to begin. */
#define REPAIR_DEADLINE (10 * SECOND)
/* PROPOSAL_DEADLINE is how long a proposal waits for the follower. */
#define PROPOSAL_DEADLINE (10 * SECOND)
/* ANSWER_DEADLINE is how long requests wait for the peer. It outlasts the restart of a daemon. */
#define ANSWER_DEADLINE (30 * SECOND)
#define FENCE_POLL 100
#define RECHECK (100 * MILLISECOND)

/* A lane that passes its proof and then carries nothing must not be replaced for ever. */
enum { MAX_FRUITLESS_MOVES = 8 };

bool is_moving(const struct qp *qp)
{
	return qp->c.proposed || qp->c.mode == MODE_FENCING || qp->c.mode == MODE_FENCED;
}

static bool has_ended(const struct qp *qp)
{
	return qp->c.mode == MODE_PLAIN || qp->c.mode == MODE_FAILED;
}

static bool peer_has_fenced(const struct qp *qp)
{
	return qp->c.proposed && qp->c.heard.state.active == qp->c.proposed;
}

/* home_is_trusted reports whether the position of the active lane can be believed. It runs the self-test once. */
static bool home_is_trusted(struct qp *qp, uint64_t now)
{
	struct port home = { .number = qp->c.attr.port_num, .gid_index = qp->c.attr.ah_attr.grh.sgid_index };

	if (qp->c.active || qp->c.unborn)
		return true;
	strncat(home.device, qp->real->context->device->name, sizeof(home.device) - 1);
	unlock_data(qp->context);
	enum verdict verdict = port_verdict(&home, now);
	lock_data(qp->context);
	if (verdict == MISREPORTS)
		qp->c.reason = REASON_SELF_TEST;
	if (verdict != PASSED)
		qp->c.no_standby = REASON_SELF_TEST;
	return verdict == PASSED;
}

/* may_outgrow reports whether either end of the active lane has an inbox, which only a move can enlarge. */
static bool may_outgrow(const struct qp *qp)
{
	return qp->c.active && (qp->c.active->inbox || qp->c.active->peer_room);
}

/*
 * review_reasons finds whether the queue pair can never move again. One that must stay at home may still move to a
 * lane between the same two devices, for a larger inbox.
 */
static void review_reasons(struct qp *qp)
{
	struct connection *c = &qp->c;

	if (c->heard.state.refuses && !peer_has_fenced(qp) && c->mode != MODE_FENCING)
		c->proposed = 0;
	if (qp->domain->reason)
		require_home(qp, qp->domain->reason);
	if (qp->srq && qp->srq->is_ambiguous && !c->active && !is_moving(qp))
		require_home(qp, REASON_SHARED);
	if (!c->reason && is_home(qp) && !is_moving(qp) && !may_outgrow(qp))
		c->reason = home_reason(qp);
	if (!c->reason && c->paired && c->heard.state.home_mtu != c->attr.path_mtu)
		c->reason = REASON_MTU;
	if (!c->reason && c->heard.state.refuses)
		c->reason = REASON_PEER;
	if (c->reason && !is_moving(qp))
		become_plain(qp, c->reason);
}

static bool may_mistake_log(const struct qp *qp)
{
	const struct log *sends = &qp->log[SEND_QUEUE];

	for (uint64_t i = sends->head; i < sends->tail; i++)
		if (may_mistake_send(qp, log_at(sends, i)->wr_id))
			return true;
	return false;
}

/* may_fence makes the checks that must pass before anything stops, since a lane's own retries may outlast a fault. */
static bool may_fence(struct qp *qp)
{
	if (!keys_cover_log(qp))
		require_home(qp, REASON_MEMORY);
	if (!qp->c.active && may_mistake_log(qp))
		require_home(qp, REASON_SHARED);
	bool stays_home = may_outgrow(qp) && is_home_lane(qp->c.standby);
	if (qp->c.needs_home && is_home(qp) && !stays_home)
		return false;
	return !qp->c.reason && !has_ended(qp) && log_can_cut(&qp->log[SEND_QUEUE]);
}

static bool wants_move(const struct qp *qp)
{
	if (!standby_is_proven(qp) || qp->c.heard.state.resumed != active_lane(qp))
		return false;
	struct path active = active_path(qp);
	return is_broken(qp) || needs_other_lane(qp) ||
	       (SAME(qp->c.standby->offer.path, qp->c.link.current) && !SAME(active, qp->c.link.current));
}

/* prepare keeps the standby, and takes the first step of a move. */
static uint64_t prepare(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;

	/* A program that fills its SRQ through mlx5dv posts its sends that way too, and the library sees neither. */
	if (!c->paired || c->reason || (qp->srq && !qp->srq->is_fed))
		return NEVER;
	if (!home_is_trusted(qp, now))
		return now + RECHECK;
	uint64_t due = standby_step(qp, now);
	if (c->leads && wants_move(qp)) {
		if (!may_fence(qp))
			return now + RECHECK;
		c->proposed = c->standby->offer.lane;
		c->proposed_at = now;
	} else if (!c->leads && standby_is_proven(qp) && c->heard.state.proposed == c->standby->offer.lane) {
		if (!may_fence(qp))
			return now + RECHECK;
		if (!fence_begin(qp))
			return now + FENCE_POLL;
	}
	return due;
}

static void start_receiving(struct qp *qp)
{
	struct connection *c = &qp->c;

	c->fruitless_moves += c->fault == FAULT_RETRIES;
	c->mode = MODE_FENCED;
	c->fault = FAULT_NONE;
	c->fault_at = 0;
	c->unborn = false;
	c->proposed = 0;
	c->is_withdrawn = false;
	c->failed_lanes = 0;
	c->open_at = 0;
	c->wants_keys = false;
	c->is_held = false;
	table_clear(&c->keys);
	qp->log[RECEIVE_QUEUE].posted = qp->log[RECEIVE_QUEUE].head;
	lane_activate(qp);
}

static void resume(struct qp *qp)
{
	struct connection *c = &qp->c;
	struct log *log = &qp->log[SEND_QUEUE];
	struct patch before = c->patch;
	const uint32_t proof_packets = 1;

	if (!log_cut(log, c->heard.state.position, &c->patch)) {
		give_up(qp, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	c->patch_unacked = c->patch_unacked || !SAME(before, c->patch);
	log_start(log, c->active->offer.psn + proof_packets, mtu_bytes(c->active->offer.mtu));
	c->mode = MODE_MOVED;
	c->resumed = active_lane(qp);
	c->moves++;
	c->waiting_since = 0;
	complete_done_sends(qp);
	replay(qp);
	qp_wake(qp); /* for the next standby */
}

/* watch_fault gives up on a lane whose error no move can mend. */
static uint64_t watch_fault(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	bool is_fencing = c->mode == MODE_FENCING || c->mode == MODE_FENCED;

	if (c->fault == FAULT_FLUSHED && c->mode == MODE_HOME)
		cq_drain(qp->cq[SEND_QUEUE]);
	if (c->fault != FAULT_FATAL && (is_fencing || (!c->fault && !c->unborn)))
		return NEVER;
	if (!c->fault_at) {
		c->fault_at = now;
		c->open_at = 0;
	}
	bool is_hopeless = c->fault == FAULT_FATAL || (c->reason && !is_moving(qp)) ||
			   c->fruitless_moves >= MAX_FRUITLESS_MOVES;
	uint64_t deadline = c->fault_at + (c->fault == FAULT_FLUSHED ? FLUSH_GRACE : REPAIR_DEADLINE);
	if (!is_hopeless && now < deadline)
		return deadline;
	give_up(qp, c->fault == FAULT_FLUSHED ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
	return NEVER;
}

/* watch_wait gives up on a peer that does not answer, and on a lane that does not come. */
static uint64_t watch_wait(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;

	if (c->mode != MODE_FENCING && c->mode != MODE_FENCED && !c->wants_keys && !c->patch_unacked && !c->is_held) {
		c->waiting_since = 0;
		return NEVER;
	}
	if (!c->waiting_since)
		c->waiting_since = now;
	bool is_abandoned = c->mode == MODE_FENCED && c->heard.state.refuses;
	if (!is_abandoned && now < c->waiting_since + ANSWER_DEADLINE)
		return c->waiting_since + ANSWER_DEADLINE;
	give_up(qp, IBV_WC_RETRY_EXC_ERR);
	return NEVER;
}

/*
 * watch_proposal withdraws a proposal that has no answer. The follower may have fenced already, so the standby stays
 * until the follower has heard of the withdrawal and shown that it has not.
 */
static uint64_t watch_proposal(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;

	if (!c->proposed || peer_has_fenced(qp))
		return NEVER;
	if (now < c->proposed_at + PROPOSAL_DEADLINE)
		return c->proposed_at + PROPOSAL_DEADLINE;
	c->is_withdrawn = true;
	if (c->sent.state.proposed || c->heard.acked != c->sent.serial || c->heard.state.proposed)
		return NEVER;
	c->proposed = 0;
	c->is_withdrawn = false;
	return now;
}

static uint64_t advance(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	uint64_t due = NEVER;

	if (!is_moving(qp))
		due = prepare(qp, now);
	if (has_ended(qp))
		return NEVER;
	if (peer_has_fenced(qp) && c->mode != MODE_FENCING && !fence_begin(qp))
		return now + FENCE_POLL;
	if (c->mode == MODE_FENCING) {
		if (!fence_advance(qp, now))
			return now + FENCE_POLL;
		start_receiving(qp);
	}
	if (c->mode == MODE_FENCED && c->heard.state.active == active_lane(qp))
		resume(qp);
	if (c->active)
		lane_drain(c->active);
	return due;
}

/* A queue pair that stays on lane 0 keeps its forwarder only to raise the event that the program has missed. */
static void review_forwarder(struct qp *qp)
{
	inboxes_sweep(qp);
	if (qp->c.mode != MODE_PLAIN || qp->c.standby)
		return;
	if (qp->c.hid_last_wqe)
		forwarder_stop(qp);
	else
		forwarder_close(qp);
}

/* move_step does what a queue pair's state calls for, and returns when it next needs to run. */
uint64_t move_step(struct qp *qp, uint64_t now)
{
	uint64_t due[4] = { NEVER, NEVER, NEVER, NEVER };

	review_reasons(qp);
	if (!has_ended(qp))
		due[0] = watch_fault(qp, now);
	if (!has_ended(qp))
		due[1] = advance(qp, now);
	if (!has_ended(qp))
		due[2] = watch_wait(qp, now);
	if (has_ended(qp))
		qp->c.proposed = 0;
	due[3] = watch_proposal(qp, now);
	if (qp->c.reason && !is_moving(qp))
		lane_close(qp, &qp->c.standby);
	if (qp->c.forwarder)
		review_forwarder(qp);
	return MIN(MIN(due[0], due[1]), MIN(due[2], due[3]));
}
