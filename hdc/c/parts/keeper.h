/* Attaching, staying attached, and detaching. */

static bool watch(int set, int fd)
{
	struct epoll_event event = { EPOLLIN, { NULL } };

	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void tell_daemon(struct attachment *a)
{
	if (!a->porch)
		ring(a->bells[MAIL]);
}

static void wake_locked(struct nicd_channel *c)
{
	c->epoch++;
	for (int bell = 0; bell < BELLS; bell++)
		eventfd_write(c->wakers[bell], 1);
}

static void go_stale_locked(struct nicd_channel *c)
{
	struct attachment *a = c->current;

	if (a->stale)
		return;
	STORE(a->stale, true);
	failure(&c->absence, NICD_NO_DAEMON, "the daemon has stopped");
	shutdown(a->socket, SHUT_RDWR); /* the keeper waits on it, and closes it */
	for (int bell = 0; bell < BELLS; bell++) {
		epoll_ctl(c->sets[bell], EPOLL_CTL_DEL, a->bells[bell], NULL);
		close_fd(&a->bells[bell]);
	}
	wake_locked(c);
}

static void replace_locked(struct nicd_channel *c, struct attachment *next)
{
	struct attachment *old = next->older = c->current;

	STORE(c->current, next);
	c->lost = c->lost || c->unanswered;
	c->unanswered = false;
	wake_locked(c);
	if (!old)
		return;
	for (uint32_t rank = 0; rank < old->ranks && rank < next->ranks; rank++)
		STORE(next->marks[rank], old->marks[rank] & MARK_ACTIVE);
	STORE(next->words[WORD_MARK_CHANGES], 1);
	cell_write(next->wish, WISH_WORDS, &c->wish);
	tell_daemon(next);
	/* This frees the old memory. A reader that is still in it finds zeros, sees that current has changed, and reads again. */
	mmap(old->words, old->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static enum nicd_result attach(struct nicd_channel *c, struct nicd_reply *why)
{
	struct attachment *a = (struct attachment *)calloc(1, sizeof(*a));
	enum nicd_result result;

	if (!a)
		return failure(why, NICD_INTERNAL, "out of memory");
	a->socket = a->file = a->bells[MAIL] = a->bells[TABLE] = a->ringers[MAIL] = a->ringers[TABLE] = -1;
	result = c->path ? greet_by_file(c, a, why) : greet_by_socket(c, a, why);
	if (result == NICD_SUCCESS && !(watch(c->sets[MAIL], a->bells[MAIL]) && watch(c->sets[TABLE], a->bells[TABLE])))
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
		failure(&c->absence, NICD_NO_DAEMON, why.cause);
	pthread_mutex_unlock(&c->lock);
	return result == NICD_SUCCESS;
}

static void *keep_attached(void *channel)
{
	struct nicd_channel *c = (struct nicd_channel *)channel;

	while (c->path ? poll_file(c, c->current) : await(c->current->socket, POLLIN, c->stop, -1)) {
		int wait_ms = FIRST_RETRY_MS;

		pthread_mutex_lock(&c->lock);
		go_stale_locked(c);
		close_fd(&c->current->socket);
		if (c->path)
			freeze(c->current);
		leave_file(c, c->current);
		pthread_mutex_unlock(&c->lock);
		do {
			if (await(c->stop, POLLIN, -1, deadline_in(wait_ms)))
				return NULL;
			wait_ms = 2 * wait_ms < LAST_RETRY_MS ? 2 * wait_ms : LAST_RETRY_MS;
		} while (!attach_again(c));
	}
	return NULL;
}

static bool start_keeper(struct nicd_channel *c)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&c->keeper, NULL, keep_attached, c) == 0)
		c->owner = getpid();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return c->owner != 0;
}

static bool open_descriptors(struct nicd_channel *c)
{
	bool opened = (c->stop = eventfd(0, EFD_CLOEXEC)) >= 0;

	for (int bell = 0; bell < BELLS; bell++) {
		c->sets[bell] = epoll_create1(EPOLL_CLOEXEC);
		c->wakers[bell] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		opened = watch(c->sets[bell], c->wakers[bell]) && opened;
	}
	return opened;
}

static enum nicd_result prepare(struct nicd_channel *c, const struct nicd_options *options, struct nicd_reply *why)
{
	const char *run_dir = options->run_dir ? options->run_dir : getenv("NICD_RUN_DIR");
	const char *path = options->file ? options->file : getenv("NICD_HDC_FILE");
	size_t id_size = options->group ? strlen(options->group) : 0, addresses_size = 16 * (size_t)options->ranks;
	uint32_t flags = (options->votes ? FLAG_VOTES : 0) | (options->doubts ? FLAG_DOUBTS : 0);
	uint32_t head[HELLO_HEAD / 4] = {
		(uint32_t)MAGIC, MAGIC >> 32, VERSION, options->rank, flags, (uint32_t)id_size, options->ranks,
	};

	if (!open_descriptors(c))
		return failure(why, NICD_INTERNAL, "out of descriptors");
	if (id_size > MAX_GROUP_ID || options->ranks > MAX_RANKS)
		return failure(why, NICD_PARA, "a group may have an id of 64 bytes and 131072 ranks");
	c->address.sun_family = AF_UNIX;
	if (snprintf(c->address.sun_path, sizeof(c->address.sun_path), "%s/hdc.sock", run_dir && *run_dir ? run_dir : "/run/nicd") >=
	    (int)sizeof(c->address.sun_path))
		return failure(why, NICD_PARA, "the run directory's path is too long for a socket");

	c->offset = options->offset;
	c->size = options->size;
	if (path && *path && !(c->path = strdup(path)))
		return failure(why, NICD_INTERNAL, "out of memory");

	c->hello_size = HELLO_HEAD + id_size + addresses_size;
	if (!(c->hello = (char *)malloc(c->hello_size)))
		return failure(why, NICD_INTERNAL, "out of memory");
	memcpy(c->hello, head, HELLO_HEAD);
	if (id_size)
		memcpy(c->hello + HELLO_HEAD, options->group, id_size);
	if (addresses_size)
		memcpy(c->hello + HELLO_HEAD + id_size, options->addresses, addresses_size);
	return NICD_SUCCESS;
}

enum nicd_result nicd_attach(const struct nicd_options *options, struct nicd_channel **channel, struct nicd_reply *why)
{
	struct nicd_channel *c;
	enum nicd_result result;

	if (!options || !channel || (options->ranks && !options->addresses))
		return failure(why, NICD_PTR, "a pointer is NULL");
	if (!(*channel = c = (struct nicd_channel *)calloc(1, sizeof(*c))))
		return failure(why, NICD_INTERNAL, "out of memory");
	pthread_mutex_init(&c->lock, NULL);
	if ((result = prepare(c, options, why)) == NICD_SUCCESS && (result = attach(c, why)) == NICD_SUCCESS && !start_keeper(c))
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
		pthread_join(c->keeper, NULL);
		shutdown(c->current->socket, SHUT_RDWR); /* a child may hold it open too */
		leave_file(c, c->current);
	}
	for (struct attachment *a = c->current, *older; a; a = older) {
		older = a->older;
		free_attachment(a);
	}
	for (int bell = 0; bell < BELLS; bell++) {
		close_fd(&c->sets[bell]);
		close_fd(&c->wakers[bell]);
	}
	close_fd(&c->stop);
	free(c->hello);
	free(c->path);
	free(c);
}
