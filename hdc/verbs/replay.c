/* Posting logged requests on one of the library's lanes, in order. Every caller holds the data lock. */
#include "state.h"

/* hold makes a request wait for another lane, and starts the deadline. It returns false, for "not posted". */
static bool hold(struct qp *qp)
{
	if (!qp->c.is_held)
		qp_wake(qp);
	qp->c.is_held = true;
	return false;
}

static bool hold_for_home(struct qp *qp, enum reason reason)
{
	require_home(qp, reason);
	return hold(qp);
}

static bool replay_receive(struct qp *qp, struct lane *lane)
{
	struct log *log = &qp->log[RECEIVE_QUEUE];
	struct ibv_sge list[MAX_SGE];
	struct ibv_recv_wr *bad, wr = { .wr_id = log->posted << KIND_BITS | RECEIVE_QUEUE, .sg_list = list };

	if (log->posted == log->tail || log->posted - log->head >= qp->cap.max_recv_wr)
		return false;
	wr.num_sge = request_remainder(log_at(log, log->posted), list);
	if (!keys_to_local(qp, list, wr.num_sge))
		return hold_for_home(qp, REASON_MEMORY);
	if (lane->ops->post_recv(lane->qp, &wr, &bad)) {
		note_fault(qp, IBV_WC_LOC_PROT_ERR, RECEIVE_QUEUE);
		return false;
	}
	log->posted++;
	return true;
}

static bool replay_inbox(struct qp *qp, struct lane *lane)
{
	struct ibv_sge slot;
	struct ibv_recv_wr *bad, wr = { .wr_id = RECEIVE_QUEUE, .sg_list = &slot, .num_sge = 1 };

	if (!inbox_next_slot(lane, &slot))
		return false;
	int error = lane->ops->post_recv(lane->qp, &wr, &bad);
	if (error)
		note_fault(qp, IBV_WC_GENERAL_ERR, RECEIVE_QUEUE);
	return !error;
}

/* address_remote fills in a request's target. It returns false if the request must wait. */
static bool address_remote(struct qp *qp, const struct request *r, struct ibv_send_wr *wr)
{
	uint32_t key;

	switch (keys_to_remote(qp, r, &key)) {
	case KEY_UNASKED:
		if (!qp->c.wants_keys)
			qp_wake(qp);
		qp->c.wants_keys = true;
		return false;
	case KEY_INVALID:
		return hold_for_home(qp, REASON_MEMORY);
	case KEY_FOUND:
		break;
	}
	qp->c.wants_keys = false;
	wr->wr.rdma.remote_addr = r->remote_addr + r->placed;
	wr->wr.rdma.rkey = key;
	return true;
}

/*
 * An atomic runs only between the two home devices, because two devices' atomics do not exclude each other.
 * It also waits for an outgrown lane to be replaced, because no fence can begin while an atomic is unfinished.
 */
static bool address_atomic(struct qp *qp, const struct request *r, struct ibv_send_wr *wr)
{
	require_home(qp, REASON_OPERATION);
	if (!is_home(qp) || is_outgrown(qp, qp->c.active))
		return hold(qp);
	wr->wr.atomic.remote_addr = r->remote_addr;
	wr->wr.atomic.rkey = r->rkey;
	wr->wr.atomic.compare_add = r->compare_add;
	wr->wr.atomic.swap = r->swap;
	return true;
}

/*
 * A read is always signaled, since finished requests may wait for it. So is an atomic, since a fence may wait for it.
 * So are enough others to free the lane's slots.
 */
static bool needs_signal(const struct qp *qp, const struct lane *lane, const struct request *r)
{
	return r->opcode == IBV_WR_RDMA_READ || is_atomic(r->opcode) ||
	       lane->sends_posted + 1 - lane->last_signaled >= qp->cap.max_send_wr;
}

static bool replay_send(struct qp *qp, struct lane *lane)
{
	struct log *log = &qp->log[SEND_QUEUE];
	struct ibv_sge list[MAX_SGE];

	while (log->posted < log->tail && log_at(log, log->posted)->done)
		log->posted++;
	if (log->posted == log->tail || lane->sends_posted - lane->sends_freed >= qp->cap.max_send_wr)
		return false;

	const struct request *r = log_at(log, log->posted);
	struct ibv_send_wr *bad, wr = {
		.wr_id = log->posted << KIND_BITS | SEND_QUEUE, .sg_list = list, .num_sge = request_remainder(r, list),
		.opcode = r->opcode, .imm_data = r->imm_data,
		.send_flags = r->flags | (needs_signal(qp, lane, r) ? IBV_SEND_SIGNALED : 0),
	};
	if (!(is_atomic(r->opcode) ? address_atomic(qp, r, &wr) : address_remote(qp, r, &wr)))
		return false;
	if (is_send(r) && lane->peer_room && r->length > lane->peer_room)
		return hold(qp);
	if (r->placed && qp->c.patch_unacked)
		return false;
	if (!(r->flags & IBV_SEND_INLINE) && !keys_to_local(qp, list, wr.num_sge))
		return hold_for_home(qp, REASON_MEMORY);
	if (lane->ops->post_send(lane->qp, &wr, &bad)) {
		note_fault(qp, IBV_WC_LOC_PROT_ERR, SEND_QUEUE);
		return false;
	}
	log_mark_posted(log);
	lane->sends_posted++;
	if (wr.send_flags & IBV_SEND_SIGNALED)
		lane->last_signaled = lane->sends_posted;
	return true;
}

/* replay posts as much of the logs as the queue pair's mode allows. */
void replay(struct qp *qp)
{
	if (qp->c.mode == MODE_FAILED) {
		complete_with_errors(qp, SEND_QUEUE, IBV_WC_WR_FLUSH_ERR);
		complete_with_errors(qp, RECEIVE_QUEUE, IBV_WC_WR_FLUSH_ERR);
	}
	if (qp->c.fault || (qp->c.mode != MODE_FENCED && qp->c.mode != MODE_MOVED))
		return;
	while (qp->srq ? replay_inbox(qp, qp->c.active) : replay_receive(qp, qp->c.active))
		continue;
	while (qp->c.mode == MODE_MOVED && replay_send(qp, qp->c.active))
		continue;
}
