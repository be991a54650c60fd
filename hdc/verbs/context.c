/* Opening and closing devices. Posting and polling are inline in verbs.h, so the context's operations are replaced. */
#include "state.h"

struct library library = { .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };

/* The control lock guards changes to these. Posting and polling search them with no lock. */
static _Atomic(const struct ibv_context *) real_contexts[MAX_CONTEXTS];
static struct context *contexts[MAX_CONTEXTS];
static int open_count;

struct context *context_of(const struct ibv_context *real_context)
{
	for (int i = 0; i < MAX_CONTEXTS; i++)
		if (atomic_load_explicit(&real_contexts[i], memory_order_acquire) == real_context)
			return contexts[i];
	return NULL;
}

void *object_of(const struct ibv_context *real_context, const void *object)
{
	struct context *context = context_of(real_context);

	if (!context)
		return NULL;
	lock_data_briefly(context);
	void *state = table_get(&context->objects, (uintptr_t)object);
	unlock_data(context);
	return state;
}

bool object_add(struct context *context, const void *object, void *state)
{
	lock_data(context);
	bool added = table_put(&context->objects, (uintptr_t)object, state);
	unlock_data(context);
	return added;
}

void object_remove(struct context *context, const void *object)
{
	lock_data(context);
	table_remove(&context->objects, (uintptr_t)object);
	unlock_data(context);
}

/* contexts_forget runs in the child of a fork, which has no worker and must leave its parent's lanes alone. */
void contexts_forget(void)
{
	pthread_setcancelstate(library.cancel_state, NULL); /* the fork was made with the control lock */
	library = (struct library){ .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
	for (int i = 0; i < MAX_CONTEXTS; i++)
		if (contexts[i])
			pthread_mutex_init(&contexts[i]->lock, NULL);
}

/* Memory windows, device memory and null regions have keys with no twin on another device. */
static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	domain_refuse(pd, REASON_MEMORY);
	return context_of(pd->context)->ops.alloc_mw(pd, type);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned access)
{
	domain_refuse(pd, REASON_MEMORY);
	return context_of(pd->context)->extended.reg_dm_mr(pd, dm, offset, length, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	domain_refuse(pd, REASON_MEMORY);
	return context_of(pd->context)->extended.alloc_null_mr(pd);
}

/* Memory that is registered on a parent domain belongs to the domain beneath, and the library does not see it. */
static struct ibv_pd *alloc_parent_domain(struct ibv_context *real_context, struct ibv_parent_domain_init_attr *attr)
{
	if (attr->pd)
		domain_refuse(attr->pd, REASON_MEMORY);
	return context_of(real_context)->extended.alloc_parent_domain(real_context, attr);
}

#define REPLACE_EXTENDED(name, replacement) \
	do { \
		struct verbs_context *extended = verbs_get_ctx_op(real_context, name); \
		if (extended) { \
			context->extended.name = extended->name; \
			extended->name = replacement; \
		} \
	} while (0)

static void take_over(struct context *context, struct ibv_context *real_context)
{
	pthread_mutex_init(&context->lock, NULL);
	context->adapter.context = real_context;
	context->ops = real_context->ops;
	real_context->ops.post_send = post_send;
	real_context->ops.post_recv = post_receive;
	real_context->ops.post_srq_recv = srq_post;
	real_context->ops.poll_cq = cq_poll;
	real_context->ops.req_notify_cq = cq_arm;
	if (real_context->ops.alloc_mw)
		real_context->ops.alloc_mw = alloc_mw;
	REPLACE_EXTENDED(create_qp_ex, qp_create_ex);
	REPLACE_EXTENDED(reg_dm_mr, reg_dm_mr);
	REPLACE_EXTENDED(alloc_null_mr, alloc_null_mr);
	REPLACE_EXTENDED(alloc_parent_domain, alloc_parent_domain);
}

/* A provider that was promised one thread aborts the program when it meets the worker. */
static bool forbids_threads(void)
{
	const char *promise = getenv("MLX5_SINGLE_THREADED");

	return promise && strcmp(promise, "1") == 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	real_load();
	struct ibv_context *real_context = real.open_device(device);
	if (!real_context || device->transport_type != IBV_TRANSPORT_IB || forbids_threads())
		return real_context;

	lock_control();
	int at = 0;
	while (at < MAX_CONTEXTS && contexts[at])
		at++;
	struct context *context = at < MAX_CONTEXTS ? calloc(1, sizeof(*context)) : NULL;
	if (context) {
		take_over(context, real_context);
		contexts[at] = context;
		real_contexts[at] = real_context;
		open_count++;
	}
	unlock_control();
	return real_context;
}

/* abandon_qps ends the library's part in the queue pairs that a program leaves for the kernel to destroy. */
static void abandon_qps(struct context *context)
{
	for (struct qp *qp = LIST_FIRST(&library.qps), *next; qp; qp = next) {
		next = LIST_NEXT(qp, entry);
		if (qp->context != context)
			continue;
		qp_disconnect(qp);
		LIST_REMOVE(qp, entry);
	}
}

int ibv_close_device(struct ibv_context *real_context)
{
	real_load();
	struct context *context = context_of(real_context);
	if (!context)
		return real.close_device(real_context);

	lock_control();
	abandon_qps(context);
	adapter_stop(&context->adapter);
	int result = real.close_device(real_context);
	for (int i = 0; i < MAX_CONTEXTS; i++) {
		if (contexts[i] == context) {
			real_contexts[i] = NULL;
			contexts[i] = NULL;
		}
	}
	table_clear(&context->objects);
	table_clear(&context->numbers);
	free(context);
	open_count--;
	if (open_count == 0)
		devices_close();
	unlock_control();
	worker_stop();
	return result;
}
