/*
 * The library's lanes. Each has a CQ of its own, and is proven by a full-size send in each direction.
 * Callers hold both locks, except to drain or arm a lane. The data lock is released around slow verbs.
 */
#include <sys/random.h>

#include "state.h"

/* PROOF_TIMEOUT covers only the devices' work, so a busy peer cannot make a proof fail. */
#define PROOF_TIMEOUT (3 * SECOND)

enum { MAX_MTU = 4096, DRAIN_BATCH = 32 };

static void lane_free(struct lane *lane)
{
	if (lane->qp)
		real.destroy_qp(lane->qp);
	if (lane->cq)
		real.destroy_cq(lane->cq);
	if (lane->proof_mr)
		real.dereg_mr(lane->proof_mr);
	if (lane->inbox)
		inbox_close(lane);
	free(lane->proof);
	free(lane);
}

static bool create_objects(struct lane *lane, struct adapter *adapter, struct ibv_pd *pd)
{
	struct qp *qp = lane->owner;
	const int own_requests = 4;
	int depth = qp->cap.max_send_wr + qp->cap.max_recv_wr + own_requests;

	lane->proof = real_pages(2 * MAX_MTU);
	if (!lane->proof || !adapter_listen(adapter))
		return false;
	lane->proof_mr =
		real.reg_mr_iova2(pd, lane->proof, 2 * MAX_MTU, (uintptr_t)lane->proof, IBV_ACCESS_LOCAL_WRITE);
	lane->cq = real.create_cq(adapter->context, depth, qp, adapter->channel, 0);
	if (!lane->proof_mr || !lane->cq)
		return false;
	struct ibv_qp_init_attr init = {
		.qp_context = &library, .send_cq = lane->cq, .recv_cq = lane->cq, .cap = qp->cap, .qp_type = IBV_QPT_RC,
	};
	lane->qp = real.create_qp(pd, &init);
	return lane->qp && real_set_init(lane->qp, lane->port.number, qp->c.attr.qp_access_flags) == 0;
}

static bool make_offer(struct lane *lane)
{
	const struct ibv_qp_attr *home = &lane->owner->c.attr;
	struct ibv_port_attr port = { 0 };
	struct ibv_device_attr device;
	struct offer *offer = &lane->offer;

	if (real.query_port(lane->qp->context, lane->port.number, (void *)&port) ||
	    real.query_device(lane->qp->context, &device) || getrandom(&offer->psn, sizeof(offer->psn), 0) < 0)
		return false;
	offer->psn &= PSN_MASK;
	offer->qp_num = lane->qp->qp_num;
	offer->mtu = MIN(port.active_mtu, home->path_mtu);
	offer->reads = MAX(MIN(device.max_qp_rd_atom, device.max_qp_init_rd_atom), 1);
	offer->home_keys = lane->device < 0;
	return true;
}

static bool await_proof(struct lane *lane)
{
	struct ibv_sge sge = { (uintptr_t)lane->proof + MAX_MTU, MAX_MTU, lane->proof_mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = KIND_PROOF | RECEIVE_QUEUE, .sg_list = &sge, .num_sge = 1 };

	return lane->ops->post_recv(lane->qp, &wr, &bad) == 0;
}

static bool build(struct lane *lane)
{
	struct qp *qp = lane->owner;
	struct adapter *adapter = &qp->context->adapter;
	struct ibv_pd *pd = qp->domain->pd;

	lane->ops = &qp->context->ops;
	lane->device = -1;
	if (strcmp(lane->port.device, adapter->context->device->name) != 0) {
		lane->device = device_index(lane->port.device);
		if (lane->device < 0 || !twin_open(qp->domain, lane->device))
			return false;
		adapter = &library.devices[lane->device].adapter;
		pd = qp->domain->twins[lane->device].pd;
		lane->ops = &adapter->context->ops;
	}
	for (int i = 0; i < 2; i++)
		if (!cq_make_room(qp->cq[i], &qp->cap) || !doorbell_open(qp->cq[i], qp->c.attr.port_num))
			return false;
	if (qp->srq && !inbox_open(lane, pd))
		return false;
	return create_objects(lane, adapter, pd) && make_offer(lane) && await_proof(lane);
}

/* lane_open makes this end of a lane. On failure it sets qp->c.no_standby. */
struct lane *lane_open(struct qp *qp, uint32_t id, struct path path, uint64_t now)
{
	const struct port *port = port_at(path.local);
	struct lane *lane = port ? calloc(1, sizeof(*lane)) : NULL;

	qp->c.no_standby = REASON_NO_STANDBY;
	if (!lane)
		return NULL;
	*lane = (struct lane){ .owner = qp, .port = *port, .offer = { .path = path, .lane = id } };
	lane->is_urgent = needs_other_lane(qp);
	library.builds_left--;
	unlock_data(qp->context);
	bool is_trusted = port_verdict(port, now) == PASSED;
	if (!is_trusted || !build(lane)) {
		qp->c.no_standby = is_trusted ? REASON_RESOURCES : REASON_SELF_TEST;
		lane_free(lane);
		lane = NULL;
	}
	lock_data(qp->context);
	return lane;
}

static bool connect_to(struct lane *lane, const struct offer *peer)
{
	struct qp *qp = lane->owner;
	struct ibv_qp_attr attr = qp->c.attr;

	library.builds_left--;
	lane->offer.mtu = MIN(lane->offer.mtu, peer->mtu);
	lane->peer_home_keys = peer->home_keys;
	lane->peer_room = peer->room;
	if (lane->peer_room)
		attr.rnr_retry = ENDLESS_RNR_RETRIES;
	if (lane->inbox)
		attr.min_rnr_timer = INBOX_RNR_TIMER;
	attr.path_mtu = lane->offer.mtu;
	attr.dest_qp_num = peer->qp_num;
	attr.rq_psn = peer->psn;
	attr.sq_psn = lane->offer.psn;
	attr.max_dest_rd_atomic = MIN(lane->offer.reads, UINT8_MAX);
	attr.max_rd_atomic = MIN(attr.max_dest_rd_atomic, peer->reads);
	attr.ah_attr.port_num = lane->port.number;
	attr.ah_attr.grh.sgid_index = lane->port.gid_index;
	/* The standby may cross a router that the home path does not. */
	attr.ah_attr.grh.hop_limit = MAX(attr.ah_attr.grh.hop_limit, 64);
	memcpy(&attr.ah_attr.grh.dgid, &lane->offer.path.remote, sizeof(struct address));
	unlock_data(qp->context);
	int error = real_connect(lane->qp, attr);
	lock_data(qp->context);
	return error == 0;
}

static bool send_proof(struct lane *lane, uint64_t now)
{
	struct ibv_sge sge = { (uintptr_t)lane->proof, mtu_bytes(lane->offer.mtu), lane->proof_mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = KIND_PROOF | SEND_QUEUE, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};

	lane->proof_sent = true;
	lane->proof_deadline = now + PROOF_TIMEOUT;
	return lane->ops->post_send(lane->qp, &wr, &bad) == 0;
}

/* lane_advance takes a standby as far towards being proven as the peer's end allows, and returns when to go on. */
uint64_t lane_advance(struct lane *lane, const struct offer *peer, uint64_t now)
{
	uint32_t *stage = &lane->offer.stage;

	if (peer->lane != lane->offer.lane || peer->stage == STAGE_FAILED)
		return NEVER;
	if (*stage == STAGE_OPEN && library.builds_left <= 0)
		return now;
	if (*stage == STAGE_OPEN)
		*stage = connect_to(lane, peer) ? STAGE_CONNECTED : STAGE_FAILED;
	if (*stage != STAGE_CONNECTED || peer->stage == STAGE_OPEN)
		return NEVER;
	if (!lane->proof_sent && !send_proof(lane, now))
		*stage = STAGE_FAILED;
	lane_arm(lane);
	lane_drain(lane);
	if (!lane->proof_acked && now >= lane->proof_deadline)
		*stage = STAGE_FAILED;
	if (*stage == STAGE_CONNECTED && lane->proof_acked && lane->proof_received)
		*stage = STAGE_PROVEN;
	return *stage == STAGE_CONNECTED && !lane->proof_acked ? lane->proof_deadline : NEVER;
}

/* lane_activate makes the standby the active lane. The old lane must have been fenced. */
void lane_activate(struct qp *qp)
{
	struct lane *old = qp->c.active, *lane = qp->c.standby;

	qp->c.active = lane;
	qp->c.standby = NULL;
	for (int i = 0; i < 2; i++)
		if (!table_put(&qp->cq[i]->moved, (uintptr_t)qp, qp))
			note_fault(qp, IBV_WC_GENERAL_ERR, SEND_QUEUE);
	if (lane->device >= 0) {
		struct twin *twin = &qp->domain->twins[lane->device];
		twin->port = lane->port;
		twin->receivers++;
		twin->unflushed = true;
	}
	if (old && old->device >= 0)
		qp->domain->twins[old->device].receivers--;
	lane_arm(lane);
	if (qp->c.forwarder)
		forwarder_arm(qp);
	replay(qp);
	lane_close(qp, &old);
}

void lane_arm(struct lane *lane)
{
	lane->ops->req_notify_cq(lane->cq, 0);
}

void lane_drain(struct lane *lane)
{
	struct ibv_wc batch[DRAIN_BATCH];
	int taken;

	do {
		taken = lane->ops->poll_cq(lane->cq, DRAIN_BATCH, batch);
		for (int i = 0; i < taken; i++)
			complete_on_lane(lane, &batch[i]);
	} while (taken == DRAIN_BATCH);
	if (lane != lane->owner->c.active)
		return;
	if (taken < 0)
		note_fault(lane->owner, IBV_WC_GENERAL_ERR, SEND_QUEUE);
	if (lane->inbox)
		forwarder_step(lane->owner);
	replay(lane->owner);
}

/* lane_close destroys a lane, if there is one, and clears the pointer to it. */
void lane_close(struct qp *qp, struct lane **pointer)
{
	struct lane *lane = *pointer;

	if (!lane)
		return;
	if (lane == qp->c.active) {
		table_remove(&qp->cq[SEND_QUEUE]->moved, (uintptr_t)qp);
		table_remove(&qp->cq[RECEIVE_QUEUE]->moved, (uintptr_t)qp);
		if (lane->device >= 0)
			qp->domain->twins[lane->device].receivers--;
	}
	*pointer = NULL;
	unlock_data(qp->context);
	lane_free(lane);
	lock_data(qp->context);
}

/* The active lane needs the worker while the program awaits an event, requests await slots, or it has an inbox. */
static bool needs_worker(const struct qp *qp)
{
	const struct log *sends = &qp->log[SEND_QUEUE];

	return qp->cq[SEND_QUEUE]->armed || qp->cq[RECEIVE_QUEUE]->armed || sends->posted < sends->tail || qp->srq;
}

static void take_event(struct qp *qp, const struct ibv_cq *cq)
{
	struct lane *active = qp->c.active;

	lock_data(qp->context);
	if (qp->c.standby && cq == qp->c.standby->cq) {
		qp->due = 0;
	} else if (active && cq == active->cq) {
		if (needs_worker(qp))
			lane_arm(active);
		lane_drain(active);
	} else if (qp->c.forwarder) {
		forwarder_arm(qp);
		forwarder_step(qp);
		replay(qp);
	}
	unlock_data(qp->context);
}

/* lanes_take_events serves the library's CQs that have raised an event. The caller holds only the control lock. */
void lanes_take_events(void)
{
	const int most = 256; /* so that a busy lane cannot keep the worker from a move */
	struct adapter *adapter;
	struct ibv_cq *cq;
	void *qp;

	LIST_FOREACH(adapter, &library.adapters, entry) {
		for (int i = 0; i < most && real.get_cq_event(adapter->channel, &cq, &qp) == 0; i++) {
			real.ack_cq_events(cq, 1);
			take_event(qp, cq);
		}
	}
}
