/*
 * The messages. Each end picks its own lane to send by, and takes frames from any, so the moment in which they
 * disagree loses nothing. After a move it asks what the peer has received, and goes on from there.
 */

static void move_to(struct nicd_stream *s, struct lane *lane)
{
	if (s->sending)
		s->sending->was_left = true;
	s->stats.moves += s->questions > 0;
	s->sending = lane;
	s->open_question = ++s->questions;
	s->ask_at = 0;
}

/* The table's path is best. Until a lane is there, or when nicd has nothing to say, any that works will do. */
static void choose_lane(struct nicd_stream *s)
{
	struct lane *best = lane_on(s, &s->link.current);

	if (!best || !best->proven)
		best = s->sending;
	EACH_LANE(s, lane)
		best = !best && lane->proven ? lane : best;
	if (best != s->sending)
		move_to(s, best);
}

static bool is_settled(const struct nicd_stream *s) { return s->sending && !s->open_question && same_path(&s->sending->path, &s->link.current); }

/* Every lane brings an unbroken run that starts at or before the next message due, so there is never a gap. */
static void take_message(struct nicd_stream *s, const struct frame *frame, size_t size)
{
	if (frame->number < s->received) {
		s->stats.duplicates++;
	} else if (frame->number > s->received || s->received - s->taken == WINDOW || size > s->options.max_message) {
		s->error = -EPROTO;
	} else {
		memcpy(ring_slot(s, &s->in, s->received), frame + 1, size);
		s->in.sizes[s->received++ % WINDOW] = size;
	}
}

static void take_frame(struct nicd_stream *s, struct lane *lane, const struct frame *frame, size_t size)
{
	if (size < sizeof(*frame) || frame->received > s->sent || frame->taken > frame->received) {
		s->error = -EPROTO;
		return;
	}
	lane->owes_ack = lane->owes_ack || !lane->proven;
	lane->proven = true;
	s->peer_received = frame->received > s->peer_received ? frame->received : s->peer_received;
	s->peer_taken = frame->taken > s->peer_taken ? frame->taken : s->peer_taken;
	if (frame->kind == DATA) {
		s->heard = lane;
		take_message(s, frame, size - sizeof(*frame));
	} else if (frame->kind == ASK) {
		s->heard = lane;
		lane->owed_answer = frame->number;
	} else if (frame->kind == ANSWER && s->open_question && frame->number == s->open_question) {
		s->open_question = 0;
		s->next = s->peer_received;
	}
}

static void poll_lane(struct nicd_stream *s, struct lane *lane)
{
	struct ibv_wc done[2 * LANE_DEPTH];
	int count = ibv_poll_cq(lane->completions, 2 * LANE_DEPTH, done);
	bool broken = count < 0;

	for (int i = 0; i < count && !broken; i++) {
		if ((broken = done[i].status != IBV_WC_SUCCESS))
			break;
		if (done[i].wr_id >= LANE_DEPTH) {
			lane->completed++;
			continue;
		}
		take_frame(s, lane, (const struct frame *)lane_slot(lane, done[i].wr_id), done[i].byte_len);
		broken = lane_expect(lane, done[i].wr_id);
	}
	if (broken)
		lane_broke(s, lane);
}

/* It returns false if the lane is full, or has gone. */
static bool post(struct nicd_stream *s, struct lane *lane, enum frame_kind kind, uint64_t number)
{
	struct frame frame = { kind, number, s->received, s->taken };

	if (!lane_has_room(lane))
		return false;
	if (lane_send(lane, &frame, ring_slot(s, &s->out, number), kind == DATA ? s->out.sizes[number % WINDOW] : 0)) {
		lane_broke(s, lane);
		return false;
	}
	if (lane == s->heard || !s->heard) {
		s->told_received = s->received;
		s->told_taken = s->taken;
	}
	return true;
}

static void send_what_is_due(struct nicd_stream *s)
{
	EACH_LANE(s, lane) {
		if (lane->owed_answer && post(s, lane, ANSWER, lane->owed_answer))
			lane->owed_answer = 0;
		if (lane->owes_ack && post(s, lane, ACK, 0))
			lane->owes_ack = false;
	}
	/* Asked again, since a lane with nothing in flight would never find out that its path has died. */
	if (s->open_question && now_ms() >= s->ask_at && post(s, s->sending, ASK, s->open_question))
		s->ask_at = now_ms() + ASK_AGAIN_MS;
	/* What arrived late by an old lane need not go again, and its place in the ring may have been reused. */
	s->next = s->next < s->peer_received ? s->peer_received : s->next;
	while (!s->open_question && s->next < s->queued && post(s, s->sending, DATA, s->next)) {
		s->stats.replayed += s->next++ < s->sent;
		s->sent = s->next > s->sent ? s->next : s->sent;
	}
	/* By the lane that the peer sends on, which it knows to work. A peer whose window is full hears of any room at once. */
	if (s->told_received != s->received || s->taken - s->told_taken >= (s->received - s->told_taken == WINDOW ? 1 : WINDOW / 4))
		post(s, s->heard ? s->heard : s->sending, ACK, 0);
}
