/* Submitting commands and reading statuses. */

struct order {
	enum nicd_command command;
	uint64_t number;
	const struct nicd_choice *request;
	uint32_t count;
};

/* One step of FNV-1a, by words. */
static uint64_t checksum_step(uint64_t sum, uint64_t word) { return (sum ^ word) * CHECKSUM_PRIME; }

static uint64_t write_command_locked(struct nicd_channel *c, struct order order)
{
	struct attachment *a = c->current;
	/* One choice more than there are ranks is enough to show a rank that is unknown or named twice. */
	uint64_t count = order.count > a->ranks ? a->ranks + 1 : order.count;
	uint64_t ticket = ++c->ticket;
	uint64_t *copy = latch_copy(a->command, command_words(a->ranks), ticket);
	uint64_t sum = checksum_step(CHECKSUM_BASIS, ticket);

	STORE(copy[1], (uint64_t)order.command | count << 32);
	STORE(copy[2], order.number);
	for (uint64_t i = 0; i < count; i++)
		STORE(copy[COMMAND_HEAD_WORDS + i], order.request[i].rank | (uint64_t)order.request[i].backup << 32);
	for (uint64_t i = 1; i < COMMAND_HEAD_WORDS + count; i++)
		sum = checksum_step(sum, copy[i]);
	STORE(copy[0], sum);
	STORE(a->command[0], ticket);
	c->unanswered = !a->stale;
	c->lost = false;
	return ticket;
}

enum nicd_result nicd_submit(struct nicd_channel *c, enum nicd_command command, uint64_t number,
			     const struct nicd_choice *request, uint32_t count, uint64_t *ticket)
{
	struct order order = { command, number, request, count };
	uint64_t written;

	if (!c || (count && !request))
		return NICD_PTR;
	begin_write(c);
	written = write_command_locked(c, order);
	if (ticket)
		*ticket = written;
	return end_write(c);
}

static bool read_status(struct attachment *a, struct nicd_reply *reply)
{
	uint64_t posted = LOAD(a->words[WORD_POSTED]), words[STATUS_WORDS];

	if (posted - a->next_status > STATUS_SLOTS)
		a->next_status = posted < STATUS_SLOTS ? 0 : posted - STATUS_SLOTS;
	while (a->next_status < posted) {
		uint64_t index = a->next_status++;
		uint64_t *latch = a->words + HEADER_WORDS + index % STATUS_SLOTS * latch_words(STATUS_WORDS);

		if (latch_read(latch, STATUS_WORDS, words) && words[0] == index) {
			memcpy(reply, words + 1, sizeof(*reply));
			reply->cause[sizeof(reply->cause) - 1] = 0;
			return true;
		}
	}
	return false;
}

/* Takes a status from the given attachment or, with NULL, from the current one. */
static enum nicd_result take_status(struct nicd_channel *c, struct attachment *a, struct nicd_reply *reply)
{
	enum nicd_result result = NICD_SUCCESS;

	pthread_mutex_lock(&c->lock);
	a = a ? a : c->current;
	drain_locked(c, MAILBOX);
	if (read_status(a, reply)) {
		c->unanswered = c->unanswered && reply->ticket != c->ticket;
	} else if (a->stale || c->lost) {
		c->unanswered = c->lost = false;
		result = failure(reply, NICD_NO_DAEMON, c->no_daemon.cause);
	} else {
		result = NICD_AGAIN;
	}
	pthread_mutex_unlock(&c->lock);
	return result;
}

enum nicd_result nicd_poll(struct nicd_channel *c, struct nicd_reply *reply)
{
	return c && reply ? take_status(c, NULL, reply) : NICD_PTR;
}

static bool await_status(struct nicd_channel *c, struct attachment *asked, uint64_t ticket, int timeout_ms,
			 struct nicd_reply *reply)
{
	for (int64_t deadline = deadline_in(timeout_ms);;) {
		enum nicd_result result = take_status(c, asked, reply);

		if (result == NICD_NO_DAEMON || (result == NICD_SUCCESS && reply->ticket == ticket))
			return true;
		if (result == NICD_AGAIN && !await(c->sets[MAILBOX], POLLIN, -1, deadline))
			return false;
	}
}

static enum nicd_result run_command(struct nicd_channel *c, struct order order, int timeout_ms,
				    struct nicd_reply *reply)
{
	struct nicd_reply discarded;
	struct attachment *asked;
	uint64_t ticket;
	bool answered;

	if (!c || (order.count && !order.request))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	reply = reply ? reply : &discarded;
	asked = begin_write(c);
	ticket = write_command_locked(c, order);
	end_write(c);
	answered = await_status(c, asked, ticket, timeout_ms, reply);
	if (!answered && order.command == NICD_SET_PORTS) {
		/*
		 * Withdraw the call, and wait a little longer. The switch may have just succeeded, or it may be too
		 * late to withdraw, and the caller should learn that.
		 */
		nicd_submit(c, NICD_FAIL, 0, NULL, 0, NULL);
		answered = await_status(c, asked, ticket, WITHDRAWAL_TIMEOUT_MS, reply);
	}
	if (answered)
		return (enum nicd_result)reply->result;
	return failure(reply, NICD_TIMEOUT, "the device did not answer in time");
}

enum nicd_result nicd_switch(struct nicd_channel *c, uint64_t number, const struct nicd_choice *request,
			     uint32_t count, int timeout_ms, struct nicd_reply *reply)
{
	struct order order = { NICD_SWITCH, number, request, count };

	return run_command(c, order, timeout_ms, reply);
}

static enum nicd_result run_plain_command(struct nicd_channel *c, enum nicd_command command, uint64_t number,
					  int timeout_ms, struct nicd_reply *reply)
{
	struct order order = { command, number, NULL, 0 };

	return run_command(c, order, timeout_ms, reply);
}

enum nicd_result nicd_wait(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return run_plain_command(c, NICD_WAIT, number, timeout_ms, reply);
}

enum nicd_result nicd_all_switched(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return run_plain_command(c, NICD_ALL_SWITCHED, number, timeout_ms, reply);
}

enum nicd_result nicd_fail(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return run_plain_command(c, NICD_FAIL, number, timeout_ms, reply);
}

enum nicd_result nicd_set_ports(struct nicd_channel *c, const uint32_t *ranks, const bool *use_backup, uint32_t count,
				int timeout_ms, struct nicd_reply *reply)
{
	struct order order = { NICD_SET_PORTS, 0, NULL, count };
	struct nicd_choice *request;
	enum nicd_result result;

	if (count && (!ranks || !use_backup))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	request = (struct nicd_choice *)calloc((size_t)count + 1, sizeof(*request));
	order.request = request;
	if (!request)
		return failure(reply, NICD_INTERNAL, "out of memory");
	for (uint32_t i = 0; i < count; i++) {
		request[i].rank = ranks[i];
		request[i].backup = use_backup[i];
	}
	result = run_command(c, order, timeout_ms, reply);
	free(request);
	return result;
}
