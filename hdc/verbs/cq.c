/* The program's completion queues. Completions from the real CQ and from lanes meet in one ring. */
#include "state.h"

enum { POLL_BATCH = 32 };

struct ibv_cq *ibv_create_cq(struct ibv_context *real_context, int depth, void *user, struct ibv_comp_channel *channel,
			     int vector)
{
	real_load();
	struct ibv_cq *real_cq = real.create_cq(real_context, depth, user, channel, vector);
	struct context *context = context_of(real_context);
	struct cq *cq = real_cq && context ? calloc(1, sizeof(*cq)) : NULL;
	if (!cq)
		return real_cq;
	*cq = (struct cq){ .context = context, .real = real_cq, .asked_depth = real_cq->cqe };
	if (!object_add(context, real_cq, cq))
		free(cq);
	return real_cq;
}

static bool is_in_use(const struct cq *cq)
{
	struct qp *qp;

	LIST_FOREACH(qp, &library.qps, entry)
		if (qp->cq[SEND_QUEUE] == cq || qp->cq[RECEIVE_QUEUE] == cq)
			return true;
	return false;
}

int ibv_destroy_cq(struct ibv_cq *real_cq)
{
	real_load();
	struct cq *cq = object_of(real_cq->context, real_cq);
	if (!cq)
		return real.destroy_cq(real_cq);

	lock_control();
	bool in_use = is_in_use(cq);
	if (!in_use)
		doorbell_close(cq);
	unlock_control();
	if (in_use)
		return EBUSY;
	object_remove(cq->context, real_cq);
	int error = real.destroy_cq(real_cq); /* with no lock, since it waits for the program to acknowledge events */
	if (error) {
		object_add(cq->context, real_cq, cq);
		return error;
	}
	ring_free(&cq->ready);
	table_clear(&cq->moved);
	free(cq);
	return 0;
}

int ibv_resize_cq(struct ibv_cq *real_cq, int depth)
{
	real_load();
	struct cq *cq = object_of(real_cq->context, real_cq);
	if (!cq)
		return real.resize_cq(real_cq, depth);

	/* The CQ never shrinks, because a fence may need the room. */
	lock_control();
	int error = depth > real_cq->cqe ? real.resize_cq(real_cq, depth) : 0;
	if (!error)
		cq->asked_depth = MAX(cq->asked_depth, depth);
	unlock_control();
	return error;
}

/*
 * cq_make_room enlarges the real CQ for a fence, which flushes even unsignaled requests with a completion each.
 * NCCL has more send slots than CQ entries, and takes an overrun as fatal.
 */
bool cq_make_room(struct cq *cq, const struct ibv_qp_cap *cap)
{
	const int own_requests = 8;
	int needed = cq->asked_depth + cap->max_send_wr + cap->max_recv_wr + own_requests;

	return cq->real->cqe >= needed || real.resize_cq(cq->real, needed) == 0;
}

/* cq_deliver gives the program a completion that the real CQ has not seen. */
void cq_deliver(struct cq *cq, const struct ibv_wc *wc)
{
	ring_push(&cq->ready, wc);
	if (cq->armed && cq->doorbell) {
		cq->armed = false;
		doorbell_ring(cq);
	}
}

/* sort_out takes completions of the real CQ, and puts those that are the program's in the ring. */
static void sort_out(struct cq *cq, const struct ibv_wc *batch, int count)
{
	for (const struct ibv_wc *wc = batch; wc < batch + count; wc++) {
		struct qp *qp = table_get(&cq->context->numbers, wc->qp_num);
		uint64_t marked_queue = wc->wr_id - (uintptr_t)fence_marker;
		if (wc->wr_id == (uintptr_t)&doorbell_marker) {
			cq->rings--;
		} else if (marked_queue <= RECEIVE_QUEUE) {
			if (qp)
				complete_marker(qp, marked_queue, wc->status);
		} else if (!qp || complete_at_home(qp, cq, wc)) {
			ring_push(&cq->ready, wc);
		}
	}
}

/* take polls the real CQ once, and reports whether the CQ may have more. */
static bool take(struct cq *cq, int count)
{
	struct ibv_wc batch[POLL_BATCH];
	int taken = cq->context->ops.poll_cq(cq->real, count, batch);

	cq->failed = taken < 0;
	sort_out(cq, batch, MAX(taken, 0));
	return taken == count;
}

void cq_drain(struct cq *cq)
{
	while (take(cq, POLL_BATCH))
		continue;
}

static void for_each_lane(struct cq *cq, void (*visit)(struct lane *))
{
	for (size_t i = 0; cq->moved.count && i < cq->moved.size; i++) {
		struct qp *qp = cq->moved.slots[i].value;
		if (qp)
			visit(qp->c.active);
	}
}

static int poll_all(struct cq *cq, int count, struct ibv_wc *wc)
{
	int given = ring_pop(&cq->ready, count, wc);

	/* The real CQ and the lanes are polled together, so that neither can starve the other. */
	for (bool more = true; more && given < count;) {
		more = take(cq, MIN(count - given, POLL_BATCH));
		for_each_lane(cq, lane_drain);
		given += ring_pop(&cq->ready, count - given, wc + given);
	}
	return given == 0 && (cq->failed || cq->ready.overrun) ? -1 : given;
}

static bool retire_if_ordinary(struct cq *cq, const struct ibv_wc *wc)
{
	struct qp *qp = table_get(&cq->context->numbers, wc->qp_num);

	return wc->status == IBV_WC_SUCCESS && qp && qp->c.mode == MODE_HOME && !qp->srq && retire_at_home(qp, wc);
}

/* poll_directly serves a CQ whose only source is the real CQ. Ordinary completions stay where the provider put them. */
static int poll_directly(struct cq *cq, int count, struct ibv_wc *wc)
{
	int taken = cq->context->ops.poll_cq(cq->real, count, wc), given = 0;

	while (given < taken && retire_if_ordinary(cq, &wc[given]))
		given++;
	if (given >= taken)
		return taken;
	defer_cancellation(cq->context);
	sort_out(cq, wc + given, taken - given);
	int rest = poll_all(cq, count - given, wc + given);
	return given > 0 ? given + MAX(rest, 0) : rest;
}

int cq_poll(struct ibv_cq *real_cq, int count, struct ibv_wc *wc)
{
	struct context *context = context_of(real_cq->context);
	int given;

	lock_data_briefly(context);
	struct cq *cq = table_get(&context->objects, (uintptr_t)real_cq);
	if (!cq) {
		given = context->ops.poll_cq(real_cq, count, wc);
	} else if (cq->ready.head == cq->ready.tail && !cq->ready.overrun && cq->moved.count == 0) {
		given = poll_directly(cq, count, wc);
	} else {
		defer_cancellation(context);
		given = poll_all(cq, count, wc);
	}
	unlock_data(context);
	return given;
}

int cq_arm(struct ibv_cq *real_cq, int solicited_only)
{
	struct context *context = context_of(real_cq->context);

	lock_data(context);
	struct cq *cq = table_get(&context->objects, (uintptr_t)real_cq);
	if (cq && cq->rings > 0)
		cq_drain(cq);
	int error = context->ops.req_notify_cq(real_cq, solicited_only);
	if (cq && !error) {
		cq->armed = true;
		for_each_lane(cq, lane_arm);
	}
	unlock_data(context);
	return error;
}
