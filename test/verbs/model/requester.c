/* The sending side of the model's transport, which goes back to the oldest unacknowledged packet after a loss. */
#include "parts.h"

enum { WINDOW = 16, ENDLESS_RNR_RETRIES = 7 };

static bool wants_data(const struct wqe *wqe)
{
	return wqe->wr.opcode == IBV_WR_RDMA_READ || wqe->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static void finish(struct qp *qp, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ, [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	};
	const struct wqe *wqe = wqe_at(&qp->sends, qp->sends.head++);
	struct ibv_wc wc = {
		.wr_id = wqe->wr.wr_id, .status = status, .opcode = opcodes[wqe->wr.opcode], .byte_len = wqe->length,
		.qp_num = qp->public.qp_base.qp_num,
	};

	if (status || qp->init.sq_sig_all || wqe->wr.send_flags & IBV_SEND_SIGNALED)
		complete(qp->init.send_cq, wc);
	if (status)
		enter_error(qp);
}

static bool send_packet(struct qp *qp, struct wqe *wqe)
{
	uint32_t offset = (qp->send_psn - wqe->psn) * mtu_of(qp), left = wqe->length - offset;
	struct packet *packet = packet_new(qp, REQUEST, qp->send_psn, wants_data(wqe) ? 0 : MIN(left, mtu_of(qp)));
	bool is_atomic = wqe->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	packet->opcode = wqe->wr.opcode;
	packet->address = wqe->wr.wr.rdma.remote_addr;
	packet->rkey = is_atomic ? wqe->wr.wr.atomic.rkey : wqe->wr.wr.rdma.rkey;
	packet->add = wqe->wr.wr.atomic.compare_add;
	packet->imm_data = wqe->wr.imm_data;
	packet->offset = offset;
	packet->total = wqe->length;
	if (wqe->wr.send_flags & IBV_SEND_INLINE) {
		memcpy(packet->data, wqe->data + offset, packet->length);
	} else if (!copy_list(qp, wqe, offset, packet->data, packet->length, false)) {
		free(packet);
		return false;
	}
	qp->send_psn = wants_data(wqe) ? wqe->psn + wqe->packets : qp->send_psn + 1;
	transmit(qp, packet);
	return true;
}

void request(struct qp *qp)
{
	bool awaits_data = false;

	for (uint64_t i = qp->sends.head; qp->attr.qp_state == IBV_QPS_RTS && !qp->pause && i < qp->sends.tail; i++) {
		struct wqe *wqe = wqe_at(&qp->sends, i);
		if (wqe->wr.send_flags & IBV_SEND_FENCE && awaits_data)
			return;
		while (qp->send_psn < wqe->psn + wqe->packets) {
			if (qp->send_psn - qp->acked_psn >= WINDOW)
				return;
			if (send_packet(qp, wqe))
				continue;
			if (i == qp->sends.head)
				finish(qp, IBV_WC_LOC_PROT_ERR);
			return;
		}
		awaits_data = awaits_data || wants_data(wqe);
	}
}

static void pass_packet(struct qp *qp)
{
	const struct wqe *wqe = wqe_at(&qp->sends, qp->sends.head);

	qp->acked_psn++;
	qp->send_psn = MAX(qp->send_psn, qp->acked_psn);
	qp->idle = 0;
	qp->retries = 0;
	if (qp->acked_psn == wqe->psn + wqe->packets)
		finish(qp, IBV_WC_SUCCESS);
}

/* pass_until acknowledges the packets before a PSN, and reports whether it got there. Only data acknowledges a read. */
static bool pass_until(struct qp *qp, uint32_t psn)
{
	while (qp->acked_psn < qp->end_psn && psn_distance(psn, qp->acked_psn) > 0 &&
	       !wants_data(wqe_at(&qp->sends, qp->sends.head)))
		pass_packet(qp);
	return qp->acked_psn < qp->end_psn && psn_distance(psn, qp->acked_psn) == 0;
}

static void take_data(struct qp *qp, struct packet *packet)
{
	const struct wqe *wqe = wqe_at(&qp->sends, qp->sends.head);

	if (copy_list(qp, wqe, (qp->acked_psn - wqe->psn) * mtu_of(qp), packet->data, packet->length, true))
		pass_packet(qp);
	else
		finish(qp, IBV_WC_LOC_PROT_ERR);
}

void take_response(struct qp *qp, struct packet *packet)
{
	bool is_oldest = pass_until(qp, packet->psn + (packet->kind == ACK));

	if (is_oldest && packet->kind == READ_DATA) {
		take_data(qp, packet);
	} else if (is_oldest && packet->kind == NAK_ACCESS) {
		finish(qp, IBV_WC_REM_ACCESS_ERR);
	} else if (is_oldest && packet->kind == NAK_SEQUENCE) {
		qp->send_psn = qp->acked_psn;
	} else if (is_oldest && packet->kind == NAK_NOT_READY) {
		qp->send_psn = qp->acked_psn;
		qp->pause = 2;
		qp->idle = 0;
		qp->retries = 0;
		if (qp->attr.rnr_retry != ENDLESS_RNR_RETRIES && qp->rnr_retries++ == qp->attr.rnr_retry)
			finish(qp, IBV_WC_RNR_RETRY_EXC_ERR);
	}
	request(qp);
}

void requester_tick(struct qp *qp)
{
	int64_t timeout = (4096ll << qp->attr.timeout) / 1000000 + 1;

	if (qp->attr.qp_state != IBV_QPS_RTS || qp->acked_psn == qp->end_psn)
		return;
	if (qp->pause) {
		qp->pause--;
	} else if (qp->attr.timeout && ++qp->idle > timeout) {
		qp->idle = 0;
		qp->send_psn = qp->acked_psn;
		if (qp->retries++ == qp->attr.retry_cnt)
			finish(qp, IBV_WC_RETRY_EXC_ERR);
	}
	request(qp);
}
