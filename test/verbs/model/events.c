/* The model's asynchronous events. */
#include <sys/eventfd.h>

#include "parts.h"

struct event {
	struct ibv_context *context;
	enum ibv_event_type type;
	void *object;
	TAILQ_ENTRY(event) entry;
};

static TAILQ_HEAD(, event) events = TAILQ_HEAD_INITIALIZER(events);

void raise_event(struct ibv_context *context, enum ibv_event_type type, void *object)
{
	struct event *event = malloc(sizeof(*event));

	*event = (struct event){ .context = context, .type = type, .object = object };
	TAILQ_INSERT_TAIL(&events, event, entry);
	eventfd_write(context->async_fd, 1);
}

/* drop_events removes the unread events of an object that is being destroyed. The descriptor keeps their count. */
void drop_events(struct ibv_context *context, const void *object)
{
	for (struct event *event = TAILQ_FIRST(&events), *next; event; event = next) {
		next = TAILQ_NEXT(event, entry);
		if (event->context == context && event->object == object) {
			TAILQ_REMOVE(&events, event, entry);
			free(event);
		}
	}
}

static bool take_event(struct ibv_context *context, struct ibv_async_event *taken)
{
	struct event *event;
	LOCKED;

	TAILQ_FOREACH(event, &events, entry)
		if (event->context == context)
			break;
	if (!event)
		return false;
	*taken = (struct ibv_async_event){ .element.qp = event->object, .event_type = event->type };
	if (event->type != IBV_EVENT_SRQ_LIMIT_REACHED)
		((struct qp *)event->object)->events_reported++;
	TAILQ_REMOVE(&events, event, entry);
	free(event);
	return true;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	for (eventfd_t one; eventfd_read(context->async_fd, &one) == 0;)
		if (take_event(context, event))
			return 0;
	return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	LOCKED;

	if (event->event_type != IBV_EVENT_SRQ_LIMIT_REACHED)
		event->element.qp->events_completed++;
}
