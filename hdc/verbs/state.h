/*
 * The library's state. The program holds the real verbs objects, and this state lies beside them.
 *
 * A lane is one real queue pair at each end. Lane 0 is the program's own, and every move goes to a new lane, so that
 * a late packet finds no receiver.
 *
 * Locks. The control lock covers the making and ending of objects, and all that the worker does. Each context's data
 * lock covers what posting and polling touch. Take the control lock first. Slow verbs run without the data lock.
 * A thread cannot be cancelled while it holds either lock, because it would keep the lock for ever.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "real.h"
#include "selftest.h"
#include "table.h"
#include "wire.h"

/* Past these limits an object is the program's alone, and unprotected. */
enum { MAX_CONTEXTS = 256, MAX_DEVICES = 32, MAX_PORTS = 64, MAX_SGE = 64, MAX_DEPTH = 1 << 16 };

enum { KEY_FILTER_BITS = 19, ENDLESS_RNR_RETRIES = 7 };

/* An inbox may be full while the SRQ is not, so its sender retries soon: the timer's code means 0.32 ms. */
enum { INBOX_SLOTS = 16, INBOX_RNR_TIMER = 10 };

/* Times are in microseconds. */
#define MILLISECOND 1000ull
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* An adapter is an open device, with the channel on which the worker hears of its lanes' completions. */
struct adapter {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	LIST_ENTRY(adapter) entry; /* once it has a channel */
};

/* A device is one that the daemon has named. */
struct device {
	char name[64];
	struct adapter adapter; /* opened when a lane first needs it */
	enum verdict verdict;
	unsigned tests;
	uint64_t retest_at;
};

/* A context is a device that the program has opened. */
struct context {
	struct adapter adapter;
	struct ibv_context_ops ops;    /* the provider's */
	struct verbs_context extended; /* likewise */
	pthread_mutex_t lock;
	bool defers_cancellation;
	int cancel_state;     /* of the lock's holder */
	struct table objects; /* domains, CQs, SRQs and queue pairs, by the real object's address */
	struct table numbers; /* queue pairs by number */
};

/* A twin is a protection domain's copy on another device. */
struct twin {
	struct ibv_pd *pd;
	struct port port;
	unsigned receivers; /* lanes that receive on the device */
	bool unflushed;     /* writes may have arrived by the device since its last flush */
	struct flusher *flusher;
};

struct region {
	struct ibv_mr *mr;
	struct ibv_mr *twins[MAX_DEVICES];
	void *address;
	size_t length;
	uint64_t iova, offset;
	unsigned access;
	int fd;    /* a duplicate of the dma-buf's descriptor, or -1 */
	bool told; /* a peer may have cached a twin's key */
	LIST_ENTRY(region) entry;
};

struct domain {
	struct context *context;
	struct ibv_pd *pd;
	LIST_HEAD(, region) regions;
	struct table by_lkey, by_rkey;
	struct twin twins[MAX_DEVICES];
	enum reason reason; /* why no queue pair of the domain may move */
	uint32_t key_epoch;
	struct table retired_keys;
	uint8_t seen_keys[(1 << KEY_FILTER_BITS) / 8]; /* a bit for the hash of each remote key that a region has had */
};

/* A ring is a growing queue of completions. */
struct ring {
	struct ibv_wc *items;
	uint32_t size, head, tail;
	bool overrun;
};

struct cq {
	struct context *context;
	struct ibv_cq *real;
	int asked_depth;
	struct ring ready; /* for the program */
	struct table moved; /* the queue pairs whose active lane has a CQ of its own */
	struct qp *fencing; /* one queue pair at a time may fill the real CQ with flushes */
	bool armed, failed;
	struct doorbell *doorbell;
	int rings; /* the doorbell's flushes that are still in the real CQ */
};

/* An SRQ is a shared receive queue. */
struct srq {
	struct context *context;
	struct ibv_srq *real;
	struct table receives; /* the unfinished ones, by wr_id */
	size_t most_receives;
	bool is_fed;       /* the program posts its receives through the library */
	bool is_ambiguous; /* a wr_id may not name one buffer */
};

struct lane {
	struct qp *owner;
	const struct ibv_context_ops *ops; /* the provider's, even on the program's context */
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *proof_mr;
	char *proof;
	struct inbox *inbox; /* if the queue pair has an SRQ */
	struct ibv_mr *inbox_mr;
	uint32_t peer_room;
	bool is_urgent; /* a request cannot run until this lane replaces the active one */
	struct port port;
	int device;         /* the index of the twin, or -1 on the program's own context */
	struct offer offer; /* this end */
	bool peer_home_keys, proof_sent, proof_acked, proof_received;
	uint64_t proof_deadline;
	uint64_t sends_posted, sends_freed, last_signaled; /* these count the lane's own send requests */
};

enum mode {
	MODE_HOME,    /* requests go straight to the program's queue pair, and are logged */
	MODE_PLAIN,   /* the same with no log, for good */
	MODE_UNBORN,  /* the program's queue pair could not be connected, so requests wait in the log */
	MODE_FENCING, /* the old lane is stopping */
	MODE_FENCED,  /* the new lane receives, and sends wait for the peer's position */
	MODE_MOVED,   /* requests go to a lane of the library's */
	MODE_FAILED,  /* every request is flushed */
};

/* A fault is what the active lane's error completions have shown. Each outranks those before it. */
enum fault { FAULT_NONE, FAULT_FLUSHED, FAULT_RETRIES, FAULT_FATAL };

enum queue { SEND_QUEUE, RECEIVE_QUEUE };

/* A connection is the part of a queue pair that begins again when the program resets it. */
struct connection {
	enum mode mode;
	enum reason reason;     /* why the queue pair will never move */
	enum reason needs_home; /* why it must return to the program's own devices, and then stay */
	bool is_held;           /* a request waits for another lane */
	struct ibv_qp_attr attr;
	bool unborn;
	struct ring withheld[2]; /* lane 0's errors, by CQ, which the program gets unless the queue pair moves */
	enum fault fault;
	enum ibv_wc_status fatal_status;
	enum queue fatal_queue;
	uint64_t fault_at, waiting_since; /* or 0 */

	uint32_t id; /* of the claim, or 0 before RTR */
	struct claim claim;
	struct link link;
	bool is_loopback, leads;

	struct lane *active, *standby; /* active is NULL on lane 0 */
	enum reason no_standby;
	uint32_t last_lane, refused_lane, proposed, resumed;
	uint64_t proposed_at;
	bool is_withdrawn; /* the proposal is past its deadline, but the follower may have taken it */
	uint32_t moves, fruitless_moves, failed_lanes;
	uint64_t open_at; /* the earliest time for the next standby */
	bool needed_other_lane; /* at the leader's last step */
	bool marker_posted[2], marker_seen[2];
	uint64_t settled_at; /* or 0 before the first reading of the position */
	struct position position;
	struct patch patch;
	bool patch_unacked;

	struct forwarder *forwarder; /* if the queue pair has an SRQ, from its first standby on */
	bool hid_last_wqe;           /* the program has not been given lane 0's IBV_EVENT_QP_LAST_WQE_REACHED */
	uint32_t longest_send;

	struct table keys; /* the peer's twin keys on the active lane */
	bool wants_keys, told_keys;
	struct table used_keys; /* the peer's keys that have been in either list below */
	struct key_list unannounced, announced;
	uint64_t announce_at;

	struct message sent, heard;
	bool paired, owes_ack;
	uint64_t repeat_at, repeat_interval, keepalive_at;
	struct report reported;
	bool claimed;
};

struct qp {
	struct context *context;
	struct domain *domain;
	struct ibv_qp *real;
	struct cq *cq[2];
	struct srq *srq;
	struct ibv_qp_cap cap;
	bool signal_all;
	struct log log[2];
	struct connection c;
	struct batch *batch;  /* of the ibv_wr_* calls */
	_Atomic uint64_t due; /* when the worker next steps the queue pair */
	LIST_ENTRY(qp) entry;
};

/* The control lock guards the library. */
extern struct library {
	pthread_mutex_t lock;
	int lock_depth, cancel_state; /* of the lock's holder */
	LIST_HEAD(, qp) qps;
	LIST_HEAD(, adapter) adapters;
	struct table claims; /* queue pairs by id */
	uint32_t last_id;
	int builds_left; /* how many more lanes the worker's round may open or connect */
	size_t inbox_bytes;
	struct device devices[MAX_DEVICES];
	struct port ports[MAX_PORTS];
} library;

/* The addresses of these bytes are the wr_ids of the library's own requests on the program's CQs. */
extern const char fence_marker[2], doorbell_marker;

#define SAME(a, b) (memcmp(&(a), &(b), sizeof(a)) == 0)
#define IS_SET(a) (!SAME(a, (__typeof__(a)){ 0 }))

static inline uint32_t mtu_bytes(enum ibv_mtu mtu) { return 128u << mtu; }
static inline uint32_t active_lane(const struct qp *qp) { return qp->c.active ? qp->c.active->offer.lane : 0; }
static inline bool is_direct(const struct qp *qp) { return qp->c.mode == MODE_HOME || qp->c.mode == MODE_PLAIN; }

/* is_home_lane reports whether a lane joins the two devices that the programs opened. */
static inline bool is_home_lane(const struct lane *lane) { return lane->offer.home_keys && lane->peer_home_keys; }
static inline bool is_home(const struct qp *qp) { return !qp->c.active || is_home_lane(qp->c.active); }

/* lock.c */
void lock_control(void);
void unlock_control(void);
void lock_data_briefly(struct context *context);
void defer_cancellation(struct context *context);
void lock_data(struct context *context);
void unlock_data(struct context *context);

/* context.c */
struct context *context_of(const struct ibv_context *real_context);
void *object_of(const struct ibv_context *real_context, const void *object);
bool object_add(struct context *context, const void *object, void *state);
void object_remove(struct context *context, const void *object);
void contexts_forget(void);

/* device.c */
void port_learn(const struct port *port);
const struct port *port_at(struct address address);
int device_index(const char *name);
enum verdict port_verdict(const struct port *port, uint64_t now);
bool adapter_listen(struct adapter *adapter);
void adapter_stop(struct adapter *adapter);
void devices_close(void);

/* domain.c */
bool twin_open(struct domain *domain, int device);
void twins_trim(struct domain *domain);
void domain_refuse(struct ibv_pd *pd, enum reason reason);
bool region_add(struct domain *domain, const struct region *registered);
struct ibv_mr *region_register(const struct region *region, struct ibv_pd *pd);

/* keys.c */
bool keys_to_local(const struct qp *qp, struct ibv_sge *list, int count);
bool keys_cover_log(const struct qp *qp);
enum lookup { KEY_FOUND, KEY_UNASKED, KEY_INVALID } keys_to_remote(const struct qp *qp, const struct request *r,
								   uint32_t *key);
void keys_describe(struct qp *qp, struct end_state *state);
void keys_learn(struct qp *qp, const struct message *message);
void key_retire(struct domain *domain, uint32_t key);
bool key_is_cached(struct domain *domain, uint32_t key);

/* unseen.c */
void require_home(struct qp *qp, enum reason reason);
enum reason home_reason(const struct qp *qp);
void unseen_add_key(struct domain *domain, uint32_t key);
void unseen_check_local(struct qp *qp, const struct request *r);
void unseen_note_remote(struct qp *qp, const struct request *r);
uint64_t unseen_announce(struct qp *qp, uint64_t now);
void unseen_check_announced(struct qp *qp, const struct key_list *used);

/* ring.c */
void ring_push(struct ring *ring, const struct ibv_wc *wc);
int ring_pop(struct ring *ring, int count, struct ibv_wc *wc);
void ring_purge(struct ring *ring, uint32_t qp_num);
void ring_free(struct ring *ring);

/* cq.c */
int cq_poll(struct ibv_cq *real_cq, int count, struct ibv_wc *wc);
int cq_arm(struct ibv_cq *real_cq, int solicited_only);
void cq_drain(struct cq *cq);
void cq_deliver(struct cq *cq, const struct ibv_wc *wc);
bool cq_make_room(struct cq *cq, const struct ibv_qp_cap *cap);

/* doorbell.c */
bool doorbell_open(struct cq *cq, uint8_t port);
void doorbell_ring(struct cq *cq);
void doorbell_close(struct cq *cq);

/* complete.c */
bool retire_at_home(struct qp *qp, const struct ibv_wc *wc);
bool complete_at_home(struct qp *qp, const struct cq *cq, const struct ibv_wc *wc);
bool may_mistake_send(const struct qp *qp, uint64_t wr_id);
void check_send_id(struct qp *qp, uint64_t wr_id);
void complete_on_lane(struct lane *lane, struct ibv_wc *wc);
void complete_marker(struct qp *qp, enum queue queue, enum ibv_wc_status status);
void complete_done_sends(struct qp *qp);
void complete_with_errors(struct qp *qp, enum queue queue, enum ibv_wc_status first);
void note_fault(struct qp *qp, enum ibv_wc_status status, enum queue queue);

/* post.c */
int post_send(struct ibv_qp *real_qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_receive(struct ibv_qp *real_qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* replay.c. The wr_id of a request on one of the library's lanes has its kind, and its index in the log. */
enum { KIND_PROOF = 2, KIND_MARKER = 4, KIND_BITS = 3 }; /* the lowest bit is the queue */
void replay(struct qp *qp);

/* srq.c */
int srq_post(struct ibv_srq *real_srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
bool srq_has(const struct srq *srq, uint64_t wr_id);
void srq_forget(struct srq *srq, uint64_t wr_id);
bool srq_post_again(struct srq *srq, uint64_t wr_id);

/* forward.c */
bool inbox_open(struct lane *lane, struct ibv_pd *pd);
void inbox_close(struct lane *lane);
bool inbox_next_slot(struct lane *lane, struct ibv_sge *slot);
void inbox_receive(struct inbox *inbox, const struct ibv_wc *wc);
void inboxes_sweep(struct qp *qp);
struct ibv_qp *forwarder_qp(const struct qp *qp);
void forwarder_arm(struct qp *qp);
void forwarder_step(struct qp *qp);
void forwarder_stop(struct qp *qp);
void forwarder_close(struct qp *qp);

/* batch.c */
bool batch_supports(uint64_t send_ops_flags);
void batch_attach(struct qp *qp);
void batch_free(struct qp *qp);

/* qp.c */
struct ibv_qp *qp_create_ex(struct ibv_context *real_context, struct ibv_qp_init_attr_ex *init);
void qp_disconnect(struct qp *qp);
void qp_wake(struct qp *qp);

/* lane.c */
struct lane *lane_open(struct qp *qp, uint32_t id, struct path path, uint64_t now);
uint64_t lane_advance(struct lane *lane, const struct offer *peer, uint64_t now);
void lane_activate(struct qp *qp);
void lane_drain(struct lane *lane);
void lane_arm(struct lane *lane);
void lane_close(struct qp *qp, struct lane **lane);
void lanes_take_events(void);

/* fence.c */
bool fence_begin(struct qp *qp);
bool fence_advance(struct qp *qp, uint64_t now);
void fence_release(struct qp *qp);
void fence_stop(struct qp *qp);
void fence_drain(struct qp *qp);

/* giveup.c */
void become_plain(struct qp *qp, enum reason reason);
void give_up(struct qp *qp, enum ibv_wc_status status);

/* standby.c */
uint64_t standby_step(struct qp *qp, uint64_t now);
bool standby_is_proven(const struct qp *qp);
struct path active_path(const struct qp *qp);
bool is_broken(const struct qp *qp);
bool must_return(const struct qp *qp);
bool is_outgrown(const struct qp *qp, const struct lane *lane);
bool needs_other_lane(const struct qp *qp);

/* move.c */
uint64_t move_step(struct qp *qp, uint64_t now);
bool is_moving(const struct qp *qp);

/* exchange.c */
void exchange_hear(struct qp *qp, const struct message *message);
void exchange_hear_directly(struct qp *qp, struct message message);
uint64_t exchange_tell(struct qp *qp, uint64_t now);

/* flush.c */
bool flush_twins(struct qp *qp, const struct ibv_send_wr *wr);
void flusher_close(struct twin *twin);
uint32_t flusher_number(const struct twin *twin);

/* step.c. The worker calls these with the control lock. */
void step_frame(const struct frame *frame);
void step_direct_frame(const struct frame *frame);
void step_reattached(void);
uint64_t step_all(uint64_t now);

/* worker.c */
bool worker_call(void (*work)(void *), void *argument);
void worker_stop(void);
void worker_wake(void);

/* daemon.c */
bool daemon_is_attached(void);
bool daemon_send(enum frame_type type, uint32_t id, const void *body, size_t size);

/* direct.c */
uint16_t direct_port(void);
void direct_send(struct path path, uint16_t to_port, const struct frame *frame);
