/* The model's own state. One lock guards all of it. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "model.h"

enum { MOST_DEVICES = 8, MOST_SGE = 4, MOST_INLINE = 256, MOST_KEYS = 4096, MOST_QPS = 4096, LARGEST_MTU = 4096 };

struct device {
	struct ibv_device public;
	uint32_t address;
	struct controls *controls;
	struct region *regions[MOST_KEYS];
	/* Writes to a dma-buf wait in the device until it next serves a read, as they may on a PCI bus. */
	STAILQ_HEAD(, posted_write) posted_writes;
};

struct posted_write {
	STAILQ_ENTRY(posted_write) entry;
	char *to;
	uint32_t length;
	char data[];
};

struct region {
	struct ibv_mr public;
	uint64_t iova;
	unsigned access;
	bool is_dmabuf;
};

struct channel {
	struct ibv_comp_channel public;
	TAILQ_HEAD(, cq) raised;
};

struct cq {
	struct ibv_cq public;
	struct ibv_wc *ring;
	uint64_t head, tail;
	bool armed, overrun, has_loopback;
	unsigned events;
	TAILQ_ENTRY(cq) entry;
};

struct wqe {
	struct ibv_send_wr wr;
	struct ibv_sge list[MOST_SGE];
	char data[MOST_INLINE];
	uint64_t psn;
	uint32_t length, packets;
};

struct queue {
	struct wqe *ring;
	uint64_t head, tail;
	uint32_t size;
};

struct srq {
	struct ibv_srq public;
	struct queue receives;
	uint32_t limit;
};

struct qp {
	struct ibv_qp_ex public;
	struct device *device;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint32_t remote;
	pid_t creator; /* a thread */
	struct queue sends, receives;
	bool is_stopping, flushes_receives, is_deaf;
	bool has_flushed_sends, has_left_srq;
	uint32_t events_reported;

	uint64_t acked_psn, send_psn, end_psn;
	int idle, pause, retries, rnr_retries;

	uint32_t expected_psn, message_psn;
	bool has_refused;
	LIST_ENTRY(qp) entry;
};

enum kind { REQUEST, ACK, READ_DATA, NAK_SEQUENCE, NAK_NOT_READY, NAK_ACCESS };

struct packet {
	STAILQ_ENTRY(packet) entry;
	uint32_t from, to, qp_num, psn;
	enum kind kind;
	enum ibv_wr_opcode opcode;
	uint64_t address, add;
	uint32_t rkey, imm_data, offset, total, length;
	char data[];
};

extern struct model {
	pthread_mutex_t lock;
	struct device devices[MOST_DEVICES];
	int device_count, objects;
	const char *dir;
	uint32_t first_qp_num; /* it names the process among those that share the directory */
	struct qp *numbered[MOST_QPS];
	LIST_HEAD(, qp) qps;
	STAILQ_HEAD(packets, packet) wire, loopback;
} model;

static inline void unlock_model(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&model.lock);
}

/* LOCKED holds the lock until its block ends. */
#define LOCKED __attribute__((cleanup(unlock_model))) const int locked = pthread_mutex_lock(&model.lock)

static inline struct device *device_of(struct ibv_context *context) { return (struct device *)context->device; }
static inline struct wqe *wqe_at(struct queue *q, uint64_t index) { return &q->ring[index % q->size]; }
static inline uint32_t mtu_of(const struct qp *qp) { return 128u << qp->attr.path_mtu; }
static inline int32_t psn_distance(uint32_t a, uint32_t b) { return (int32_t)((a - b) << 8) >> 8; }

/* memory.c */
struct region *region_at(struct ibv_pd *pd, uint32_t key, uint64_t address, uint64_t length, unsigned access);
char *region_memory(const struct region *region, uint64_t address);
bool copy_list(struct qp *qp, const struct wqe *wqe, uint32_t offset, char *data, uint32_t length, bool inward);
void land_posted_writes(struct device *device);

/* cq.c */
void complete(struct ibv_cq *cq, struct ibv_wc wc);
int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* qp.c */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int append_receives(struct queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void enter_error(struct qp *qp);
void flush(struct qp *qp);

/* srq.c */
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void take_shared_receive(struct qp *qp);

/* events.c */
void raise_event(struct ibv_context *context, enum ibv_event_type type, void *object);
void drop_events(struct ibv_context *context, const void *object);

/* requester.c and responder.c */
void request(struct qp *qp);
void take_response(struct qp *qp, struct packet *packet);
void requester_tick(struct qp *qp);
void respond(struct qp *qp, struct packet *packet);

/* wire.c */
struct packet *packet_new(struct qp *qp, enum kind kind, uint32_t psn, uint32_t length);
void transmit(struct qp *qp, struct packet *packet);
void arrive(struct packet *packet);
void run_loopback(void);
void tick(void);

/* fabric.c */
void fabric_join(void);
void fabric_send(void);
void fabric_list(const struct qp *qp);
void fabric_unlist(const struct qp *qp);
