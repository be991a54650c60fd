/* Asynchronous events. A lane on the program's own context raises its events there. */
#include "state.h"

static bool is_lane_event(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
		return event->element.qp->qp_context == &library;
	default:
		return false;
	}
}

/* redirect makes an active lane's event name the program's queue pair. It returns false for any other lane. */
static bool redirect(struct ibv_async_event *event)
{
	struct ibv_qp *owner = NULL;
	struct qp *qp;

	real.ack_async_event(event); /* before the lock, since the worker may be destroying the lane and waiting */
	lock_control();
	LIST_FOREACH(qp, &library.qps, entry)
		if (qp->c.active && qp->c.active->qp == event->element.qp)
			owner = qp->real;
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

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	real_load();
	for (;;) {
		int result = real.get_async_event(context, event);
		if (result != 0 || !is_lane_event(event) || redirect(event))
			return result;
	}
}
