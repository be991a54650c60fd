/*
 * A stream of messages between two ranks over RoCE, which outlives a port. Each message arrives once and in order.
 * docs/rdma.md is the guide. Compile nicd_stream.c and ../nicd_hdc.c as C11, and link with -libverbs -pthread.
 *
 * A stream has no thread. It moves, replays, acknowledges and votes only inside its calls, so a program with nothing
 * to send or receive calls nicd_stream_progress. One thread at a time may use a stream.
 *
 * Calls return 0 or a size, or else a negative error number: -ETIMEDOUT, -EMSGSIZE, -EPIPE once the peer has
 * closed or died, or -EPROTO if the peer breaks the protocol. A timeout of 0 does not wait, and a negative
 * timeout waits for ever.
 */
#ifndef NICD_STREAM_H
#define NICD_STREAM_H

#include <stddef.h>
#include <sys/types.h>

#include "../nicd_hdc.h"

#ifdef __cplusplus
extern "C" {
#endif

struct nicd_stream_options {
	/* The stream attaches for itself, and always votes. */
	struct nicd_options attach;
	uint32_t peer;
	/*
	 * A TCP connection between the two ranks' own ports, so that nicd protects the connection. It carries only
	 * control messages: no message or move waits for it. The stream closes the socket, even if the open fails.
	 * The stream ends when the connection ends. To detect a peer that loses power while idle, set SO_KEEPALIVE.
	 */
	int socket;
	uint32_t max_message; /* the same at both ends, and at most 16 MiB; 0 for 4,096 */
	uint8_t ack_timeout;  /* the queue pairs' exponent; 0 for 14 */
	uint8_t traffic_class;
};

struct nicd_stream_stats {
	char device[64];     /* the RDMA device that the stream sends on now, or empty */
	bool has_standby;    /* a second queue pair is connected, on the link's standby path */
	uint64_t moves;      /* to another queue pair */
	uint64_t breaks;     /* queue pairs that failed by themselves, as after running out of retries */
	uint64_t replayed;   /* messages that were sent again */
	uint64_t duplicates; /* that arrived again, and were dropped */
};

struct nicd_stream;

/* Returns once a queue pair is connected. On failure, why (which may be NULL) has the cause. */
int nicd_stream_open(const struct nicd_stream_options *options, int timeout_ms, struct nicd_stream **stream,
		     struct nicd_reply *why);
/* Drops what the peer has not received. Flush first. */
void nicd_stream_close(struct nicd_stream *stream);

/* Copies a message, which may be empty. Waits while the peer has 64 messages that its program has not received. */
int nicd_stream_send(struct nicd_stream *stream, const void *message, size_t size, int timeout_ms);
/* Returns the next message's size. After -EMSGSIZE the message is still there. */
ssize_t nicd_stream_receive(struct nicd_stream *stream, void *buffer, size_t capacity, int timeout_ms);
/* Waits until the peer's end has every message. */
int nicd_stream_flush(struct nicd_stream *stream, int timeout_ms);
/* Moves, replays, acknowledges and votes for duration_ms. */
int nicd_stream_progress(struct nicd_stream *stream, int duration_ms);

void nicd_stream_stats(const struct nicd_stream *stream, struct nicd_stream_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
