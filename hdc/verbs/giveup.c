/* The two ends of protection: leaving a queue pair to its device, and failing it as its device would have. */
#include "state.h"

/* become_plain leaves a queue pair on lane 0 for good, and gives the program any errors that were withheld. */
void become_plain(struct qp *qp, enum reason reason)
{
	struct ibv_wc wc;

	if (qp->c.mode != MODE_HOME)
		return;
	qp->c.mode = MODE_PLAIN;
	qp->c.reason = reason;
	for (int i = 0; i < 2; i++) {
		while (ring_pop(&qp->c.withheld[i], 1, &wc))
			cq_deliver(qp->cq[i], &wc);
		qp->cq[i]->ready.overrun |= qp->c.withheld[i].overrun;
	}
	qp_wake(qp);
}

/*
 * give_up ends a connection. The oldest request gets the status, unless the lane has had an error of its own.
 * The lanes stop first, because a completion returns its buffer to the program. The caller holds both locks.
 */
void give_up(struct qp *qp, enum ibv_wc_status status)
{
	enum ibv_wc_status first[2] = { status, IBV_WC_WR_FLUSH_ERR };

	become_plain(qp, REASON_ERROR);
	if (qp->c.mode == MODE_PLAIN || qp->c.mode == MODE_FAILED)
		return;
	qp->c.mode = MODE_FENCING; /* which holds new requests while the data lock is released */
	fence_drain(qp);
	if (qp->c.fault == FAULT_FATAL) {
		first[SEND_QUEUE] = IBV_WC_WR_FLUSH_ERR;
		first[qp->c.fatal_queue] = qp->c.fatal_status;
	}
	fence_stop(qp);
	lane_close(qp, &qp->c.standby);
	fence_drain(qp); /* for the messages that the lane acknowledged before it stopped */
	lane_close(qp, &qp->c.active);
	real_set_error(qp->real);
	if (qp->c.forwarder)
		forwarder_stop(qp);
	fence_release(qp);
	qp->c.mode = MODE_FAILED;
	qp->c.reason = REASON_ERROR;
	complete_with_errors(qp, SEND_QUEUE, first[SEND_QUEUE]);
	complete_with_errors(qp, RECEIVE_QUEUE, first[RECEIVE_QUEUE]);
	qp_wake(qp);
}
