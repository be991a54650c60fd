/* Attaching through a file that two kernels share. Its porch does the socket's work, and polling the bells'. */

#define PORCH_MAGIC 0x7261622d6463696eULL

enum { WORD_FILE_SIZE = 2, WORD_DEVICE_PULSE = 8, WORD_ANSWERED, WORD_ADMITTED, WORD_KNOCK = 16, WORD_HOST_PULSE, WORD_HELLO_SIZE };
enum { WORD_WELCOME = 32, WORD_HELLO = 64, MIN_FILE_SIZE = 128 << 10, LARGEST_PAGE = 64 << 10 };
/* Looks are counted, and not time, since the one who looks may have stalled. */
enum { LOOK_MS = 1, LOOKS_TO_LOSE = 3000 };

/* Waits for the next look. It returns false if the channel is being detached. */
static bool pause_between_looks(const struct nicd_channel *c)
{
	struct pollfd stop = { c->stop, POLLIN, 0 };

	return poll(&stop, 1, LOOK_MS) <= 0;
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

static enum nicd_result map_porch(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	struct stat file;
	uint64_t rest;
	void *mapped;

	if ((a->file = open(c->path, O_RDWR | O_CLOEXEC)) < 0 || fstat(a->file, &file))
		return errno == EACCES ? failure(why, NICD_DENIED, "no permission to open the channel's file")
				       : failure(why, NICD_NO_DAEMON, "cannot open the channel's file");
	/* Two runtimes would knock each other out for ever. */
	if (lock_file(c, a->file, F_WRLCK) && errno == EAGAIN)
		return failure(why, NICD_AGAIN, "another runtime has the channel in that file");
	rest = (uint64_t)file.st_size > c->offset ? (uint64_t)file.st_size - c->offset : 0;
	a->porch_size = c->size ? c->size : rest;
	if (a->porch_size < MIN_FILE_SIZE || (S_ISREG(file.st_mode) && a->porch_size > rest))
		return failure(why, NICD_PARA, "the file is too small for a channel");
	if ((mapped = mmap(NULL, a->porch_size, PROT_READ | PROT_WRITE, MAP_SHARED, a->file, (off_t)c->offset)) == MAP_FAILED)
		return failure(why, NICD_PARA, "cannot map the channel's file");
	a->porch = (uint64_t *)mapped;
	return NICD_SUCCESS;
}

static void knock(const struct nicd_channel *c, struct attachment *a)
{
	for (size_t at = 0; at < c->hello_size; at += 8) {
		uint64_t word = 0;

		memcpy(&word, c->hello + at, c->hello_size - at < 8 ? c->hello_size - at : 8);
		STORE(a->porch[WORD_HELLO + at / 8], word);
	}
	STORE(a->porch[WORD_HELLO_SIZE], c->hello_size);
	a->knock = (LOAD(a->porch[WORD_ANSWERED]) + 2 + 2 * (uint64_t)now_ms()) | 1; /* neither 0 nor an earlier one */
	STORE(a->porch[WORD_KNOCK], a->knock);
}

static bool make_bells(struct attachment *a)
{
	for (int bell = 0; bell < BELLS; bell++) {
		int ends[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
			return false;
		a->bells[bell] = ends[0];
		a->ringers[bell] = ends[1];
	}
	return true;
}

static enum nicd_result greet_by_file(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	enum nicd_result result = map_porch(c, a, why);
	uint64_t size, memory_at;
	struct welcome welcome;

	if (result != NICD_SUCCESS)
		return result;
	if (LOAD(a->porch[WORD_MAGIC]) != PORCH_MAGIC)
		return failure(why, NICD_NO_DAEMON, "no daemon serves the file (is nicd running, with a [[channel]] for it?)");
	if (LOAD(a->porch[WORD_VERSION]) != VERSION)
		return failure(why, NICD_NOT_SUPPORT, "the channel has another version than this library");
	size = LOAD(a->porch[WORD_FILE_SIZE]);
	memory_at = (size / 16 + 8 * WORD_HELLO + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
	if (size < MIN_FILE_SIZE || size > a->porch_size)
		return failure(why, NICD_PARA, "the daemon uses more of the file than this side has");
	if (8 * WORD_HELLO + c->hello_size > memory_at)
		return failure(why, NICD_PARA, "the file is too small for so many ranks");

	knock(c, a);
	for (int looks = 0; LOAD(a->porch[WORD_ANSWERED]) != a->knock; looks++)
		if (looks == LOOKS_TO_LOSE || !pause_between_looks(c))
			return failure(why, NICD_NO_DAEMON, "the daemon does not answer (is nicd running?)");
	load_words(a->porch + WORD_WELCOME, WELCOME_SIZE / 8, &welcome);
	return outcome(&welcome, make_bells(a) && map_memory(a, a->file, c->offset + memory_at, size - memory_at), why);
}

/* Rings the bells for the daemon. It returns true once that has gone, and false if the channel is being detached. */
static bool poll_file(const struct nicd_channel *c, struct attachment *a)
{
	uint64_t *news[BELLS] = { &a->words[WORD_POSTED], &a->words[WORD_TABLE_CHANGES] }, seen[BELLS] = { 0, 0 }, pulse = 0;

	for (int still = 0; still < LOOKS_TO_LOSE && LOAD(a->porch[WORD_ADMITTED]) == a->knock; still++) {
		uint64_t now = LOAD(a->porch[WORD_DEVICE_PULSE]);

		still = now == pulse ? still : 0;
		pulse = now;
		STORE(a->porch[WORD_HOST_PULSE], LOAD(a->porch[WORD_HOST_PULSE]) + 1);
		for (int bell = 0; bell < BELLS; bell++) {
			if ((now = LOAD(*news[bell])) != seen[bell])
				ring(a->ringers[bell]);
			seen[bell] = now;
		}
		if (!pause_between_looks(c))
			return false;
	}
	return true;
}

/*
 * Swaps the shared memory for a private copy, under its readers' feet. The next channel is laid out in the same place,
 * and until then they are owed the last table. If this fails, reads say that they are stale all the same.
 */
static void freeze(struct attachment *a)
{
	size_t words = (size_t)(a->end - a->words);
	void *copy = mmap(NULL, 8 * words, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		return;
	load_words(a->words, words, copy);
	if (mremap(copy, 8 * words, 8 * words, MREMAP_MAYMOVE | MREMAP_FIXED, a->words) == MAP_FAILED)
		munmap(copy, 8 * words);
}

/* It unlocks by hand, since a mapping or a child would keep the lock after the file is closed. */
static void leave_file(const struct nicd_channel *c, struct attachment *a)
{
	if (!a->porch)
		return;
	if (a->knock)
		STORE(a->porch[WORD_KNOCK], 0);
	munmap(a->porch, a->porch_size);
	a->porch = NULL;
	lock_file(c, a->file, F_UNLCK);
	close_fd(&a->file);
	for (int bell = 0; bell < BELLS; bell++)
		close_fd(&a->ringers[bell]);
}
