/*
 * Sending and receiving messages. Each end picks its own lane to send on and accepts frames from any lane, so nothing
 * is lost while the ends disagree. After a move, an end sends a sync request to learn what the peer has received, and
 * resumes from there.
 */

static void move_to(struct nicd_stream *s, struct lane *lane)
{
	if (s->sending)
		s->sending->was_left = true;
	s->stats.moves += s->syncs > 0;
	s->sending = lane;
	s->pending_sync = ++s->syncs;
	s->sync_at = 0;
}

/* Prefers the lane on the table's current path. Without such a lane, any proven lane will do. */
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

static bool is_settled(const struct nicd_stream *s)
{
	return s->sending && !s->pending_sync && same_path(&s->sending->path, &s->link.current);
}

/* Each lane delivers consecutive messages that start at or before the next one due, so a gap is a protocol error. */
static void handle_message(struct nicd_stream *s, const struct frame *frame, size_t size)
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

static void handle_frame(struct nicd_stream *s, struct lane *lane, const struct frame *frame, size_t size)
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
		s->peer_lane = lane;
		handle_message(s, frame, size - sizeof(*frame));
	} else if (frame->kind == SYNC_REQUEST) {
		s->peer_lane = lane;
		lane->owed_sync_reply = frame->number;
	} else if (frame->kind == SYNC_REPLY && s->pending_sync && frame->number == s->pending_sync) {
		s->pending_sync = 0;
		s->next = s->peer_received;
	}
}

static void poll_lane(struct nicd_stream *s, struct lane *lane)
{
	struct ibv_wc done[2 * LANE_DEPTH];
	int count = ibv_poll_cq(lane->completions, 2 * LANE_DEPTH, done);
	bool broken = count < 0;

	for (int i = 0; i < count && !broken; i++) {
		broken = done[i].status != IBV_WC_SUCCESS;
		if (broken)
			break;
		if (done[i].wr_id >= LANE_DEPTH) {
			lane->completed++;
			continue;
		}
		handle_frame(s, lane, (const struct frame *)lane_slot(lane, done[i].wr_id), done[i].byte_len);
		broken = lane_post_receive(lane, done[i].wr_id);
	}
	if (broken)
		lane_broke(s, lane);
}

/* Sends a frame. Returns false if the lane is full or has gone. */
static bool post(struct nicd_stream *s, struct lane *lane, enum frame_kind kind, uint64_t number)
{
	struct frame frame = { kind, number, s->received, s->taken };

	if (!lane_has_room(lane))
		return false;
	if (lane_send(lane, &frame, ring_slot(s, &s->out, number), kind == DATA ? s->out.sizes[number % WINDOW] : 0)) {
		lane_broke(s, lane);
		return false;
	}
	if (lane == s->peer_lane || !s->peer_lane) {
		s->acked_received = s->received;
		s->acked_taken = s->taken;
	}
	return true;
}

static void send_pending(struct nicd_stream *s)
{
	EACH_LANE(s, lane) {
		if (lane->owed_sync_reply && post(s, lane, SYNC_REPLY, lane->owed_sync_reply))
			lane->owed_sync_reply = 0;
		if (lane->owes_ack && post(s, lane, ACK, 0))
			lane->owes_ack = false;
	}
	/* Repeat the sync request, because a lane with nothing in flight would never notice that its path has died. */
	if (s->pending_sync && now_ms() >= s->sync_at && post(s, s->sending, SYNC_REQUEST, s->pending_sync))
		s->sync_at = now_ms() + SYNC_RETRY_MS;
	/* Skip messages that reached the peer late by an old lane. Their slots in the ring may have been reused. */
	s->next = s->next < s->peer_received ? s->peer_received : s->next;
	while (!s->pending_sync && s->next < s->queued && post(s, s->sending, DATA, s->next)) {
		s->stats.replayed += s->next++ < s->sent;
		s->sent = s->next > s->sent ? s->next : s->sent;
	}
	/*
	 * Acknowledge on the lane that the peer sends on, which is known to work. A peer whose window is full is
	 * told of any room at once.
	 */
	if (s->acked_received != s->received ||
	    s->taken - s->acked_taken >= (s->received - s->acked_taken == WINDOW ? 1 : WINDOW / 4))
		post(s, s->peer_lane ? s->peer_lane : s->sending, ACK, 0);
}
