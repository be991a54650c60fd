/*
 * The log of a queue's unfinished requests, and the rules for resuming them on another lane.
 * This is decision code: it has no I/O and no clock.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define PSN_MASK 0xffffffu

struct request {
	uint64_t wr_id, remote_addr, compare_add, swap;
	uint64_t psn;     /* of the first packet on the present lane; it does not wrap at 24 bits */
	uint32_t packets; /* on the present lane, or 0 if the request has not been posted there */
	uint32_t length;
	uint32_t placed; /* bytes of a write that earlier lanes have delivered */
	uint32_t rkey, imm_data;
	uint16_t num_sge;
	uint8_t opcode, flags;
	bool done;
	struct ibv_sge sge[]; /* or the data of an inline request */
};

struct log {
	char *requests;
	size_t stride;
	uint32_t size; /* a power of two */
	/* These count requests since the queue was made: head <= posted <= tail. */
	uint64_t head, posted, tail;

	/* The rest is for a send queue. */
	uint32_t mtu;
	uint64_t first_psn, next_psn; /* of the present lane */
	uint64_t acked_psn;           /* the peer is known to have executed every packet before this one */
	uint64_t receives_used;       /* how many of the requests before head took a receive of the peer's */
};

bool log_init(struct log *log, uint32_t depth, uint32_t max_sge, uint32_t max_inline);
void log_free(struct log *log);
void log_reset(struct log *log);

static inline struct request *log_at(const struct log *log, uint64_t index)
{
	return (struct request *)(log->requests + (index & (log->size - 1)) * log->stride);
}

static inline bool is_write(const struct request *r)
{
	return r->opcode == IBV_WR_RDMA_WRITE || r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool is_send(const struct request *r)
{
	return r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* These two append a request. They return 0, ENOMEM if the log is full, or EINVAL if the log cannot hold it. */
int log_send(struct log *log, const struct ibv_send_wr *wr, bool signal_all);
int log_receive(struct log *log, const struct ibv_recv_wr *wr);

/* log_count_receive counts a completed receive of a shared receive queue, which has no entry in the log. */
static inline void log_count_receive(struct log *log)
{
	log->head++;
	log->posted++;
	log->tail++;
}

/* log_start begins the numbering of packets on a new lane. */
void log_start(struct log *log, uint32_t psn, uint32_t mtu);
/* log_mark_posted numbers the packets of the request at log->posted, and passes that request. */
void log_mark_posted(struct log *log);
/* log_acknowledge marks as done every request up to and including a completed one. */
void log_acknowledge(struct log *log, uint64_t index);
/* log_retire removes and returns the oldest request if it is done. The result is valid until the next append. */
const struct request *log_retire(struct log *log);
/* log_can_cut reports whether a position would settle the fate of every request. */
bool log_can_cut(const struct log *log);

/* A position is how far a fenced receiver got. */
struct position {
	uint64_t receives; /* completed since the queue pair was connected */
	uint32_t psn;      /* of the packet that the device expected next */
	uint32_t spare;
};

/* A patch gives the whole length of a write with immediate data, for the receive that sees only its remainder. */
struct patch {
	uint64_t receive;
	uint32_t length; /* 0 for no patch */
	uint32_t spare;
};

/*
 * log_cut sets each request's fate by the peer's position, so that the log can be posted again from its head.
 * It returns false, and changes nothing, if the position contradicts the log.
 */
bool log_cut(struct log *log, struct position position, struct patch *patch);

/* request_remainder writes the scatter list of the bytes that remain to be sent, and returns its length. */
int request_remainder(const struct request *r, struct ibv_sge *list);
