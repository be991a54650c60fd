/*
 * A fence stops the active lane for good, and learns how far its receiver got. Callers hold both locks.
 *
 * A device may work on for a while after the change to the error state. It has stopped once it has flushed a marker
 * at the end of each queue. Soft-RoCE flushes a receive only on a change of state, so the change is repeated.
 * The receive marker waits for the send marker, because a late message could otherwise consume it.
 */
#include "state.h"

#define SETTLING_TIME (2 * MILLISECOND)

const char fence_marker[2];

static struct ibv_qp *old_qp(const struct qp *qp)
{
	return qp->c.active ? qp->c.active->qp : qp->real;
}

void fence_stop(struct qp *qp)
{
	unlock_data(qp->context);
	int error = real_set_error(old_qp(qp));
	lock_data(qp->context);
	qp->real->state = qp->c.attr.qp_state;
	if (error)
		note_fault(qp, IBV_WC_GENERAL_ERR, SEND_QUEUE);
}

/* fence_begin returns false if another queue pair's fence is using one of the CQs. */
bool fence_begin(struct qp *qp)
{
	if (!qp->c.active && (qp->cq[SEND_QUEUE]->fencing || qp->cq[RECEIVE_QUEUE]->fencing))
		return false;
	for (int i = 0; i < 2; i++) {
		if (!qp->c.active)
			qp->cq[i]->fencing = qp;
		ring_free(&qp->c.withheld[i]);
		qp->c.marker_posted[i] = false;
		qp->c.marker_seen[i] = false;
	}
	qp->c.settled_at = 0;
	qp->c.mode = MODE_FENCING;
	fence_stop(qp);
	return true;
}

void fence_release(struct qp *qp)
{
	for (int i = 0; i < 2; i++)
		if (qp->cq[i]->fencing == qp)
			qp->cq[i]->fencing = NULL;
}

/* post_marker fails while the queue is full, until the queue's flushes have been polled. */
static bool post_marker(struct qp *qp, enum queue queue)
{
	const struct ibv_context_ops *ops = qp->c.active ? qp->c.active->ops : &qp->context->ops;
	uint64_t id = qp->c.active ? KIND_MARKER | queue : (uintptr_t)&fence_marker[queue];
	struct ibv_send_wr *bad_send,
		send = { .wr_id = id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = id };

	if (queue == SEND_QUEUE)
		return ops->post_send(old_qp(qp), &send, &bad_send) == 0;
	return ops->post_recv(old_qp(qp), &receive, &bad_receive) == 0;
}

void fence_drain(struct qp *qp)
{
	if (qp->c.active) {
		lane_drain(qp->c.active);
	} else {
		cq_drain(qp->cq[SEND_QUEUE]);
		cq_drain(qp->cq[RECEIVE_QUEUE]);
	}
}

static bool has_flushed(struct qp *qp, enum queue queue)
{
	if (!qp->c.marker_posted[queue] && post_marker(qp, queue)) {
		qp->c.marker_posted[queue] = true;
		fence_stop(qp);
		fence_drain(qp);
	}
	return qp->c.marker_seen[queue];
}

static bool read_position(struct qp *qp)
{
	struct ibv_qp_attr attr = { .rq_psn = qp->c.attr.rq_psn };
	struct ibv_qp_init_attr init;
	int error = 0;

	if (!qp->c.unborn) {
		unlock_data(qp->context);
		error = real.query_qp(old_qp(qp), &attr, IBV_QP_RQ_PSN, &init);
		lock_data(qp->context);
	}
	if (error)
		note_fault(qp, IBV_WC_GENERAL_ERR, SEND_QUEUE);
	else
		qp->c.position =
			(struct position){ .receives = qp->log[RECEIVE_QUEUE].head, .psn = attr.rq_psn & PSN_MASK };
	return error == 0;
}

/* A queue pair with an SRQ takes no receive marker. Its position must be the same in two readings, some time apart. */
static bool has_settled(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	struct position before = c->position;

	/* The time counts from the round after the first reading, since this round may have begun long before it. */
	if (c->settled_at == NEVER)
		c->settled_at = now + SETTLING_TIME;
	if (now < c->settled_at || !read_position(qp))
		return false;
	if (c->settled_at && SAME(before, c->position))
		return true;
	c->settled_at = NEVER;
	return false;
}

/* fence_advance reports whether the lane has stopped. qp->c.position is then set. */
bool fence_advance(struct qp *qp, uint64_t now)
{
	bool uses_srq = qp->srq && !qp->c.active;

	fence_drain(qp);
	if (!has_flushed(qp, SEND_QUEUE) || (!uses_srq && !has_flushed(qp, RECEIVE_QUEUE)))
		return false;
	fence_release(qp);
	bool has_position = uses_srq ? has_settled(qp, now) : read_position(qp);
	return has_position && qp->c.fault != FAULT_FATAL;
}
