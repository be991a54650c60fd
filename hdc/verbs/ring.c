#include "state.h"

/* MAX_RING is the depth of the largest CQs that devices offer. A ring that needs more is overrun, as a CQ would be. */
enum { MAX_RING = 1 << 22 };

static bool grow(struct ring *ring)
{
	struct ring larger = { .size = ring->size ? ring->size * 2 : 64 };

	if (larger.size <= MAX_RING)
		larger.items = malloc(larger.size * sizeof(*larger.items));
	if (!larger.items)
		return false;
	larger.tail = ring_pop(ring, ring->size, larger.items);
	free(ring->items);
	*ring = larger;
	return true;
}

void ring_push(struct ring *ring, const struct ibv_wc *wc)
{
	if (ring->overrun || (ring->tail - ring->head == ring->size && !grow(ring)))
		ring->overrun = true;
	else
		ring->items[ring->tail++ & (ring->size - 1)] = *wc;
}

int ring_pop(struct ring *ring, int count, struct ibv_wc *wc)
{
	int taken = 0;

	while (taken < count && ring->head != ring->tail)
		wc[taken++] = ring->items[ring->head++ & (ring->size - 1)];
	return taken;
}

void ring_purge(struct ring *ring, uint32_t qp_num)
{
	uint32_t kept = ring->head, mask = ring->size - 1;

	for (uint32_t i = ring->head; i != ring->tail; i++)
		if (ring->items[i & mask].qp_num != qp_num)
			ring->items[kept++ & mask] = ring->items[i & mask];
	ring->tail = kept;
}

void ring_free(struct ring *ring)
{
	free(ring->items);
	*ring = (struct ring){ 0 };
}
