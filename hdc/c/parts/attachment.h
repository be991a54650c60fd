/* What attaching by the socket and through a file have in common. */

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void ring(int bell) { send(bell, "\1", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

static void free_attachment(struct attachment *a)
{
	close_fd(&a->socket);
	close_fd(&a->file);
	for (int bell = 0; bell < BELLS; bell++) {
		close_fd(&a->bells[bell]);
		close_fd(&a->ringers[bell]);
	}
	if (a->porch)
		munmap(a->porch, a->porch_size);
	if (a->words)
		munmap(a->words, a->size);
	free(a);
}

static bool map_memory(struct attachment *a, int fd, uint64_t offset, size_t size)
{
	uint64_t ranks;
	void *mapped;

	if (size < 8 * HEADER_WORDS || (mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset)) == MAP_FAILED)
		return false;
	a->size = size;
	a->words = (uint64_t *)mapped;
	ranks = LOAD(a->words[WORD_RANKS]);
	if (a->words[WORD_MAGIC] != MAGIC || a->words[WORD_VERSION] != VERSION || ranks > MAX_RANKS)
		return false;
	a->ranks = (uint32_t)ranks;
	a->command = a->words + HEADER_WORDS + STATUS_SLOTS * cell_words(STATUS_WORDS);
	a->pending = a->command + cell_words(command_words(ranks));
	a->marks = a->pending + cell_words(pending_words(ranks));
	a->links = a->marks + (ranks + 7) / 8 * 8;
	a->wish = a->links + ranks * LINK_CELL;
	a->grant = a->wish + cell_words(WISH_WORDS);
	a->profiles = a->grant + cell_words(GRANT_WORDS);
	a->rdma = a->profiles + MAX_PROFILES * PROFILE_WORDS;
	a->end = a->rdma + MAX_PORTS * cell_words(RDMA_WORDS);
	return (size_t)(a->end - a->words) <= a->size / 8;
}

struct welcome {
	uint32_t result;
	char cause[WELCOME_SIZE - 4];
};

static enum nicd_result outcome(struct welcome *welcome, bool mapped, struct nicd_reply *why)
{
	welcome->cause[sizeof(welcome->cause) - 1] = 0;
	if (welcome->result != NICD_SUCCESS)
		return failure(why, (enum nicd_result)welcome->result, welcome->cause);
	return mapped ? NICD_SUCCESS : failure(why, NICD_INTERNAL, "cannot map the channel: is this process out of descriptors or memory?");
}
