/* Asynchronous events. A forwarder, and a lane on the program's own context, raise their events there. */
#include "state.h"

static bool names_qp(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return true;
	default:
		return false;
	}
}

/* redirect makes the event of an active lane or a forwarder name the program's queue pair. It drops any other. */
static bool redirect(struct ibv_async_event *event)
{
	struct ibv_qp *owner = NULL;
	struct qp *qp;

	real.ack_async_event(event); /* before the lock, since the worker may be destroying the lane and waiting */
	lock_control();
	LIST_FOREACH(qp, &library.qps, entry) {
		if (qp->c.active && qp->c.active->qp == event->element.qp)
			owner = qp->real;
		if (forwarder_qp(qp) == event->element.qp) {
			owner = qp->real;
			lock_data(qp->context);
			forwarder_step(qp); /* no receive may complete after IBV_EVENT_QP_LAST_WQE_REACHED */
			unlock_data(qp->context);
		}
	}
	if (owner) {
		/* The program will acknowledge an event that the kernel has not counted for its queue pair. */
		pthread_mutex_lock(&owner->mutex);
		owner->events_completed--;
		pthread_mutex_unlock(&owner->mutex);
		event->element.qp = owner;
	}
	unlock_control();
	return owner != NULL;
}

/* A fence must not tell the program that its queue pair has left the SRQ. The forwarder says so when that is true. */
static bool hide_last_wqe(struct ibv_async_event *event)
{
	lock_control();
	struct qp *qp = object_of(event->element.qp->context, event->element.qp);
	bool hides = qp && qp->c.forwarder;
	if (hides) {
		qp->c.hid_last_wqe = true;
		qp_wake(qp);
		real.ack_async_event(event);
	}
	unlock_control();
	return hides;
}

static bool is_for_program(struct ibv_async_event *event)
{
	if (!names_qp(event))
		return true;
	if (event->element.qp->qp_context == &library)
		return redirect(event);
	return event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED || !hide_last_wqe(event);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	real_load();
	for (;;) {
		int result = real.get_async_event(context, event);
		if (result != 0 || is_for_program(event))
			return result;
	}
}
