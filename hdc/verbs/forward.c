/*
 * Receiving on one of the library's lanes, for a queue pair with a shared receive queue.
 *
 * An SRQ's receives cannot be taken back for another device, and other queue pairs still use them. So a lane receives
 * into an inbox, which is a ring of the library's own buffers. A forwarder then sends each message on, in order. It is
 * a queue pair on the home device that is connected to itself and uses the SRQ, so the device still chooses each
 * receive and raises the SRQ's limit event. Callers hold the data lock, unless a comment says not.
 */
#include <sched.h>

#include "state.h"

/* An inbox has as many slots as fit in INBOX_BYTES, and at least two. */
enum { LEAST_ROOM = 16 << 10, INBOX_BYTES = INBOX_SLOTS * LEAST_ROOM };

/*
 * A process's inboxes have a limit together, because a standby's is pinned while all is well. An urgent lane may pass
 * the limit, because its queue pair would otherwise fail on a healthy path.
 */
enum { MOST_INBOX_BYTES = 1 << 30 };

/* The address of this byte is the wr_id of a forwarder's sends. */
static const char send_marker;

struct inbox {
	char *memory;
	struct ibv_mr *home_mr;
	uint32_t room, slots;
	/* These count messages: posted >= arrived >= sent, and sent >= acked and delivered. */
	uint64_t posted, arrived, sent, acked, delivered;
	struct ibv_wc arrivals[INBOX_SLOTS];
	bool is_closed; /* its lane has gone */
	TAILQ_ENTRY(inbox) entry;
};

struct forwarder {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	TAILQ_HEAD(, inbox) inboxes; /* in the order of their lanes */
	bool has_failed, is_stopped;
};

static uint64_t finished(const struct inbox *inbox)
{
	return MIN(inbox->acked, inbox->delivered);
}

/* Only the oldest inbox with unfinished messages is forwarded from. */
static struct inbox *oldest_inbox(const struct forwarder *forwarder)
{
	struct inbox *inbox;

	TAILQ_FOREACH(inbox, &forwarder->inboxes, entry)
		if (finished(inbox) < inbox->arrived)
			return inbox;
	return NULL;
}

static struct ibv_sge slot_at(const struct inbox *inbox, uint64_t index, const struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)inbox->memory + index % inbox->slots * inbox->room, inbox->room, mr->lkey };
}

static void inbox_free(struct inbox *inbox)
{
	if (inbox->home_mr)
		real.dereg_mr(inbox->home_mr);
	library.inbox_bytes -= (size_t)inbox->slots * inbox->room;
	free(inbox->memory);
	free(inbox);
}

static void forwarder_free(struct forwarder *forwarder)
{
	if (forwarder->qp)
		real.destroy_qp(forwarder->qp);
	if (forwarder->cq)
		real.destroy_cq(forwarder->cq);
	for (struct inbox *inbox; (inbox = TAILQ_FIRST(&forwarder->inboxes));) {
		TAILQ_REMOVE(&forwarder->inboxes, inbox, entry);
		inbox_free(inbox);
	}
	free(forwarder);
}

static bool connect_forwarder(struct qp *qp, struct forwarder *forwarder)
{
	struct adapter *home = &qp->context->adapter;
	uint8_t port = qp->c.attr.port_num;

	if (adapter_listen(home))
		forwarder->cq = real.create_cq(home->context, 2 * INBOX_SLOTS, qp, home->channel, 0);
	if (!forwarder->cq)
		return false;
	struct ibv_qp_init_attr init = {
		.qp_context = &library, .send_cq = forwarder->cq, .recv_cq = forwarder->cq, .srq = qp->srq->real,
		.cap = { .max_send_wr = INBOX_SLOTS, .max_send_sge = 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = true,
	};
	forwarder->qp = real.create_qp(qp->domain->pd, &init);
	if (!forwarder->qp || real_set_init(forwarder->qp, port, 0))
		return false;
	struct ibv_qp_attr attr =
		real_loopback(&qp->c.claim.home.local, port, qp->c.attr.ah_attr.grh.sgid_index, forwarder->qp->qp_num);
	attr.path_mtu = qp->c.attr.path_mtu;
	attr.min_rnr_timer = INBOX_RNR_TIMER;
	attr.rnr_retry = ENDLESS_RNR_RETRIES;
	return real_connect(forwarder->qp, attr) == 0;
}

static bool forwarder_open(struct qp *qp)
{
	if (qp->c.forwarder)
		return true;
	struct forwarder *forwarder = calloc(1, sizeof(*forwarder));
	if (!forwarder)
		return false;
	TAILQ_INIT(&forwarder->inboxes);
	if (!connect_forwarder(qp, forwarder)) {
		forwarder_free(forwarder);
		return false;
	}
	lock_data(qp->context);
	qp->c.forwarder = forwarder;
	unlock_data(qp->context);
	return true;
}

/* inbox_open gives a new lane room for the peer's longest send. The caller holds only the control lock. */
bool inbox_open(struct lane *lane, struct ibv_pd *pd)
{
	struct qp *qp = lane->owner;
	uint32_t room = MAX(qp->c.heard.state.longest_send, LEAST_ROOM);
	uint32_t slots = MAX(INBOX_BYTES / room, 2);
	size_t size = (size_t)slots * room;
	bool fits = lane->is_urgent || library.inbox_bytes + size <= MOST_INBOX_BYTES;

	if (!fits || !forwarder_open(qp))
		return false;
	struct inbox *inbox = malloc(sizeof(*inbox));
	if (!inbox)
		return false;
	char *memory = real_pages(size);
	*inbox = (struct inbox){ .memory = memory, .room = room, .slots = slots };
	library.inbox_bytes += size;
	if (memory)
		inbox->home_mr = real.reg_mr_iova2(qp->domain->pd, memory, size, (uintptr_t)memory, 0);
	if (inbox->home_mr)
		lane->inbox_mr = real.reg_mr_iova2(pd, memory, size, (uintptr_t)memory, IBV_ACCESS_LOCAL_WRITE);
	if (!lane->inbox_mr) {
		inbox_free(inbox);
		return false;
	}
	lane->inbox = inbox;
	lane->offer.room = room;
	lock_data(qp->context);
	TAILQ_INSERT_TAIL(&qp->c.forwarder->inboxes, inbox, entry);
	unlock_data(qp->context);
	return true;
}

/* inbox_close leaves a lane's inbox to the forwarder. The caller holds only the control lock. */
void inbox_close(struct lane *lane)
{
	real.dereg_mr(lane->inbox_mr);
	lane->inbox->is_closed = true;
}

/* inboxes_sweep frees the closed inboxes that are empty. The caller holds both locks. */
void inboxes_sweep(struct qp *qp)
{
	struct forwarder *forwarder = qp->c.forwarder;

	for (struct inbox *inbox = TAILQ_FIRST(&forwarder->inboxes), *next; inbox; inbox = next) {
		next = TAILQ_NEXT(inbox, entry);
		if (!inbox->is_closed || finished(inbox) < inbox->arrived)
			continue;
		TAILQ_REMOVE(&forwarder->inboxes, inbox, entry);
		unlock_data(qp->context);
		inbox_free(inbox);
		lock_data(qp->context);
	}
}

/* inbox_next_slot takes a slot for the lane to receive into, if one is free. */
bool inbox_next_slot(struct lane *lane, struct ibv_sge *slot)
{
	struct inbox *inbox = lane->inbox;

	if (inbox->posted - finished(inbox) == inbox->slots)
		return false;
	*slot = slot_at(inbox, inbox->posted++, lane->inbox_mr);
	return true;
}

/* inbox_receive takes the completion that the program is to get, except for its wr_id. */
void inbox_receive(struct inbox *inbox, const struct ibv_wc *wc)
{
	inbox->arrivals[inbox->arrived++ % inbox->slots] = *wc;
}

struct ibv_qp *forwarder_qp(const struct qp *qp)
{
	return qp->c.forwarder ? qp->c.forwarder->qp : NULL;
}

void forwarder_arm(struct qp *qp)
{
	qp->context->ops.req_notify_cq(qp->c.forwarder->cq, 0);
}

static void fail(struct qp *qp)
{
	qp->c.forwarder->has_failed = true;
	note_fault(qp, IBV_WC_GENERAL_ERR, RECEIVE_QUEUE);
}

static void take_completion(struct qp *qp, struct ibv_wc *wc)
{
	struct inbox *inbox = oldest_inbox(qp->c.forwarder);
	bool is_receive = wc->wr_id != (uintptr_t)&send_marker;

	if (wc->status != IBV_WC_SUCCESS || !inbox) {
		fail(qp);
		wc->qp_num = qp->real->qp_num;
		if (is_receive)
			cq_deliver(qp->cq[RECEIVE_QUEUE], wc);
		return;
	}
	if (is_receive) {
		struct ibv_wc *arrival = &inbox->arrivals[inbox->delivered++ % inbox->slots];
		arrival->wr_id = wc->wr_id;
		srq_forget(qp->srq, wc->wr_id);
		cq_deliver(qp->cq[RECEIVE_QUEUE], arrival);
	} else {
		inbox->acked++;
	}
	if (!qp->c.active || inbox != qp->c.active->inbox)
		qp_wake(qp); /* for the sweep */
}

/* A write with immediate data is forwarded as an empty send, which takes a receive and leaves its buffer alone. */
static bool send_next(struct qp *qp, struct inbox *inbox)
{
	const struct ibv_wc *arrival = &inbox->arrivals[inbox->sent % inbox->slots];
	struct ibv_sge slot = slot_at(inbox, inbox->sent, inbox->home_mr);

	slot.length = arrival->opcode == IBV_WC_RECV ? arrival->byte_len : 0;
	struct ibv_send_wr *bad, wr = {
		.wr_id = (uintptr_t)&send_marker, .sg_list = &slot, .num_sge = slot.length > 0, .opcode = IBV_WR_SEND,
	};
	inbox->sent++;
	return qp->context->ops.post_send(qp->c.forwarder->qp, &wr, &bad) == 0;
}

/* forwarder_step gives the program the messages that have reached the SRQ, and sends on those that wait. */
void forwarder_step(struct qp *qp)
{
	struct forwarder *forwarder = qp->c.forwarder;
	struct ibv_wc batch[2 * INBOX_SLOTS];
	int taken = qp->context->ops.poll_cq(forwarder->cq, 2 * INBOX_SLOTS, batch);

	if (taken < 0)
		fail(qp);
	for (int i = 0; i < taken; i++)
		take_completion(qp, &batch[i]);
	struct inbox *inbox = oldest_inbox(forwarder);
	while (inbox && inbox->sent < inbox->arrived && !forwarder->has_failed && !forwarder->is_stopped)
		if (!send_next(qp, inbox))
			fail(qp);
}

/*
 * forwarder_stop puts the forwarder in the error state, which raises IBV_EVENT_QP_LAST_WQE_REACHED. The peer has been
 * told that the messages in the inboxes arrived, so they first get a short time to find receives.
 */
void forwarder_stop(struct qp *qp)
{
	struct forwarder *forwarder = qp->c.forwarder;
	const uint64_t deadline = real_milliseconds() + 100;

	if (forwarder->is_stopped)
		return;
	for (; oldest_inbox(forwarder) && !forwarder->has_failed && real_milliseconds() < deadline; sched_yield())
		forwarder_step(qp);
	forwarder->is_stopped = true;
	forwarder_arm(qp);
	real_set_error(forwarder->qp);
}

/* forwarder_close destroys the forwarder, if there is one. The lanes must have gone. The caller holds both locks. */
void forwarder_close(struct qp *qp)
{
	struct forwarder *forwarder = qp->c.forwarder;

	if (!forwarder)
		return;
	qp->c.forwarder = NULL;
	unlock_data(qp->context);
	forwarder_free(forwarder);
	lock_data(qp->context);
}
