/* The program's posts. On lane 0 the provider gets each request unchanged. */
#include "state.h"

/* The peer may need a larger inbox. Rounding up keeps such changes few. */
static void note_longer_send(struct qp *qp, uint32_t length)
{
	qp->c.longest_send = 1;
	while (qp->c.longest_send < length)
		qp->c.longest_send *= 2;
	qp_wake(qp);
}

/* append_send and append_receive log a request, and note what it needs of a lane. They return what the log does. */
static int append_send(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct log *log = &qp->log[SEND_QUEUE];
	int error = log_send(log, wr, qp->signal_all);

	if (error)
		return error;
	const struct request *r = log_at(log, log->tail - 1);
	unseen_check_local(qp, r);
	unseen_note_remote(qp, r);
	if (is_send(r) && r->length > qp->c.longest_send)
		note_longer_send(qp, r->length);
	check_send_id(qp, r->wr_id);
	return 0;
}

static int append_receive(struct qp *qp, const struct ibv_recv_wr *wr)
{
	struct log *log = &qp->log[RECEIVE_QUEUE];
	int error = log_receive(log, wr);

	if (!error)
		unseen_check_local(qp, log_at(log, log->tail - 1));
	return error;
}

static void log_posted_sends(struct qp *qp, const struct ibv_send_wr *wr, const struct ibv_send_wr *end)
{
	for (; wr && wr != end && qp->c.mode == MODE_HOME; wr = wr->next) {
		/* Some providers accept a request before RTS, when its packets cannot be numbered. */
		bool can_log = !is_atomic(wr->opcode) && qp->c.attr.qp_state == IBV_QPS_RTS;
		int error = can_log ? append_send(qp, wr) : EINVAL;
		if (error)
			become_plain(qp, error == ENOMEM ? REASON_RESOURCES : REASON_OPERATION);
		else
			log_mark_posted(&qp->log[SEND_QUEUE]);
	}
}

static void log_posted_receives(struct qp *qp, const struct ibv_recv_wr *wr, const struct ibv_recv_wr *end)
{
	for (; wr && wr != end && qp->c.mode == MODE_HOME; wr = wr->next) {
		if (append_receive(qp, wr))
			become_plain(qp, REASON_RESOURCES);
		else
			qp->log[RECEIVE_QUEUE].posted++;
	}
}

static int queue_sends(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = 0;

	for (; wr && !error; wr = wr->next) {
		bool is_valid = qp->c.attr.qp_state != IBV_QPS_RTR && (uint32_t)wr->num_sge <= qp->cap.max_send_sge;
		error = is_valid ? append_send(qp, wr) : EINVAL;
		if (error)
			*bad = wr;
	}
	replay(qp);
	return error;
}

static int queue_receives(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = 0;

	for (; wr && !error; wr = wr->next) {
		bool is_valid = (uint32_t)wr->num_sge <= qp->cap.max_recv_sge;
		error = is_valid ? append_receive(qp, wr) : EINVAL;
		if (error)
			*bad = wr;
	}
	replay(qp);
	return error;
}

/* A device frees the slots of flushed requests. While their errors are withheld, the slots must still count as full. */
static bool is_held_full(const struct qp *qp, enum queue queue)
{
	uint32_t depth = queue == SEND_QUEUE ? qp->cap.max_send_wr : qp->cap.max_recv_wr;

	return qp->c.fault && qp->c.mode == MODE_HOME && qp->log[queue].tail - qp->log[queue].head >= depth;
}

int post_send(struct ibv_qp *real_qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct context *context = context_of(real_qp->context);
	struct ibv_send_wr *refused = wr;
	int error;

	lock_data(context);
	struct qp *qp = table_get(&context->objects, (uintptr_t)real_qp);
	if (qp && !is_direct(qp)) {
		error = queue_sends(qp, wr, &refused);
	} else if (qp && is_held_full(qp, SEND_QUEUE)) {
		error = ENOMEM;
	} else if (qp && qp->c.is_loopback && !flush_twins(qp, wr)) {
		error = EIO;
	} else {
		error = context->ops.post_send(real_qp, wr, &refused);
		if (qp)
			log_posted_sends(qp, wr, error ? refused : NULL);
	}
	unlock_data(context);
	if (error && bad)
		*bad = refused;
	return error;
}

int post_receive(struct ibv_qp *real_qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct context *context = context_of(real_qp->context);
	struct ibv_recv_wr *refused = wr;
	int error;

	lock_data(context);
	struct qp *qp = table_get(&context->objects, (uintptr_t)real_qp);
	if (qp && qp->srq) {
		error = EINVAL;
	} else if (qp && !is_direct(qp)) {
		error = queue_receives(qp, wr, &refused);
	} else if (qp && is_held_full(qp, RECEIVE_QUEUE)) {
		error = ENOMEM;
	} else {
		error = context->ops.post_recv(real_qp, wr, &refused);
		if (qp)
			log_posted_receives(qp, wr, error ? refused : NULL);
	}
	unlock_data(context);
	if (error && bad)
		*bad = refused;
	return error;
}
