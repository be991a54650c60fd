#include "workload.h"

enum { PAIRS = 2, MOST_REQUESTS = 64, LONGEST = 3500, CONSUMED = 0xff, UNTOUCHED = 0 };
#define RECEIVE_BIT (1ull << 32)

struct operation {
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t length, seen; /* seen counts the bytes of a write that the receiver has consumed */
	uint8_t *local, *remote;
	struct ibv_mr *local_mr, *remote_mr;
};

/* A flow is one direction of one queue pair. */
static struct flow {
	struct ibv_qp *sender, *receiver;
	struct host *from, *to;
	struct operation operations[MOST_REQUESTS];
	int posted, completed;          /* at the sender */
	int receives_posted, received;  /* at the receiver, as indexes of operations */
	int executed, receives_pending; /* the receiver has seen the effect of every operation before executed */
	bool send_failed, receive_failed;
} flows[PAIRS * HOSTS];

/* A pool is the buffers of a host's shared receive queue. */
static struct pool {
	uint8_t buffers[DEPTH][LONGEST];
	bool is_posted[DEPTH];
	struct ibv_mr *mr;
	int needed; /* how many more receives the messages will take */
} pools[HOSTS];

bool workload_shares;
static struct host hosts[HOSTS];
static int count, errors;
static bool uses_builders;

static uint8_t byte_at(const struct flow *flow, int index, uint32_t offset)
{
	return 1 + ((flow - flows) * 89 + index * 37 + offset * 7 + offset / 251) % 253;
}

static bool takes_receive(const struct operation *op)
{
	return op->opcode != IBV_WR_RDMA_WRITE && op->opcode != IBV_WR_RDMA_READ;
}

static bool writes(const struct operation *op)
{
	return op->opcode == IBV_WR_RDMA_WRITE || op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void plan(struct flow *flow, int index)
{
	const uint32_t lengths[] = { 0, 1 + sim_random(INLINE_SIZE), 1024, 2048, sim_random(LONGEST), LONGEST };
	struct operation *op = &flow->operations[index];

	*op = (struct operation){ .opcode = sim_random(5), .length = lengths[sim_random(6)] };
	if (sim_random(3) == 0 || index % 4 == 3 || index == count - 1)
		op->flags |= IBV_SEND_SIGNALED;
	if (sim_random(4) == 0)
		op->flags |= IBV_SEND_FENCE;
	if (op->length <= INLINE_SIZE && op->opcode != IBV_WR_RDMA_READ && sim_random(2))
		op->flags |= IBV_SEND_INLINE;
	op->local = calloc(1, op->length + 1);
	op->remote = calloc(1, op->length + 1);
	for (uint32_t i = 0; i < op->length; i++)
		(op->opcode == IBV_WR_RDMA_READ ? op->remote : op->local)[i] = byte_at(flow, index, i);
}

/* Regions are registered just before their use and go just after it, so that keys are reused throughout. */
static struct ibv_mr *register_once(struct ibv_mr **mr, struct host *host, uint8_t *memory, uint32_t length)
{
	if (!*mr)
		*mr = ibv_reg_mr(host->pd, memory, length + 1, ALL_ACCESS);
	CHECK(*mr);
	return *mr;
}

static void deregister(struct ibv_mr **mr)
{
	CHECK(!*mr || ibv_dereg_mr(*mr) == 0);
	*mr = NULL;
}

static int scatter(struct ibv_sge *list, uint8_t *memory, uint32_t length, uint32_t key)
{
	int parts = 1 + sim_random(3);

	for (int i = 0; i < parts; i++) {
		uint32_t part = i == parts - 1 ? length : sim_random(length + 1);
		list[i] = (struct ibv_sge){ (uintptr_t)memory, part, key };
		memory += part;
		length -= part;
	}
	return parts;
}

static int post_by_builders(struct ibv_qp *qp, const struct ibv_send_wr *wr, const struct operation *op)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(ex);
	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(ex);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(ex, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else
		ibv_wr_rdma_write_imm(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(ex, op->local, op->length);
	else
		ibv_wr_set_sge_list(ex, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(ex);
}

static void send_next(struct flow *flow)
{
	struct operation *op = &flow->operations[flow->posted];
	struct ibv_sge list[3];

	if (flow->posted == count || flow->posted - flow->completed == DEPTH || errors)
		return;
	bool is_inline = op->flags & IBV_SEND_INLINE;
	uint32_t lkey = is_inline ? 0 : register_once(&op->local_mr, flow->from, op->local, op->length)->lkey;
	struct ibv_send_wr *bad, wr = {
		.wr_id = flow->posted, .sg_list = list, .num_sge = scatter(list, op->local, op->length, lkey),
		.opcode = op->opcode, .send_flags = op->flags, .imm_data = flow->posted,
	};
	if (writes(op) || op->opcode == IBV_WR_RDMA_READ) {
		wr.wr.rdma.remote_addr = (uintptr_t)op->remote;
		wr.wr.rdma.rkey = register_once(&op->remote_mr, flow->to, op->remote, op->length)->rkey;
	}
	CHECK((uses_builders ? post_by_builders(flow->sender, &wr, op) : ibv_post_send(flow->sender, &wr, &bad)) == 0);
	if (is_inline)
		memset(op->local, CONSUMED, op->length);
	flow->posted++;
}

static void share_next(struct host *host, int slot)
{
	struct pool *pool = &pools[host->index];
	struct ibv_sge list[3];

	if (pool->is_posted[slot] || pool->needed <= 0)
		return;
	struct ibv_recv_wr *bad, wr = {
		.wr_id = RECEIVE_BIT | slot, .sg_list = list,
		.num_sge = scatter(list, pool->buffers[slot], LONGEST, pool->mr->lkey),
	};
	CHECK(ibv_post_srq_recv(host->srq, &wr, &bad) == 0);
	pool->is_posted[slot] = true;
	pool->needed--;
}

static void receive_next(struct flow *flow)
{
	struct ibv_sge list[3];

	if (flow->to->srq) {
		share_next(flow->to, sim_random(DEPTH));
		return;
	}
	while (flow->receives_posted < count && !takes_receive(&flow->operations[flow->receives_posted]))
		flow->receives_posted++;
	if (flow->receives_posted == count || flow->receives_pending == DEPTH || errors)
		return;
	struct operation *op = &flow->operations[flow->receives_posted];
	struct ibv_recv_wr *bad, wr = { .wr_id = RECEIVE_BIT | flow->receives_posted++, .sg_list = list };
	if (!writes(op)) {
		uint32_t lkey = register_once(&op->remote_mr, flow->to, op->remote, op->length)->lkey;
		wr.num_sge = scatter(list, op->remote, op->length, lkey);
	}
	CHECK(ibv_post_recv(flow->receiver, &wr, &bad) == 0);
	flow->receives_pending++;
}

/* Once a fenced request has an effect, the reads before it are over, so the receiver reuses their memory. */
static void note_effect(struct flow *flow, int index)
{
	for (int i = flow->executed; i < index; i++)
		CHECK(!writes(&flow->operations[i]) || flow->operations[i].seen == flow->operations[i].length);
	flow->executed = MAX(flow->executed, index);
	for (int i = 0; flow->operations[index].flags & IBV_SEND_FENCE && i < index; i++)
		if (flow->operations[i].opcode == IBV_WR_RDMA_READ)
			memset(flow->operations[i].remote, CONSUMED, flow->operations[i].length);
}

static void consume_writes(struct flow *flow)
{
	for (int index = flow->executed; index < flow->posted; index++) {
		struct operation *op = &flow->operations[index];
		uint32_t before = op->seen;
		for (; writes(op) && op->remote[op->seen] != UNTOUCHED; op->seen++) {
			CHECK(op->remote[op->seen] == byte_at(flow, index, op->seen));
			op->remote[op->seen] = CONSUMED;
		}
		if (op->seen > before)
			note_effect(flow, index);
	}
}

/* take_buffer moves a message out of the pool, to where a receive of its own would have put it. */
static void take_buffer(struct pool *pool, const struct operation *op, const struct ibv_wc *wc)
{
	uint32_t slot = wc->wr_id;

	CHECK(slot < DEPTH && pool->is_posted[slot]);
	pool->is_posted[slot] = false;
	if (!wc->status && !writes(op))
		memcpy(op->remote, pool->buffers[slot], op->length);
	memset(pool->buffers[slot], CONSUMED, LONGEST);
}

static void take_receive(struct flow *flow, const struct ibv_wc *wc)
{
	while (flow->received < count && !takes_receive(&flow->operations[flow->received]))
		flow->received++;
	int index = flow->received++;
	struct operation *op = &flow->operations[index];

	CHECK(index < count && (flow->to->srq || wc->wr_id == (RECEIVE_BIT | index)));
	if (flow->to->srq)
		take_buffer(&pools[flow->to->index], op, wc);
	flow->receives_pending--;
	flow->receive_failed = flow->receive_failed || wc->status;
	if (wc->status)
		return;
	CHECK(!flow->receive_failed);
	CHECK(wc->byte_len == op->length);
	CHECK(wc->opcode == (writes(op) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	CHECK(op->opcode == IBV_WR_SEND || (wc->wc_flags & IBV_WC_WITH_IMM && wc->imm_data == (uint32_t)index));
	CHECK(!writes(op) || op->seen == op->length);
	for (uint32_t i = 0; !writes(op) && i < op->length; i++)
		CHECK(op->remote[i] == byte_at(flow, index, i));
	memset(op->remote, CONSUMED, op->length);
	note_effect(flow, index);
}

static void finish_operation(struct flow *flow, int index)
{
	struct operation *op = &flow->operations[index];

	CHECK(!writes(op) || op->seen == op->length);
	for (uint32_t i = 0; op->opcode == IBV_WR_RDMA_READ && i < op->length; i++)
		CHECK(op->local[i] == byte_at(flow, index, i));
	memset(op->local, CONSUMED, op->length);
	deregister(&op->local_mr);
	if (writes(op) || op->opcode == IBV_WR_RDMA_READ)
		deregister(&op->remote_mr);
}

static void take_send(struct flow *flow, const struct ibv_wc *wc)
{
	int index = wc->wr_id;

	CHECK(index >= flow->completed && index < flow->posted);
	for (int i = flow->completed; i < index; i++)
		CHECK(!(flow->operations[i].flags & IBV_SEND_SIGNALED));
	flow->send_failed = flow->send_failed || wc->status;
	if (!wc->status) {
		const struct operation *op = &flow->operations[index];
		CHECK(!flow->send_failed && op->flags & IBV_SEND_SIGNALED);
		CHECK(wc->opcode == (writes(op)		 ? IBV_WC_RDMA_WRITE
				     : takes_receive(op) ? IBV_WC_SEND
							 : IBV_WC_RDMA_READ));
		for (int i = flow->completed; i <= index; i++)
			finish_operation(flow, i);
	}
	flow->completed = index + 1;
}

static int poll_once(struct ibv_cq *cq)
{
	struct ibv_wc batch[4];
	int taken = ibv_poll_cq(cq, 1 + sim_random(4), batch);

	CHECK(taken >= 0);
	for (struct ibv_wc *wc = batch; wc < batch + taken; wc++) {
		struct flow *flow = flows;
		bool is_receive = wc->wr_id & RECEIVE_BIT;
		while ((is_receive ? flow->receiver : flow->sender)->qp_num != wc->qp_num)
			CHECK(++flow < flows + PAIRS * HOSTS);
		errors += wc->status != IBV_WC_SUCCESS;
		(is_receive ? take_receive : take_send)(flow, wc);
	}
	return taken;
}

/* A host with a channel polls only after an event, so a missed event hangs the run. */
static void take_completions(struct host *host)
{
	struct ibv_cq *cq;
	void *user;

	if (!host->channel) {
		poll_once(host->cq[sim_random(2)]);
	} else if (ibv_get_cq_event(host->channel, &cq, &user) == 0) {
		ibv_ack_cq_events(cq, 1);
		CHECK(ibv_req_notify_cq(cq, 0) == 0);
		while (poll_once(cq))
			continue;
	}
}

void workload_step(void)
{
	struct flow *flow = &flows[sim_random(PAIRS * HOSTS)];

	sim_step();
	for (int i = 0; i < PAIRS * HOSTS; i++)
		consume_writes(&flows[i]);
	switch (sim_random(4)) {
	case 0:
		send_next(flow);
		break;
	case 1:
		receive_next(flow);
		break;
	case 2:
		take_completions(flow->from);
	}
}

static void expect_shared(struct flow *flow)
{
	flow->receives_posted = count;
	for (int i = 0; i < count; i++)
		flow->receives_pending += takes_receive(&flow->operations[i]);
	pools[flow->to->index].needed += flow->receives_pending;
}

static void open_pool(struct host *host)
{
	struct pool *pool = &pools[host->index];

	host_share(host);
	memset(pool->is_posted, 0, sizeof(pool->is_posted));
	pool->mr = ibv_reg_mr(host->pd, pool->buffers, sizeof(pool->buffers), IBV_ACCESS_LOCAL_WRITE);
	pool->needed = 1;
	share_next(host, 0);
	pool->needed = -1; /* a queue pair gets no standby before a first receive, which counts towards the total */
}

void workload_start(int requests, uint8_t timeout)
{
	count = requests;
	errors = 0;
	uses_builders = sim_random(3) == 0;
	for (int h = 0; h < HOSTS; h++) {
		host_open(&hosts[h], h, 2 * PAIRS * DEPTH, sim_random(2), sim_random(3) == 0);
		for (int i = 0; hosts[h].channel && i < 2; i++)
			CHECK(ibv_req_notify_cq(hosts[h].cq[i], 0) == 0);
		if (workload_shares && sim.seed / 3 % 3 != (unsigned)h + 1)
			open_pool(&hosts[h]);
	}
	for (int pair = 0; pair < PAIRS; pair++) {
		struct ibv_qp *qp[HOSTS] = { host_create_qp(&hosts[0], uses_builders),
					     host_create_qp(&hosts[1], uses_builders) };
		uint32_t psn = sim_random(2) ? PSN_MASK - sim_random(30) : 0;
		for (int h = 0; h < HOSTS; h++) {
			struct flow *flow = &flows[pair * HOSTS + h];
			*flow = (struct flow){
				.sender = qp[h], .receiver = qp[!h], .from = &hosts[h], .to = &hosts[!h]
			};
			CHECK(host_connect(qp[h], !h, qp[!h]->qp_num, psn, timeout) == 0);
			for (int i = 0; i < count; i++)
				plan(flow, i);
			if (flow->to->srq)
				expect_shared(flow);
		}
	}
}

void workload_break_one(void)
{
	for (int h = 0; h < HOSTS; h++) {
		model_deafen(flows[h].sender->qp_num);
		sim.stays[h] = flows[HOSTS + h].sender->qp_num;
	}
}

bool workload_is_done(void)
{
	for (const struct flow *flow = flows; flow < flows + PAIRS * HOSTS; flow++) {
		if (!errors && (flow->completed < count || flow->receives_posted < count || flow->receives_pending))
			return false;
		/* After an error, an end that has failed must still get all its signaled requests back. */
		for (int i = flow->completed; flow->send_failed && i < flow->posted; i++)
			if (flow->operations[i].flags & IBV_SEND_SIGNALED)
				return false;
	}
	return true;
}

int workload_errors(void)
{
	return errors;
}

void workload_finish(void)
{
	for (struct flow *flow = flows; flow < flows + PAIRS * HOSTS; flow++)
		CHECK(ibv_destroy_qp(flow->sender) == 0);
	for (struct flow *flow = flows; flow < flows + PAIRS * HOSTS; flow++) {
		for (int index = 0; index < count; index++) {
			struct operation *op = &flow->operations[index];
			for (uint32_t i = 0; writes(op) && i <= op->length; i++)
				CHECK(op->remote[i] == (i < op->seen ? CONSUMED : UNTOUCHED));
			for (uint32_t i = 0; !errors && i < op->length; i++)
				CHECK(op->local[i] == CONSUMED && (!takes_receive(op) || op->remote[i] == CONSUMED));
			deregister(&op->local_mr);
			deregister(&op->remote_mr);
			free(op->local);
			free(op->remote);
		}
	}
	for (int h = 0; h < HOSTS; h++) {
		deregister(&pools[h].mr);
		host_close(&hosts[h]);
	}
	sim_finish();
}
