/*
 * The self-test stops a write in the middle, and compares the PSN that the device reports with the bytes that landed.
 * The write has immediate data and finds no receive, so the responder refuses its last packet.
 */
#include "selftest.h"

#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "real.h"

enum {
	PACKET = 256,
	WHOLE_PACKETS = 3, /* of a first write, which completes */
	PACKETS = 8,
	LENGTH = PACKETS * PACKET,
	FIRST_PSN = PSN_MASK - 4, /* so that the PSN wraps */
	PATTERN = 0xa5,
};

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp[2]; /* the sender and the receiver */
	uint8_t *memory;      /* the source, and then the target */
};

static bool set_up(struct rig *rig, const char *device, uint8_t port, uint8_t gid_index)
{
	const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	union ibv_gid gid;

	rig->memory = real_pages(2 * LENGTH);
	rig->context = real_open(device);
	if (!rig->memory || !rig->context || real.query_gid(rig->context, port, gid_index, &gid))
		return false;
	memset(rig->memory, PATTERN, LENGTH);
	rig->pd = real.alloc_pd(rig->context);
	rig->cq = real.create_cq(rig->context, 8, NULL, NULL, 0);
	if (!rig->pd || !rig->cq)
		return false;
	rig->mr = real.reg_mr_iova2(rig->pd, rig->memory, 2 * LENGTH, (uintptr_t)rig->memory, access);
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_init_attr init = {
			.send_cq = rig->cq, .recv_cq = rig->cq, .qp_type = IBV_QPT_RC, .cap = { 2, 2, 1, 1, 0 },
		};
		rig->qp[i] = real.create_qp(rig->pd, &init);
		if (!rig->qp[i] || real_set_init(rig->qp[i], port, access))
			return false;
	}
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_attr attr = real_loopback(&gid, port, gid_index, rig->qp[1 - i]->qp_num);
		attr.sq_psn = FIRST_PSN;
		attr.rq_psn = FIRST_PSN;
		if (real_connect(rig->qp[i], attr))
			return false;
	}
	return rig->mr != NULL;
}

static void tear_down(struct rig *rig)
{
	for (int i = 0; i < 2; i++)
		if (rig->qp[i])
			real.destroy_qp(rig->qp[i]);
	if (rig->mr)
		real.dereg_mr(rig->mr);
	if (rig->cq)
		real.destroy_cq(rig->cq);
	if (rig->pd)
		real.dealloc_pd(rig->pd);
	if (rig->context)
		real.close_device(rig->context);
	free(rig->memory);
}

static int write_packets(struct rig *rig, enum ibv_wr_opcode opcode, int first, int count)
{
	struct ibv_sge sge = { (uintptr_t)rig->memory, count * PACKET, rig->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)rig->memory + LENGTH + first * PACKET, rig->mr->rkey },
	};

	return ibv_post_send(rig->qp[0], &wr, &bad) ? -1 : real_await(rig->cq);
}

/* stop_receiver stops the receiver as a fence does. */
static bool stop_receiver(struct rig *rig)
{
	struct ibv_recv_wr *bad, marker = { 0 };
	struct ibv_qp *qp = rig->qp[1];

	return !real_set_error(qp) && !ibv_post_recv(qp, &marker, &bad) && !real_set_error(qp) &&
	       real_await(rig->cq) == IBV_WC_WR_FLUSH_ERR;
}

static enum verdict run(struct rig *rig, const char **why)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	*why = "a write from the port to itself did not complete";
	if (write_packets(rig, IBV_WR_RDMA_WRITE, 0, WHOLE_PACKETS) != IBV_WC_SUCCESS)
		return UNTESTED;
	*why = "a write with no receive did not stop";
	int status = write_packets(rig, IBV_WR_RDMA_WRITE_WITH_IMM, WHOLE_PACKETS, PACKETS - WHOLE_PACKETS);
	if (status != IBV_WC_RNR_RETRY_EXC_ERR)
		return UNTESTED;
	*why = "a queue pair in the error state did not flush, or could not be queried";
	if (!stop_receiver(rig) || real.query_qp(rig->qp[1], &attr, IBV_QP_RQ_PSN, &init))
		return UNTESTED;

	*why = "the PSN that the device reports does not match the bytes that it placed";
	uint32_t reported = (attr.rq_psn - FIRST_PSN) & PSN_MASK;
	if (reported >= PACKETS)
		return MISREPORTS;
	for (uint32_t i = 0; i < LENGTH; i++)
		if (rig->memory[LENGTH + i] != (i < reported * PACKET ? PATTERN : 0))
			return MISREPORTS;
	return PASSED;
}

enum verdict selftest(const char *device, uint8_t port, uint8_t gid_index, const char **why)
{
	struct rig rig = { 0 };
	enum verdict verdict = UNTESTED;

	real_load();
	*why = "two queue pairs on the port could not be connected";
	if (set_up(&rig, device, port, gid_index))
		verdict = run(&rig, why);
	tear_down(&rig);
	return verdict;
}
