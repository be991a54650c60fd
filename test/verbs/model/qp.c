/* The model's queue pairs: their states, posting and flushing. */
#include <unistd.h>

#include "parts.h"

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	static uint32_t last;
	const struct ibv_qp_cap *cap = &init->cap;
	LOCKED;

	if (init->qp_type != IBV_QPT_RC || MAX(cap->max_send_sge, cap->max_recv_sge) > MOST_SGE ||
	    cap->max_inline_data > MOST_INLINE) {
		errno = EINVAL;
		return NULL;
	}
	do
		last = last % (MOST_QPS - 1) + 1;
	while (model.numbered[last]);
	struct qp *qp = calloc(1, sizeof(*qp));
	qp->public.qp_base = (struct ibv_qp){
		.context = pd->context, .qp_context = init->qp_context, .pd = pd, .send_cq = init->send_cq,
		.recv_cq = init->recv_cq, .qp_num = model.first_qp_num + last, .qp_type = IBV_QPT_RC,
		.srq = init->srq,
	};
	qp->device = device_of(pd->context);
	qp->init = *init;
	qp->creator = gettid();
	qp->sends =
		(struct queue){ .ring = calloc(cap->max_send_wr + 1, sizeof(struct wqe)), .size = cap->max_send_wr };
	uint32_t receives = init->srq ? 1 : cap->max_recv_wr;
	qp->receives = (struct queue){ .ring = calloc(receives + 1, sizeof(struct wqe)), .size = receives };
	if (init->srq)
		init->srq->handle++;
	model.numbered[last] = qp;
	LIST_INSERT_HEAD(&model.qps, qp, entry);
	pd->handle++;
	init->send_cq->handle++;
	init->recv_cq->handle++;
	model.objects++;
	return &qp->public.qp_base;
}

/* The model has no ibv_wr_* builders, so only a program that runs with nicd's library can use them. */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	(void)context;
	return ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

int ibv_destroy_qp(struct ibv_qp *public)
{
	struct qp *qp = (struct qp *)public;
	LOCKED;

	if (public->events_completed != qp->events_reported)
		return EBUSY; /* libibverbs would wait for the acknowledgements */
	drop_events(public->context, qp);
	if (public->srq)
		public->srq->handle--;
	fabric_unlist(qp);
	model.numbered[public->qp_num % MOST_QPS] = NULL;
	LIST_REMOVE(qp, entry);
	public->pd->handle--;
	public->send_cq->handle--;
	public->recv_cq->handle--;
	model.objects--;
	free(qp->sends.ring);
	free(qp->receives.ring);
	free(qp);
	return 0;
}

void enter_error(struct qp *qp)
{
	qp->attr.qp_state = IBV_QPS_ERR;
	qp->flushes_receives = true;
	fabric_list(qp);
}

static void flush_queue(struct qp *qp, struct queue *queue, struct ibv_cq *cq)
{
	/* An error completion has no valid opcode, so the model gives a misleading one. */
	struct ibv_wc wc = { .status = IBV_WC_WR_FLUSH_ERR,
			     .opcode = IBV_WC_RECV,
			     .qp_num = qp->public.qp_base.qp_num };

	for (; queue->head < queue->tail; queue->head++) {
		wc.wr_id = wqe_at(queue, queue->head)->wr.wr_id;
		complete(cq, wc);
	}
}

/*
 * As on Soft-RoCE, receives are flushed only after a change to the error state. A queue pair with an SRQ goes on
 * receiving for one more tick after it has flushed a send.
 */
void flush(struct qp *qp)
{
	if (qp->attr.qp_state != IBV_QPS_ERR)
		return;
	if (qp->init.srq && qp->is_stopping && !qp->has_flushed_sends) {
		qp->has_flushed_sends = true;
		flush_queue(qp, &qp->sends, qp->init.send_cq);
		return;
	}
	qp->is_stopping = false;
	if (qp->flushes_receives)
		flush_queue(qp, &qp->receives, qp->init.recv_cq);
	qp->flushes_receives = false;
	flush_queue(qp, &qp->sends, qp->init.send_cq);
	if (qp->init.srq && !qp->has_left_srq)
		raise_event(qp->public.qp_base.context, IBV_EVENT_QP_LAST_WQE_REACHED, qp);
	qp->has_left_srq = true;
}

static int start_receiving(struct qp *qp, const struct ibv_qp_attr *attr)
{
	const struct controls *controls = qp->device->controls;

	memcpy(&qp->remote, attr->ah_attr.grh.dgid.raw + 12, 4);
	if (qp->remote == qp->device->address) {
		((struct cq *)qp->init.send_cq)->has_loopback = true;
	} else if (controls->drops_in || controls->drops_out) {
		return ETIMEDOUT; /* the neighbour does not answer */
	}
	qp->attr.ah_attr = attr->ah_attr;
	qp->attr.path_mtu = attr->path_mtu;
	qp->attr.dest_qp_num = attr->dest_qp_num;
	qp->attr.rq_psn = attr->rq_psn;
	qp->expected_psn = attr->rq_psn;
	qp->message_psn = attr->rq_psn;
	return 0;
}

static void start_sending(struct qp *qp, const struct ibv_qp_attr *attr)
{
	const char *timeout = getenv("MODEL_TIMEOUT"); /* for programs that have no option for it */

	qp->acked_psn = attr->sq_psn;
	qp->send_psn = attr->sq_psn;
	qp->end_psn = attr->sq_psn;
	qp->attr.timeout = timeout ? atoi(timeout) : attr->timeout;
	qp->attr.retry_cnt = attr->retry_cnt;
	qp->attr.rnr_retry = attr->rnr_retry;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)public;
	LOCKED;
	enum ibv_qp_state from = qp->attr.qp_state, to = mask & IBV_QP_STATE ? attr->qp_state : from;

	if (to != IBV_QPS_ERR && to != IBV_QPS_RESET && to != from && to != from + 1)
		return EINVAL;
	int error = to == IBV_QPS_RTR ? start_receiving(qp, attr) : 0;
	if (error)
		return error;
	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->attr.qp_access_flags = attr->qp_access_flags;
	if (mask & IBV_QP_SQ_PSN)
		start_sending(qp, attr);
	if (to == IBV_QPS_ERR) {
		qp->is_stopping = qp->is_stopping || from == IBV_QPS_RTR || from == IBV_QPS_RTS;
		enter_error(qp);
	}
	if (to == IBV_QPS_RESET) {
		qp->sends.head = qp->sends.tail;
		qp->receives.head = qp->receives.tail;
		qp->is_stopping = false;
		qp->has_flushed_sends = false;
		qp->has_left_srq = false;
	}
	qp->attr.qp_state = to;
	public->state = to;
	fabric_list(qp);
	return 0;
}

int ibv_query_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	struct qp *qp = (struct qp *)public;
	LOCKED;
	const uint32_t reported[] = {
		[LIE_NONE] = qp->expected_psn, [LIE_INITIAL] = qp->attr.rq_psn, [LIE_BEHIND] = qp->expected_psn - 1,
		[LIE_AHEAD] = qp->expected_psn + 1, [LIE_WHOLE_MESSAGES] = qp->message_psn,
	};

	(void)mask;
	*attr = qp->attr;
	attr->cap = qp->init.cap;
	attr->rq_psn = reported[qp->device->controls->lie] & 0xffffff;
	*init = qp->init;
	return 0;
}

static struct wqe *append(struct queue *queue, const struct ibv_send_wr *wr)
{
	struct wqe *wqe = wqe_at(queue, queue->tail++);

	wqe->wr = *wr;
	wqe->length = 0;
	for (int i = 0; i < wr->num_sge; i++) {
		wqe->list[i] = wr->sg_list[i];
		if (wr->send_flags & IBV_SEND_INLINE)
			memcpy(wqe->data + wqe->length, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
		wqe->length += wr->sg_list[i].length;
	}
	return wqe;
}

int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)public;
	int error = 0;
	LOCKED;

	for (; wr; wr = wr->next) {
		if (qp->attr.qp_state < IBV_QPS_RTS || wr->num_sge > MOST_SGE)
			error = EINVAL;
		else if (qp->sends.tail - qp->sends.head == qp->sends.size)
			error = ENOMEM;
		if (error) {
			*bad = wr;
			break;
		}
		struct wqe *wqe = append(&qp->sends, wr);
		wqe->psn = qp->end_psn;
		wqe->packets = MAX(howmany(wqe->length, mtu_of(qp)), 1);
		qp->end_psn += wqe->packets;
	}
	request(qp);
	fabric_send();
	return error;
}

int append_receives(struct queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		if (queue->tail - queue->head == queue->size) {
			*bad = wr;
			return ENOMEM;
		}
		append(queue,
		       &(struct ibv_send_wr){ .wr_id = wr->wr_id, .sg_list = wr->sg_list, .num_sge = wr->num_sge });
	}
	return 0;
}

int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;

	*bad = wr;
	return public->srq ? EINVAL : append_receives(&((struct qp *)public)->receives, wr, bad);
}
