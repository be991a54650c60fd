/* The receiving side of the model's transport, which executes packets in the order of their PSNs. */
#include "parts.h"

static void reply(struct qp *qp, enum kind kind, uint32_t psn)
{
	transmit(qp, packet_new(qp, kind, psn, 0));
}

static void refuse_access(struct qp *qp, const struct packet *packet)
{
	reply(qp, NAK_ACCESS, packet->psn);
	qp->is_stopping = false;
	enter_error(qp);
	raise_event(qp->public.qp_base.context, IBV_EVENT_QP_ACCESS_ERR, qp);
}

static struct region *target(struct qp *qp, const struct packet *packet, unsigned access)
{
	if (!(qp->attr.qp_access_flags & access))
		return NULL;
	return region_at(qp->public.qp_base.pd, packet->rkey, packet->address, packet->total, access);
}

/* A repeated read is executed again, as on a device. The model keeps no result of an atomic to send again. */
static void serve_read(struct qp *qp, const struct packet *packet)
{
	bool is_atomic = packet->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct region *region = target(qp, packet, is_atomic ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ);
	uint32_t psn = packet->psn, offset = packet->offset;

	/* A repeat can arrive after the read has completed and its region has gone. */
	if ((is_atomic || (!region && packet->total)) && psn_distance(psn, qp->expected_psn) < 0)
		return;
	if (!region && packet->total) {
		refuse_access(qp, packet);
		return;
	}
	land_posted_writes(qp->device);
	do {
		struct packet *data = packet_new(qp, READ_DATA, psn++, MIN(packet->total - offset, mtu_of(qp)));
		if (data->length)
			memcpy(data->data, region_memory(region, packet->address + offset), data->length);
		offset += data->length;
		transmit(qp, data);
	} while (offset < packet->total);
	if (is_atomic)
		*(uint64_t *)region_memory(region, packet->address) += packet->add;
	if (psn_distance(psn, qp->expected_psn) > 0) {
		qp->expected_psn = psn;
		qp->message_psn = psn;
	}
}

static bool place_write(struct qp *qp, const struct packet *packet)
{
	struct region *region = target(qp, packet, IBV_ACCESS_REMOTE_WRITE);

	if (!region || packet->total == 0)
		return packet->total == 0;
	char *to = region_memory(region, packet->address + packet->offset);
	if (!region->is_dmabuf) {
		memcpy(to, packet->data, packet->length);
		return true;
	}
	struct posted_write *write = malloc(sizeof(*write) + packet->length);
	write->to = to;
	write->length = packet->length;
	memcpy(write->data, packet->data, packet->length);
	STAILQ_INSERT_TAIL(&qp->device->posted_writes, write, entry);
	return true;
}

static void complete_receive(struct qp *qp, const struct packet *packet, bool is_send)
{
	complete(qp->init.recv_cq, (struct ibv_wc){
		.wr_id = wqe_at(&qp->receives, qp->receives.head++)->wr.wr_id, .byte_len = packet->total,
		.opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, .imm_data = packet->imm_data,
		.wc_flags = packet->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM, .qp_num = qp->public.qp_base.qp_num,
	});
}

static void execute(struct qp *qp, struct packet *packet)
{
	bool is_send = packet->opcode == IBV_WR_SEND || packet->opcode == IBV_WR_SEND_WITH_IMM;
	bool is_last = packet->offset + packet->length == packet->total;
	bool needs_receive = is_send || (is_last && packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM);

	if (needs_receive && qp->init.srq && qp->receives.head == qp->receives.tail)
		take_shared_receive(qp);
	if (needs_receive && qp->receives.head == qp->receives.tail) {
		qp->has_refused = true;
		reply(qp, NAK_NOT_READY, packet->psn);
		return;
	}
	struct wqe *receive = is_send ? wqe_at(&qp->receives, qp->receives.head) : NULL;
	if (is_send ? !copy_list(qp, receive, packet->offset, packet->data, packet->length, true)
		    : !place_write(qp, packet)) {
		refuse_access(qp, packet);
		return;
	}
	qp->expected_psn++;
	if (is_last)
		qp->message_psn = qp->expected_psn;
	if (is_last && needs_receive)
		complete_receive(qp, packet, is_send);
	if (is_last || packet->psn % 4 == 0)
		reply(qp, ACK, packet->psn);
}

void respond(struct qp *qp, struct packet *packet)
{
	int32_t ahead = psn_distance(packet->psn, qp->expected_psn);

	if (ahead > 0) {
		if (!qp->has_refused)
			reply(qp, NAK_SEQUENCE, qp->expected_psn);
		qp->has_refused = true;
		return;
	}
	if (ahead == 0)
		qp->has_refused = false;
	if (packet->opcode == IBV_WR_RDMA_READ || packet->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		serve_read(qp, packet);
	else if (ahead < 0)
		reply(qp, ACK, qp->expected_psn - 1);
	else
		execute(qp, packet);
}
