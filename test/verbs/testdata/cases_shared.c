/* The cases of a queue pair that uses a shared receive queue. */
#include "cases.h"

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
	post(a->qp, a->mr, IBV_WR_RDMA_WRITE, (uintptr_t)b->memory + 1, b->mr->rkey, 0);
	CHECK(await(a) == IBV_WC_REM_ACCESS_ERR);
	CHECK(run(IBV_WR_RDMA_WRITE) == IBV_WC_WR_FLUSH_ERR);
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

const struct test_case shared_cases[] = {
	CASE(an_srq_raises_its_limit_event_on_a_backup),
	CASE(the_last_wqe_event_waits_for_the_end),
	CASE(the_last_wqe_event_comes_if_nothing_can_move),
	CASE(a_lanes_event_names_the_programs_queue_pair),
	CASE(messages_wait_for_an_empty_srq_across_moves),
	CASE(a_full_inbox_makes_the_sender_wait),
	CASE(an_inbox_grows_for_a_longer_send),
	CASE(an_inbox_grows_on_another_path_if_its_own_is_dead),
	CASE(a_longer_send_does_not_wait_for_the_next_failback),
	CASE(an_inbox_grows_for_a_queue_pair_that_stays_at_home),
	CASE(atomics_run_once_while_an_inbox_grows),
	CASE(inboxes_have_a_limit),
	CASE(the_limit_does_not_fail_a_waiting_request),
	CASE(a_receive_before_a_reset_is_not_counted_after_it),
	CASE(one_wr_id_for_two_buffers_keeps_it_at_home),
	CASE(one_wr_id_for_a_send_and_a_receive_does_too),
	CASE(so_does_a_receive_with_the_wr_id_of_an_unsignaled_send),
	CASE(an_srq_that_bypasses_the_library_is_not_protected),
	CASE(memory_is_unpinned_when_nothing_can_move),
	{ 0 },
};
