/* Which lanes there are: the two ends agree on them over the socket. */

/* An error shows as the end of the connection, at the next read. */
static void tell(struct nicd_stream *s, struct note note) { send(s->options.socket, &note, sizeof(note), MSG_NOSIGNAL); }

/* A path can pass a lane's proof and yet lose its messages, so each failure that soon follows another doubles the wait. */
static void put_off_offers(struct nicd_stream *s)
{
	int64_t doubled = now_ms() - s->lost_at < 2 * MOST_PATIENCE_MS ? 2 * s->patience : 0;

	s->patience = doubled > MOST_PATIENCE_MS ? MOST_PATIENCE_MS : doubled ? doubled : OFFER_AGAIN_MS;
	s->lost_at = now_ms();
}

static void forget_lane(struct nicd_stream *s, struct lane *lane)
{
	s->sending = s->sending == lane ? NULL : s->sending;
	s->heard = s->heard == lane ? NULL : s->heard;
	s->told_received = UINT64_MAX; /* the last word may have been lost with it */
	lane_close(lane);
}

static void drop_lane(struct nicd_stream *s, struct lane *lane)
{
	tell(s, (struct note){ .kind = DROP, .number = lane->number });
	forget_lane(s, lane);
}

static void lane_broke(struct nicd_stream *s, struct lane *lane)
{
	s->stats.breaks++;
	put_off_offers(s);
	nicd_suspect(s->channel, s->options.peer);
	drop_lane(s, lane);
}

static void lane_failed_to_open(struct nicd_stream *s, struct lane *lane, int error)
{
	if (lane->port.state == NICD_RDMA_READY)
		snprintf(s->trouble, sizeof(s->trouble), "cannot connect a queue pair on %s: %s", lane->port.device, strerror(error));
	else
		snprintf(s->trouble, sizeof(s->trouble), "the local port has no RDMA that is ready (see \"nicd doctor\")");
	put_off_offers(s);
}

static struct lane *lane_on(struct nicd_stream *s, const struct nicd_path *path)
{
	EACH_LANE(s, lane)
		if (lane->number && same_path(&lane->path, path))
			return lane;
	return NULL;
}

/* With 0 it finds a free one. */
static struct lane *lane_numbered(struct nicd_stream *s, uint64_t number)
{
	EACH_LANE(s, lane)
		if (lane->number == number)
			return lane;
	return NULL;
}

static int begin_lane(struct nicd_stream *s, struct lane *lane, uint64_t number, const struct nicd_path *path)
{
	lane->number = number;
	lane->path = *path;
	nicd_rdma_port(s->channel, &path->local, &lane->port);
	return lane->port.state == NICD_RDMA_READY ? lane_open(lane, s->options.max_message) : ENETDOWN;
}

static void offer_lane(struct nicd_stream *s, const struct nicd_path *path)
{
	static const struct nicd_path nowhere;
	struct lane *lane = lane_numbered(s, 0);
	int error;

	if (!lane || same_path(path, &nowhere) || lane_on(s, path))
		return;
	if ((error = begin_lane(s, lane, ++s->offers, path))) {
		lane_failed_to_open(s, lane, error);
		lane_close(lane);
		return;
	}
	tell(s, (struct note){ .kind = OFFER, .number = lane->number, .path = *path, .queue_pair = lane->queue_pair->qp_num, .mtu = lane->mtu });
}

static void take_offer(struct nicd_stream *s, const struct note *offer)
{
	struct nicd_path path = { offer->path.remote, offer->path.local };
	struct lane *lane = lane_numbered(s, 0);
	int error;

	if (!lane) {
		s->error = -EPROTO;
	} else if ((error = begin_lane(s, lane, offer->number, &path)) || (error = lane_connect(lane, offer, &s->options))) {
		lane_failed_to_open(s, lane, error);
		drop_lane(s, lane);
	} else {
		tell(s, (struct note){ .kind = ACCEPT, .number = lane->number, .queue_pair = lane->queue_pair->qp_num, .mtu = lane->mtu });
	}
}

static void take_note(struct nicd_stream *s, const struct note *note)
{
	struct lane *lane = note->number ? lane_numbered(s, note->number) : NULL;
	int error;

	if (!s->greeted) {
		s->greeted = note->kind == HELLO && note->version == VERSION && note->rank == s->options.peer && note->max_message == s->options.max_message;
		s->error = s->greeted ? 0 : -EPROTO;
	} else if (note->kind == OFFER) {
		take_offer(s, note);
	} else if (note->kind == ACCEPT && lane && (error = lane_connect(lane, note, &s->options))) {
		lane_failed_to_open(s, lane, error);
		drop_lane(s, lane);
	} else if (note->kind == ACCEPT && lane) {
		lane->owes_ack = true; /* which proves the lane to the other end, and draws its proof in return */
	} else if (note->kind == DROP && lane) {
		put_off_offers(s);
		forget_lane(s, lane);
	} else if (note->kind == BYE && note->number <= s->sent) {
		s->peer_received = note->number;
	}
}

static void read_notes(struct nicd_stream *s)
{
	while (!s->error) {
		ssize_t size = recv(s->options.socket, (char *)&s->incoming + s->incoming_size, sizeof(s->incoming) - s->incoming_size, MSG_DONTWAIT);

		if (size < 0 && (errno == EAGAIN || errno == EINTR))
			return;
		if (size <= 0) {
			s->error = -EPIPE;
		} else if ((s->incoming_size += (size_t)size) == sizeof(s->incoming)) {
			s->incoming_size = 0;
			take_note(s, &s->incoming);
		}
	}
}

/* A queue pair does not follow its GID to a new index. */
static void drop_displaced_lanes(struct nicd_stream *s)
{
	EACH_LANE(s, lane) {
		struct nicd_rdma_port port;

		if (lane->number && nicd_rdma_port(s->channel, &lane->path.local, &port) == NICD_SUCCESS &&
		    (port.state != NICD_RDMA_READY || port.gid_index != lane->port.gid_index || strcmp(port.device, lane->port.device)))
			drop_lane(s, lane);
	}
}

/* The lower rank keeps a lane on the current path and on the standby. It drops the others once the stream has settled without them. */
static void tend_lanes(struct nicd_stream *s, bool settled)
{
	static const struct nicd_path nowhere;
	bool crowded = !lane_numbered(s, 0) && !lane_on(s, &s->link.current);

	if (!s->greeted || s->options.attach.rank > s->options.peer)
		return;
	EACH_LANE(s, lane) {
		/* A standby goes unlisted for a moment while nicd proves it afresh, and is then better than none. */
		bool may_serve = !crowded && !lane->was_left && same_path(&s->link.standby, &nowhere);

		if ((settled || crowded) && lane->number && lane != s->sending && !may_serve && !same_path(&lane->path, &s->link.current) &&
		    !same_path(&lane->path, &s->link.standby))
			drop_lane(s, lane);
	}
	if (now_ms() < s->lost_at + (s->sending ? s->patience : OFFER_AGAIN_MS))
		return;
	offer_lane(s, &s->link.current);
	if (settled || !s->sending)
		offer_lane(s, &s->link.standby);
}
