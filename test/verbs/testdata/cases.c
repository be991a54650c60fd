/*
 * Runs single cases on the simulation.
 *
 *	cases [NAME]
 */
#include "cases.h"

struct end ends[HOSTS], *const a = &ends[0], *const b = &ends[1];

void connect_ends(void)
{
	for (int h = 0; h < HOSTS; h++)
		CHECK(host_connect(ends[h].qp, !h, ends[!h].qp->qp_num, 7, TIMEOUT) == 0);
	sim_run(30 * MILLISECOND);
}

void set_up(void)
{
	for (int h = 0; h < HOSTS; h++) {
		struct end *end = &ends[h];
		host_open(&end->host, h, 4, false, true);
		memset(end->memory, h ? 0 : 1, SIZE);
		end->mr = ibv_reg_mr(end->host.pd, end->memory, SIZE, ALL_ACCESS);
		end->qp = host_create_qp(&end->host, false);
	}
	connect_ends();
}

void tear_down(void)
{
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		CHECK(ibv_destroy_qp(end->qp) == 0 && ibv_dereg_mr(end->mr) == 0);
		host_close(&end->host);
	}
	sim_finish();
}

void drain_to(int rail)
{
	sim_steer(0, rail);
	sim_steer(1, rail);
	sim_run(100 * MILLISECOND);
}

void post(struct ibv_qp *qp, struct ibv_mr *from, enum ibv_wr_opcode opcode, uint64_t to, uint32_t key, unsigned flags)
{
	struct ibv_sge sge = { (uintptr_t)from->addr, is_atomic(opcode) ? 8 : SIZE, from->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = 42,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { to, key },
	};

	if (is_atomic(opcode)) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = key;
	}
	CHECK(ibv_post_send(qp, &wr, &bad) == 0);
}

enum ibv_wc_status await(struct end *end)
{
	struct ibv_wc wc;
	int taken;

	for (uint64_t deadline = sim.now + 60 * SECOND; !(taken = ibv_poll_cq(end->host.cq[0], 1, &wc)); sim_step())
		CHECK(sim.now < deadline);
	CHECK(taken == 1 && wc.wr_id == 42);
	return wc.status;
}

enum ibv_wc_status run(enum ibv_wr_opcode opcode)
{
	post(a->qp, a->mr, opcode, (uintptr_t)b->memory, b->mr->rkey, IBV_SEND_SIGNALED);
	return await(a);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) == 0);
	return attr.qp_state;
}

void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = 1, .qp_access_flags = ALL_ACCESS };

	CHECK(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT | IBV_QP_ACCESS_FLAGS : 0)) == 0);
}

/* write_unseen writes from one end to the other, with memory at the owner's end that the library has not seen. */
void write_unseen(struct end *from, struct end *owner)
{
	struct end *to = from == a ? b : a;
	struct ibv_mr *mr =
		real.reg_mr_iova2(owner->host.pd, owner->memory, SIZE, (uintptr_t)owner->memory, ALL_ACCESS);

	memset(from->memory, 1 + to->memory[0], SIZE);
	post(from->qp, from == owner ? mr : from->mr, IBV_WR_RDMA_WRITE, (uintptr_t)to->memory,
	     (to == owner ? mr : to->mr)->rkey, IBV_SEND_SIGNALED);
	CHECK(await(from) == IBV_WC_SUCCESS && memcmp(a->memory, b->memory, SIZE) == 0);
	sim_run(100 * MILLISECOND);
	CHECK(real.dereg_mr(mr) == 0);
}

void start_again(void)
{
	tear_down();
	sim_start(sim.seed + 1);
	set_up();
}

int main(int argc, char **argv)
{
	const struct test_case *tables[] = { single_cases, shared_cases };
	int seed = 0, runs = 0;

	for (size_t i = 0; i < sizeof(tables) / sizeof(*tables); i++) {
		for (const struct test_case *test = tables[i]; test->name; test++, seed++) {
			if (argc > 1 && strcmp(argv[1], test->name) != 0)
				continue;
			sim_start(seed);
			snprintf(sim.label, sizeof(sim.label), "%s", test->name);
			set_up();
			test->run();
			tear_down();
			runs++;
		}
	}
	printf("%d cases\n", runs);
	return runs == 0;
}
