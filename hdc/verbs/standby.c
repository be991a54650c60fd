/* Keeping one proven standby lane. The leader chooses its path, and the other end follows. Callers hold both locks. */
#include "state.h"

#define FIRST_RETRY (20 * MILLISECOND)
#define LONGEST_RETRY (5 * SECOND)

struct path active_path(const struct qp *qp)
{
	return qp->c.active ? qp->c.active->offer.path : qp->c.claim.home;
}

/* is_broken reports whether either end has found that the active lane carries nothing. */
bool is_broken(const struct qp *qp)
{
	const struct end_state *peer = &qp->c.heard.state;

	return qp->c.fault == FAULT_RETRIES || qp->c.unborn || (peer->broken && peer->active == active_lane(qp));
}

/* must_return reports whether the queue pair is away from home, and either end needs it there. */
bool must_return(const struct qp *qp)
{
	return home_reason(qp) && !is_home(qp);
}

/* is_outgrown reports whether a lane has an inbox that is too small for a send that the other end has posted. */
bool is_outgrown(const struct qp *qp, const struct lane *lane)
{
	return lane && ((lane->inbox && lane->offer.room < qp->c.heard.state.longest_send) ||
			(lane->peer_room && lane->peer_room < qp->c.longest_send));
}

/* needs_other_lane reports whether either end has a request that the active lane cannot carry. */
bool needs_other_lane(const struct qp *qp)
{
	return must_return(qp) || is_outgrown(qp, qp->c.active);
}

bool standby_is_proven(const struct qp *qp)
{
	const struct offer *peer = &qp->c.heard.state.standby;
	const struct lane *lane = qp->c.standby;

	return lane && lane->offer.stage == STAGE_PROVEN && peer->lane == lane->offer.lane &&
	       peer->stage == STAGE_PROVEN;
}

/*
 * wanted_path is where the next move would go. A broken queue pair tries the link's two paths in turn. An outgrown one
 * tries its own path and the other in turn, because a send that waits for room cannot show that a path is dead.
 */
static struct path wanted_path(const struct qp *qp)
{
	const struct link *link = &qp->c.link;
	struct path active = active_path(qp);
	bool prefers_current = IS_SET(link->current) && !SAME(link->current, active);
	bool takes_second_choice = qp->c.failed_lanes % 2 == 1;

	if (must_return(qp))
		return qp->c.claim.home;
	if (home_reason(qp))
		return is_outgrown(qp, qp->c.active) ? active : (struct path){ 0 };
	if (!is_broken(qp) && is_outgrown(qp, qp->c.active)) {
		if (prefers_current)
			return takes_second_choice ? active : link->current;
		return takes_second_choice && IS_SET(link->standby) ? link->standby : active;
	}
	if (is_broken(qp) && !IS_SET(link->standby))
		return link->current;
	if (is_broken(qp) && takes_second_choice)
		prefers_current = !prefers_current;
	return prefers_current ? link->current : link->standby;
}

static void back_off(struct qp *qp, uint64_t now)
{
	qp->c.open_at = now + MIN(FIRST_RETRY << MIN(qp->c.failed_lanes, 16), LONGEST_RETRY);
	qp->c.failed_lanes++;
}

/* A request that needs another lane does not wait out the back-off of earlier standbys, which may last seconds. */
static void review_back_off(struct qp *qp)
{
	struct connection *c = &qp->c;

	if (needs_other_lane(qp) && !c->needed_other_lane) {
		c->failed_lanes = 0;
		c->open_at = 0;
	}
	c->needed_other_lane = needs_other_lane(qp);
}

static bool has_failed(const struct qp *qp)
{
	const struct offer *own = &qp->c.standby->offer, *peer = &qp->c.heard.state.standby;

	return own->stage == STAGE_FAILED || (peer->lane == own->lane && peer->stage == STAGE_FAILED);
}

static uint64_t lead(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	uint64_t due = c->standby ? lane_advance(c->standby, &c->heard.state.standby, now) : NEVER;

	if (c->standby && has_failed(qp)) {
		lane_close(qp, &c->standby);
		back_off(qp, now);
	}
	review_back_off(qp);
	struct path wanted = wanted_path(qp);
	if (c->standby && (!SAME(c->standby->offer.path, wanted) || is_outgrown(qp, c->standby)))
		lane_close(qp, &c->standby);
	if (c->standby || !IS_SET(wanted))
		return due;
	if (now < c->open_at || library.builds_left <= 0)
		return c->open_at;
	c->standby = lane_open(qp, ++c->last_lane, wanted, now);
	if (c->standby)
		return NEVER;
	back_off(qp, now);
	return c->open_at;
}

static uint64_t follow(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	const struct offer *peer = &c->heard.state.standby;

	if (c->standby && c->standby->offer.lane != peer->lane)
		lane_close(qp, &c->standby);
	if (peer->lane > c->last_lane) {
		if (library.builds_left <= 0)
			return now;
		c->last_lane = peer->lane;
		c->standby = lane_open(qp, peer->lane, (struct path){ peer->path.remote, peer->path.local }, now);
		c->refused_lane = c->standby ? 0 : peer->lane;
	}
	return c->standby ? lane_advance(c->standby, peer, now) : NEVER;
}

/* standby_step returns when it next needs to run. */
uint64_t standby_step(struct qp *qp, uint64_t now)
{
	return qp->c.leads ? lead(qp, now) : follow(qp, now);
}
