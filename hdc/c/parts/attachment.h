/* What attaching by the socket and through a file have in common. */

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void ring(int doorbell) { send(doorbell, "\1", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

static void free_attachment(struct attachment *a)
{
	close_fd(&a->socket);
	close_fd(&a->file);
	for (int doorbell = 0; doorbell < DOORBELLS; doorbell++) {
		close_fd(&a->doorbells[doorbell]);
		close_fd(&a->doorbell_tx[doorbell]);
	}
	if (a->header)
		munmap(a->header, a->header_size);
	if (a->words)
		munmap(a->words, a->size);
	free(a);
}

/* Maps and checks a channel's memory. The sections' offsets must match those of plan in hdc/shm/layout.go. */
static bool map_memory(struct attachment *a, int fd, uint64_t offset, size_t size)
{
	uint64_t ranks;
	void *mapped;

	if (size < 8 * HEADER_WORDS)
		return false;
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
	if (mapped == MAP_FAILED)
		return false;
	a->size = size;
	a->words = (uint64_t *)mapped;
	ranks = LOAD(a->words[WORD_RANKS]);
	if (a->words[WORD_MAGIC] != MAGIC || a->words[WORD_VERSION] != VERSION || ranks > MAX_RANKS)
		return false;
	a->ranks = (uint32_t)ranks;
	a->command = a->words + HEADER_WORDS + STATUS_SLOTS * latch_words(STATUS_WORDS);
	a->pending = a->command + latch_words(command_words(ranks));
	a->link_flags = a->pending + latch_words(pending_words(ranks));
	a->links = a->link_flags + (ranks + LINE_WORDS - 1) / LINE_WORDS * LINE_WORDS;
	a->lease_request = a->links + ranks * LINK_LATCH_WORDS;
	a->grant = a->lease_request + latch_words(LEASE_REQUEST_WORDS);
	a->profiles = a->grant + latch_words(GRANT_WORDS);
	a->rdma = a->profiles + MAX_PROFILES * PROFILE_WORDS;
	a->end = a->rdma + MAX_PORTS * latch_words(RDMA_PORT_WORDS);
	return (size_t)(a->end - a->words) <= a->size / 8;
}

struct attach_reply {
	uint32_t result;
	char cause[ATTACH_REPLY_SIZE - 4];
};

static enum nicd_result attach_result(struct attach_reply *reply, bool mapped, struct nicd_reply *why)
{
	reply->cause[sizeof(reply->cause) - 1] = 0;
	if (reply->result != NICD_SUCCESS)
		return failure(why, (enum nicd_result)reply->result, reply->cause);
	if (mapped)
		return NICD_SUCCESS;
	return failure(why, NICD_INTERNAL, "cannot map the channel: is this process out of descriptors or memory?");
}
