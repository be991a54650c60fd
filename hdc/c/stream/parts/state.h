/* The state of a stream, and the formats that its two ends exchange. */

enum { VERSION = 1, WINDOW = 64, DEFAULT_MESSAGE = 4096, MAX_MESSAGE = 16 << 20, DEFAULT_ACK_TIMEOUT = 14 };
/* One lane each for the path in use, the table's current path and the table's standby. */
enum { LANES = 3, LANE_DEPTH = 16 };
enum { OFFER_RETRY_MS = 100, MAX_BACKOFF_MS = 30000, SYNC_RETRY_MS = 250 };
enum { VOTE_TIMEOUT_MS = 5000, LONGEST_SLEEP_MS = 50 };

/* A frame is sent over a lane. Every frame also acknowledges the other end's messages. */
enum frame_kind { DATA, ACK, SYNC_REQUEST, SYNC_REPLY };

struct frame {
	uint64_t kind;
	uint64_t number;   /* of the message, or of the sync request */
	uint64_t received; /* how many messages the frame's sender has received */
	uint64_t taken;    /* how many of those the sender's program has taken */
};

/* A control message is sent over the socket. The lower rank makes all offers, so that two offers never cross. */
enum control_kind { HELLO, OFFER, ACCEPT, DROP, BYE };

struct control {
	uint32_t kind;
	uint32_t version, rank, max_message; /* HELLO */
	uint32_t queue_pair, mtu;            /* OFFER, ACCEPT */
	uint64_t number;                     /* of the lane; in BYE, the messages received */
	struct nicd_path path;               /* OFFER, as its sender sees it */
};

/*
 * A lane is a queue pair on one path, with a device and buffers of its own. A lane that the stream has left may go on
 * sending for a while, so no lane may share a buffer.
 */
struct lane {
	uint64_t number; /* 0 if there is none */
	struct nicd_path path;
	struct nicd_rdma_port port;
	enum ibv_mtu mtu;
	bool connected, proven; /* proven: a frame has come in, so the other end is connected too */
	bool was_left, owes_ack;
	uint64_t owed_sync_reply; /* the number of the sync request to answer, or 0 */
	uint64_t posted, completed;

	struct ibv_context *device;
	struct ibv_comp_channel *events;
	struct ibv_pd *domain;
	struct ibv_cq *completions;
	struct ibv_qp *queue_pair;
	struct ibv_mr *region;
	char *slots; /* LANE_DEPTH to receive in, and as many to send from */
	size_t slot_size;
};

/* A ring holds the last WINDOW messages of one direction. */
struct ring {
	char *bytes;
	size_t sizes[WINDOW];
};

struct nicd_stream {
	struct nicd_stream_options options;
	struct nicd_channel *channel;
	struct nicd_link link; /* the last value that was NICD_READY */
	uint64_t table_seen;
	int error;
	char open_failure[256]; /* why the last lane could not be opened */

	bool hello_received;
	struct control incoming;
	size_t incoming_size;

	struct lane lanes[LANES];
	struct lane *sending; /* the lane that this end sends on */
	struct lane *peer_lane; /* the lane that the peer last sent on */
	uint64_t offers;
	int64_t lost_at;    /* when a lane last failed */
	int64_t backoff_ms; /* how long the next offer waits, while another lane works */

	/*
	 * Outgoing messages. queued counts those that the program has given, and sent those that were sent at least
	 * once. next is the next one to send, and a replay sets it back.
	 */
	struct ring out;
	uint64_t peer_taken, peer_received, next, sent, queued;
	uint64_t syncs, pending_sync;
	int64_t sync_at;

	struct ring in;
	uint64_t taken, received, acked_taken, acked_received;

	uint64_t ballot;
	int64_t vote_by; /* 0 once the stream has voted */
	struct nicd_stream_stats stats;
};

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool same_path(const struct nicd_path *a, const struct nicd_path *b) { return !memcmp(a, b, sizeof(*a)); }
static char *ring_slot(const struct nicd_stream *s, const struct ring *ring, uint64_t number)
{
	return ring->bytes + number % WINDOW * s->options.max_message;
}

#define EACH_LANE(s, lane) for (struct lane *lane = (s)->lanes; lane < (s)->lanes + LANES; lane++)
