/* Commands. */

struct order {
	enum nicd_command command;
	uint64_t number;
	const struct nicd_choice *request;
	uint32_t count;
};

/* One step of FNV-1a, by words. */
static uint64_t mix(uint64_t sum, uint64_t word) { return (sum ^ word) * 0x100000001b3ULL; }

static uint64_t write_command_locked(struct nicd_channel *c, struct order order)
{
	struct attachment *a = c->current;
	/* Past one too many, the request is sure to show a rank that is unknown or named twice. */
	uint64_t count = order.count > a->ranks ? a->ranks + 1 : order.count;
	uint64_t ticket = ++c->ticket, *copy = cell_copy(a->command, command_words(a->ranks), ticket);
	uint64_t sum = mix(0xcbf29ce484222325ULL, ticket);

	STORE(copy[1], (uint64_t)order.command | count << 32);
	STORE(copy[2], order.number);
	for (uint64_t i = 0; i < count; i++)
		STORE(copy[COMMAND_HEAD + i], order.request[i].rank | (uint64_t)order.request[i].backup << 32);
	for (uint64_t i = 1; i < COMMAND_HEAD + count; i++)
		sum = mix(sum, copy[i]);
	STORE(copy[0], sum);
	STORE(a->command[0], ticket);
	c->unanswered = !a->stale;
	c->lost = false;
	return ticket;
}

enum nicd_result nicd_submit(struct nicd_channel *c, enum nicd_command command, uint64_t number, const struct nicd_choice *request, uint32_t count,
			     uint64_t *ticket)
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
		uint64_t index = a->next_status++, *cell = a->words + HEADER_WORDS + index % STATUS_SLOTS * cell_words(STATUS_WORDS);

		if (cell_read(cell, STATUS_WORDS, words) && words[0] == index) {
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
	hush_locked(c, MAIL);
	if (read_status(a, reply)) {
		c->unanswered = c->unanswered && reply->ticket != c->ticket;
	} else if (a->stale || c->lost) {
		c->unanswered = c->lost = false;
		result = failure(reply, NICD_NO_DAEMON, c->absence.cause);
	} else {
		result = NICD_AGAIN;
	}
	pthread_mutex_unlock(&c->lock);
	return result;
}

enum nicd_result nicd_poll(struct nicd_channel *c, struct nicd_reply *reply) { return c && reply ? take_status(c, NULL, reply) : NICD_PTR; }

static bool await_status(struct nicd_channel *c, struct attachment *asked, uint64_t ticket, int timeout_ms, struct nicd_reply *reply)
{
	for (int64_t deadline = deadline_in(timeout_ms);;) {
		enum nicd_result result = take_status(c, asked, reply);

		if (result == NICD_NO_DAEMON || (result == NICD_SUCCESS && reply->ticket == ticket))
			return true;
		if (result == NICD_AGAIN && !await(c->sets[MAIL], POLLIN, -1, deadline))
			return false;
	}
}

static enum nicd_result exchange(struct nicd_channel *c, struct order order, int timeout_ms, struct nicd_reply *reply)
{
	struct nicd_reply unwanted;
	struct attachment *asked;
	uint64_t ticket;
	bool answered;

	if (!c || (order.count && !order.request))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	reply = reply ? reply : &unwanted;
	asked = begin_write(c);
	ticket = write_command_locked(c, order);
	end_write(c);
	answered = await_status(c, asked, ticket, timeout_ms, reply);
	if (!answered && order.command == NICD_SET_PORTS) {
		/* The call may have succeeded just now, or be past withdrawing, and the caller should hear so. */
		nicd_submit(c, NICD_FAIL, 0, NULL, 0, NULL);
		answered = await_status(c, asked, ticket, LAST_WORD_MS, reply);
	}
	return answered ? (enum nicd_result)reply->result : failure(reply, NICD_TIMEOUT, "the device did not answer in time");
}

enum nicd_result nicd_switch(struct nicd_channel *c, uint64_t number, const struct nicd_choice *request, uint32_t count, int timeout_ms,
			     struct nicd_reply *reply)
{
	struct order order = { NICD_SWITCH, number, request, count };

	return exchange(c, order, timeout_ms, reply);
}

static enum nicd_result say(struct nicd_channel *c, enum nicd_command command, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	struct order order = { command, number, NULL, 0 };

	return exchange(c, order, timeout_ms, reply);
}

enum nicd_result nicd_wait(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_WAIT, number, timeout_ms, reply);
}

enum nicd_result nicd_all_switched(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_ALL_SWITCHED, number, timeout_ms, reply);
}

enum nicd_result nicd_fail(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_FAIL, number, timeout_ms, reply);
}

enum nicd_result nicd_set_ports(struct nicd_channel *c, const uint32_t *ranks, const bool *use_backup, uint32_t count, int timeout_ms,
				struct nicd_reply *reply)
{
	struct order order = { NICD_SET_PORTS, 0, NULL, count };
	struct nicd_choice *request;
	enum nicd_result result;

	if (count && (!ranks || !use_backup))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	if (!(order.request = request = (struct nicd_choice *)calloc((size_t)count + 1, sizeof(*request))))
		return failure(reply, NICD_INTERNAL, "out of memory");
	for (uint32_t i = 0; i < count; i++) {
		request[i].rank = ranks[i];
		request[i].backup = use_backup[i];
	}
	result = exchange(c, order, timeout_ms, reply);
	free(request);
	return result;
}
