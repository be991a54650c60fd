/* Leases and hints. */

enum nicd_result nicd_profile(struct nicd_channel *c, uint32_t index, struct nicd_profile *profile)
{
	uint64_t count;

	if (!c || !profile)
		return NICD_PTR;
	pthread_mutex_lock(&c->lock);
	count = LOAD(c->current->words[WORD_PROFILES]);
	if (index < count && index < MAX_PROFILES)
		load_words(c->current->profiles + index * PROFILE_WORDS, PROFILE_WORDS, profile);
	pthread_mutex_unlock(&c->lock);
	profile->name[sizeof(profile->name) - 1] = 0;
	if (!count)
		return NICD_NOT_SUPPORT;
	return index < count && index < MAX_PROFILES ? NICD_SUCCESS : NICD_PARA;
}

static enum nicd_result end_lease_write(struct nicd_channel *c)
{
	latch_write(c->current->lease_request, LEASE_REQUEST_WORDS, &c->lease_request);
	return end_write(c);
}

static enum nicd_result request_lease(struct nicd_channel *c, const char *queue, const char *profile, bool paces)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	begin_write(c);
	c->lease_request.since = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
	c->lease_request.serial++;
	c->lease_request.flags = paces ? FLAG_PACES : 0;
	c->lease_request.rate = 0;
	snprintf(c->lease_request.queue, sizeof(c->lease_request.queue), "%s", queue);
	snprintf(c->lease_request.profile, sizeof(c->lease_request.profile), "%s", profile);
	return end_lease_write(c);
}

enum nicd_result nicd_lease(struct nicd_channel *c, const char *queue, const char *profile, bool paces)
{
	if (!c || !queue || !profile)
		return NICD_PTR;
	if (!*queue || strlen(queue) >= sizeof(c->lease_request.queue) ||
	    strlen(profile) >= sizeof(c->lease_request.profile))
		return NICD_PARA;
	return request_lease(c, queue, profile, paces);
}

enum nicd_result nicd_release(struct nicd_channel *c) { return c ? request_lease(c, "", "", false) : NICD_PTR; }

enum nicd_result nicd_grant(struct nicd_channel *c, struct nicd_grant *grant)
{
	enum nicd_result result;

	if (!c || !grant)
		return NICD_PTR;
	pthread_mutex_lock(&c->lock);
	if (latch_read(c->current->grant, GRANT_WORDS, grant) && grant->serial == c->lease_request.serial)
		result = stale_result(c->current);
	else
		result = NICD_AGAIN;
	pthread_mutex_unlock(&c->lock);
	grant->cause[sizeof(grant->cause) - 1] = 0;
	return result;
}

enum nicd_result nicd_set_rate(struct nicd_channel *c, uint64_t rate)
{
	if (!c)
		return NICD_PTR;
	begin_write(c);
	c->lease_request.rate = rate;
	return end_lease_write(c);
}

enum nicd_result nicd_hint(struct nicd_channel *c, const struct nicd_address *ports, uint32_t count, uint32_t best)
{
	if (!c || (count && !ports))
		return NICD_PTR;
	if (count > MAX_HINTED || (count && !best))
		return NICD_PARA;
	begin_write(c);
	c->lease_request.best = best;
	c->lease_request.hinted = count;
	for (uint32_t i = 0; i < count; i++)
		c->lease_request.hint[i] = ports[i];
	return end_lease_write(c);
}
