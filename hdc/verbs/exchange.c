/*
 * The exchange of state between a queue pair's two ends. An end repeats its state until the other has acknowledged it.
 * Callers hold both locks.
 *
 * The daemons relay each message, and only they can pair two ends. Paired ends also send each message directly, by UDP
 * on each path that they know. So only a firewall and a daemon that is down, both at once, can stop them.
 */
#include "state.h"

#define FIRST_REPEAT (20 * MILLISECOND)
#define LONGEST_REPEAT SECOND
/* A far end without the library never answers. One with the library announces itself, so this interval can be long. */
#define LONGEST_UNPAIRED_REPEAT (30 * SECOND)
/* KEEPALIVE keeps a stateful firewall open to the peer, for a queue pair that may need a key on a backup. */
#define KEEPALIVE (10 * SECOND)

static bool is_valid(const struct message *message)
{
	const struct end_state *state = &message->state;
	const struct offer *offer = &state->standby;
	bool has_mtu = offer->mtu >= IBV_MTU_256 && offer->mtu <= IBV_MTU_4096;

	return message->version == WIRE_VERSION && message->nonce != 0 && state->question_count <= KEYS_PER_MESSAGE &&
	       state->answer_count <= KEYS_PER_MESSAGE && state->used.count <= KEYS_PER_MESSAGE &&
	       offer->stage <= STAGE_FAILED && (!offer->lane || offer->stage == STAGE_FAILED || has_mtu);
}

void exchange_hear(struct qp *qp, const struct message *message)
{
	struct connection *c = &qp->c;

	if (!is_valid(message) || (c->paired && message->nonce != c->heard.nonce))
		return;
	if (!c->paired)
		c->sent.peer_nonce = message->nonce;
	/* Only a message that repeats this end's nonce is known to come from this connection's peer. */
	if (message->peer_nonce != c->sent.nonce) {
		c->owes_ack = true;
		return;
	}
	if (message->sequence <= c->heard.sequence)
		return;
	c->heard.sequence = message->sequence;
	c->paired = true;
	c->owes_ack = c->owes_ack || message->wants_ack;
	c->heard.nonce = message->nonce;
	c->heard.acked = message->acked;
	if (c->heard.acked == c->sent.serial && SAME(c->sent.state.patch, c->patch))
		c->patch_unacked = false;
	keys_learn(qp, message);
	unseen_check_announced(qp, &message->state.used);
	c->heard.serial = message->serial;
	c->heard.state = message->state;
}

/*
 * A direct message proves its sender by the receiver's nonce, which the daemons gave only to the peer. It lacks the
 * sender's own nonce, because a stranger may get the port of a peer that has ended.
 */
void exchange_hear_directly(struct qp *qp, struct message message)
{
	if (!qp->c.paired || message.peer_nonce != qp->c.sent.nonce)
		return;
	message.nonce = qp->c.heard.nonce;
	exchange_hear(qp, &message);
}

static bool is_listed(struct path path, const struct path *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (SAME(list[i], path))
			return true;
	return false;
}

/* Any path may be the one that still works, even the one that a move is leaving. */
static void tell_directly(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	const struct end_state *peer = &c->heard.state;
	struct frame frame = { .version = WIRE_VERSION, .type = FRAME_MESSAGE, .id = peer->claim_id, .bytes = { 0 } };
	struct path standby = c->standby ? c->standby->offer.path : c->link.standby;
	struct path paths[] = { active_path(qp), standby, c->claim.home, c->link.current };

	c->keepalive_at = now + KEEPALIVE;
	if (!c->paired || !peer->udp_port)
		return;
	frame.message = c->sent;
	frame.message.nonce = 0;
	for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++)
		if (IS_SET(paths[i]) && !is_listed(paths[i], paths, i))
			direct_send(paths[i], peer->udp_port, &frame);
}

static uint32_t shown_proposal(const struct connection *c)
{
	if (c->leads)
		return c->is_withdrawn ? 0 : c->proposed;
	return c->mode == MODE_FENCING && c->standby ? c->standby->offer.lane : 0;
}

static struct end_state describe(struct qp *qp)
{
	const struct connection *c = &qp->c;
	bool has_ended = c->mode == MODE_PLAIN || c->mode == MODE_FAILED;
	struct end_state state = {
		.position = c->position, .patch = c->patch, .resumed = c->resumed, .proposed = shown_proposal(c),
		/* A closed lane stays in the state, since the peer may still need the position that goes with it. */
		.active = MAX(active_lane(qp), c->sent.state.active),
		.broken = c->fault == FAULT_RETRIES || c->unborn, .home_mtu = c->attr.path_mtu,
		.refuses = has_ended || (c->reason && !is_moving(qp)), .needs_home = c->needs_home != PROTECTED,
		.used = c->announced, .longest_send = c->longest_send,
		.udp_port = c->paired ? direct_port() : 0, .claim_id = c->id,
	};

	if (c->standby)
		state.standby = c->standby->offer;
	else if (c->refused_lane)
		state.standby = (struct offer){ .lane = c->refused_lane, .stage = STAGE_FAILED };
	keys_describe(qp, &state);
	return state;
}

/* exchange_tell sends this end's state if the peer needs it, and returns when to send it again. */
uint64_t exchange_tell(struct qp *qp, uint64_t now)
{
	struct connection *c = &qp->c;
	struct end_state state = describe(qp);

	if (!SAME(state, c->sent.state)) {
		c->sent.state = state;
		c->sent.serial++;
		c->repeat_at = 0;
		c->repeat_interval = FIRST_REPEAT;
	}
	c->sent.version = WIRE_VERSION;
	c->sent.acked = c->heard.serial;
	c->sent.wants_ack = c->heard.acked != c->sent.serial;
	bool repeats = c->sent.wants_ack && now >= c->repeat_at;
	bool is_needed = repeats || c->owes_ack;
	c->sent.sequence++;
	if (is_needed && c->claimed)
		daemon_send(FRAME_MESSAGE, c->id, &c->sent, sizeof(c->sent));
	if (is_needed || (!is_home(qp) && now >= c->keepalive_at))
		tell_directly(qp, now);
	c->owes_ack = false;
	if (repeats) {
		c->repeat_at = now + c->repeat_interval;
		c->repeat_interval = MIN(c->repeat_interval * 2, c->paired ? LONGEST_REPEAT : LONGEST_UNPAIRED_REPEAT);
	}
	if (c->sent.wants_ack)
		return c->repeat_at;
	return is_home(qp) ? NEVER : c->keepalive_at;
}
