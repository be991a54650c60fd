/* Opening and closing lanes. The two ends agree on the lanes over the socket. */

/* Ignores errors: the next read reports the end of the connection. */
static void send_control(struct nicd_stream *s, struct control control)
{
	send(s->options.socket, &control, sizeof(control), MSG_NOSIGNAL);
}

/*
 * Doubles the wait before the next offer for each failure that soon follows another, because a path can pass a
 * lane's proof and still lose its messages.
 */
static void back_off_offers(struct nicd_stream *s)
{
	int64_t doubled = now_ms() - s->lost_at < 2 * MAX_BACKOFF_MS ? 2 * s->backoff_ms : 0;

	s->backoff_ms = doubled > MAX_BACKOFF_MS ? MAX_BACKOFF_MS : doubled ? doubled : OFFER_RETRY_MS;
	s->lost_at = now_ms();
}

static void forget_lane(struct nicd_stream *s, struct lane *lane)
{
	s->sending = s->sending == lane ? NULL : s->sending;
	s->peer_lane = s->peer_lane == lane ? NULL : s->peer_lane;
	s->acked_received = UINT64_MAX; /* the last acknowledgement may have been lost with the lane */
	lane_close(lane);
}

static void drop_lane(struct nicd_stream *s, struct lane *lane)
{
	send_control(s, (struct control){ .kind = DROP, .number = lane->number });
	forget_lane(s, lane);
}

static void lane_broke(struct nicd_stream *s, struct lane *lane)
{
	s->stats.breaks++;
	back_off_offers(s);
	nicd_suspect(s->channel, s->options.peer);
	drop_lane(s, lane);
}

static void lane_failed_to_open(struct nicd_stream *s, struct lane *lane, int error)
{
	if (lane->port.state == NICD_RDMA_READY)
		snprintf(s->open_failure, sizeof(s->open_failure), "cannot connect a queue pair on %s: %s",
			 lane->port.device, strerror(error));
	else
		snprintf(s->open_failure, sizeof(s->open_failure),
			 "the local port has no RDMA that is ready (see \"nicd doctor\")");
	back_off_offers(s);
}

static struct lane *lane_on(struct nicd_stream *s, const struct nicd_path *path)
{
	EACH_LANE(s, lane)
		if (lane->number && same_path(&lane->path, path))
			return lane;
	return NULL;
}

/* A number of 0 finds a free lane. */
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
	static const struct nicd_path no_path;
	struct lane *lane = lane_numbered(s, 0);
	int error;

	if (!lane || same_path(path, &no_path) || lane_on(s, path))
		return;
	error = begin_lane(s, lane, ++s->offers, path);
	if (error) {
		lane_failed_to_open(s, lane, error);
		lane_close(lane);
		return;
	}
	send_control(s, (struct control){ .kind = OFFER, .number = lane->number, .path = *path,
					  .queue_pair = lane->queue_pair->qp_num, .mtu = lane->mtu });
}

static void handle_offer(struct nicd_stream *s, const struct control *offer)
{
	struct nicd_path path = { offer->path.remote, offer->path.local };
	struct lane *lane = lane_numbered(s, 0);
	int error;

	if (!lane) {
		s->error = -EPROTO;
		return;
	}
	error = begin_lane(s, lane, offer->number, &path);
	if (!error)
		error = lane_connect(lane, offer, &s->options);
	if (error) {
		lane_failed_to_open(s, lane, error);
		drop_lane(s, lane);
	} else {
		send_control(s, (struct control){ .kind = ACCEPT, .number = lane->number,
						  .queue_pair = lane->queue_pair->qp_num, .mtu = lane->mtu });
	}
}

static void handle_control(struct nicd_stream *s, const struct control *control)
{
	struct lane *lane = control->number ? lane_numbered(s, control->number) : NULL;
	int error;

	if (!s->hello_received) {
		s->hello_received = control->kind == HELLO && control->version == VERSION &&
				    control->rank == s->options.peer && control->max_message == s->options.max_message;
		s->error = s->hello_received ? 0 : -EPROTO;
	} else if (control->kind == OFFER) {
		handle_offer(s, control);
	} else if (control->kind == ACCEPT && lane && (error = lane_connect(lane, control, &s->options))) {
		lane_failed_to_open(s, lane, error);
		drop_lane(s, lane);
	} else if (control->kind == ACCEPT && lane) {
		lane->owes_ack = true; /* the ACK proves the lane to the peer, which answers with an ACK */
	} else if (control->kind == DROP && lane) {
		back_off_offers(s);
		forget_lane(s, lane);
	} else if (control->kind == BYE && control->number <= s->sent) {
		s->peer_received = control->number;
	}
}

static void read_controls(struct nicd_stream *s)
{
	while (!s->error) {
		char *rest = (char *)&s->incoming + s->incoming_size;
		ssize_t size = recv(s->options.socket, rest, sizeof(s->incoming) - s->incoming_size, MSG_DONTWAIT);

		if (size < 0 && (errno == EAGAIN || errno == EINTR))
			return;
		if (size <= 0) {
			s->error = -EPIPE;
		} else if ((s->incoming_size += (size_t)size) == sizeof(s->incoming)) {
			s->incoming_size = 0;
			handle_control(s, &s->incoming);
		}
	}
}

/* Drops each lane whose port is no longer ready or has changed. A queue pair does not follow its GID to a new index. */
static void drop_displaced_lanes(struct nicd_stream *s)
{
	EACH_LANE(s, lane) {
		struct nicd_rdma_port port;

		if (lane->number && nicd_rdma_port(s->channel, &lane->path.local, &port) == NICD_SUCCESS &&
		    (port.state != NICD_RDMA_READY || port.gid_index != lane->port.gid_index ||
		     strcmp(port.device, lane->port.device)))
			drop_lane(s, lane);
	}
}

/*
 * The lower rank keeps a lane on the current path and a lane on the standby. It drops the other lanes once the
 * stream has settled without them.
 */
static void reconcile_lanes(struct nicd_stream *s, bool settled)
{
	static const struct nicd_path no_path;
	bool no_free_lane = !lane_numbered(s, 0) && !lane_on(s, &s->link.current);

	if (!s->hello_received || s->options.attach.rank > s->options.peer)
		return;
	EACH_LANE(s, lane) {
		/*
		 * While nicd proves the standby again, the table lists no standby. Keep the old standby's lane
		 * meanwhile.
		 */
		bool may_serve = !no_free_lane && !lane->was_left && same_path(&s->link.standby, &no_path);

		if ((settled || no_free_lane) && lane->number && lane != s->sending && !may_serve &&
		    !same_path(&lane->path, &s->link.current) && !same_path(&lane->path, &s->link.standby))
			drop_lane(s, lane);
	}
	if (now_ms() < s->lost_at + (s->sending ? s->backoff_ms : OFFER_RETRY_MS))
		return;
	offer_lane(s, &s->link.current);
	if (settled || !s->sending)
		offer_lane(s, &s->link.standby);
}
