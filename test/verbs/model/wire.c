/* The model's packets in flight, and its clock. */
#include "parts.h"

struct packet *packet_new(struct qp *qp, enum kind kind, uint32_t psn, uint32_t length)
{
	struct packet *packet = malloc(sizeof(*packet) + length);

	*packet = (struct packet){
		.from = qp->device->address, .to = qp->remote, .qp_num = qp->attr.dest_qp_num, .psn = psn & 0xffffff,
		.kind = kind, .length = length,
	};
	return packet;
}

void transmit(struct qp *qp, struct packet *packet)
{
	bool is_own = packet->qp_num - model.first_qp_num < MOST_QPS;

	if (packet->from == packet->to && is_own)
		STAILQ_INSERT_TAIL(&model.loopback, packet, entry);
	else if (qp->device->controls->drops_out)
		free(packet);
	else
		STAILQ_INSERT_TAIL(&model.wire, packet, entry);
}

void arrive(struct packet *packet)
{
	struct qp *qp = model.numbered[packet->qp_num % MOST_QPS];
	bool is_loopback = packet->from == packet->to;

	if (!qp || qp->is_deaf || qp->device->address != packet->to || qp->remote != packet->from)
		return;
	if (qp->device->controls->drops_in && !is_loopback)
		return;
	if (qp->attr.qp_state != IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_RTS && !qp->is_stopping)
		return;
	if (!is_loopback)
		qp->device->controls->bytes += packet->length;
	if (packet->kind == REQUEST)
		respond(qp, packet);
	else if (!qp->has_flushed_sends)
		take_response(qp, packet);
}

static bool carry(struct packets *packets, bool loses)
{
	struct packet *packet = STAILQ_FIRST(packets);

	if (!packet)
		return false;
	STAILQ_REMOVE_HEAD(packets, entry);
	if (!loses)
		arrive(packet);
	free(packet);
	return true;
}

/* Traffic from a port to itself needs no clock, since the library waits for it within one call. */
void run_loopback(void)
{
	struct qp *qp;

	while (carry(&model.loopback, false))
		continue;
	LIST_FOREACH(qp, &model.qps, entry)
		if (qp->remote == qp->device->address)
			flush(qp);
}

void tick(void)
{
	struct qp *qp;

	run_loopback();
	LIST_FOREACH(qp, &model.qps, entry) {
		flush(qp);
		requester_tick(qp);
	}
}

void model_deafen(uint32_t qp_num)
{
	LOCKED;
	model.numbered[qp_num % MOST_QPS]->is_deaf = true;
}

bool model_deliver(void)
{
	LOCKED;
	return carry(&model.wire, false);
}

void model_lose(void)
{
	LOCKED;
	carry(&model.wire, true);
}

void model_tick(void)
{
	LOCKED;
	tick();
}
