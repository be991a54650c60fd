/*
 * Memory keys on another device. A local key is looked up. A remote key is asked of the peer, and cached.
 *
 * Devices reuse keys. When a region whose key has been told goes, its domain's epoch grows, and each peer empties its
 * cache. The key is not given to the program again until every such peer has acknowledged the epoch.
 */
#include "state.h"

enum { MAX_CACHED_KEYS = 1 << 16, QUESTION_LOOKAHEAD = 256 };

/* A cached value has the twin's key above these flags, and so is never NULL. */
enum { CACHED = 1, CACHED_VALID = 2, CACHED_BITS = 2 };

bool keys_to_local(const struct qp *qp, struct ibv_sge *list, int count)
{
	int device = qp->c.active->device;

	for (int i = 0; i < count && device >= 0; i++) {
		struct region *region = table_get(&qp->domain->by_lkey, list[i].lkey);
		if (!region || !region->twins[device])
			return false;
		list[i].lkey = region->twins[device]->lkey;
	}
	return true;
}

/* keys_cover_log reports whether all the memory of the logged requests is still registered. */
bool keys_cover_log(const struct qp *qp)
{
	for (const struct log *log = qp->log; log < qp->log + 2; log++) {
		for (uint64_t i = log->head; i < log->tail; i++) {
			const struct request *r = log_at(log, i);
			/* An unsignaled request may have finished long ago, and its region may be gone. */
			if (log == &qp->log[SEND_QUEUE] && !(r->flags & IBV_SEND_SIGNALED))
				continue;
			for (int j = 0; j < r->num_sge; j++)
				if (!table_get(&qp->domain->by_lkey, r->sge[j].lkey))
					return false;
		}
	}
	return true;
}

enum lookup keys_to_remote(const struct qp *qp, const struct request *r, uint32_t *key)
{
	*key = r->rkey;
	if (qp->c.active->peer_home_keys || is_send(r) || r->length == 0)
		return KEY_FOUND; /* a responder ignores the key of an empty request */
	uintptr_t cached = (uintptr_t)table_get(&qp->c.keys, r->rkey);
	if (!cached)
		return KEY_UNASKED;
	*key = cached >> CACHED_BITS;
	return cached & CACHED_VALID ? KEY_FOUND : KEY_INVALID;
}

static void ask(const struct qp *qp, struct end_state *state)
{
	const struct log *log = &qp->log[SEND_QUEUE];
	uint64_t end = MIN(log->tail, log->posted + QUESTION_LOOKAHEAD);
	uint32_t key;

	for (uint64_t i = log->posted; i < end && state->question_count < KEYS_PER_MESSAGE; i++) {
		if (log_at(log, i)->done || keys_to_remote(qp, log_at(log, i), &key) != KEY_UNASKED)
			continue;
		bool is_new = true;
		for (uint32_t j = 0; j < state->question_count; j++)
			is_new = is_new && state->questions[j] != key;
		if (is_new)
			state->questions[state->question_count++] = key;
	}
}

static void answer(struct qp *qp, struct end_state *state)
{
	const struct end_state *peer = &qp->c.heard.state;
	int device = qp->c.active->device;

	if (peer->active != active_lane(qp) || device < 0)
		return;
	state->answer_lane = peer->active;
	state->answer_count = peer->question_count;
	for (uint32_t i = 0; i < peer->question_count; i++) {
		struct region *region = table_get(&qp->domain->by_rkey, peer->questions[i]);
		state->answers[i].key = peer->questions[i];
		if (!region || !region->twins[device])
			continue;
		state->answers[i].twin = region->twins[device]->rkey;
		state->answers[i].found = 1;
		region->told = true;
		qp->c.told_keys = true;
	}
}

void keys_describe(struct qp *qp, struct end_state *state)
{
	if (qp->c.mode == MODE_MOVED)
		ask(qp, state);
	if (qp->c.active)
		answer(qp, state);
	state->key_epoch = qp->c.told_keys ? qp->domain->key_epoch : 0;
	state->seen_key_epoch = qp->c.heard.state.key_epoch;
}

/*
 * keys_learn takes the answers in a message, before its state replaces the last one heard. An answer counts only if the
 * peer had heard the present questions: an older question may be about a region that has gone and whose key is back.
 */
void keys_learn(struct qp *qp, const struct message *message)
{
	const struct end_state *peer = &message->state;

	if (peer->key_epoch != qp->c.heard.state.key_epoch || qp->c.keys.count >= MAX_CACHED_KEYS)
		table_clear(&qp->c.keys);
	if (qp->c.mode != MODE_MOVED || peer->answer_lane != active_lane(qp) || message->acked != qp->c.sent.serial)
		return;
	for (uint32_t i = 0; i < peer->answer_count; i++) {
		const struct key_answer *a = &peer->answers[i];
		uintptr_t cached = (uintptr_t)a->twin << CACHED_BITS | CACHED | (a->found ? CACHED_VALID : 0);
		if (!table_put(&qp->c.keys, a->key, (void *)cached))
			note_fault(qp, IBV_WC_GENERAL_ERR, SEND_QUEUE);
		qp->c.waiting_since = 0;
	}
}

static bool peer_may_cache(const struct qp *qp, const struct domain *domain)
{
	return qp->domain == domain && qp->c.told_keys && qp->c.active && qp->c.active->device >= 0;
}

void key_retire(struct domain *domain, uint32_t key)
{
	struct qp *qp;

	bool recorded = table_put(&domain->retired_keys, key, domain);
	domain->key_epoch++;
	LIST_FOREACH(qp, &library.qps, entry) {
		if (!peer_may_cache(qp, domain))
			continue;
		lock_data(qp->context);
		if (!recorded)
			give_up(qp, IBV_WC_GENERAL_ERR);
		unlock_data(qp->context);
		qp_wake(qp);
	}
}

bool key_is_cached(struct domain *domain, uint32_t key)
{
	struct qp *qp;

	if (domain->retired_keys.count == 0)
		return false;
	LIST_FOREACH(qp, &library.qps, entry)
		if (peer_may_cache(qp, domain) && qp->c.heard.state.seen_key_epoch != domain->key_epoch)
			return table_get(&domain->retired_keys, key) != NULL;
	table_clear(&domain->retired_keys);
	return false;
}
