/* Reading the link table, the RDMA ports and the pending switch. */

uint32_t nicd_ranks(struct nicd_channel *c) { return c ? LOAD(c->current)->ranks : 0; }
int nicd_table_fd(struct nicd_channel *c) { return c ? c->sets[TABLE] : -1; }
int nicd_status_fd(struct nicd_channel *c) { return c ? c->sets[MAILBOX] : -1; }

static enum nicd_result stale_result(struct attachment *a) { return LOAD(a->stale) ? NICD_STALE : NICD_SUCCESS; }

enum nicd_result nicd_link(struct nicd_channel *c, uint32_t rank, struct nicd_link *link)
{
	struct attachment *a;

	if (!c || !link)
		return NICD_PTR;
	do {
		a = LOAD(c->current);
		if (rank >= a->ranks)
			return NICD_PARA;
	} while (!latch_read(a->links + (size_t)rank * LINK_LATCH_WORDS, LINK_WORDS, link) || LOAD(c->current) != a);
	return stale_result(a);
}

enum nicd_result nicd_rdma_port(struct nicd_channel *c, const struct nicd_address *local, struct nicd_rdma_port *port)
{
	enum nicd_result result;
	bool found = false;

	if (!c || !local || !port)
		return NICD_PTR;
	pthread_mutex_lock(&c->lock);
	for (size_t i = 0; i < MAX_PORTS && !found; i++) {
		while (!latch_read(c->current->rdma + i * latch_words(RDMA_PORT_WORDS), RDMA_PORT_WORDS, port))
			;
		found = !memcmp(&port->address, local, sizeof(*local));
	}
	result = stale_result(c->current);
	pthread_mutex_unlock(&c->lock);
	if (!found)
		memset(port, 0, sizeof(*port));
	port->device[sizeof(port->device) - 1] = 0;
	return result;
}

/* Drains a doorbell and its waker. The caller must read the memory afterwards, so that no change is missed. */
static void drain_locked(struct nicd_channel *c, int doorbell)
{
	char rings[512];
	eventfd_t wakes;

	if (!c->current->stale && recv(c->current->doorbells[doorbell], rings, sizeof(rings), MSG_DONTWAIT) == 0)
		go_stale_locked(c);
	eventfd_read(c->wakers[doorbell], &wakes);
}

enum nicd_result nicd_wait_table(struct nicd_channel *c, uint64_t *seen, int timeout_ms)
{
	int64_t deadline = deadline_in(timeout_ms);

	if (!c || !seen)
		return NICD_PTR;
	do {
		uint64_t version;

		pthread_mutex_lock(&c->lock);
		drain_locked(c, TABLE);
		version = (c->epoch << 44) + LOAD(c->current->words[WORD_TABLE_CHANGES]);
		pthread_mutex_unlock(&c->lock);
		if (version != *seen) {
			*seen = version;
			return NICD_SUCCESS;
		}
	} while (await(c->sets[TABLE], POLLIN, -1, deadline));
	return timeout_ms ? NICD_TIMEOUT : NICD_AGAIN;
}

static bool read_pending(struct attachment *a, struct nicd_pending *pending, struct nicd_choice *request,
			 uint8_t *ports)
{
	uint64_t sequence = LOAD(a->pending[0]);
	uint64_t *copy = latch_copy(a->pending, pending_words(a->ranks), sequence);
	uint64_t summary = LOAD(copy[1]), *choices = copy + PENDING_HEAD_WORDS;

	pending->ballot = LOAD(copy[0]);
	pending->count = (uint32_t)summary;
	pending->needs_default = summary >> 32 & NICD_DEFAULT_PORT;
	pending->needs_backup = summary >> 32 & NICD_BACKUP_PORT;
	if (pending->count > a->ranks)
		return false;
	for (uint32_t i = 0; request && i < pending->count; i++) {
		uint64_t choice = LOAD(choices[i]);

		request[i].rank = (uint32_t)choice;
		request[i].backup = choice >> 32 & 1;
	}
	for (uint32_t rank = 0; ports && rank < a->ranks; rank++)
		ports[rank] = (uint8_t)(LOAD(choices[pending->count + rank / 8]) >> rank % 8 * 8);
	return LOAD(a->pending[0]) == sequence;
}

enum nicd_result nicd_pending(struct nicd_channel *c, struct nicd_pending *pending, struct nicd_choice *request,
			      uint8_t *ports, uint32_t capacity)
{
	if (!c || !pending)
		return NICD_PTR;
	for (int tries = 0; tries < 8; tries++) {
		struct attachment *a = LOAD(c->current);

		if ((request || ports) && capacity < a->ranks)
			return NICD_PARA;
		if (read_pending(a, pending, request, ports) && LOAD(c->current) == a)
			return stale_result(a);
	}
	return NICD_AGAIN;
}
