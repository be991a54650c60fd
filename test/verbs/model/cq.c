/* The model's completion queues and channels. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "parts.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	LOCKED;

	channel->public =
		(struct ibv_comp_channel){ .context = context, .fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC) };
	TAILQ_INIT(&channel->raised);
	model.objects++;
	return &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	LOCKED;

	close(channel->fd);
	free(channel);
	model.objects--;
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel,
			     int vector)
{
	struct cq *cq = calloc(1, sizeof(*cq));
	LOCKED;

	(void)vector;
	cq->public = (struct ibv_cq){ .context = context, .channel = channel, .cq_context = user, .cqe = depth };
	cq->ring = calloc(depth, sizeof(*cq->ring));
	model.objects++;
	return &cq->public;
}

int ibv_resize_cq(struct ibv_cq *public, int depth)
{
	struct cq *cq = (struct cq *)public;
	struct ibv_wc *ring = calloc(depth, sizeof(*ring));
	LOCKED;

	for (uint64_t i = cq->head; i < cq->tail; i++)
		ring[i % depth] = cq->ring[i % public->cqe];
	free(cq->ring);
	cq->ring = ring;
	public->cqe = depth;
	return 0;
}

static void take_event(struct cq *cq)
{
	if (--cq->events == 0)
		TAILQ_REMOVE(&((struct channel *)cq->public.channel)->raised, cq, entry);
}

int ibv_destroy_cq(struct ibv_cq *public)
{
	struct cq *cq = (struct cq *)public;
	LOCKED;

	if (public->handle)
		return EBUSY;
	for (eventfd_t one; cq->events; take_event(cq))
		eventfd_read(public->channel->fd, &one);
	free(cq->ring);
	free(cq);
	model.objects--;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **public, void **user)
{
	eventfd_t one;

	if (eventfd_read(channel->fd, &one))
		return -1;
	LOCKED;
	struct cq *cq = TAILQ_FIRST(&((struct channel *)channel)->raised);
	take_event(cq);
	*public = &cq->public;
	*user = cq->public.cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	(void)cq;
	(void)count;
}

void complete(struct ibv_cq *public, struct ibv_wc wc)
{
	struct cq *cq = (struct cq *)public;

	cq->overrun = cq->overrun || cq->tail - cq->head == (uint64_t)public->cqe;
	if (cq->overrun)
		return;
	cq->ring[cq->tail++ % public->cqe] = wc;
	if (cq->armed && public->channel) {
		if (cq->events++ == 0)
			TAILQ_INSERT_TAIL(&((struct channel *)public->channel)->raised, cq, entry);
		eventfd_write(public->channel->fd, 1);
	}
	cq->armed = false;
}

int poll_cq(struct ibv_cq *public, int count, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)public;
	int taken = 0;
	LOCKED;

	if (cq->has_loopback)
		run_loopback();
	while (taken < count && cq->head < cq->tail)
		wc[taken++] = cq->ring[cq->head++ % public->cqe];
	return cq->overrun ? -1 : taken;
}

int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	LOCKED;

	(void)solicited_only;
	((struct cq *)cq)->armed = true;
	return 0;
}
