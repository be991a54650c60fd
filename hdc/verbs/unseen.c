/*
 * Memory that was registered without the library, as by mlx5dv or ibv_import_mr. Only the home device has a key for it,
 * so a queue pair that uses it stays at home, or returns there. Callers hold the data lock, unless a comment says not.
 *
 * A local key is checked as it is posted. A remote key is announced to the peer, which checks it.
 */
#include "state.h"

/* ANNOUNCE_INTERVAL limits the messages of a program that uses a new key for each request. */
#define ANNOUNCE_INTERVAL (50 * MILLISECOND)

enum { MAX_USED_KEYS = 1 << 12 };

void require_home(struct qp *qp, enum reason reason)
{
	if (qp->c.needs_home)
		return;
	qp->c.needs_home = reason;
	qp_wake(qp);
}

/* home_reason says why either end needs the queue pair at home, if one does. */
enum reason home_reason(const struct qp *qp)
{
	if (qp->c.needs_home)
		return qp->c.needs_home;
	return qp->c.heard.state.needs_home ? REASON_PEER : PROTECTED;
}

static uint32_t bit_of(uint32_t key)
{
	return key * 0x9e3779b9u >> (32 - KEY_FILTER_BITS);
}

/*
 * unseen_add_key records a region's key for good, because the peer may announce the key after the region has gone.
 * The caller holds the control lock.
 */
void unseen_add_key(struct domain *domain, uint32_t key)
{
	setbit(domain->seen_keys, bit_of(key));
}

void unseen_check_local(struct qp *qp, const struct request *r)
{
	for (int i = 0; i < r->num_sge; i++)
		if (!table_get(&qp->domain->by_lkey, r->sge[i].lkey))
			require_home(qp, REASON_MEMORY);
}

/* unseen_note_remote lists a request's remote key for the peer. If the list is full, the key's next use does. */
void unseen_note_remote(struct qp *qp, const struct request *r)
{
	struct connection *c = &qp->c;

	if (is_send(r) || r->length == 0 || table_get(&c->used_keys, r->rkey))
		return;
	if (c->used_keys.count == MAX_USED_KEYS)
		table_clear(&c->used_keys);
	if (c->unannounced.count == KEYS_PER_MESSAGE || !table_put(&c->used_keys, r->rkey, qp))
		return;
	c->unannounced.keys[c->unannounced.count++] = r->rkey;
	if (c->unannounced.count == 1)
		qp_wake(qp);
}

/* unseen_announce replaces the announced keys once the peer has heard them, and returns when it next needs to run. */
uint64_t unseen_announce(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;

	if (c->unannounced.count == 0 || (c->announced.count > 0 && c->heard.acked != c->sent.serial))
		return NEVER;
	if (now < c->announce_at)
		return c->announce_at;
	c->announced = c->unannounced;
	c->unannounced = (struct key_list){ 0 };
	c->announce_at = now + ANNOUNCE_INTERVAL;
	return NEVER;
}

/* The caller of unseen_check_announced holds both locks. */
void unseen_check_announced(struct qp *qp, const struct key_list *used)
{
	for (uint32_t i = 0; i < used->count; i++)
		if (isclr(qp->domain->seen_keys, bit_of(used->keys[i])))
			require_home(qp, REASON_MEMORY);
}
