/* The program's changes to a queue pair's state. librdmacm makes its changes by the same calls. */
#include <sys/random.h>

#include "state.h"

/* These serve a lane whose queue pair the program has left in RTR. */
enum { DEFAULT_TIMEOUT = 14, DEFAULT_RETRIES = 7 };

static void remember(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
#define REMEMBER(flag, field) qp->c.attr.field = mask & (flag) ? attr->field : qp->c.attr.field
	if (mask & IBV_QP_AV) {
		qp->c.attr.timeout = DEFAULT_TIMEOUT;
		qp->c.attr.retry_cnt = DEFAULT_RETRIES;
		qp->c.attr.rnr_retry = DEFAULT_RETRIES;
	}
	REMEMBER(IBV_QP_STATE, qp_state);
	REMEMBER(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	REMEMBER(IBV_QP_PORT, port_num);
	REMEMBER(IBV_QP_AV, ah_attr);
	REMEMBER(IBV_QP_PATH_MTU, path_mtu);
	REMEMBER(IBV_QP_DEST_QPN, dest_qp_num);
	REMEMBER(IBV_QP_RQ_PSN, rq_psn);
	REMEMBER(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	REMEMBER(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	REMEMBER(IBV_QP_TIMEOUT, timeout);
	REMEMBER(IBV_QP_RETRY_CNT, retry_cnt);
	REMEMBER(IBV_QP_RNR_RETRY, rnr_retry);
}

/* name_ends finds the addresses and numbers of a connection's two ends. */
static bool name_ends(struct qp *qp, const struct ibv_qp_attr *attr, struct claim *claim)
{
	const struct ibv_ah_attr *ah = &attr->ah_attr;
	union ibv_gid gid;

	if (!ah->is_global || real.query_gid(qp->real->context, qp->c.attr.port_num, ah->grh.sgid_index, &gid))
		return false;
	*claim = (struct claim){ .qp_num = qp->real->qp_num, .remote_qp_num = attr->dest_qp_num };
	memcpy(&claim->home.local, &gid, sizeof(gid));
	memcpy(&claim->home.remote, &ah->grh.dgid, sizeof(gid));
	return true;
}

/* The end with the lower address leads: it alone chooses lanes and proposes moves. */
static void begin_pairing(struct qp *qp, const struct claim *claim)
{
	struct connection *c = &qp->c;
	int order = memcmp(&claim->home.local, &claim->home.remote, sizeof(struct address));

	c->claim = *claim;
	c->leads = order < 0;
	c->is_loopback = order == 0 && claim->qp_num == claim->remote_qp_num;
	c->id = ++library.last_id;
	if (!table_put(&library.claims, c->id, qp) || getrandom(&c->sent.nonce, sizeof(c->sent.nonce), 0) < 0)
		c->reason = REASON_RESOURCES;
	if (c->is_loopback)
		become_plain(qp, REASON_LOOPBACK);
	qp_wake(qp);
}

/* RTR resolves the peer's link-layer address, and fails with one of these errors if the path is dead. */
static bool is_path_error(int error)
{
	return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

static int start_receiving(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct claim claim;
	bool is_named = mask & IBV_QP_AV && name_ends(qp, attr, &claim);
	/* RTR takes a second on a dead path, and other queue pairs must move meanwhile. The worker ignores this one. */
	unlock_control();
	int error = real.modify_qp(qp->real, attr, mask);
	lock_control();
	bool is_unborn = is_named && is_path_error(error) && !SAME(claim.home.local, claim.home.remote) &&
			 daemon_is_attached() && doorbell_open(qp->cq[SEND_QUEUE], qp->c.attr.port_num) &&
			 doorbell_open(qp->cq[RECEIVE_QUEUE], qp->c.attr.port_num);

	lock_data(qp->context);
	if (is_unborn && qp->c.mode == MODE_HOME) {
		qp->c.mode = MODE_UNBORN;
		qp->c.unborn = true;
		qp->real->state = IBV_QPS_RTR;
		error = 0;
	}
	if (!error) {
		remember(qp, attr, mask);
		log_start(&qp->log[SEND_QUEUE], 0, mtu_bytes(attr->path_mtu));
		if (is_named)
			begin_pairing(qp, &claim);
		else
			become_plain(qp, REASON_UNPAIRED);
	}
	unlock_data(qp->context);
	return error;
}

static int set_error(struct qp *qp)
{
	lock_data(qp->context);
	give_up(qp, IBV_WC_WR_FLUSH_ERR);
	qp->c.attr.qp_state = IBV_QPS_ERR;
	unlock_data(qp->context);
	return real_set_error(qp->real);
}

/* modify_lanes repeats a change of the responder's attributes on the library's lanes. */
static int modify_lanes(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct lane *lanes[] = { qp->c.active, qp->c.standby };

	mask &= IBV_QP_ACCESS_FLAGS | (qp->srq ? 0 : IBV_QP_MIN_RNR_TIMER);
	for (int i = 0; i < 2 && mask; i++) {
		if (!lanes[i])
			continue;
		bool is_connected = lanes[i]->qp->state == IBV_QPS_RTS;
		int error = real.modify_qp(lanes[i]->qp, attr, is_connected ? mask : mask & IBV_QP_ACCESS_FLAGS);
		if (error)
			return error;
	}
	return 0;
}

static int modify_other(struct qp *qp, struct ibv_qp_attr *attr, int mask, enum ibv_qp_state state)
{
	bool is_supported = state != IBV_QPS_SQD && !(mask & (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT));

	lock_data(qp->context);
	bool direct = is_direct(qp);
	bool may_defer = is_supported && state == IBV_QPS_RTS && qp->c.mode != MODE_FAILED;
	unlock_data(qp->context);
	int error = direct ? real.modify_qp(qp->real, attr, mask) : may_defer ? 0 : EINVAL;
	if (error)
		return error;

	error = modify_lanes(qp, attr, mask);
	lock_data(qp->context);
	remember(qp, attr, mask);
	qp->real->state = state;
	if (direct && mask & IBV_QP_SQ_PSN)
		log_start(&qp->log[SEND_QUEUE], attr->sq_psn, mtu_bytes(qp->c.attr.path_mtu));
	if (direct && (error || !is_supported))
		become_plain(qp, REASON_OPERATION);
	unlock_data(qp->context);
	return direct ? 0 : error;
}

/* Soft-RoCE's CQs keep their completions at a reset. An SRQ's must not count as receives of the next connection. */
static void discount_old_receives(struct qp *qp)
{
	lock_data(qp->context);
	cq_drain(qp->cq[RECEIVE_QUEUE]);
	log_reset(&qp->log[RECEIVE_QUEUE]);
	unlock_data(qp->context);
}

static int reset(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int error = real.modify_qp(qp->real, attr, mask);

	if (error)
		return error;
	qp_disconnect(qp);
	if (qp->srq)
		discount_old_receives(qp);
	return 0;
}

static int modify(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp->c.attr.qp_state;

	if (state == IBV_QPS_RTR && qp->c.attr.qp_state == IBV_QPS_INIT)
		return start_receiving(qp, attr, mask);
	if (state == IBV_QPS_ERR && mask & IBV_QP_STATE)
		return set_error(qp);
	if (state == IBV_QPS_RESET)
		return reset(qp, attr, mask);
	return modify_other(qp, attr, mask, state);
}

int ibv_modify_qp(struct ibv_qp *real_qp, struct ibv_qp_attr *attr, int mask)
{
	real_load();
	struct qp *qp = object_of(real_qp->context, real_qp);
	if (!qp)
		return real.modify_qp(real_qp, attr, mask);

	lock_control();
	int error = modify(qp, attr, mask);
	unlock_control();
	if (error)
		errno = error;
	return error;
}

/* ibv_query_qp shows the state that the program has set, for as long as the library keeps the connection alive. */
int ibv_query_qp(struct ibv_qp *real_qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	real_load();
	struct qp *qp = object_of(real_qp->context, real_qp);
	if (!qp)
		return real.query_qp(real_qp, attr, mask, init);

	lock_control();
	int error = real.query_qp(real_qp, attr, mask, init);
	lock_data(qp->context);
	bool is_kept = qp->c.mode == MODE_HOME ? qp->c.fault == FAULT_RETRIES : qp->c.mode != MODE_PLAIN;
	if (!error && is_kept) {
		attr->qp_state = qp->c.mode == MODE_FAILED ? IBV_QPS_ERR : qp->c.attr.qp_state;
		attr->cur_qp_state = attr->qp_state;
		real_qp->state = attr->qp_state;
	}
	unlock_data(qp->context);
	unlock_control();
	return error;
}
