/* The model's devices, contexts and protection domains. */
#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "parts.h"

#undef ibv_query_port

struct model model = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.wire = STAILQ_HEAD_INITIALIZER(model.wire),
	.loopback = STAILQ_HEAD_INITIALIZER(model.loopback),
};

static void lock(void) { pthread_mutex_lock(&model.lock); }
static void unlock(void) { pthread_mutex_unlock(&model.lock); }

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, unlock);
}

static void find_devices(void)
{
	static struct controls controls[MOST_DEVICES];
	char list[256] = "", *rest = list;

	strncat(list, getenv("MODEL_DEVICES") ?: "10.0.0.1", sizeof(list) - 1);
	for (char *address; model.device_count < MOST_DEVICES && (address = strsep(&rest, ","));) {
		struct device *device = &model.devices[model.device_count];
		device->address = inet_addr(address);
		device->controls = &controls[model.device_count];
		device->public.node_type = IBV_NODE_CA;
		device->public.transport_type = IBV_TRANSPORT_IB;
		STAILQ_INIT(&device->posted_writes);
		snprintf(device->public.name, sizeof(device->public.name), "model%d", model.device_count++);
	}
	model.dir = getenv("MODEL_DIR");
	if (model.dir)
		fabric_join();
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(MOST_DEVICES + 1, sizeof(*list));
	LOCKED;

	if (model.device_count == 0)
		find_devices();
	for (int i = 0; i < model.device_count; i++)
		list[i] = &model.devices[i].public;
	if (count)
		*count = model.device_count;
	return list;
}

struct controls *model_controls(int device) { return model.devices[device].controls; }
int model_objects(void) { return model.objects; }

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_fork_init(void) { return 0; }
const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	return status == IBV_WC_RETRY_EXC_ERR ? "retries" : "other";
}
const char *ibv_event_type_str(enum ibv_event_type event) { return event ? "event" : "CQ error"; }

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct verbs_context *extended = calloc(1, sizeof(*extended));
	LOCKED;

	extended->sz = sizeof(*extended);
	extended->create_qp_ex = create_qp_ex;
	extended->context = (struct ibv_context){
		.device = device,
		.async_fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC),
		.num_comp_vectors = 1,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
		.ops = { .poll_cq = poll_cq,
			 .req_notify_cq = req_notify_cq,
			 .post_send = post_send,
			 .post_recv = post_recv,
			 .post_srq_recv = post_srq_recv },
	};
	model.objects++;
	return &extended->context;
}

int ibv_close_device(struct ibv_context *context)
{
	LOCKED;

	close(context->async_fd);
	free(verbs_get_ctx(context));
	model.objects--;
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.node_guid = device_of(context)->address,
		.sys_image_guid = device_of(context)->address,
		.max_mr_size = UINT64_MAX,
		.max_qp = MOST_QPS,
		.max_qp_wr = 1 << 15,
		.max_sge = MOST_SGE,
		.max_cq = MOST_QPS,
		.max_cqe = 1 << 20,
		.max_mr = MOST_KEYS,
		.max_srq = MOST_QPS,
		.max_srq_wr = 1 << 15,
		.max_srq_sge = MOST_SGE,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.atomic_cap = IBV_ATOMIC_HCA,
		.phys_port_cnt = 1,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	const struct ibv_port_attr attr = {
		.state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .gid_tbl_len = 1, .max_msg_sz = 1u << 31,
		/* Rails differ in MTU, so that a request's packets differ from lane to lane. */
		.active_mtu = ntohl(device_of(context)->address) >> 16 & 1 ? IBV_MTU_512 : IBV_MTU_1024,
		.pkey_tbl_len = 1, .active_width = 2, .active_speed = 32, .link_layer = IBV_LINK_LAYER_ETHERNET,
	};

	memcpy(compat, &attr, offsetof(struct ibv_port_attr, flags));
	return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
	memcpy(gid->raw + 12, &device_of(context)->address, 4);
	return port == 1 && index == 0 ? 0 : -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));
	LOCKED;

	pd->context = context;
	model.objects++;
	return pd;
}

/* A domain's handle counts its regions and queue pairs. So do a CQ's and an SRQ's. */
int ibv_dealloc_pd(struct ibv_pd *pd)
{
	LOCKED;

	if (pd->handle)
		return EBUSY;
	free(pd);
	model.objects--;
	return 0;
}
