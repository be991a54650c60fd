/*
 * Attaching through a file that two kernels share. The file header replaces the socket, and polling replaces the
 * daemon's rings. Timeouts count polls and not time, because the polling side may itself have stalled.
 */

/* Waits for the next poll. Returns false if the channel is being detached. */
static bool pause_between_polls(const struct nicd_channel *c)
{
	struct pollfd stop = { c->stop, POLLIN, 0 };

	return poll(&stop, 1, POLL_INTERVAL_MS) <= 0;
}

static int lock_file(const struct nicd_channel *c, int file, short type)
{
	struct flock lock;

	memset(&lock, 0, sizeof(lock));
	lock.l_type = type;
	lock.l_start = (off_t)c->offset;
	lock.l_len = 1;
	return fcntl(file, F_OFD_SETLK, &lock);
}

static enum nicd_result map_file_header(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	struct stat file;
	uint64_t rest;
	void *mapped;

	a->file = open(c->path, O_RDWR | O_CLOEXEC);
	if (a->file < 0 || fstat(a->file, &file))
		return errno == EACCES ? failure(why, NICD_DENIED, "no permission to open the channel's file")
				       : failure(why, NICD_NO_DAEMON, "cannot open the channel's file");
	/* Without the lock, two runtimes would keep replacing each other's session. */
	if (lock_file(c, a->file, F_WRLCK) && errno == EAGAIN)
		return failure(why, NICD_AGAIN, "another runtime has the channel in that file");
	rest = (uint64_t)file.st_size > c->offset ? (uint64_t)file.st_size - c->offset : 0;
	a->header_size = c->size ? c->size : rest;
	if (a->header_size < MIN_FILE_SIZE || (S_ISREG(file.st_mode) && a->header_size > rest))
		return failure(why, NICD_PARA, "the file is too small for a channel");
	mapped = mmap(NULL, a->header_size, PROT_READ | PROT_WRITE, MAP_SHARED, a->file, (off_t)c->offset);
	if (mapped == MAP_FAILED)
		return failure(why, NICD_PARA, "cannot map the channel's file");
	a->header = (uint64_t *)mapped;
	return NICD_SUCCESS;
}

static void request_session(const struct nicd_channel *c, struct attachment *a)
{
	for (size_t at = 0; at < c->request_size; at += 8) {
		uint64_t word = 0;

		memcpy(&word, c->request + at, c->request_size - at < 8 ? c->request_size - at : 8);
		STORE(a->header[WORD_ATTACH_REQUEST + at / 8], word);
	}
	STORE(a->header[WORD_ATTACH_REQUEST_SIZE], c->request_size);
	/* The session id must be neither 0 nor an earlier session's id. */
	a->session_id = (LOAD(a->header[WORD_ANSWERED]) + 2 + 2 * (uint64_t)now_ms()) | 1;
	STORE(a->header[WORD_SESSION_ID], a->session_id);
}

static bool is_admitted(struct attachment *a) { return LOAD(a->header[WORD_ADMITTED]) == a->session_id; }

static bool make_doorbells(struct attachment *a)
{
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
		int ends[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
			return false;
		a->doorbells[doorbell] = ends[0];
		a->doorbell_tx[doorbell] = ends[1];
	}
	return true;
}

static enum nicd_result attach_by_file(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	enum nicd_result result = map_file_header(c, a, why);
	uint64_t size, memory_at;
	struct attach_reply reply;
	bool mapped;

	if (result != NICD_SUCCESS)
		return result;
	if (LOAD(a->header[WORD_MAGIC]) != FILE_MAGIC)
		return failure(why, NICD_NO_DAEMON,
			       "no daemon serves the file (is nicd running, with a [[channel]] for it?)");
	if (LOAD(a->header[WORD_VERSION]) != VERSION)
		return failure(why, NICD_NOT_SUPPORT, "the channel has another version than this library");
	size = LOAD(a->header[WORD_FILE_SIZE]);
	memory_at = (size / 16 + 8 * WORD_ATTACH_REQUEST + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
	if (size < MIN_FILE_SIZE || size > a->header_size)
		return failure(why, NICD_PARA, "the daemon uses more of the file than this side has");
	if (8 * WORD_ATTACH_REQUEST + c->request_size > memory_at)
		return failure(why, NICD_PARA, "the file is too small for so many ranks");

	request_session(c, a);
	for (int polls = 0; LOAD(a->header[WORD_ANSWERED]) != a->session_id; polls++)
		if (polls == MAX_MISSED_HEARTBEATS || !pause_between_polls(c))
			return failure(why, NICD_NO_DAEMON, "the daemon does not answer (is nicd running?)");
	load_words(a->header + WORD_ATTACH_REPLY, ATTACH_REPLY_SIZE / 8, &reply);
	mapped = make_doorbells(a) && map_memory(a, a->file, c->offset + memory_at, size - memory_at);
	return attach_result(&reply, mapped, why);
}

/*
 * Watches the memory and rings the doorbells on the daemon's behalf. Returns true once the daemon has gone, and
 * false if the channel is being detached.
 */
static bool poll_file(const struct nicd_channel *c, struct attachment *a)
{
	uint64_t *counters[DOORBELLS] = { &a->words[WORD_POSTED], &a->words[WORD_TABLE_CHANGES] };
	uint64_t seen[DOORBELLS] = { 0, 0 }, heartbeat = 0;

	for (int missed = 0; missed < MAX_MISSED_HEARTBEATS && is_admitted(a); missed++) {
		uint64_t now = LOAD(a->header[WORD_DEVICE_HEARTBEAT]);

		missed = now == heartbeat ? missed : 0;
		heartbeat = now;
		STORE(a->header[WORD_HOST_HEARTBEAT], LOAD(a->header[WORD_HOST_HEARTBEAT]) + 1);
		for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
			now = LOAD(*counters[doorbell]);
			if (now != seen[doorbell])
				ring(a->doorbell_tx[doorbell]);
			seen[doorbell] = now;
		}
		if (!pause_between_polls(c))
			return false;
	}
	return true;
}

/*
 * Replaces the shared mapping with a private copy at the same address, while readers may be using it. The next channel
 * is laid out in the same part of the file, and until then readers must get the last published table.
 * If the replacement fails, reads still return NICD_STALE.
 */
static void snapshot_mapping(struct attachment *a)
{
	size_t words = (size_t)(a->end - a->words);
	void *copy = mmap(NULL, 8 * words, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		return;
	load_words(a->words, words, copy);
	if (mremap(copy, 8 * words, 8 * words, MREMAP_MAYMOVE | MREMAP_FIXED, a->words) == MAP_FAILED)
		munmap(copy, 8 * words);
}

/* Unlocks explicitly, because a mapping or a child process would keep the lock after the file is closed. */
static void leave_file(const struct nicd_channel *c, struct attachment *a)
{
	if (!a->header)
		return;
	if (a->session_id)
		STORE(a->header[WORD_SESSION_ID], 0);
	munmap(a->header, a->header_size);
	a->header = NULL;
	lock_file(c, a->file, F_UNLCK);
	close_fd(&a->file);
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++)
		close_fd(&a->doorbell_tx[doorbell]);
}
