/* Attaching, detaching, and the reconnect thread, which attaches again after the daemon has gone. */

static bool watch(int set, int fd)
{
	struct epoll_event event = { EPOLLIN, { NULL } };

	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void ring_daemon(struct attachment *a)
{
	if (!a->header)
		ring(a->doorbells[MAILBOX]);
}

static void wake_locked(struct nicd_channel *c)
{
	c->epoch++;
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++)
		eventfd_write(c->wakers[doorbell], 1);
}

static void go_stale_locked(struct nicd_channel *c)
{
	struct attachment *a = c->current;

	if (a->stale)
		return;
	STORE(a->stale, true);
	failure(&c->no_daemon, NICD_NO_DAEMON, "the daemon has stopped");
	shutdown(a->socket, SHUT_RDWR); /* wakes the reconnect thread, which closes the socket */
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
		epoll_ctl(c->sets[doorbell], EPOLL_CTL_DEL, a->doorbells[doorbell], NULL);
		close_fd(&a->doorbells[doorbell]);
	}
	wake_locked(c);
}

static void replace_locked(struct nicd_channel *c, struct attachment *next)
{
	struct attachment *old = c->current;

	next->older = old;
	STORE(c->current, next);
	c->lost = c->lost || c->unanswered;
	c->unanswered = false;
	wake_locked(c);
	if (!old)
		return;
	for (uint32_t rank = 0; rank < old->ranks && rank < next->ranks; rank++)
		STORE(next->link_flags[rank], old->link_flags[rank] & LINK_ACTIVE);
	STORE(next->words[WORD_FLAG_CHANGES], 1);
	latch_write(next->lease_request, LEASE_REQUEST_WORDS, &c->lease_request);
	ring_daemon(next);
	/*
	 * Free the old memory by mapping zeros over it. A reader that is still in the old memory sees that current
	 * has changed, and reads again.
	 */
	mmap(old->words, old->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static enum nicd_result attach(struct nicd_channel *c, struct nicd_reply *why)
{
	struct attachment *a = (struct attachment *)calloc(1, sizeof(*a));
	enum nicd_result result;

	if (!a)
		return failure(why, NICD_INTERNAL, "out of memory");
	a->doorbells[MAILBOX] = a->doorbells[TABLE] = -1;
	a->doorbell_tx[MAILBOX] = a->doorbell_tx[TABLE] = -1;
	a->socket = a->file = -1;
	result = c->path ? attach_by_file(c, a, why) : attach_by_socket(c, a, why);
	if (result == NICD_SUCCESS &&
	    !(watch(c->sets[MAILBOX], a->doorbells[MAILBOX]) && watch(c->sets[TABLE], a->doorbells[TABLE])))
		result = failure(why, NICD_INTERNAL, "out of epoll watches");
	if (result != NICD_SUCCESS) {
		leave_file(c, a);
		free_attachment(a);
		return result;
	}
	pthread_mutex_lock(&c->lock);
	replace_locked(c, a);
	pthread_mutex_unlock(&c->lock);
	return NICD_SUCCESS;
}

static bool attach_again(struct nicd_channel *c)
{
	struct nicd_reply why;
	enum nicd_result result = attach(c, &why);

	pthread_mutex_lock(&c->lock);
	if (result != NICD_SUCCESS)
		failure(&c->no_daemon, NICD_NO_DAEMON, why.cause);
	pthread_mutex_unlock(&c->lock);
	return result == NICD_SUCCESS;
}

static void *reconnect_loop(void *channel)
{
	struct nicd_channel *c = (struct nicd_channel *)channel;

	while (c->path ? poll_file(c, c->current) : await(c->current->socket, POLLIN, c->stop, -1)) {
		int wait_ms = MIN_RETRY_MS;

		pthread_mutex_lock(&c->lock);
		go_stale_locked(c);
		close_fd(&c->current->socket);
		if (c->path)
			snapshot_mapping(c->current);
		leave_file(c, c->current);
		pthread_mutex_unlock(&c->lock);
		do {
			if (await(c->stop, POLLIN, -1, deadline_in(wait_ms)))
				return NULL;
			wait_ms = 2 * wait_ms < MAX_RETRY_MS ? 2 * wait_ms : MAX_RETRY_MS;
		} while (!attach_again(c));
	}
	return NULL;
}

static bool start_reconnect_thread(struct nicd_channel *c)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&c->reconnect_thread, NULL, reconnect_loop, c) == 0)
		c->owner = getpid();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return c->owner != 0;
}

static bool open_descriptors(struct nicd_channel *c)
{
	bool opened;

	c->stop = eventfd(0, EFD_CLOEXEC);
	opened = c->stop >= 0;
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
		c->sets[doorbell] = epoll_create1(EPOLL_CLOEXEC);
		c->wakers[doorbell] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		opened = watch(c->sets[doorbell], c->wakers[doorbell]) && opened;
	}
	return opened;
}

static enum nicd_result prepare(struct nicd_channel *c, const struct nicd_options *options, struct nicd_reply *why)
{
	const char *run_dir = options->run_dir ? options->run_dir : getenv("NICD_RUN_DIR");
	const char *path = options->file ? options->file : getenv("NICD_HDC_FILE");
	size_t id_size = options->group ? strlen(options->group) : 0, addresses_size = 16 * (size_t)options->ranks;
	uint32_t flags = (options->votes ? FLAG_VOTES : 0) | (options->doubts ? FLAG_DOUBTS : 0);
	uint32_t head[ATTACH_HEAD_SIZE / 4] = {
		(uint32_t)MAGIC, MAGIC >> 32, VERSION, options->rank, flags, (uint32_t)id_size, options->ranks,
	};
	int length;

	if (!open_descriptors(c))
		return failure(why, NICD_INTERNAL, "out of descriptors");
	if (id_size > MAX_GROUP_ID || options->ranks > MAX_RANKS)
		return failure(why, NICD_PARA, "a group may have an id of 64 bytes and 131072 ranks");
	c->address.sun_family = AF_UNIX;
	length = snprintf(c->address.sun_path, sizeof(c->address.sun_path), "%s/hdc.sock",
			  run_dir && *run_dir ? run_dir : "/run/nicd");
	if (length >= (int)sizeof(c->address.sun_path))
		return failure(why, NICD_PARA, "the run directory's path is too long for a socket");

	c->offset = options->offset;
	c->size = options->size;
	if (path && *path) {
		c->path = strdup(path);
		if (!c->path)
			return failure(why, NICD_INTERNAL, "out of memory");
	}

	c->request_size = ATTACH_HEAD_SIZE + id_size + addresses_size;
	c->request = (char *)malloc(c->request_size);
	if (!c->request)
		return failure(why, NICD_INTERNAL, "out of memory");
	memcpy(c->request, head, ATTACH_HEAD_SIZE);
	if (id_size)
		memcpy(c->request + ATTACH_HEAD_SIZE, options->group, id_size);
	if (addresses_size)
		memcpy(c->request + ATTACH_HEAD_SIZE + id_size, options->addresses, addresses_size);
	return NICD_SUCCESS;
}

enum nicd_result nicd_attach(const struct nicd_options *options, struct nicd_channel **channel, struct nicd_reply *why)
{
	struct nicd_channel *c;
	enum nicd_result result;

	if (!options || !channel || (options->ranks && !options->addresses))
		return failure(why, NICD_PTR, "a pointer is NULL");
	c = (struct nicd_channel *)calloc(1, sizeof(*c));
	*channel = c;
	if (!c)
		return failure(why, NICD_INTERNAL, "out of memory");
	pthread_mutex_init(&c->lock, NULL);
	result = prepare(c, options, why);
	if (result == NICD_SUCCESS)
		result = attach(c, why);
	if (result == NICD_SUCCESS && !start_reconnect_thread(c))
		result = failure(why, NICD_INTERNAL, "cannot start a thread");
	if (result != NICD_SUCCESS) {
		nicd_detach(c);
		*channel = NULL;
	}
	return result;
}

void nicd_detach(struct nicd_channel *c)
{
	if (!c)
		return;
	if (c->owner == getpid()) {
		eventfd_write(c->stop, 1);
		pthread_join(c->reconnect_thread, NULL);
		shutdown(c->current->socket, SHUT_RDWR); /* a child process may hold the socket open too */
		leave_file(c, c->current);
	}
	for (struct attachment *a = c->current, *older; a; a = older) {
		older = a->older;
		free_attachment(a);
	}
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
		close_fd(&c->sets[doorbell]);
		close_fd(&c->wakers[doorbell]);
	}
	close_fd(&c->stop);
	free(c->request);
	free(c->path);
	free(c);
}
