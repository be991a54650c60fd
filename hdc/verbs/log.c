#include "log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_MESSAGE (1ull << 31)

/* The log is twice as deep as the queue, because a device may accept more requests than it has promised to. */
bool log_init(struct log *log, uint32_t depth, uint32_t max_sge, uint32_t max_inline)
{
	size_t payload = MAX(MAX(max_sge, 1) * sizeof(struct ibv_sge), roundup(max_inline, 8));

	*log = (struct log){ .stride = sizeof(struct request) + payload, .size = 2 };
	while (log->size < 2 * (uint64_t)depth)
		log->size *= 2;
	log->requests = calloc(log->size, log->stride);
	return log->requests != NULL;
}

void log_free(struct log *log)
{
	free(log->requests);
}

void log_reset(struct log *log)
{
	*log = (struct log){ .requests = log->requests, .stride = log->stride, .size = log->size };
}

static int append(struct log *log, uint64_t wr_id, const struct ibv_sge *list, int count, bool is_inline)
{
	uint64_t length = 0;

	if (log->tail - log->head == log->size)
		return ENOMEM;
	for (int i = 0; i < count; i++)
		length += list[i].length;
	size_t payload = is_inline ? length : count * sizeof(*list);
	if (count < 0 || length > MAX_MESSAGE || payload > log->stride - sizeof(struct request))
		return EINVAL;

	struct request *r = log_at(log, log->tail++);
	*r = (struct request){ .wr_id = wr_id, .length = length };
	char *data = (char *)r->sge;
	for (int i = 0; i < count; i++) {
		if (list[i].length == 0)
			continue;
		if (is_inline)
			data = mempcpy(data, (void *)(uintptr_t)list[i].addr, list[i].length);
		else
			r->sge[r->num_sge++] = list[i];
	}
	return 0;
}

int log_receive(struct log *log, const struct ibv_recv_wr *wr)
{
	return append(log, wr->wr_id, wr->sg_list, wr->num_sge, false);
}

int log_send(struct log *log, const struct ibv_send_wr *wr, bool signal_all)
{
	unsigned flags = wr->send_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE);

	if ((unsigned)wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD)
		return EINVAL;
	if (wr->opcode == IBV_WR_RDMA_READ || is_atomic(wr->opcode))
		flags &= ~IBV_SEND_INLINE;
	int error = append(log, wr->wr_id, wr->sg_list, wr->num_sge, flags & IBV_SEND_INLINE);
	if (error)
		return error;

	struct request *r = log_at(log, log->tail - 1);
	r->opcode = wr->opcode;
	r->flags = flags | (signal_all ? IBV_SEND_SIGNALED : 0);
	r->imm_data = wr->imm_data;
	if (is_atomic(wr->opcode)) {
		r->remote_addr = wr->wr.atomic.remote_addr;
		r->rkey = wr->wr.atomic.rkey;
		r->compare_add = wr->wr.atomic.compare_add;
		r->swap = wr->wr.atomic.swap;
	} else {
		r->remote_addr = wr->wr.rdma.remote_addr;
		r->rkey = wr->wr.rdma.rkey;
	}
	return 0;
}

void log_start(struct log *log, uint32_t psn, uint32_t mtu)
{
	log->first_psn = psn & PSN_MASK;
	log->next_psn = log->first_psn;
	log->acked_psn = log->first_psn;
	log->mtu = mtu;
}

void log_mark_posted(struct log *log)
{
	struct request *r = log_at(log, log->posted++);
	uint32_t left = r->length - r->placed;

	r->psn = log->next_psn;
	r->packets = left <= log->mtu ? 1 : howmany(left, log->mtu);
	log->next_psn += r->packets;
}

void log_acknowledge(struct log *log, uint64_t index)
{
	for (uint64_t i = log->head; i <= index; i++) {
		struct request *r = log_at(log, i);
		r->done = true;
		if (r->packets)
			log->acked_psn = r->psn + r->packets;
	}
}

static bool uses_receive(const struct request *r)
{
	return is_send(r) || r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

const struct request *log_retire(struct log *log)
{
	if (log->head == log->tail || !log_at(log, log->head)->done)
		return NULL;
	const struct request *r = log_at(log, log->head++);
	log->posted = MAX(log->posted, log->head);
	log->receives_used += uses_receive(r);
	return r;
}

bool log_can_cut(const struct log *log)
{
	for (uint64_t i = log->head; i < log->tail; i++) {
		const struct request *r = log_at(log, i);
		if (is_atomic(r->opcode) && r->packets && !r->done)
			return false; /* the result of an atomic is lost with its lane */
	}
	return log->next_psn - log->acked_psn <= PSN_MASK / 2; /* or a 24-bit PSN could name two packets */
}

static bool is_before(const struct request *r, uint64_t cut)
{
	return r->done || (r->packets && r->psn + r->packets <= cut);
}

static bool has_begun(const struct request *r, uint64_t cut)
{
	return r->packets && r->psn < cut;
}

static bool agrees(const struct log *log, uint64_t cut, uint64_t receives)
{
	uint64_t used = log->receives_used;

	for (uint64_t i = log->head; i < log->tail; i++)
		used += uses_receive(log_at(log, i)) && is_before(log_at(log, i), cut);
	return log_can_cut(log) && cut <= log->next_psn && used == receives;
}

/*
 * last_fence returns the index of the last fenced request that the peer has begun, or else the head. Every read before
 * that request has finished, and must not be repeated: the fenced request may have let the peer reuse the memory.
 */
static uint64_t last_fence(const struct log *log, uint64_t cut)
{
	uint64_t last = log->head;

	for (uint64_t i = log->head; i < log->tail; i++)
		if (log_at(log, i)->flags & IBV_SEND_FENCE && has_begun(log_at(log, i), cut))
			last = i;
	return last;
}

bool log_cut(struct log *log, struct position position, struct patch *patch)
{
	uint64_t cut = log->acked_psn + ((position.psn - log->acked_psn) & PSN_MASK);

	/* An unused lane needs no PSN. A queue pair that has not reached RTS has none to compare. */
	if (log->next_psn == log->first_psn)
		cut = log->next_psn;
	if (!agrees(log, cut, position.receives))
		return false;

	uint64_t fence = last_fence(log, cut);
	for (uint64_t i = log->head; i < log->tail; i++) {
		struct request *r = log_at(log, i);
		if (r->opcode == IBV_WR_RDMA_READ) {
			r->done = r->done || i < fence;
		} else if (is_before(r, cut)) {
			r->done = true;
		} else if (is_write(r) && has_begun(r, cut)) {
			r->placed += (cut - r->psn) * log->mtu;
			if (uses_receive(r))
				*patch = (struct patch){ .receive = position.receives, .length = r->length };
		}
		r->packets = 0;
	}
	log->posted = log->head;
	return true;
}

int request_remainder(const struct request *r, struct ibv_sge *list)
{
	uint32_t skip = r->placed;
	int count = 0;

	if (r->flags & IBV_SEND_INLINE) {
		list[0] = (struct ibv_sge){ .addr = (uintptr_t)r->sge + skip, .length = r->length - skip };
		return r->length > 0;
	}
	for (int i = 0; i < r->num_sge; i++) {
		struct ibv_sge sge = r->sge[i];
		uint32_t skipped = MIN(skip, sge.length);
		skip -= skipped;
		if (skipped < sge.length)
			list[count++] = (struct ibv_sge){ sge.addr + skipped, sge.length - skipped, sge.lkey };
	}
	return count;
}
