/* What each completion means for the log and for the program. Every caller holds the data lock. */
#include "state.h"

/* note_fault leaves an error for the worker, which moves the queue pair or gives up. */
void note_fault(struct qp *qp, enum ibv_wc_status status, enum queue queue)
{
	enum fault fault = FAULT_FATAL;

	if (status == IBV_WC_WR_FLUSH_ERR)
		fault = FAULT_FLUSHED;
	else if (status == IBV_WC_RETRY_EXC_ERR)
		fault = FAULT_RETRIES;
	if (fault <= qp->c.fault)
		return;
	qp->c.fault = fault;
	qp->c.fatal_status = status;
	qp->c.fatal_queue = queue;
	qp_wake(qp);
}

/*
 * A receive marker that was not flushed has taken one of the peer's messages, which is now lost. A send marker may have
 * any status, since some versions of Soft-RoCE leave it unset.
 */
void complete_marker(struct qp *qp, enum queue queue, enum ibv_wc_status status)
{
	qp->c.marker_seen[queue] = true;
	if (queue == RECEIVE_QUEUE && status != IBV_WC_WR_FLUSH_ERR)
		note_fault(qp, IBV_WC_GENERAL_ERR, queue);
}

/*
 * retire_at_home takes a successful completion on lane 0, which is of the oldest receive or of the oldest signaled
 * send. If it is not, retire_at_home changes nothing and returns false.
 */
bool retire_at_home(struct qp *qp, const struct ibv_wc *wc)
{
	struct log *log = &qp->log[wc->opcode & IBV_WC_RECV ? RECEIVE_QUEUE : SEND_QUEUE];
	uint64_t index = log->head;

	while (log == &qp->log[SEND_QUEUE] && index < log->posted && !(log_at(log, index)->flags & IBV_SEND_SIGNALED))
		index++;
	if (index == log->posted || log_at(log, index)->wr_id != wc->wr_id)
		return false;
	if (log == &qp->log[RECEIVE_QUEUE]) {
		log->head++;
	} else {
		log_acknowledge(log, index);
		for (const struct request *r; (r = log_retire(log));)
			check_send_id(qp, r->wr_id); /* a receive may have taken the wr_id since the post */
	}
	return true;
}

/* A request has bypassed the library, so the log cannot be trusted. */
static void distrust_log(struct qp *qp)
{
	if (qp->c.mode == MODE_HOME)
		become_plain(qp, REASON_OPERATION);
	else
		note_fault(qp, IBV_WC_GENERAL_ERR, SEND_QUEUE);
}

/*
 * may_mistake_send reports whether the flush of a send with some wr_id would look like that of an SRQ's receive.
 * An error completion has no valid opcode.
 */
bool may_mistake_send(const struct qp *qp, uint64_t wr_id)
{
	return qp->srq && qp->cq[SEND_QUEUE] == qp->cq[RECEIVE_QUEUE] && srq_has(qp->srq, wr_id);
}

/* check_send_id keeps a queue pair at home once one of its sends has had the wr_id of an unfinished receive. */
void check_send_id(struct qp *qp, uint64_t wr_id)
{
	if (may_mistake_send(qp, wr_id) && qp->c.mode == MODE_HOME)
		require_home(qp, REASON_SHARED);
}

static bool is_shared_receive(const struct qp *qp, const struct cq *cq, const struct ibv_wc *wc)
{
	const struct log *sends = &qp->log[SEND_QUEUE];

	if (wc->status == IBV_WC_SUCCESS)
		return wc->opcode & IBV_WC_RECV;
	if (!may_mistake_send(qp, wc->wr_id))
		return cq != qp->cq[SEND_QUEUE];
	for (uint64_t i = sends->head; i < sends->tail && !qp->c.active; i++)
		if (log_at(sends, i)->wr_id == wc->wr_id)
			return false;
	return true;
}

/* A receive returns to the SRQ if a fence has flushed it, or if the fence did not count it. The peer sends again. */
static bool complete_shared_receive(struct qp *qp, const struct ibv_wc *wc)
{
	bool has_ended = qp->c.mode == MODE_PLAIN || qp->c.mode == MODE_FAILED;

	if (wc->status == IBV_WC_SUCCESS && !qp->c.active && qp->c.mode != MODE_FAILED) {
		srq_forget(qp->srq, wc->wr_id);
		log_count_receive(&qp->log[RECEIVE_QUEUE]);
		return true;
	}
	if (wc->status != IBV_WC_SUCCESS && !qp->c.active && !has_ended)
		note_fault(qp, wc->status, RECEIVE_QUEUE);
	if (wc->status != IBV_WC_SUCCESS && (wc->status != IBV_WC_WR_FLUSH_ERR || has_ended))
		return true;
	if (srq_post_again(qp->srq, wc->wr_id))
		return false;
	note_fault(qp, IBV_WC_GENERAL_ERR, RECEIVE_QUEUE);
	return wc->status != IBV_WC_SUCCESS;
}

/* complete_at_home takes a completion of lane 0, and reports whether the program gets it as it is. */
bool complete_at_home(struct qp *qp, const struct cq *cq, const struct ibv_wc *wc)
{
	if (qp->srq && is_shared_receive(qp, cq, wc))
		return complete_shared_receive(qp, wc);
	if (qp->c.mode == MODE_PLAIN)
		return true;
	if (qp->c.active || qp->c.mode == MODE_FAILED)
		return false;
	if (wc->status == IBV_WC_SUCCESS) {
		if (!retire_at_home(qp, wc))
			distrust_log(qp);
		return true;
	}

	enum queue queue = cq == qp->cq[SEND_QUEUE] ? SEND_QUEUE : RECEIVE_QUEUE;
	note_fault(qp, wc->status, queue);
	if (qp->c.mode != MODE_HOME)
		return false;
	if (qp->c.fault == FAULT_FATAL || !qp->c.paired) {
		become_plain(qp, REASON_ERROR);
		return true;
	}
	ring_push(&qp->c.withheld[queue], wc);
	return false;
}

static enum ibv_wc_opcode completion_opcode(const struct request *r)
{
	switch (r->opcode) {
	case IBV_WR_RDMA_READ:
		return IBV_WC_RDMA_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return IBV_WC_COMP_SWAP;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return IBV_WC_FETCH_ADD;
	default:
		return is_send(r) ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
	}
}

/* complete_done_sends completes requests in the order of posting, so a repeated read holds back all later ones. */
void complete_done_sends(struct qp *qp)
{
	for (const struct request *r; (r = log_retire(&qp->log[SEND_QUEUE]));) {
		struct ibv_wc wc = {
			.wr_id = r->wr_id, .opcode = completion_opcode(r), .byte_len = r->length,
			.qp_num = qp->real->qp_num,
		};
		if (r->flags & IBV_SEND_SIGNALED)
			cq_deliver(qp->cq[SEND_QUEUE], &wc);
	}
}

/* complete_with_errors ends all of a queue's requests as a device does: one status, and flushes after it. */
void complete_with_errors(struct qp *qp, enum queue queue, enum ibv_wc_status first)
{
	struct log *log = &qp->log[queue];
	struct ibv_wc wc = { .status = first, .qp_num = qp->real->qp_num };

	for (; log->head < log->tail; log->head++) {
		wc.wr_id = log_at(log, log->head)->wr_id;
		cq_deliver(qp->cq[queue], &wc);
		wc.status = IBV_WC_WR_FLUSH_ERR;
	}
	log->posted = log->head;
}

static void complete_receive(struct lane *lane, struct ibv_wc *wc)
{
	struct qp *qp = lane->owner;
	const struct patch *patch = &qp->c.heard.state.patch;
	struct log *log = &qp->log[RECEIVE_QUEUE];

	if (patch->length && patch->receive == log->head)
		wc->byte_len = patch->length;
	wc->qp_num = qp->real->qp_num;
	wc->src_qp = qp->c.claim.remote_qp_num;
	if (qp->srq) {
		log_count_receive(log);
		inbox_receive(lane->inbox, wc);
	} else {
		wc->wr_id = log_at(log, log->head++)->wr_id;
		cq_deliver(qp->cq[RECEIVE_QUEUE], wc);
	}
}

/* complete_sends completes the requests before an index, and frees their slots on the lane. */
static void complete_sends(struct lane *lane, uint64_t end)
{
	struct log *log = &lane->owner->log[SEND_QUEUE];

	if (end <= log->head)
		return;
	for (uint64_t i = log->head; i < end; i++)
		lane->sends_freed += log_at(log, i)->packets > 0;
	log_acknowledge(log, end - 1);
	complete_done_sends(lane->owner);
}

static void complete_proof(struct lane *lane, const struct ibv_wc *wc, enum queue queue)
{
	if (wc->status != IBV_WC_SUCCESS)
		lane->offer.stage = STAGE_FAILED;
	else if (queue == SEND_QUEUE)
		lane->proof_acked = true;
	else
		lane->proof_received = true;
}

/* complete_on_lane takes a completion of one of the library's lanes. */
void complete_on_lane(struct lane *lane, struct ibv_wc *wc)
{
	struct qp *qp = lane->owner;
	enum queue queue = wc->wr_id & 1;
	uint64_t index = wc->wr_id >> KIND_BITS;

	if (wc->wr_id & KIND_PROOF) {
		complete_proof(lane, wc, queue);
	} else if (wc->wr_id & KIND_MARKER) {
		complete_marker(qp, queue, wc->status);
	} else if (wc->status != IBV_WC_SUCCESS) {
		/* The peer refuses a request only after executing the earlier ones, but a read's answer may be lost. */
		if (wc->status == IBV_WC_REM_ACCESS_ERR && queue == SEND_QUEUE) {
			uint64_t end = qp->log[queue].head;
			while (end < index && log_at(&qp->log[queue], end)->opcode != IBV_WR_RDMA_READ)
				end++;
			complete_sends(lane, end);
		}
		note_fault(qp, wc->status, queue);
	} else {
		qp->c.fruitless_moves = 0;
		if (queue == SEND_QUEUE)
			complete_sends(lane, index + 1);
		else
			complete_receive(lane, wc);
	}
}
