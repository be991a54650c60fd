/* The model's shared receive queues. */
#include "parts.h"

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct srq *srq = calloc(1, sizeof(*srq));
	LOCKED;

	srq->public = (struct ibv_srq){ .context = pd->context, .srq_context = init->srq_context, .pd = pd };
	srq->receives.size = init->attr.max_wr;
	srq->receives.ring = calloc(init->attr.max_wr, sizeof(struct wqe));
	pd->handle++;
	model.objects++;
	return &srq->public;
}

int ibv_modify_srq(struct ibv_srq *public, struct ibv_srq_attr *attr, int mask)
{
	LOCKED;

	if (mask != IBV_SRQ_LIMIT)
		return EINVAL;
	((struct srq *)public)->limit = attr->srq_limit;
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *public)
{
	LOCKED;

	if (public->handle)
		return EBUSY;
	drop_events(public->context, public);
	public->pd->handle--;
	model.objects--;
	free(((struct srq *)public)->receives.ring);
	free(public);
	return 0;
}

int post_srq_recv(struct ibv_srq *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;
	return append_receives(&((struct srq *)public)->receives, wr, bad);
}

/* A queue pair takes a receive at a message's first packet, and keeps it until the message ends or is flushed. */
void take_shared_receive(struct qp *qp)
{
	struct srq *srq = (struct srq *)qp->init.srq;

	if (srq->receives.head == srq->receives.tail)
		return;
	*wqe_at(&qp->receives, qp->receives.tail++) = *wqe_at(&srq->receives, srq->receives.head++);
	if (srq->receives.tail - srq->receives.head < srq->limit) {
		srq->limit = 0;
		raise_event(srq->public.context, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	}
}
