/*
 * The program's shared receive queues. Every receive goes to the real SRQ, and only the home device ever fills one.
 *
 * A fence flushes the receive of a message that has arrived in part. The flush has only a wr_id, so the library keeps
 * each receive's scatter list, and posts the receive again.
 */
#include "state.h"

struct receive {
	uint32_t count; /* of the unfinished receives that have this wr_id and this list */
	int num_sge;
	struct ibv_sge list[];
};

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	real_load();
	struct ibv_srq *real_srq = real.create_srq(pd, init);
	struct context *context = context_of(pd->context);
	struct srq *srq = real_srq && context ? calloc(1, sizeof(*srq)) : NULL;
	if (!srq)
		return real_srq;
	*srq = (struct srq){ .context = context, .real = real_srq };
	/* The limit is far above the depth, because a receive that fails or bypasses the library is never forgotten. */
	srq->most_receives = 2ul * init->attr.max_wr + MAX_DEPTH;
	if (!object_add(context, real_srq, srq))
		free(srq);
	return real_srq;
}

int ibv_destroy_srq(struct ibv_srq *real_srq)
{
	real_load();
	struct srq *srq = object_of(real_srq->context, real_srq);
	if (!srq)
		return real.destroy_srq(real_srq);

	object_remove(srq->context, real_srq);
	int error = real.destroy_srq(real_srq);
	if (error) {
		object_add(srq->context, real_srq, srq);
		return error;
	}
	for (size_t i = 0; i < srq->receives.size; i++)
		free(srq->receives.slots[i].value);
	table_clear(&srq->receives);
	free(srq);
	return 0;
}

static void wake_users(const struct srq *srq)
{
	const struct table *qps = &srq->context->numbers;

	for (size_t i = 0; i < qps->size; i++) {
		struct qp *qp = qps->slots[i].value;
		if (qp && qp->srq == srq)
			qp_wake(qp);
	}
}

static bool remember(struct srq *srq, const struct ibv_recv_wr *wr)
{
	struct receive *receive = table_get(&srq->receives, wr->wr_id);
	size_t size = wr->num_sge * sizeof(*wr->sg_list);

	if (receive) {
		receive->count++;
		return receive->num_sge == wr->num_sge && (size == 0 || memcmp(receive->list, wr->sg_list, size) == 0);
	}
	receive = srq->receives.count < srq->most_receives ? malloc(sizeof(*receive) + size) : NULL;
	if (!receive || !table_put(&srq->receives, wr->wr_id, receive)) {
		free(receive);
		return false;
	}
	*receive = (struct receive){ .count = 1, .num_sge = wr->num_sge };
	for (int i = 0; i < wr->num_sge; i++)
		receive->list[i] = wr->sg_list[i];
	return true;
}

static void remember_posted(struct srq *srq, const struct ibv_recv_wr *wr, const struct ibv_recv_wr *end)
{
	for (; wr && wr != end && !srq->is_ambiguous; wr = wr->next) {
		srq->is_ambiguous = !remember(srq, wr);
		if (srq->is_ambiguous || !srq->is_fed)
			wake_users(srq);
		srq->is_fed = true;
	}
}

int srq_post(struct ibv_srq *real_srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct context *context = context_of(real_srq->context);
	struct ibv_recv_wr *refused = wr;

	lock_data(context);
	struct srq *srq = table_get(&context->objects, (uintptr_t)real_srq);
	int error = context->ops.post_srq_recv(real_srq, wr, &refused);
	if (srq)
		remember_posted(srq, wr, error ? refused : NULL);
	unlock_data(context);
	if (error && bad)
		*bad = refused;
	return error;
}

/* The callers of the rest hold the data lock. */

bool srq_has(const struct srq *srq, uint64_t wr_id)
{
	return table_get(&srq->receives, wr_id) != NULL;
}

/* srq_forget takes a receive that has completed without an error. */
void srq_forget(struct srq *srq, uint64_t wr_id)
{
	struct receive *receive = table_get(&srq->receives, wr_id);

	if (!receive)
		return;
	receive->count--;
	if (receive->count == 0) {
		table_remove(&srq->receives, wr_id);
		free(receive);
	}
}

bool srq_post_again(struct srq *srq, uint64_t wr_id)
{
	struct receive *receive = table_get(&srq->receives, wr_id);

	if (!receive || srq->is_ambiguous)
		return false;
	struct ibv_recv_wr *bad, wr = { .wr_id = wr_id, .sg_list = receive->list, .num_sge = receive->num_sge };
	return srq->context->ops.post_srq_recv(srq->real, &wr, &bad) == 0;
}
