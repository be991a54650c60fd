/* Prints the nanoseconds that one post and one poll take, between two queue pairs on one device of the model. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

/* Rounds are short, so that some meet no other load. The fastest counts. */
enum { ROUNDS = 1000, POSTS = 1000 };

static void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer, .ah_attr = { .is_global = 1, .port_num = 1 },
	};

	MUST(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
	attr.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN) == 0);
	attr.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static void *sleep_for_ever(void *unused)
{
	for (;;)
		nanosleep(&(struct timespec){ .tv_sec = 60 }, NULL);
	return unused;
}

int main(void)
{
	static char memory[128];
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 64, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 64, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *from = ibv_create_qp(pd, &init), *to = ibv_create_qp(pd, &init);
	struct ibv_sge sge = { (uintptr_t)memory, 64, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)memory + 64, mr->rkey },
	};
	struct ibv_wc wc;
	pthread_t thread;
	double least = 1e9;

	/* The C library's locks are cheaper in a process with one thread, which would favour the run without nicd. */
	MUST(pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0);
	connect_qp(from, to->qp_num);
	connect_qp(to, from->qp_num);
	for (int round = 0; round < ROUNDS; round++) {
		double began = nanoseconds();
		for (int i = 0; i < POSTS; i++)
			MUST(ibv_post_send(from, &wr, &bad) == 0 && ibv_poll_cq(cq, 1, &wc) == 1 && wc.status == 0);
		double each = (nanoseconds() - began) / POSTS;
		least = each < least ? each : least;
	}
	printf("%.1f\n", least);
	return 0;
}
