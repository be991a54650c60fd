/*
 * A doorbell raises an event on the program's own completion channel, for a completion that came by another CQ.
 * It is a queue pair in the error state: a request that is posted to it is flushed to the program's real CQ. So the
 * program keeps its real channel and descriptor, and the doorbell needs no working port.
 */
#include "state.h"

/* The doorbell rings once for each arming of the CQ, and arming takes the earlier flushes out. */
enum { DOORBELL_DEPTH = 4 };

const char doorbell_marker;

struct doorbell {
	struct ibv_pd *pd;
	struct ibv_qp *qp;
};

static void doorbell_free(struct doorbell *doorbell)
{
	if (doorbell->qp)
		real.destroy_qp(doorbell->qp);
	if (doorbell->pd)
		real.dealloc_pd(doorbell->pd);
	free(doorbell);
}

/* doorbell_open gives a CQ a doorbell if the CQ has a channel. The caller holds only the control lock. */
bool doorbell_open(struct cq *cq, uint8_t port)
{
	struct ibv_qp_init_attr init = {
		.qp_context = &library, .send_cq = cq->real, .recv_cq = cq->real, .qp_type = IBV_QPT_RC,
		.cap = { DOORBELL_DEPTH, 1, 1, 1, 0 },
	};

	if (cq->doorbell || !cq->real->channel)
		return true;
	struct doorbell *doorbell = calloc(1, sizeof(*doorbell));
	if (!doorbell)
		return false;
	doorbell->pd = real.alloc_pd(cq->real->context);
	if (doorbell->pd)
		doorbell->qp = real.create_qp(doorbell->pd, &init);
	if (!doorbell->qp || real_set_init(doorbell->qp, port, 0) || real_set_error(doorbell->qp)) {
		doorbell_free(doorbell);
		return false;
	}
	lock_data(cq->context);
	cq->doorbell = doorbell;
	unlock_data(cq->context);
	return true;
}

void doorbell_ring(struct cq *cq)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = (uintptr_t)&doorbell_marker, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
	};

	if (cq->context->ops.post_send(cq->doorbell->qp, &wr, &bad) == 0)
		cq->rings++;
}

void doorbell_close(struct cq *cq)
{
	lock_data(cq->context);
	struct doorbell *doorbell = cq->doorbell;
	cq->doorbell = NULL;
	unlock_data(cq->context);
	if (doorbell)
		doorbell_free(doorbell);
}
