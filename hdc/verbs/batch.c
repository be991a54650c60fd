/* The ibv_wr_* calls. They build ordinary work requests, which ibv_wr_complete posts as a list. */
#include "state.h"

struct batch {
	pthread_mutex_t lock; /* held from ibv_wr_start to the batch's end, as providers hold theirs */
	struct ibv_qp_cap cap;
	struct ibv_send_wr *requests;
	struct ibv_sge *lists;
	char *data;
	uint32_t count;
	int error;
};

/* The batch that this thread last started spares the builders a lookup under the data lock. */
static __thread struct {
	struct ibv_qp_ex *qp;
	struct batch *batch;
} started;

static struct batch *look_up(struct ibv_qp_ex *qp)
{
	return ((struct qp *)object_of(qp->qp_base.context, &qp->qp_base))->batch;
}

static struct batch *batch_of(struct ibv_qp_ex *qp)
{
	return started.qp == qp ? started.batch : look_up(qp);
}

static void start(struct ibv_qp_ex *qp)
{
	struct batch *batch = look_up(qp);

	started.qp = qp;
	started.batch = batch;
	pthread_mutex_lock(&batch->lock);
	batch->count = 0;
	batch->error = 0;
}

static void abandon(struct ibv_qp_ex *qp)
{
	pthread_mutex_unlock(&batch_of(qp)->lock);
}

/* A batch is posted whole or not at all, so it must fit beside the requests that are in the queue. */
static bool fits(struct ibv_qp_ex *real_qp, uint32_t count)
{
	struct qp *qp = object_of(real_qp->qp_base.context, &real_qp->qp_base);
	const struct log *log = &qp->log[SEND_QUEUE];

	lock_data(qp->context);
	bool has_room = qp->c.mode == MODE_PLAIN || log->tail - log->head + count <= qp->cap.max_send_wr;
	unlock_data(qp->context);
	return has_room;
}

static int complete(struct ibv_qp_ex *qp)
{
	struct batch *batch = batch_of(qp);
	struct ibv_send_wr *bad = batch->requests;
	int error = batch->error;

	if (!error && batch->count > 1 && !fits(qp, batch->count))
		error = ENOMEM;
	if (!error && batch->count > 0)
		error = post_send(&qp->qp_base, batch->requests, &bad);
	/* A program would post a refused batch again, so a batch that was posted in part ends the queue pair. */
	if (error && bad != batch->requests)
		ibv_modify_qp(&qp->qp_base, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	pthread_mutex_unlock(&batch->lock);
	return error;
}

static void add(struct ibv_qp_ex *qp, struct ibv_send_wr wr)
{
	struct batch *batch = batch_of(qp);

	if (batch->count == batch->cap.max_send_wr) {
		batch->error = ENOMEM;
		return;
	}
	wr.wr_id = qp->wr_id;
	wr.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
	wr.sg_list = batch->lists + (size_t)batch->count * batch->cap.max_send_sge;
	if (batch->count > 0)
		batch->requests[batch->count - 1].next = &batch->requests[batch->count];
	batch->requests[batch->count++] = wr;
}

static void add_send(struct ibv_qp_ex *qp)
{
	add(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND });
}

static void add_send_imm(struct ibv_qp_ex *qp, __be32 imm)
{
	add(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = imm });
}

static void add_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t at)
{
	add(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { at, rkey } });
}

static void add_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t at)
{
	add(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { at, rkey } });
}

static void add_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t at, __be32 imm)
{
	add(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = imm, .wr.rdma = { at, rkey } });
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
	struct batch *batch = batch_of(qp);

	if (!batch->error && (batch->count == 0 || count > batch->cap.max_send_sge))
		batch->error = EINVAL;
	if (batch->error)
		return;
	struct ibv_send_wr *wr = &batch->requests[batch->count - 1];
	for (size_t i = 0; i < count; i++)
		wr->sg_list[i] = list[i];
	wr->num_sge = count;
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t at, uint32_t length)
{
	set_sge_list(qp, 1, &(struct ibv_sge){ at, length, lkey });
}

static void set_inline_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	struct batch *batch = batch_of(qp);
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += list[i].length;
	if (!batch->error && (batch->count == 0 || length > batch->cap.max_inline_data))
		batch->error = EINVAL;
	if (batch->error)
		return;
	struct ibv_send_wr *wr = &batch->requests[batch->count - 1];
	char *data = batch->data + (size_t)(batch->count - 1) * batch->cap.max_inline_data;
	wr->sg_list[0] = (struct ibv_sge){ .addr = (uintptr_t)data, .length = length };
	wr->num_sge = 1;
	wr->send_flags |= IBV_SEND_INLINE;
	for (size_t i = 0; i < count; i++)
		data = mempcpy(data, list[i].addr, list[i].length);
}

static void set_inline(struct ibv_qp_ex *qp, void *data, size_t length)
{
	set_inline_list(qp, 1, &(struct ibv_data_buf){ data, length });
}

/* batch_supports reports whether the library has a builder for each operation that a queue pair asks for. */
bool batch_supports(uint64_t send_ops_flags)
{
	const uint64_t supported = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
				   IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;

	return (send_ops_flags & ~supported) == 0;
}

/* batch_attach replaces the provider's builders. It leaves qp->batch NULL if memory has run out. */
void batch_attach(struct qp *qp)
{
	struct ibv_qp_ex *ex = real.qp_to_qp_ex(qp->real);
	struct batch *batch = ex ? calloc(1, sizeof(*batch)) : NULL;

	if (!batch)
		return;
	qp->batch = batch;
	pthread_mutex_init(&batch->lock, NULL);
	batch->cap = qp->cap;
	batch->requests = calloc(qp->cap.max_send_wr, sizeof(*batch->requests));
	batch->lists = calloc(qp->cap.max_send_wr, qp->cap.max_send_sge * sizeof(*batch->lists));
	batch->data = calloc(qp->cap.max_send_wr, qp->cap.max_inline_data + 1);
	if (!batch->requests || !batch->lists || !batch->data) {
		batch_free(qp);
		return;
	}
	ex->wr_start = start;
	ex->wr_abort = abandon;
	ex->wr_complete = complete;
	ex->wr_send = add_send;
	ex->wr_send_imm = add_send_imm;
	ex->wr_rdma_read = add_read;
	ex->wr_rdma_write = add_write;
	ex->wr_rdma_write_imm = add_write_imm;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
}

void batch_free(struct qp *qp)
{
	if (!qp->batch)
		return;
	free(qp->batch->requests);
	free(qp->batch->lists);
	free(qp->batch->data);
	free(qp->batch);
	qp->batch = NULL;
}
