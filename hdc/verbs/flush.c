/*
 * The GPU flush. NCCL reads GPU memory through a queue pair that is connected to itself, so that the device's earlier
 * writes have landed before the GPU looks. Data that came by another device needs such a read on that device too.
 * Callers hold the data lock.
 */
#include "state.h"

struct flusher {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char byte;
};

void flusher_close(struct twin *twin)
{
	struct flusher *flusher = twin->flusher;

	if (!flusher)
		return;
	if (flusher->qp)
		real.destroy_qp(flusher->qp);
	if (flusher->mr)
		real.dereg_mr(flusher->mr);
	if (flusher->cq)
		real.destroy_cq(flusher->cq);
	free(flusher);
	twin->flusher = NULL;
}

uint32_t flusher_number(const struct twin *twin)
{
	return twin->flusher ? twin->flusher->qp->qp_num : 0;
}

static bool flusher_open(struct twin *twin)
{
	const struct port *port = &twin->port;
	struct flusher *f = real_pages(sizeof(*f));

	twin->flusher = f;
	if (!f)
		return false;
	f->mr = real.reg_mr_iova2(twin->pd, &f->byte, 1, (uintptr_t)&f->byte, IBV_ACCESS_LOCAL_WRITE);
	f->cq = real.create_cq(twin->pd->context, 2, NULL, NULL, 0);
	if (!f->mr || !f->cq)
		return false;
	struct ibv_qp_init_attr init = {
		.send_cq = f->cq, .recv_cq = f->cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 }
	};
	f->qp = real.create_qp(twin->pd, &init);
	return f->qp && !real_set_init(f->qp, port->number, IBV_ACCESS_REMOTE_READ) &&
	       !real_connect(f->qp, real_loopback(&port->address, port->number, port->gid_index, f->qp->qp_num));
}

static bool read_byte(struct flusher *flusher, uint64_t address, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)&flusher->byte, 1, flusher->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { address, key },
	};

	return ibv_post_send(flusher->qp, &wr, &bad) == 0 && real_await(flusher->cq) == IBV_WC_SUCCESS;
}

static bool flush_twin(struct qp *qp, int device, const struct ibv_send_wr *list)
{
	struct twin *twin = &qp->domain->twins[device];
	bool has_read = false;

	for (const struct ibv_send_wr *wr = list; wr; wr = wr->next) {
		if (wr->opcode != IBV_WR_RDMA_READ || wr->num_sge == 0)
			continue;
		struct region *region = table_get(&qp->domain->by_rkey, wr->wr.rdma.rkey);
		if (!twin->flusher)
			qp_wake(qp); /* to report the new queue pair */
		if (!region || !region->twins[device] || (!twin->flusher && !flusher_open(twin)) ||
		    !read_byte(twin->flusher, wr->wr.rdma.remote_addr, region->twins[device]->rkey)) {
			flusher_close(twin);
			return false;
		}
		has_read = true;
	}
	if (has_read && twin->receivers == 0) {
		twin->unflushed = false;
		flusher_close(twin);
		qp_wake(qp); /* since the twin may now be needless */
	}
	return true;
}

/* flush_twins repeats a list's reads on each other device that has received for the domain, and waits for them. */
bool flush_twins(struct qp *qp, const struct ibv_send_wr *list)
{
	for (int i = 0; i < MAX_DEVICES; i++)
		if (qp->domain->twins[i].unflushed && !flush_twin(qp, i, list))
			return false;
	return true;
}
