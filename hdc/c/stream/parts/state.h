/* What a stream keeps, and what its two ends say to each other. */

enum { VERSION = 1, WINDOW = 64, DEFAULT_MESSAGE = 4096, MAX_MESSAGE = 16 << 20, DEFAULT_ACK_TIMEOUT = 14 };
/* A lane each for the path in use, the table's current one and its standby. */
enum { LANES = 3, LANE_DEPTH = 16 };
enum { OFFER_AGAIN_MS = 100, MOST_PATIENCE_MS = 30000, ASK_AGAIN_MS = 250, VOTE_WITHIN_MS = 5000, LONGEST_SLEEP_MS = 50 };

/* A frame is what crosses a lane. Each one says how far its sender has got with the other's messages. */
enum frame_kind { DATA, ACK, ASK, ANSWER };

struct frame {
	uint64_t kind;
	uint64_t number;   /* of the message, or of the question */
	uint64_t received; /* messages that are safe at the sender */
	uint64_t taken;    /* those of them that its program has */
};

/* A note is what crosses the socket. The lower rank makes all offers, so that two never cross. */
enum note_kind { HELLO, OFFER, ACCEPT, DROP, BYE };

struct note {
	uint32_t kind;
	uint32_t version, rank, max_message; /* HELLO */
	uint32_t queue_pair, mtu;            /* OFFER, ACCEPT */
	uint64_t number;                     /* of the lane; in BYE, the messages received */
	struct nicd_path path;               /* OFFER, as its sender sees it */
};

/*
 * A lane is a queue pair on one path, with a device and buffers of its own. One that has been left may go on
 * sending for a while, so it must not share a buffer with anything.
 */
struct lane {
	uint64_t number; /* 0 if there is none */
	struct nicd_path path;
	struct nicd_rdma_port port;
	enum ibv_mtu mtu;
	bool connected, proven; /* proven: a frame has come in, so the other end is connected too */
	bool was_left, owes_ack;
	uint64_t owed_answer; /* the question, or 0 */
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
	struct nicd_link link; /* as nicd last vouched for it */
	uint64_t table_seen;
	int error;
	char trouble[256]; /* why the last lane could not be opened */

	bool greeted;
	struct note incoming;
	size_t incoming_size;

	struct lane lanes[LANES], *sending, *heard;
	uint64_t offers;
	int64_t lost_at, patience; /* when a lane last failed, and how long the next offer waits while another works */

	/* Going out: the program has queued so many, and so many were ever sent. A replay sets next back. */
	struct ring out;
	uint64_t peer_taken, peer_received, next, sent, queued;
	uint64_t questions, open_question;
	int64_t ask_at;

	struct ring in;
	uint64_t taken, received, told_taken, told_received;

	uint64_t ballot;
	int64_t vote_by; /* 0 once it has voted */
	struct nicd_stream_stats stats;
};

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool same_path(const struct nicd_path *a, const struct nicd_path *b) { return !memcmp(a, b, sizeof(*a)); }
static char *ring_slot(const struct nicd_stream *s, const struct ring *ring, uint64_t number) { return ring->bytes + number % WINDOW * s->options.max_message; }

#define EACH_LANE(s, lane) for (struct lane *lane = (s)->lanes; lane < (s)->lanes + LANES; lane++)
