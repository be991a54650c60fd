/* The stream's API, and the event loop behind it. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "nicd_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* Each part uses only the parts before it. */
#include "parts/state.h"
#include "parts/lane.h"
#include "parts/setup.h"
#include "parts/flow.h"

/* The ballot is read first, since nicd moves the links before it asks. */
static void read_table(struct nicd_stream *s)
{
	struct nicd_pending pending;
	struct nicd_link link;

	if (nicd_pending(s->channel, &pending, NULL, NULL, 0) == NICD_SUCCESS && pending.ballot != s->ballot) {
		s->ballot = pending.ballot;
		s->backoff_ms = 0;
		s->vote_by = pending.ballot ? now_ms() + VOTE_TIMEOUT_MS : 0;
	}
	if (nicd_link(s->channel, s->options.peer, &link) != NICD_SUCCESS || link.state != NICD_READY)
		return;
	if (!same_path(&link.current, &s->link.current) || !same_path(&link.standby, &s->link.standby))
		s->backoff_ms = 0;
	s->link = link;
}

/*
 * Votes yes once the stream runs on the new path. A rollback needs no code: the table moves back, and the stream
 * follows.
 */
static void vote(struct nicd_stream *s)
{
	if (s->vote_by && (is_settled(s) || now_ms() >= s->vote_by)) {
		nicd_vote(s->channel, s->ballot, is_settled(s));
		s->vote_by = 0;
	}
}

/* Sleeps until anything happens, and then does all that is due. */
static void run_once(struct nicd_stream *s, int sleep_ms)
{
	enum { SOCKET = LANES, TABLE, SOURCES };
	struct pollfd sources[SOURCES] = {
		[SOCKET] = { s->options.socket, POLLIN, 0 },
		[TABLE] = { nicd_table_fd(s->channel), POLLIN, 0 },
	};

	for (int i = 0; i < LANES; i++)
		sources[i] = (struct pollfd){ s->lanes[i].number ? s->lanes[i].events->fd : -1, POLLIN, 0 };
	poll(sources, SOURCES, sleep_ms);
	for (int i = 0; i < LANES; i++) {
		if (sources[i].revents && !lane_rearm(&s->lanes[i]))
			lane_broke(s, &s->lanes[i]);
		if (s->lanes[i].number)
			poll_lane(s, &s->lanes[i]);
	}
	if (sources[SOCKET].revents)
		read_controls(s);
	if (sources[TABLE].revents)
		nicd_wait_table(s->channel, &s->table_seen, 0);
	read_table(s);
	/* Move first, because opening and closing lanes is slow. */
	choose_lane(s);
	send_pending(s);
	vote(s);
	if (sources[TABLE].revents)
		drop_displaced_lanes(s);
	reconcile_lanes(s, is_settled(s));
	choose_lane(s);
	send_pending(s);
}

/* Runs the loop at least once, so that a program that never has to wait still follows the table. */
static int run_until(struct nicd_stream *s, bool (*done)(const struct nicd_stream *), int timeout_ms)
{
	int64_t deadline = now_ms() + timeout_ms;

	for (int64_t left = 0;;) {
		if (!s->error)
			run_once(s, left > LONGEST_SLEEP_MS ? LONGEST_SLEEP_MS : (int)left);
		if (done(s))
			return 0;
		if (s->error)
			return s->error;
		left = timeout_ms < 0 ? LONGEST_SLEEP_MS : deadline - now_ms();
		if (left <= 0)
			return -ETIMEDOUT;
	}
}

static bool is_connected(const struct nicd_stream *s) { return s->sending && !s->pending_sync; }
static bool has_room(const struct nicd_stream *s) { return !s->error && s->queued - s->peer_taken < WINDOW; }
static bool has_message(const struct nicd_stream *s) { return s->taken < s->received; }
static bool is_flushed(const struct nicd_stream *s) { return s->peer_received == s->queued; }
static bool has_ended(const struct nicd_stream *s) { return s->error; }

int nicd_stream_send(struct nicd_stream *s, const void *message, size_t size, int timeout_ms)
{
	int error = size > s->options.max_message ? -EMSGSIZE : run_until(s, has_room, timeout_ms);

	if (error)
		return error;
	if (size)
		memcpy(ring_slot(s, &s->out, s->queued), message, size);
	s->out.sizes[s->queued++ % WINDOW] = size;
	send_pending(s);
	return 0;
}

ssize_t nicd_stream_receive(struct nicd_stream *s, void *buffer, size_t capacity, int timeout_ms)
{
	int error = run_until(s, has_message, timeout_ms);
	size_t size = s->in.sizes[s->taken % WINDOW];

	if (error || size > capacity)
		return error ? error : -EMSGSIZE;
	if (size)
		memcpy(buffer, ring_slot(s, &s->in, s->taken), size);
	s->taken++;
	send_pending(s);
	return (ssize_t)size;
}

int nicd_stream_flush(struct nicd_stream *s, int timeout_ms) { return run_until(s, is_flushed, timeout_ms); }

int nicd_stream_progress(struct nicd_stream *s, int duration_ms)
{
	run_until(s, has_ended, duration_ms);
	return s->error;
}

void nicd_stream_stats(const struct nicd_stream *s, struct nicd_stream_stats *stats)
{
	*stats = s->stats;
	snprintf(stats->device, sizeof(stats->device), "%s", s->sending ? s->sending->port.device : "");
	for (const struct lane *lane = s->lanes; lane < s->lanes + LANES; lane++)
		stats->has_standby = stats->has_standby ||
				     (lane->proven && lane != s->sending && same_path(&lane->path, &s->link.standby));
}

static int refuse(struct nicd_reply *why, int error, const char *cause)
{
	snprintf(why->cause, sizeof(why->cause), "%s", cause);
	return error;
}

static int start(struct nicd_stream *s, int timeout_ms, struct nicd_reply *why)
{
	struct nicd_stream_options *options = &s->options;
	struct nicd_link link;
	int error, on = 1;

	options->attach.votes = true;
	options->max_message = options->max_message ? options->max_message : DEFAULT_MESSAGE;
	options->ack_timeout = options->ack_timeout ? options->ack_timeout : DEFAULT_ACK_TIMEOUT;
	if (options->max_message > MAX_MESSAGE || options->ack_timeout > 31)
		return refuse(why, -EINVAL, "max_message may be 16 MiB, and ack_timeout 31");
	if (setsockopt(options->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    fcntl(options->socket, F_SETFL, 0))
		return refuse(why, -EINVAL, "the socket is no TCP connection");
	if (!(s->in.bytes = calloc(WINDOW, options->max_message)) ||
	    !(s->out.bytes = calloc(WINDOW, options->max_message)))
		return refuse(why, -ENOMEM, "out of memory");
	if (nicd_attach(&options->attach, &s->channel, why) != NICD_SUCCESS)
		return -ECONNREFUSED;
	if (nicd_link(s->channel, options->peer, &link) == NICD_PARA || link.port == NICD_NO_PORT)
		return refuse(why, -EINVAL,
			      "nicd has no link to the peer: it is no rank, or is on this node or another rail");
	nicd_set_active(s->channel, options->peer, true);
	send_control(s, (struct control){ .kind = HELLO, .version = VERSION, .rank = options->attach.rank,
					  .max_message = options->max_message });

	error = run_until(s, is_connected, timeout_ms);
	if (error == -EPROTO)
		return refuse(why, error, "the other end has another rank, version or max_message");
	if (error)
		return refuse(why, error,
			      *s->open_failure ? s->open_failure
					       : "the peer has not connected: is it running, and is the link ready?");
	return 0;
}

int nicd_stream_open(const struct nicd_stream_options *options, int timeout_ms, struct nicd_stream **stream,
		     struct nicd_reply *why)
{
	struct nicd_stream *s = calloc(1, sizeof(*s));
	struct nicd_reply discarded;
	int error;

	why = why ? why : &discarded;
	memset(why, 0, sizeof(*why));
	*stream = s;
	if (!s) {
		close(options->socket);
		return refuse(why, -ENOMEM, "out of memory");
	}
	s->options = *options;
	error = start(s, timeout_ms, why);
	if (error) {
		nicd_stream_close(s);
		*stream = NULL;
	}
	return error;
}

void nicd_stream_close(struct nicd_stream *s)
{
	if (!s)
		return;
	/*
	 * BYE repeats the last acknowledgement, which may be lost when the lanes close. Unread control messages
	 * would turn the close into a TCP reset.
	 */
	if (s->hello_received) {
		read_controls(s);
		send_control(s, (struct control){ .kind = BYE, .number = s->received });
	}
	close(s->options.socket);
	EACH_LANE(s, lane)
		lane_close(lane);
	nicd_detach(s->channel);
	free(s->in.bytes);
	free(s->out.bytes);
	free(s);
}
