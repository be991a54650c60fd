/* The cases of a queue pair that has its own receive queue. */
#include <sys/mman.h>
#include <unistd.h>

#include "cases.h"

static void traffic_follows_the_link(void)
{
	for (int round = 0; round < 20; round++) {
		int rail = round % 2;
		drain_to(rail);
		uint64_t used = model_controls(RAILS + rail)->bytes, other = model_controls(RAILS + !rail)->bytes;
		CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
		CHECK(model_controls(RAILS + rail)->bytes == used + SIZE &&
		      model_controls(RAILS + !rail)->bytes == other);
		CHECK(state_of(a->qp) == IBV_QPS_RTS && sim.reports[0].reason == PROTECTED);
	}
}

static void only_a_backup_costs_messages(void)
{
	for (int rail = 0; rail < RAILS; rail++) {
		drain_to(rail);
		CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
		sim_run(SECOND);
		unsigned wakes = sim.wakes, frames = sim.frames_sent;
		for (int round = 0; round < 25; round++) {
			CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
			sim_run(SECOND);
		}
		const unsigned keepalives = 2 * HOSTS * RAILS;
		CHECK(sim.wakes == wakes && sim.frames_sent == frames + rail * keepalives);
	}
}

static void failback_never_gives_up(void)
{
	sim_cut(0, true);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	sim_run(120 * SECOND);
	CHECK(sim.moves == 1 && sim.reports[0].reason != PROTECTED);
	sim_cut(0, false);
	sim_run(10 * SECOND);
	CHECK(sim.moves == 2 && sim.reports[0].reason == PROTECTED);
}

static void an_atomic_keeps_it_at_home(void)
{
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS);
	drain_to(1);
	CHECK(sim.moves == 0 && sim.reports[0].reason == REASON_OPERATION && sim.reports[1].reason == REASON_PEER);
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS && b->memory[0] == 2);
	sim_cut(0, true);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_RETRY_EXC_ERR);
}

static void an_atomic_brings_it_home(void)
{
	drain_to(1);
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS && b->memory[0] == 1);
	sim_run(SECOND);
	CHECK(sim.moves == 2 && sim.reports[0].reason == REASON_OPERATION && sim.reports[1].reason == REASON_PEER);
}

static void an_atomic_fails_while_home_is_dead(void)
{
	drain_to(1);
	sim_cut(0, true);
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_RETRY_EXC_ERR && b->memory[0] == 0);
	CHECK(state_of(a->qp) == IBV_QPS_ERR);
}

static void an_atomic_runs_after_a_failback(void)
{
	drain_to(1);
	drain_to(0);
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS && b->memory[0] == 1);
	drain_to(1);
	CHECK(sim.moves == 2 && sim.reports[0].reason == REASON_OPERATION);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
}

static void unseen_memory_keeps_it_at_home(void)
{
	for (int i = 0; i < 4; i++, start_again()) {
		int owner = i / 2;
		write_unseen(&ends[i % 2], &ends[owner]);
		CHECK(sim.reports[owner].reason == REASON_MEMORY && sim.reports[!owner].reason == REASON_PEER);
		drain_to(1);
		write_unseen(&ends[i % 2], &ends[owner]);
		CHECK(sim.moves == 0);
	}
}

static void unseen_memory_brings_it_home(void)
{
	for (int i = 0; i < 4; i++, start_again()) {
		drain_to(1);
		write_unseen(&ends[i % 2], &ends[i / 2]);
		sim_run(SECOND);
		CHECK(sim.moves == 2 && sim.reports[0].reason != PROTECTED && sim.reports[1].reason != PROTECTED);
	}
}

static void an_access_error_is_the_programs(void)
{
	post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory + 1, b->mr->rkey, 0);
	CHECK(await(a) == IBV_WC_REM_ACCESS_ERR);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_WR_FLUSH_ERR);
}

static void an_access_error_on_a_backup_is_too(void)
{
	drain_to(1);
	an_access_error_is_the_programs();
}

static void a_deregistered_key_is_refused_on_a_backup(void)
{
	drain_to(1);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	uint32_t key = b->mr->rkey;
	CHECK(ibv_dereg_mr(b->mr) == 0);
	memset(b->memory, 0, SIZE);
	post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory, key, IBV_SEND_SIGNALED);
	CHECK(await(a) == IBV_WC_REM_ACCESS_ERR && b->memory[0] == 0);
	b->mr = ibv_reg_mr(b->host.pd, b->memory, SIZE, ALL_ACCESS);
}

static void a_cached_key_is_not_reused(void)
{
	drain_to(1);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	uint32_t key = b->mr->rkey;
	CHECK(ibv_dereg_mr(b->mr) == 0);
	b->mr = ibv_reg_mr(b->host.pd, b->memory, SIZE, ALL_ACCESS);
	CHECK(b->mr->rkey != key && run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
}

static void the_program_can_flush_and_reuse_it(void)
{
	drain_to(1);
	CHECK(ibv_post_recv(b->qp, &(struct ibv_recv_wr){ .wr_id = 42 }, &(struct ibv_recv_wr *){ NULL }) == 0);
	set_state(b->qp, IBV_QPS_ERR);
	CHECK(await(b) == IBV_WC_WR_FLUSH_ERR);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_RETRY_EXC_ERR && b->memory[0] == 0);
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		set_state(end->qp, IBV_QPS_RESET);
		set_state(end->qp, IBV_QPS_INIT);
	}
	connect_ends();
	sim_cut(0, true);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS && b->memory[0] == 1);
}

static void a_fence_does_not_overrun_the_cq(void)
{
	sim_cut(0, true);
	for (int i = 0; i < DEPTH; i++)
		post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory, b->mr->rkey,
		     i == DEPTH - 1 ? IBV_SEND_SIGNALED : 0);
	drain_to(1);
	CHECK(await(a) == IBV_WC_SUCCESS);
}

/* A program may post until the queue refuses, even while the queue pair waits for a move. */
static void a_full_queue_stays_full_during_a_fault(void)
{
	struct ibv_send_wr *bad, wr = { .wr_id = 42, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_wc wc;
	int posted = 0;

	sim.is_firewalled = true;
	sim_attach(false);
	sim_cut(0, true);
	for (int round = 0; round < 500; round++) {
		posted += ibv_post_send(a->qp, &wr, &bad) == 0;
		sim_run(MILLISECOND);
		CHECK(ibv_poll_cq(a->host.cq[0], 1, &wc) == 0);
	}
	CHECK(posted == DEPTH);
	sim_attach(true);
	while (posted-- > 0)
		CHECK(await(a) == IBV_WC_SUCCESS);
}

/* A program may take one completion for each event, and never poll its CQ to the end. */
static void events_go_on_without_an_empty_poll(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *user;

	drain_to(1);
	for (int round = 0; round < 100; round++) {
		CHECK(ibv_req_notify_cq(a->host.cq[0], 0) == 0);
		post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory, b->mr->rkey, IBV_SEND_SIGNALED);
		for (uint64_t deadline = sim.now + SECOND; ibv_get_cq_event(a->host.channel, &cq, &user); sim_step())
			CHECK(sim.now < deadline);
		CHECK(ibv_poll_cq(cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	}
	CHECK(ibv_poll_cq(cq, 1, &wc) == 0);
}

/* The program closes the dma-buf's descriptor at once, and flushes by its home device, as NCCL does. */
static void a_gpu_flush_covers_the_backup(void)
{
	int fd = memfd_create("gpu", 0);
	CHECK(ftruncate(fd, SIZE) == 0);
	char *gpu = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(b->host.pd, 0, SIZE, (uintptr_t)gpu, fd, ALL_ACCESS);
	struct ibv_qp *flusher = host_create_qp(&b->host, false);
	close(fd);
	CHECK(host_connect(flusher, 1, flusher->qp_num, 0, TIMEOUT) == 0);

	for (int round = 1; round <= 3; round++) {
		drain_to(round < 3);
		memset(a->memory, round, SIZE);
		post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)gpu, mr->rkey, IBV_SEND_SIGNALED);
		CHECK(await(a) == IBV_WC_SUCCESS && gpu[SIZE - 1] == round - 1);
		if (round == 2)
			drain_to(0); /* the data came by a device that no longer receives */
		post(flusher, b->mr, IBV_WR_RDMA_READ, (uintptr_t)gpu, mr->rkey, IBV_SEND_SIGNALED);
		CHECK(await(b) == IBV_WC_SUCCESS && gpu[SIZE - 1] == round);
	}
	CHECK(ibv_destroy_qp(flusher) == 0 && ibv_dereg_mr(mr) == 0);
	munmap(gpu, SIZE);
}

static void a_stranger_cannot_send_a_direct_message(void)
{
	struct qp *qp = object_of(b->qp->context, b->qp);
	struct frame frame = { WIRE_VERSION, FRAME_MESSAGE, qp->c.id, .message = qp->c.heard };

	frame.message.version = WIRE_VERSION;
	frame.message.sequence += 100;
	frame.message.state.refuses = 1;
	for (int is_peer = 0; is_peer < 2; is_peer++) {
		frame.message.peer_nonce = qp->c.sent.nonce + !is_peer;
		step_direct_frame(&frame);
		sim_run(10 * MILLISECOND);
		CHECK(sim.reports[1].reason == (is_peer ? REASON_PEER : PROTECTED));
	}
}

static void a_proposal_is_withdrawn_at_its_deadline(void)
{
	sim.is_mute[0] = true;
	drain_to(1);
	drain_to(0);
	sim_run(11 * SECOND);
	CHECK(sim.reports[0].reason == REASON_UNPAIRED && run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	sim.is_mute[0] = false;
	sim_run(2 * SECOND);
	CHECK(sim.moves == 0 && sim.reports[0].reason == PROTECTED && IS_SET(sim.reports[0].path));
}

static void a_withdrawn_proposal_stands_if_the_follower_took_it(void)
{
	sim.is_mute[1] = true;
	drain_to(1);
	sim_run(11 * SECOND);
	sim.is_mute[1] = false;
	sim_run(2 * SECOND);
	CHECK(sim.moves == 1 && sim.reports[0].reason == PROTECTED && run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
}

/* The frames are a peer's real messages with a few fields changed. They may end the connection, and nothing worse. */
static void damaged_frames_do_no_harm(void)
{
	for (int round = 0; round < 150; round++) {
		struct qp *qp = object_of(a->qp->context, a->qp);
		post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory, b->mr->rkey, IBV_SEND_SIGNALED);
		sim_steer(0, 1);
		for (int i = 0; i < 40; i++) {
			struct qp *to = sim_random(2) ? qp : object_of(b->qp->context, b->qp);
			struct frame frame = { WIRE_VERSION, sim_random(8) ? FRAME_MESSAGE : sim_random(8), to->c.id,
					       .bytes = { 0 } };
			frame.message = to->c.heard;
			frame.message.version = WIRE_VERSION;
			frame.message.peer_nonce = to->c.sent.nonce;
			frame.message.sequence++;
			for (int j = sim_random(4); j > 0; j--)
				frame.bytes[sim_random(sizeof(struct message) / 4) * 4] =
					sim_random(sim_random(2) ? 4 : 256);
			step_frame(&frame);
			sim_run(sim_random(3) * MILLISECOND);
		}
		set_state(a->qp, IBV_QPS_ERR);
		await(a);
		CHECK(b->memory[0] <= 1 && a->memory[0] == 1);
		tear_down();
		memset(library.ports, 0, sizeof(library.ports));
		sim_start(round);
		set_up();
	}
}

const struct test_case single_cases[] = {
	CASE(traffic_follows_the_link),
	CASE(only_a_backup_costs_messages),
	CASE(failback_never_gives_up),
	CASE(an_atomic_keeps_it_at_home),
	CASE(an_atomic_brings_it_home),
	CASE(an_atomic_fails_while_home_is_dead),
	CASE(an_atomic_runs_after_a_failback),
	CASE(unseen_memory_keeps_it_at_home),
	CASE(unseen_memory_brings_it_home),
	CASE(an_access_error_is_the_programs),
	CASE(an_access_error_on_a_backup_is_too),
	CASE(a_deregistered_key_is_refused_on_a_backup),
	CASE(a_cached_key_is_not_reused),
	CASE(the_program_can_flush_and_reuse_it),
	CASE(a_fence_does_not_overrun_the_cq),
	CASE(a_full_queue_stays_full_during_a_fault),
	CASE(events_go_on_without_an_empty_poll),
	CASE(a_gpu_flush_covers_the_backup),
	CASE(a_stranger_cannot_send_a_direct_message),
	CASE(a_proposal_is_withdrawn_at_its_deadline),
	CASE(a_withdrawn_proposal_stands_if_the_follower_took_it),
	CASE(damaged_frames_do_no_harm),
	{ 0 },
};
