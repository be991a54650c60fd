#include "sim.h"

#include <fcntl.h>

enum { MOST_CLAIMS = 16, MOST_FRAMES = 1 << 12 };

struct sim sim;

static struct claimed {
	uint32_t id;
	struct claim claim;
} claims[MOST_CLAIMS];

/* These are the frames on their way to the library, from the daemons and from its peers. */
static struct frames {
	struct frame ring[MOST_FRAMES];
	uint32_t first, end;
} relayed, direct;

void sim_fail(const char *file, int line, const char *what)
{
	printf("FAIL seed %lu (%s), step %lu: %s:%d: %s\n", sim.seed, sim.label, sim.steps, file, line, what);
	fflush(stdout);
	_Exit(1);
}

uint32_t sim_random(uint32_t below)
{
	sim.random = sim.random * 6364136223846793005u + 1442695040888963407u;
	return (sim.random >> 33) % below;
}

/* The library's nonces and PSNs come from the seed too. Half of the PSNs are about to wrap. */
ssize_t getrandom(void *buffer, size_t size, unsigned flags)
{
	uint64_t value = sim_random(2) ? PSN_MASK - sim_random(20) : 1 + sim_random(PSN_MASK);

	(void)flags;
	memcpy(buffer, &value, size);
	return size;
}

/* The simulated program may pin memory twice, whoever runs the test. */
uid_t geteuid(void) { return 0; }

bool worker_call(void (*work)(void *), void *argument)
{
	work(argument);
	return true;
}

void worker_stop(void) {}
void worker_wake(void) { sim.wakes++; }
bool daemon_is_attached(void) { return !sim.is_detached; }

static struct address address_of(int host, int rail)
{
	return (struct address){ { [10] = 0xff, 0xff, 10, rail, 0, host + 1 } };
}

static int host_of(const struct claim *claim)
{
	return claim->home.local.bytes[15] - 1;
}

static void append(struct frames *frames, const struct frame *frame)
{
	CHECK(frames->end - frames->first < MOST_FRAMES);
	frames->ring[frames->end++ % MOST_FRAMES] = *frame;
}

static void pass_oldest(struct frames *frames, void (*take)(const struct frame *))
{
	if (frames->first != frames->end)
		take(&frames->ring[frames->first++ % MOST_FRAMES]);
}

static void push(struct frame frame)
{
	frame.version = WIRE_VERSION;
	append(&relayed, &frame);
}

static bool loses_message(int host)
{
	return sim.is_mute[host] || (sim.loss && sim_random(sim.loss / 8) == 0);
}

uint16_t direct_port(void) { return 1; }

void direct_send(struct path path, uint16_t to_port, const struct frame *frame)
{
	int host = path.local.bytes[15] - 1, rail = path.local.bytes[13];

	(void)to_port;
	sim.frames_sent++;
	CHECK(frame->message.nonce == 0);
	if (frame->message.state.resumed)
		sim.moves = MAX(sim.moves, 1); /* with no daemon, no report counts the move */
	if (host < 0 || host >= HOSTS || rail >= RAILS || sim.is_firewalled || loses_message(host))
		return;
	if (!model_controls(host * RAILS + rail)->drops_out && !model_controls(!host * RAILS + rail)->drops_in)
		append(&direct, frame);
}

static void push_link(const struct claimed *claimed)
{
	int host = host_of(&claimed->claim), rail = claimed->claim.qp_num == sim.stays[host] ? 0 : sim.rail[host];
	struct link link = { .current = { address_of(host, rail), address_of(!host, rail) } };

	if (!sim.is_dead[!rail])
		link.standby = (struct path){ address_of(host, !rail), address_of(!host, !rail) };
	if (!SAME(claimed->claim.home.local, claimed->claim.home.remote))
		push((struct frame){ .type = FRAME_LINK, .id = claimed->id, .link = link });
}

static struct claimed *claim_with(uint32_t id)
{
	for (struct claimed *claimed = claims; claimed < claims + MOST_CLAIMS; claimed++)
		if (claimed->id == id)
			return claimed;
	CHECK(!"the library names only its claims");
}

static void relay(const struct claimed *from, const struct message *message)
{
	if (loses_message(host_of(&from->claim)))
		return;
	for (struct claimed *to = claims; to < claims + MOST_CLAIMS; to++)
		if (to->id && to->claim.qp_num == from->claim.remote_qp_num)
			push((struct frame){ .type = FRAME_MESSAGE, .id = to->id, .message = *message });
}

bool daemon_send(enum frame_type type, uint32_t id, const void *body, size_t size)
{
	(void)size;
	sim.frames_sent++;
	if (sim.is_detached)
		return false;
	struct claimed *claimed = claim_with(type == FRAME_CLAIM ? 0 : id);
	if (type == FRAME_CLAIM) {
		*claimed = (struct claimed){ id, *(const struct claim *)body };
		push_link(claimed);
	} else if (type == FRAME_RELEASE) {
		claimed->id = 0;
	} else if (type == FRAME_REPORT) {
		const struct report *report = body;
		if (report->reason != REASON_LOOPBACK)
			sim.reports[host_of(&claimed->claim)] = *report;
		sim.saw_unseen_memory |= report->reason == REASON_MEMORY;
		sim.moves = MAX(sim.moves, report->moves);
	} else {
		relay(claimed, body);
	}
	return true;
}

void sim_steer(int host, int rail)
{
	sim.rail[host] = rail;
	for (struct claimed *claimed = claims; claimed < claims + MOST_CLAIMS; claimed++)
		if (claimed->id && host_of(&claimed->claim) == host)
			push_link(claimed);
}

void sim_attach(bool is_attached)
{
	sim.is_detached = !is_attached;
	memset(claims, 0, sizeof(claims));
	relayed.first = relayed.end;
	step_reattached();
	for (int device = 0; is_attached && device < HOSTS * RAILS; device++) {
		struct port port = { .address = address_of(device / RAILS, device % RAILS), .ready = 1, .number = 1 };
		snprintf(port.device, sizeof(port.device), "model%d", device);
		push((struct frame){ .type = FRAME_PORT, .port = port });
	}
}

void sim_cut(int rail, bool is_cut)
{
	for (int host = 0; host < HOSTS; host++) {
		model_controls(host * RAILS + rail)->drops_in = is_cut;
		model_controls(host * RAILS + rail)->drops_out = is_cut;
	}
}

void sim_start(uint64_t seed)
{
	setenv("MODEL_DEVICES", "10.0.0.1,10.1.0.1,10.0.0.2,10.1.0.2", 1);
	ibv_free_device_list(ibv_get_device_list(NULL));
	for (int device = 0; device < HOSTS * RAILS; device++)
		*model_controls(device) = (struct controls){ 0 };
	sim = (struct sim){ .seed = seed, .random = seed * 0x9e3779b97f4a7c15u, .now = SECOND };
	direct.first = direct.end;
	sim_attach(true);
}

void sim_step(void)
{
	uint32_t choice = sim_random(64);

	sim.steps++;
	if (choice < 40) {
		if (sim.loss && sim_random(sim.loss) == 0)
			model_lose();
		model_deliver();
	} else if (choice < 50) {
		pass_oldest(&relayed, step_frame);
		while (sim_random(4) && direct.first != direct.end)
			pass_oldest(&direct, step_direct_frame);
	} else if (choice < 62) {
		step_all(sim.now);
	} else {
		sim.now += MILLISECOND;
		model_tick();
	}
}

void sim_run(uint64_t duration)
{
	for (uint64_t end = sim.now + duration; sim.now < end;)
		sim_step();
}

void sim_finish(void)
{
	while (model_deliver())
		continue;
	model_tick();
	CHECK(model_objects() == 0 && library.inbox_bytes == 0);
}

void host_open(struct host *host, int index, int cq_depth, bool splits_cqs, bool has_channel)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	*host = (struct host){ .index = index, .context = ibv_open_device(list[index * RAILS]) };
	ibv_free_device_list(list);
	fcntl(host->context->async_fd, F_SETFL, O_NONBLOCK);
	host->pd = ibv_alloc_pd(host->context);
	if (has_channel) {
		host->channel = ibv_create_comp_channel(host->context);
		fcntl(host->channel->fd, F_SETFL, O_NONBLOCK);
	}
	host->cq[0] = ibv_create_cq(host->context, cq_depth, NULL, host->channel, 0);
	host->cq[1] = splits_cqs ? ibv_create_cq(host->context, cq_depth, NULL, host->channel, 0) : host->cq[0];
}

void host_share(struct host *host)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { DEPTH, 3, 0 }, .comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE, .pd = host->pd,
	};

	host->srq = ibv_create_srq_ex(host->context, &init);
}

void host_close(struct host *host)
{
	CHECK(!host->srq || ibv_destroy_srq(host->srq) == 0);
	CHECK(host->cq[1] == host->cq[0] || ibv_destroy_cq(host->cq[1]) == 0);
	CHECK(ibv_destroy_cq(host->cq[0]) == 0);
	CHECK(!host->channel || ibv_destroy_comp_channel(host->channel) == 0);
	CHECK(ibv_dealloc_pd(host->pd) == 0);
	CHECK(ibv_close_device(host->context) == 0);
}

struct ibv_qp *host_create_qp(struct host *host, bool has_builders)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = host->cq[0], .recv_cq = host->cq[1], .cap = { DEPTH, DEPTH, 3, 3, INLINE_SIZE },
		.qp_type = IBV_QPT_RC, .srq = host->srq, .pd = host->pd, .send_ops_flags = 31,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (has_builders ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
	};
	struct ibv_qp *qp = ibv_create_qp_ex(host->context, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS };

	CHECK(qp && ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
	return qp;
}

int host_connect(struct ibv_qp *qp, int peer_host, uint32_t peer_qp_num, uint32_t psn, uint8_t timeout)
{
	struct address peer = address_of(peer_host, 0);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer_qp_num,
		.rq_psn = psn,
		.sq_psn = psn,
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	memcpy(&attr.ah_attr.grh.dgid, &peer, sizeof(peer));
	int error =
		ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
	if (error)
		return error;
	attr.qp_state = IBV_QPS_RTS;
	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}
