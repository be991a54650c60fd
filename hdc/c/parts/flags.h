/* Writing the host's words: votes and link flags. */

static struct attachment *begin_write(struct nicd_channel *c)
{
	pthread_mutex_lock(&c->lock);
	return c->current;
}

static enum nicd_result end_write(struct nicd_channel *c)
{
	bool stale = c->current->stale;

	if (!stale)
		ring_daemon(c->current);
	pthread_mutex_unlock(&c->lock);
	return stale ? NICD_NO_DAEMON : NICD_SUCCESS;
}

enum nicd_result nicd_vote(struct nicd_channel *c, uint64_t ballot, bool yes)
{
	if (!c)
		return NICD_PTR;
	STORE(begin_write(c)->words[WORD_VOTE], ballot << 1 | yes);
	return end_write(c);
}

static enum nicd_result change_flags(struct nicd_channel *c, uint32_t rank, uint64_t clear, uint64_t add)
{
	struct attachment *a;
	enum nicd_result result;

	if (!c)
		return NICD_PTR;
	a = begin_write(c);
	if (rank < a->ranks) {
		STORE(a->link_flags[rank], (a->link_flags[rank] & ~clear) + add);
		STORE(a->words[WORD_FLAG_CHANGES], a->words[WORD_FLAG_CHANGES] + 1);
	}
	result = end_write(c);
	return rank < a->ranks ? result : NICD_PARA;
}

enum nicd_result nicd_set_active(struct nicd_channel *c, uint32_t rank, bool active)
{
	return change_flags(c, rank, LINK_ACTIVE, active);
}
enum nicd_result nicd_suspect(struct nicd_channel *c, uint32_t rank) { return change_flags(c, rank, 0, LINK_SUSPECT); }
