/* Making and destroying the program's queue pairs. */
#include "state.h"

void qp_wake(struct qp *qp)
{
	qp->due = 0;
	worker_wake();
}

/* A queue pair that the library cannot move gets no state, and every call on it goes straight to the provider. */
static bool is_movable(struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	return init->qp_type == IBV_QPT_RC && pd && object_of(pd->context, pd) &&
	       (!init->srq || object_of(pd->context, init->srq)) &&
	       object_of(pd->context, init->send_cq) && object_of(pd->context, init->recv_cq) &&
	       cap->max_send_wr <= MAX_DEPTH && cap->max_send_sge <= MAX_SGE &&
	       (init->srq || (cap->max_recv_wr <= MAX_DEPTH && cap->max_recv_sge <= MAX_SGE));
}

/* A fence posts a marker on each queue, so neither may be empty. */
static void leave_room_for_markers(struct ibv_qp_init_attr *init)
{
	struct ibv_qp_cap *cap = &init->cap;

	cap->max_send_wr = MAX(cap->max_send_wr, 1);
	cap->max_send_sge = MAX(cap->max_send_sge, 1);
	if (init->srq)
		return;
	cap->max_recv_wr = MAX(cap->max_recv_wr, 1);
	cap->max_recv_sge = MAX(cap->max_recv_sge, 1);
}

static void qp_free(struct qp *qp)
{
	log_free(&qp->log[SEND_QUEUE]);
	log_free(&qp->log[RECEIVE_QUEUE]);
	batch_free(qp);
	free(qp);
}

static bool enter(struct qp *qp)
{
	struct context *context = qp->context;

	lock_data(context);
	bool entered = table_put(&context->objects, (uintptr_t)qp->real, qp) &&
		       table_put(&context->numbers, qp->real->qp_num, qp);
	if (!entered)
		table_remove(&context->objects, (uintptr_t)qp->real);
	unlock_data(context);
	if (entered)
		LIST_INSERT_HEAD(&library.qps, qp, entry);
	return entered;
}

static void leave(struct qp *qp)
{
	lock_data(qp->context);
	table_remove(&qp->context->objects, (uintptr_t)qp->real);
	table_remove(&qp->context->numbers, qp->real->qp_num);
	unlock_data(qp->context);
	LIST_REMOVE(qp, entry);
}

/* track gives a new queue pair its state. Its init has the capacities that the provider has granted. */
static void track(struct ibv_qp *real_qp, struct ibv_pd *pd, const struct ibv_qp_init_attr *init, bool has_builders)
{
	struct qp *qp = is_movable(pd, init) ? calloc(1, sizeof(*qp)) : NULL;

	if (!qp)
		return;
	*qp = (struct qp){
		.context = context_of(pd->context), .domain = object_of(pd->context, pd), .real = real_qp,
		.cq = { object_of(pd->context, init->send_cq), object_of(pd->context, init->recv_cq) },
		.cap = init->cap, .signal_all = init->sq_sig_all, .due = NEVER,
	};
	struct ibv_qp_cap *cap = &qp->cap;
	if (init->srq) {
		qp->srq = object_of(pd->context, init->srq);
		cap->max_recv_wr = INBOX_SLOTS;
		cap->max_recv_sge = 1;
	}
	lock_control();
	bool entered = log_init(&qp->log[SEND_QUEUE], cap->max_send_wr, cap->max_send_sge, cap->max_inline_data) &&
		       log_init(&qp->log[RECEIVE_QUEUE], cap->max_recv_wr, cap->max_recv_sge, 0) && enter(qp);
	if (entered && has_builders) {
		batch_attach(qp);
		if (!qp->batch)
			leave(qp);
		entered = qp->batch != NULL;
	}
	unlock_control();
	if (!entered)
		qp_free(qp);
}

/* A creation is a call of the program's that makes a queue pair, and its result. */
struct creation {
	struct ibv_pd *pd;
	struct ibv_qp_init_attr *init;
	struct ibv_qp_init_attr_ex *extended; /* or NULL */
	struct ibv_qp *real_qp;
	int error;
};

static void create_and_track(void *argument)
{
	struct creation *c = argument;
	struct ibv_context *real_context = c->pd->context;
	bool has_builders = c->extended && c->extended->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	leave_room_for_markers(c->init);
	if (c->extended)
		c->real_qp = context_of(real_context)->extended.create_qp_ex(real_context, c->extended);
	else
		c->real_qp = real.create_qp(c->pd, c->init);
	c->error = errno;
	if (c->real_qp)
		track(c->real_qp, c->pd, c->init, has_builders);
}

/*
 * create_movable returns false, and makes nothing, if the library cannot move the queue pair. The kernel names the
 * creating thread as the owner, and names nobody once that thread has ended. So the thread must be one that lasts.
 */
static bool create_movable(struct creation *creation)
{
	if (!is_movable(creation->pd, creation->init) || !worker_call(create_and_track, creation))
		return false;
	errno = creation->error;
	return true;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct creation creation = { .pd = pd, .init = init };

	real_load();
	return create_movable(&creation) ? creation.real_qp : real.create_qp(pd, init);
}

struct ibv_qp *qp_create_ex(struct ibv_context *real_context, struct ibv_qp_init_attr_ex *init)
{
	/* verbs.h makes the same cast. */
	struct creation creation = { .pd = init->pd, .init = (struct ibv_qp_init_attr *)init, .extended = init };
	bool has_builders = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	bool is_known = (init->comp_mask & ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == IBV_QP_INIT_ATTR_PD &&
			(!has_builders || batch_supports(init->send_ops_flags));

	if (is_known && create_movable(&creation))
		return creation.real_qp;
	return context_of(real_context)->extended.create_qp_ex(real_context, init);
}

/* qp_disconnect ends a connection with no completions, as a reset does. The caller holds only the control lock. */
void qp_disconnect(struct qp *qp)
{
	lock_data(qp->context);
	bool was_direct = is_direct(qp);
	qp->c.mode = MODE_FAILED;
	fence_release(qp);
	/* The active lane goes before its logs, because another thread may poll it while the data lock is released. */
	lane_close(qp, &qp->c.active);
	lane_close(qp, &qp->c.standby);
	forwarder_close(qp);
	for (int i = 0; i < 2; i++) {
		log_reset(&qp->log[i]);
		if (!was_direct)
			cq_drain(qp->cq[i]);
		ring_purge(&qp->cq[i]->ready, qp->real->qp_num);
		ring_free(&qp->c.withheld[i]);
	}
	if (qp->c.claimed || qp->c.paired)
		exchange_tell(qp, 0);
	if (qp->c.claimed)
		daemon_send(FRAME_RELEASE, qp->c.id, "", 0);
	table_remove(&library.claims, qp->c.id);
	table_clear(&qp->c.keys);
	table_clear(&qp->c.used_keys);
	qp->c = (struct connection){ 0 };
	unlock_data(qp->context);
	twins_trim(qp->domain);
}

int ibv_destroy_qp(struct ibv_qp *real_qp)
{
	real_load();
	struct qp *qp = object_of(real_qp->context, real_qp);
	if (qp) {
		lock_control();
		qp_disconnect(qp);
		leave(qp);
		unlock_control();
		qp_free(qp);
	}
	return real.destroy_qp(real_qp); /* with no lock, since it waits for the program to acknowledge events */
}
