/* The libibverbs calls for one lane. */

enum { RETRIES = 6, RETRY_FOR_EVER = 7, SHORT_RNR_WAIT = 12, HOP_LIMIT = 64 };

/* The attributes that each change of a queue pair's state sets. */
enum {
	INIT_ATTRIBUTES = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	RTR_ATTRIBUTES = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RTS_ATTRIBUTES = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			 IBV_QP_MAX_QP_RD_ATOMIC,
};

static char *lane_slot(const struct lane *lane, uint64_t slot) { return lane->slots + slot * lane->slot_size; }

static void lane_close(struct lane *lane)
{
	if (lane->queue_pair)
		ibv_destroy_qp(lane->queue_pair);
	if (lane->completions)
		ibv_destroy_cq(lane->completions);
	if (lane->region)
		ibv_dereg_mr(lane->region);
	if (lane->domain)
		ibv_dealloc_pd(lane->domain);
	if (lane->events)
		ibv_destroy_comp_channel(lane->events);
	if (lane->device)
		ibv_close_device(lane->device);
	free(lane->slots);
	memset(lane, 0, sizeof(*lane));
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *opened = NULL;

	errno = ENODEV;
	for (struct ibv_device **device = devices; device && *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			opened = ibv_open_device(*device);
	if (devices)
		ibv_free_device_list(devices);
	return opened;
}

static int lane_post_receive(struct lane *lane, uint64_t slot)
{
	struct ibv_sge room = { (uintptr_t)lane_slot(lane, slot), (uint32_t)lane->slot_size, lane->region->lkey };
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &room, .num_sge = 1 }, *refused;

	return ibv_post_recv(lane->queue_pair, &request, &refused);
}

/* Makes the queue pair on lane->port. Returns an error number. The caller closes the lane after an error. */
static int lane_open(struct lane *lane, size_t max_message)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { LANE_DEPTH, LANE_DEPTH, 1, 1, 0 },
	};
	struct ibv_qp_attr start = { .qp_state = IBV_QPS_INIT, .port_num = (uint8_t)lane->port.port };
	struct ibv_port_attr port;
	int error;

	lane->slot_size = sizeof(struct frame) + (max_message + 7) / 8 * 8;
	/* Each step runs only if the steps before it succeeded. */
	if (!(lane->slots = calloc(2 * LANE_DEPTH, lane->slot_size)) ||
	    !(lane->device = open_device(lane->port.device)) ||
	    !(lane->events = ibv_create_comp_channel(lane->device)) ||
	    fcntl(lane->events->fd, F_SETFL, O_NONBLOCK) ||
	    !(lane->domain = ibv_alloc_pd(lane->device)) ||
	    !(lane->region = ibv_reg_mr(lane->domain, lane->slots, 2 * LANE_DEPTH * lane->slot_size,
					IBV_ACCESS_LOCAL_WRITE)) ||
	    !(init.send_cq = init.recv_cq = lane->completions =
		      ibv_create_cq(lane->device, 2 * LANE_DEPTH, NULL, lane->events, 0)) ||
	    !(lane->queue_pair = ibv_create_qp(lane->domain, &init)))
		return errno ? errno : EIO;
	error = ibv_query_port(lane->device, start.port_num, &port);
	if (error)
		return error;
	error = ibv_req_notify_cq(lane->completions, 0);
	if (error)
		return error;
	error = ibv_modify_qp(lane->queue_pair, &start, INIT_ATTRIBUTES);
	if (error)
		return error;
	lane->mtu = port.active_mtu;
	for (uint64_t slot = 0; slot < LANE_DEPTH && !error; slot++)
		error = lane_post_receive(lane, slot);
	return error;
}

static int lane_connect(struct lane *lane, const struct control *theirs, const struct nicd_stream_options *options)
{
	/* Vary the first PSN: queue pair numbers are soon reused, and an old pair's late packets must not fit. */
	uint32_t first_packet = (uint32_t)(lane->number * 0x9e3779b1 >> 8) & 0xffffff;
	struct ibv_qp_attr to = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = theirs->mtu < lane->mtu ? (enum ibv_mtu)theirs->mtu : lane->mtu,
		.dest_qp_num = theirs->queue_pair,
		.rq_psn = first_packet,
		.sq_psn = first_packet,
		.min_rnr_timer = SHORT_RNR_WAIT,
		.timeout = options->ack_timeout,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRY_FOR_EVER,
		.ah_attr = { .is_global = 1, .port_num = (uint8_t)lane->port.port },
	};
	int error;

	to.ah_attr.grh = (struct ibv_global_route){
		.sgid_index = (uint8_t)lane->port.gid_index,
		.hop_limit = HOP_LIMIT,
		.traffic_class = options->traffic_class,
	};
	memcpy(to.ah_attr.grh.dgid.raw, lane->path.remote.bytes, sizeof(lane->path.remote.bytes));
	error = ibv_modify_qp(lane->queue_pair, &to, RTR_ATTRIBUTES);
	if (error)
		return error;
	to.qp_state = IBV_QPS_RTS;
	error = ibv_modify_qp(lane->queue_pair, &to, RTS_ATTRIBUTES);
	lane->connected = !error;
	return error;
}

static bool lane_has_room(const struct lane *lane)
{
	return lane && lane->connected && lane->posted - lane->completed < LANE_DEPTH;
}

static int lane_send(struct lane *lane, const struct frame *frame, const void *message, size_t size)
{
	uint64_t slot = LANE_DEPTH + lane->posted++ % LANE_DEPTH;
	char *bytes = lane_slot(lane, slot);
	struct ibv_sge content = { (uintptr_t)bytes, (uint32_t)(sizeof(*frame) + size), lane->region->lkey };
	struct ibv_send_wr request = { .wr_id = slot, .sg_list = &content, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_send_wr *refused;

	memcpy(bytes, frame, sizeof(*frame));
	if (size)
		memcpy(bytes + sizeof(*frame), message, size);
	return ibv_post_send(lane->queue_pair, &request, &refused);
}

/*
 * Asks for the next completion event. The caller must poll afterwards, so that no completion is missed. Returns
 * false if the device has gone.
 */
static bool lane_rearm(struct lane *lane)
{
	struct ibv_cq *completions;
	void *context;

	if (ibv_get_cq_event(lane->events, &completions, &context))
		return errno == EAGAIN || errno == EINTR;
	ibv_ack_cq_events(completions, 1);
	return !ibv_req_notify_cq(completions, 0);
}
