/*
 * Single cases on the simulation, each with one queue pair.
 *
 *	cases [NAME]
 */
#include <sys/mman.h>
#include <unistd.h>

#include "sim.h"

enum { SIZE = 4096, TIMEOUT = 12 };

static struct end {
	struct host host;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	_Alignas(8) char memory[SIZE];
} ends[HOSTS], *const a = &ends[0], *const b = &ends[1];

static void connect_ends(void)
{
	for (int h = 0; h < HOSTS; h++)
		CHECK(host_connect(ends[h].qp, !h, ends[!h].qp->qp_num, 7, TIMEOUT) == 0);
	sim_run(30 * MILLISECOND);
}

static void set_up(void)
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

static void tear_down(void)
{
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		CHECK(ibv_destroy_qp(end->qp) == 0 && ibv_dereg_mr(end->mr) == 0);
		host_close(&end->host);
	}
	sim_finish();
}

static void drain_to(int rail)
{
	sim_steer(0, rail);
	sim_steer(1, rail);
	sim_run(100 * MILLISECOND);
}

static void post(struct ibv_qp *qp, struct ibv_mr *from, enum ibv_wr_opcode opcode, uint64_t to, uint32_t key,
		 unsigned flags)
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

static enum ibv_wc_status await(struct end *end)
{
	struct ibv_wc wc;
	int taken;

	for (uint64_t deadline = sim.now + 60 * SECOND; !(taken = ibv_poll_cq(end->host.cq[0], 1, &wc)); sim_step())
		CHECK(sim.now < deadline);
	CHECK(taken == 1 && wc.wr_id == 42);
	return wc.status;
}

static enum ibv_wc_status run(enum ibv_wr_opcode opcode)
{
	post(a->qp, a->mr, opcode, (uintptr_t)b->memory, b->mr->rkey, IBV_SEND_SIGNALED);
	return await(a);
}

static enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) == 0);
	return attr.qp_state;
}

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = 1, .qp_access_flags = ALL_ACCESS };

	CHECK(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT | IBV_QP_ACCESS_FLAGS : 0)) == 0);
}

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

/* write_unseen writes from one end to the other, with memory at the owner's end that the library has not seen. */
static void write_unseen(struct end *from, struct end *owner)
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

static void start_again(void)
{
	tear_down();
	sim_start(sim.seed + 1);
	set_up();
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

/* share replaces the queue pairs with two that use shared receive queues. */
static void share(void)
{
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		CHECK(ibv_destroy_qp(end->qp) == 0);
		host_share(&end->host);
		end->qp = host_create_qp(&end->host, false);
	}
	connect_ends();
}

static void post_shared(struct end *end, uint64_t wr_id, struct ibv_mr *mr, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 };

	CHECK(ibv_post_srq_recv(end->host.srq, &wr, &bad) == 0);
}

/* share_with_receives gives each SRQ some receives with the wr_id 7. */
static void share_with_receives(int count)
{
	share();
	for (int i = 0; i < HOSTS * count; i++)
		post_shared(&ends[i % HOSTS], 7, ends[i % HOSTS].mr, SIZE);
	sim_run(30 * MILLISECOND);
	CHECK(sim.reports[0].reason == PROTECTED && sim.reports[1].reason == PROTECTED);
}

static uint32_t await_receive(struct end *end)
{
	struct ibv_wc wc;

	sim_run(50 * MILLISECOND);
	CHECK(ibv_poll_cq(end->host.cq[0], 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS && wc.qp_num == end->qp->qp_num);
	return wc.byte_len;
}

/* count_events takes all of an end's asynchronous events, which must have one type and name one object. */
static int count_events(struct end *end, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;
	int count = 0;

	for (int round = 0; round < 3; round++) {
		sim_run(10 * MILLISECOND);
		for (; ibv_get_async_event(end->host.context, &event) == 0; count++) {
			CHECK(event.event_type == type && event.element.qp == object);
			ibv_ack_async_event(&event);
		}
	}
	return count;
}

static void an_srq_raises_its_limit_event_on_a_backup(void)
{
	share_with_receives(3);
	CHECK(ibv_modify_srq(b->host.srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT) == 0);
	drain_to(1);
	for (int round = 0; round < 3; round++) {
		CHECK(run(IBV_WR_SEND) == IBV_WC_SUCCESS && await_receive(b) == SIZE);
		CHECK(count_events(b, IBV_EVENT_SRQ_LIMIT_REACHED, b->host.srq) == (round == 1));
	}
	CHECK(sim.moves == 1);
}

static void the_last_wqe_event_waits_for_the_end(void)
{
	share_with_receives(1);
	drain_to(1);
	CHECK(count_events(b, IBV_EVENT_QP_LAST_WQE_REACHED, b->qp) == 0);
	set_state(b->qp, IBV_QPS_ERR);
	CHECK(count_events(b, IBV_EVENT_QP_LAST_WQE_REACHED, b->qp) == 1);
}

static void the_last_wqe_event_comes_if_nothing_can_move(void)
{
	share_with_receives(1);
	sim_cut(0, true);
	sim.is_mute[0] = true;
	post(a->qp, a->mr, IBV_WR_SEND, 0, 0, IBV_SEND_SIGNALED);
	sim_run(SECOND);
	CHECK(count_events(a, IBV_EVENT_QP_LAST_WQE_REACHED, a->qp) == 0);
	CHECK(await(a) == IBV_WC_RETRY_EXC_ERR);
	CHECK(count_events(a, IBV_EVENT_QP_LAST_WQE_REACHED, a->qp) == 1);
}

static void a_lanes_event_names_the_programs_queue_pair(void)
{
	drain_to(1);
	drain_to(0);
	an_access_error_is_the_programs();
	CHECK(count_events(b, IBV_EVENT_QP_ACCESS_ERR, b->qp) == 1);
}

/* The peer takes a message as delivered once it is in an inbox, so it must outlast moves while the SRQ is empty. */
static void messages_wait_for_an_empty_srq_across_moves(void)
{
	share_with_receives(1);
	for (int round = 1; round <= 4; round++) {
		drain_to(round % 2);
		memset(a->memory, round, SIZE);
		CHECK(run(IBV_WR_SEND) == IBV_WC_SUCCESS);
	}
	for (int round = 1; round <= 4; round++) {
		CHECK(await_receive(b) == SIZE && b->memory[SIZE - 1] == round);
		post_shared(b, 7, b->mr, SIZE);
	}
	CHECK(sim.moves == 4);
}

static void a_full_inbox_makes_the_sender_wait(void)
{
	enum { MESSAGES = 1 + INBOX_SLOTS + 4 };
	struct ibv_wc wc;

	share_with_receives(1);
	drain_to(1);
	for (int round = 0; round < MESSAGES; round++) {
		a->memory[0] = round;
		struct ibv_sge sge = { (uintptr_t)a->memory, 1, 0 };
		struct ibv_send_wr *bad, wr = {
			.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		};
		CHECK(ibv_post_send(a->qp, &wr, &bad) == 0);
		sim_run(10 * MILLISECOND);
		CHECK(ibv_poll_cq(a->host.cq[0], 1, &wc) == (round <= INBOX_SLOTS));
	}
	for (int round = 0; round < MESSAGES; round++) {
		CHECK(await_receive(b) == 1 && b->memory[0] == round);
		post_shared(b, 7, b->mr, SIZE);
	}
}

/* use_first_receive empties an SRQ that has one receive, by a send from the other end. */
static void use_first_receive(struct end *receiver)
{
	struct end *sender = receiver == a ? b : a;

	post(sender->qp, sender->mr, IBV_WR_SEND, 0, 0, IBV_SEND_SIGNALED);
	CHECK(await(sender) == IBV_WC_SUCCESS && await_receive(receiver) == SIZE);
}

/* send_long_to sends a message that is too long for a first inbox. The receiver's SRQ must be empty. */
static void send_long_to(struct end *receiver)
{
	enum { LONG = 300000 };
	static char from[LONG], to[LONG];
	struct end *sender = receiver == a ? b : a;
	struct ibv_mr *out = ibv_reg_mr(sender->host.pd, from, LONG, ALL_ACCESS);
	struct ibv_mr *in = ibv_reg_mr(receiver->host.pd, to, LONG, ALL_ACCESS);
	struct ibv_sge sge = { (uintptr_t)from, LONG, out->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = 42, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
	};

	memset(from, 1 + to[0], LONG);
	post_shared(receiver, 8, in, LONG);
	CHECK(ibv_post_send(sender->qp, &wr, &bad) == 0 && await(sender) == IBV_WC_SUCCESS);
	CHECK(await_receive(receiver) == LONG && memcmp(from, to, LONG) == 0);
	CHECK(ibv_dereg_mr(out) == 0 && ibv_dereg_mr(in) == 0);
}

static void an_inbox_grows_for_a_longer_send(void)
{
	share_with_receives(1);
	drain_to(1);
	for (int to = 0; to < HOSTS; to++) {
		uint64_t at_home = model_controls(to * RAILS)->bytes;
		use_first_receive(&ends[to]);
		send_long_to(&ends[to]);
		CHECK(model_controls(to * RAILS)->bytes < at_home + SIZE);
	}
}

/* A send that waits for a larger inbox uses no retries, so the lane cannot show that its path has died. */
static void an_inbox_grows_on_another_path_if_its_own_is_dead(void)
{
	for (int i = 0; i < 4; i++, start_again()) {
		bool daemons_know = i / 2;
		share_with_receives(1);
		drain_to(1);
		use_first_receive(&ends[i % 2]);
		sim_cut(1, true);
		for (int h = 0; daemons_know && h < HOSTS; h++)
			sim_steer(h, 0);
		send_long_to(&ends[i % 2]);
	}
}

static void a_longer_send_does_not_wait_for_the_next_failback(void)
{
	share_with_receives(1);
	sim_cut(0, true);
	use_first_receive(b);
	sim_run(11 * SECOND);
	uint64_t start = sim.now;
	send_long_to(b);
	CHECK(sim.now < start + SECOND);
}

static void an_inbox_grows_for_a_queue_pair_that_stays_at_home(void)
{
	for (int i = 0; i < 8; i++, start_again()) {
		struct end *receiver = &ends[i % 2], *cause = &ends[i / 2 % 2], *other = &ends[!(i / 2 % 2)];
		share_with_receives(1);
		drain_to(1);
		if (i / 4)
			post(cause->qp, cause->mr, IBV_WR_ATOMIC_FETCH_AND_ADD, (uintptr_t)other->memory,
			     other->mr->rkey, 0);
		else
			write_unseen(cause, cause);
		sim_run(SECOND);
		CHECK(sim.moves == 2 && model_regions(1) == 0 && model_regions(RAILS + 1) == 0);
		use_first_receive(receiver);
		uint64_t on_backup = model_controls(1)->bytes + model_controls(RAILS + 1)->bytes;
		send_long_to(receiver);
		sim_run(SECOND);
		CHECK(sim.moves == 3 && sim.reports[0].reason != PROTECTED && sim.reports[1].reason != PROTECTED);
		CHECK(model_controls(1)->bytes + model_controls(RAILS + 1)->bytes == on_backup);
	}
}

/* claim_longer_send outgrows the other end's inbox, as a long send does, but takes no receive. */
static void claim_longer_send(struct end *sender)
{
	struct qp *qp = object_of(sender->qp->context, sender->qp);

	qp->c.longest_send = 1 << 16;
	qp_wake(qp);
}

/* The program keeps its send queue full of atomics, so one is unfinished whenever the library looks. */
static void atomics_run_once_while_an_inbox_grows(void)
{
	for (int i = 0; i < 8; i++, start_again()) {
		struct end *adder = &ends[i % 2], *sender = &ends[!(i % 2)];
		uint64_t *counter = (uint64_t *)sender->memory, added = 0, completed = 0;
		struct ibv_wc wc;

		share_with_receives(1);
		drain_to(1);
		drain_to(0);
		*counter = 0;
		for (uint64_t start = sim.now; sim.moves < 3 || completed < added; sim_step()) {
			CHECK(sim.now < start + 10 * SECOND);
			for (; sim.moves < 3 && added - completed < DEPTH; added++)
				post(adder->qp, adder->mr, IBV_WR_ATOMIC_FETCH_AND_ADD, (uintptr_t)counter,
				     sender->mr->rkey, IBV_SEND_SIGNALED);
			if (ibv_poll_cq(adder->host.cq[0], 1, &wc) == 0)
				continue;
			CHECK(wc.status == IBV_WC_SUCCESS);
			completed++;
			if (completed == 20)
				claim_longer_send(sender);
		}
		CHECK(*counter == added);
	}
}

static void inboxes_have_a_limit(void)
{
	share_with_receives(1);
	library.inbox_bytes += 1 << 30;
	drain_to(1);
	CHECK(sim.moves == 1 && sim.reports[0].reason == REASON_RESOURCES && run(IBV_WR_SEND) == IBV_WC_SUCCESS);
	library.inbox_bytes -= 1 << 30;
}

static void the_limit_does_not_fail_a_waiting_request(void)
{
	share_with_receives(1);
	library.inbox_bytes += 1 << 30;
	drain_to(1);
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		use_first_receive(end);
		send_long_to(end);
	}
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS);
	library.inbox_bytes -= 1 << 30;
}

/* A reset leaves the earlier completions in the CQ, as on Soft-RoCE. */
static void a_receive_before_a_reset_is_not_counted_after_it(void)
{
	share_with_receives(2);
	CHECK(run(IBV_WR_SEND) == IBV_WC_SUCCESS);
	for (struct end *end = ends; end < ends + HOSTS; end++) {
		set_state(end->qp, IBV_QPS_RESET);
		set_state(end->qp, IBV_QPS_INIT);
	}
	connect_ends();
	CHECK(await_receive(b) == SIZE);
	drain_to(1);
	CHECK(run(IBV_WR_SEND) == IBV_WC_SUCCESS && await_receive(b) == SIZE && sim.moves == 1);
}

static void want_srq_at_home(void)
{
	drain_to(1);
	CHECK(sim.moves == 0 && sim.reports[0].reason == REASON_SHARED && run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
}

static void one_wr_id_for_two_buffers_keeps_it_at_home(void)
{
	share_with_receives(1);
	post_shared(a, 7, a->mr, SIZE / 2);
	want_srq_at_home();
}

static void one_wr_id_for_a_send_and_a_receive_does_too(void)
{
	share_with_receives(1);
	post_shared(a, 42, a->mr, SIZE);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	want_srq_at_home();
}

/* A program may post a buffer as a receive as soon as it has sent from it inline, with no completion. */
static void so_does_a_receive_with_the_wr_id_of_an_unsignaled_send(void)
{
	struct ibv_send_wr *bad, wr = { .wr_id = 8, .opcode = IBV_WR_RDMA_WRITE };

	share_with_receives(1);
	CHECK(ibv_post_send(a->qp, &wr, &bad) == 0);
	post_shared(a, 8, a->mr, SIZE);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
	sim_run(10 * MILLISECOND);
	CHECK(sim.reports[0].reason == REASON_SHARED);
}

static void an_srq_that_bypasses_the_library_is_not_protected(void)
{
	share();
	drain_to(1);
	CHECK(sim.moves == 0 && sim.reports[0].reason != PROTECTED && sim.reports[1].reason != PROTECTED);
}

static void memory_is_unpinned_when_nothing_can_move(void)
{
	CHECK(model_regions(1) > 0 && model_regions(RAILS + 1) > 0);
	CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_SUCCESS);
	sim_run(10 * MILLISECOND);
	CHECK(model_regions(1) == 0 && model_regions(RAILS + 1) == 0);
	share_with_receives(1);
	drain_to(1);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS && sim.moves == 1);
	set_state(a->qp, IBV_QPS_RESET);
	CHECK(model_regions(1) == 0);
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

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		CASE(traffic_follows_the_link), CASE(failback_never_gives_up), CASE(an_atomic_keeps_it_at_home),
		CASE(an_atomic_brings_it_home), CASE(an_atomic_fails_while_home_is_dead),
		CASE(an_atomic_runs_after_a_failback), CASE(unseen_memory_keeps_it_at_home),
		CASE(unseen_memory_brings_it_home),
		CASE(an_access_error_is_the_programs), CASE(an_access_error_on_a_backup_is_too),
		CASE(a_deregistered_key_is_refused_on_a_backup), CASE(a_cached_key_is_not_reused),
		CASE(the_program_can_flush_and_reuse_it), CASE(a_fence_does_not_overrun_the_cq),
		CASE(a_gpu_flush_covers_the_backup), CASE(events_go_on_without_an_empty_poll),
		CASE(a_full_queue_stays_full_during_a_fault), CASE(damaged_frames_do_no_harm),
		CASE(an_srq_raises_its_limit_event_on_a_backup), CASE(the_last_wqe_event_waits_for_the_end),
		CASE(the_last_wqe_event_comes_if_nothing_can_move), CASE(a_lanes_event_names_the_programs_queue_pair),
		CASE(messages_wait_for_an_empty_srq_across_moves), CASE(an_inbox_grows_for_a_longer_send),
		CASE(one_wr_id_for_two_buffers_keeps_it_at_home), CASE(one_wr_id_for_a_send_and_a_receive_does_too),
		CASE(an_srq_that_bypasses_the_library_is_not_protected), CASE(a_full_inbox_makes_the_sender_wait),
		CASE(a_stranger_cannot_send_a_direct_message), CASE(a_proposal_is_withdrawn_at_its_deadline),
		CASE(a_withdrawn_proposal_stands_if_the_follower_took_it),
		CASE(memory_is_unpinned_when_nothing_can_move), CASE(inboxes_have_a_limit),
		CASE(only_a_backup_costs_messages),
		CASE(an_inbox_grows_on_another_path_if_its_own_is_dead),
		CASE(an_inbox_grows_for_a_queue_pair_that_stays_at_home),
		CASE(atomics_run_once_while_an_inbox_grows),
		CASE(the_limit_does_not_fail_a_waiting_request),
		CASE(a_receive_before_a_reset_is_not_counted_after_it),
		CASE(a_longer_send_does_not_wait_for_the_next_failback),
		CASE(so_does_a_receive_with_the_wr_id_of_an_unsignaled_send),
	};
	int runs = 0;

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (argc > 1 && strcmp(argv[1], cases[i].name) != 0)
			continue;
		sim_start(i);
		snprintf(sim.label, sizeof(sim.label), "%s", cases[i].name);
		set_up();
		cases[i].run();
		tear_down();
		runs++;
	}
	printf("%d cases\n", runs);
	return runs == 0;
}
