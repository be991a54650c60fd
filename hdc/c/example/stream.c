/*
 * Streams checked messages both ways between two ranks, over RDMA. Start it on both nodes, and then break things:
 *
 *	cc -o stream stream.c ../stream/nicd_stream.c ../nicd_hdc.c -libverbs -pthread
 *	./stream RANK PEER ADDRESS [ACK-TIMEOUT]
 *
 * ADDRESS is the lower rank's. Each end reports twice a second, and Ctrl-C at either ends both.
 */
#define _GNU_SOURCE

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../stream/nicd_stream.h"

enum { LARGEST = 4096, SEND_EVERY_MS = 2, REPORT_EVERY_MS = 500, TIMEOUT_MS = 60000 };

static const char tcp_port[] = "7480";
static volatile sig_atomic_t stopping;

struct counters {
	uint64_t sent, received;
	double last_arrival, longest_gap;
};

static void stop(int signal) { stopping = signal; }

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(1);
}

static int connect_peer(const char *address, bool listens)
{
	struct addrinfo wanted = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM }, *found;
	int error = getaddrinfo(address, tcp_port, &wanted, &found), on = 1, connection = -1;

	if (error)
		fail(address, gai_strerror(error));
	while (connection < 0) {
		int fd = socket(found->ai_family, SOCK_STREAM, 0);

		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
		if (listens && !bind(fd, found->ai_addr, found->ai_addrlen) && !listen(fd, 1))
			connection = accept(fd, NULL, NULL);
		else if (!listens && !connect(fd, found->ai_addr, found->ai_addrlen))
			connection = dup(fd);
		if (connection < 0 && (errno != ECONNREFUSED || usleep(100000)))
			fail(address, strerror(errno));
		close(fd);
	}
	freeaddrinfo(found);
	return connection;
}

/* A message's size and bytes follow from its number, so the receiver detects loss, repeats, reordering and damage. */
static size_t compose(uint64_t number, uint64_t *words)
{
	size_t count = 1 + number * 37 % (LARGEST / 8);

	for (size_t i = 0; i < count; i++)
		words[i] = number << 16 | i;
	return 8 * count;
}

/* Returns false at the empty message that ends the peer's stream. */
static bool receive(struct nicd_stream *stream, struct counters *counters, int timeout_ms)
{
	uint64_t got[LARGEST / 8], due[LARGEST / 8];
	ssize_t size = nicd_stream_receive(stream, got, sizeof(got), timeout_ms);
	double now = now_ms();

	if (size == -ETIMEDOUT || size == 0)
		return size != 0;
	if (size < 0)
		fail("receive", strerror((int)-size));
	if ((size_t)size != compose(counters->received++, due) || memcmp(got, due, (size_t)size))
		fail("receive", "this is not the message that is due");
	if (now - counters->last_arrival > counters->longest_gap)
		counters->longest_gap = now - counters->last_arrival;
	counters->last_arrival = now;
	return true;
}

static void report(struct nicd_stream *stream, struct counters *counters)
{
	struct nicd_stream_stats stats;

	nicd_stream_stats(stream, &stats);
	printf("on %s, standby %s, sent %" PRIu64 ", received %" PRIu64 ", moves %" PRIu64 ", breaks %" PRIu64
	       ", replayed %" PRIu64 ", duplicates %" PRIu64 ", longest gap %.1f ms\n",
	       *stats.device ? stats.device : "none", stats.has_standby ? "ready" : "none",
	       counters->sent, counters->received, stats.moves, stats.breaks,
	       stats.replayed, stats.duplicates, counters->longest_gap);
	counters->longest_gap = 0;
}

static void exchange(struct nicd_stream *stream)
{
	struct counters counters = { .last_arrival = now_ms() };
	bool sending = true, receiving = true;
	uint64_t message[LARGEST / 8];
	int error;

	for (double send_at = 0, report_at = 0; sending || receiving;) {
		if (sending && now_ms() >= send_at) {
			bool last = stopping || !receiving;

			error = nicd_stream_send(stream, message, last ? 0 : compose(counters.sent, message), 0);
			if (error && error != -ETIMEDOUT)
				fail("send", strerror(-error));
			counters.sent += !error && !last;
			sending = error || !last;
			send_at = now_ms() + SEND_EVERY_MS;
		}
		receiving = receiving && receive(stream, &counters, SEND_EVERY_MS);
		if (now_ms() >= report_at) {
			report(stream, &counters);
			report_at = now_ms() + REPORT_EVERY_MS;
		}
	}
	error = nicd_stream_flush(stream, TIMEOUT_MS);
	if (error)
		fail("flush", strerror(-error));
	report(stream, &counters);
	puts("done");
}

int main(int argc, char **argv)
{
	struct nicd_stream_options options = { .max_message = LARGEST };
	struct nicd_stream *stream;
	struct nicd_reply why;

	if (argc < 4 || sscanf(argv[1], "%" SCNu32, &options.attach.rank) != 1 ||
	    sscanf(argv[2], "%" SCNu32, &options.peer) != 1 ||
	    (argc > 4 && sscanf(argv[4], "%" SCNu8, &options.ack_timeout) != 1))
		fail("usage", "stream RANK PEER ADDRESS [ACK-TIMEOUT]");
	setvbuf(stdout, NULL, _IOLBF, 0);
	options.socket = connect_peer(argv[3], options.attach.rank < options.peer);
	if (nicd_stream_open(&options, TIMEOUT_MS, &stream, &why))
		fail("open", why.cause);
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	exchange(stream);
	nicd_stream_close(stream);
	return 0;
}
