/*
 * Several threads exchange checked messages, each on its own queue pair, through one context. Each also registers
 * memory and remakes a second queue pair all the while, so that the thread sanitizer sees every kind of call beside
 * the library's worker. Each queue pair comes from a thread that has ended, and the main thread forks throughout.
 * The first thread uses an SRQ. The ends meet by files in MODEL_DIR. They stop once the file "stop" is there.
 *
 *	threads END PEER-ADDRESS
 */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

enum { THREADS = 3, WORDS = 1000, LAST = 1 };

static struct ibv_pd *pd;
static int end;
static in_addr_t peer;

static uint32_t meet(long thread, uint32_t mine)
{
	char name[32], number[16] = "";

	snprintf(name, sizeof(name), "meet-%d-%ld", end, thread);
	snprintf(number, sizeof(number), "%08u", mine);
	MUST(symlink(number, name) == 0);
	snprintf(name, sizeof(name), "meet-%d-%ld", !end, thread);
	while (readlink(name, number, 8) < 0)
		usleep(1000);
	return atoi(number);
}

/* A CQ's context is the SRQ for its queue pair, or NULL. */
static void *create_qp(void *argument)
{
	struct ibv_cq *cq = argument;
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .srq = cq->cq_context, .cap = { 2, 2, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };

	MUST(qp && ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
	return qp;
}

static void connect_qp(struct ibv_qp *qp, uint32_t number)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = number, .timeout = 14, .retry_cnt = 7,
		.rnr_retry = 7, .ah_attr = { .is_global = 1, .port_num = 1, .grh.dgid.raw = { [10] = 0xff, 0xff } },
	};

	memcpy(attr.ah_attr.grh.dgid.raw + 12, &peer, 4);
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) ==
	     0);
	attr.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY) == 0);
}

static void await(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	void *user;
	int taken;

	MUST(ibv_req_notify_cq(cq, 0) == 0);
	while ((taken = ibv_poll_cq(cq, 1, &wc)) == 0) {
		MUST(ibv_get_cq_event(cq->channel, &cq, &user) == 0);
		ibv_ack_cq_events(cq, 1);
		MUST(ibv_req_notify_cq(cq, 0) == 0);
	}
	MUST(taken == 1 && wc.status == IBV_WC_SUCCESS);
}

/* exchange sends one message each way, and reports whether either was the last. */
static int exchange(struct ibv_qp *qp, uint32_t round)
{
	uint32_t words[2][WORDS];
	struct ibv_mr *mr = ibv_reg_mr(pd, words, sizeof(words), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge out = { (uintptr_t)words[0], WORDS * 4, mr->lkey },
		       in = { (uintptr_t)words[1], WORDS * 4, mr->lkey };
	struct ibv_send_wr *bad_send,
		send = { .sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = 1, .sg_list = &in, .num_sge = 1 };

	for (uint32_t i = 0; i < WORDS; i++)
		words[0][i] = round * WORDS + i;
	words[0][0] = access("stop", F_OK) == 0;
	if (qp->srq)
		MUST(ibv_post_srq_recv(qp->srq, &receive, &bad_receive) == 0);
	else
		MUST(ibv_post_recv(qp, &receive, &bad_receive) == 0);
	MUST(ibv_post_send(qp, &send, &bad_send) == 0);
	await(qp->send_cq);
	await(qp->send_cq);
	MUST(memcmp(words[0] + 1, words[1] + 1, (WORDS - 1) * 4) == 0 && ibv_dereg_mr(mr) == 0);
	return words[0][0] == LAST || words[1][0] == LAST;
}

static void *run(void *thread)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(pd->context);
	struct ibv_srq *srq = thread ? NULL : ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 2, 1, 0 } });
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, srq, channel, 0);
	pthread_t creator;
	void *created;

	MUST(pthread_create(&creator, NULL, create_qp, cq) == 0 && pthread_join(creator, &created) == 0);
	struct ibv_qp *qp = created;
	connect_qp(qp, meet((long)thread, qp->qp_num));
	for (uint32_t round = 0; !exchange(qp, round); round++) {
		struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
		struct ibv_qp_attr attr;
		MUST(ibv_destroy_qp(ibv_create_qp(pd, &init)) == 0);
		MUST(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) == 0 && attr.qp_state == IBV_QPS_RTS);
		usleep(1000);
	}
	meet((long)thread + THREADS, 0);
	MUST(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_destroy_comp_channel(channel) == 0);
	MUST(!srq || ibv_destroy_srq(srq) == 0);
	return NULL;
}

/* A child that kept the library's sockets would keep its parent attached. The one socket left is the model's. */
static void fork_once(void)
{
	int status, sockets = 0;
	struct stat file;
	pid_t child = fork();

	if (child == 0) {
		for (int fd = 3; fd < 256; fd++)
			sockets += fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode);
		_exit(sockets != 1);
	}
	MUST(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	pthread_t threads[THREADS];

	MUST(argc == 3 && chdir(getenv("MODEL_DIR")) == 0);
	end = atoi(argv[1]);
	peer = inet_addr(argv[2]);
	pd = ibv_alloc_pd(context);
	for (long i = 0; i < THREADS; i++)
		MUST(pthread_create(&threads[i], NULL, run, (void *)i) == 0);
	for (; access("stop", F_OK) != 0; sleep(1))
		fork_once();
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	MUST(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0);
	ibv_free_device_list(devices);
	puts("done");
	return 0;
}
