#include "real.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

struct real real;

static void load(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

#define LOAD_REAL(name, version) real.name = dlvsym(library, "ibv_" #name, "IBVERBS_" version);
	REAL_FUNCTIONS(LOAD_REAL)
}

void real_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
}

struct ibv_context *real_open(const char *name)
{
	struct ibv_device **list = real.get_device_list(NULL);
	struct ibv_context *context = NULL;

	if (!list)
		return NULL;
	for (int i = 0; list[i] && !context; i++)
		if (strcmp(list[i]->name, name) == 0)
			context = real.open_device(list[i]);
	real.free_device_list(list);
	return context;
}

void *real_pages(size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE), whole = roundup(size, page);
	void *memory = aligned_alloc(page, whole);

	return memory ? memset(memory, 0, whole) : NULL;
}

int real_set_error(struct ibv_qp *qp)
{
	return real.modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

int real_set_init(struct ibv_qp *qp, uint8_t port, unsigned access)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = port, .qp_access_flags = access };

	return real.modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

int real_connect(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	const int to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int to_send = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			    IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_RTR;
	int error = real.modify_qp(qp, &attr, to_receive);
	if (error)
		return error;
	attr.qp_state = IBV_QPS_RTS;
	return real.modify_qp(qp, &attr, to_send);
}

struct ibv_qp_attr real_loopback(const void *gid, uint8_t port, uint8_t gid_index, uint32_t qp_num)
{
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_256, .dest_qp_num = qp_num, .max_dest_rd_atomic = 1, .max_rd_atomic = 1,
		.min_rnr_timer = 1, .timeout = 14, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = port, .grh = { .sgid_index = gid_index, .hop_limit = 64 } },
	};

	memcpy(&attr.ah_attr.grh.dgid, gid, sizeof(union ibv_gid));
	return attr;
}

uint64_t real_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000ull + now.tv_nsec / 1000000;
}

int real_await(struct ibv_cq *cq)
{
	uint64_t deadline = real_milliseconds() + 1000;
	struct ibv_wc wc;

	for (bool late = false;; sched_yield()) {
		int count = ibv_poll_cq(cq, 1, &wc);
		if (count > 0)
			return wc.status;
		if (count < 0 || late)
			return -1;
		late = real_milliseconds() >= deadline;
	}
}
