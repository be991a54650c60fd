/* The state of a channel. */

/* A channel's two doorbells. */
enum { MAILBOX, TABLE, DOORBELLS };
enum { ATTACH_TIMEOUT_MS = 10000, MIN_RETRY_MS = 5, MAX_RETRY_MS = 250, WITHDRAWAL_TIMEOUT_MS = 100 };

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

struct lease_request {
	uint64_t serial, flags, rate;
	char queue[64], profile[64];
	uint32_t best, hinted;
	struct nicd_address hint[MAX_HINTED];
	int64_t since;
};

/* These structs are copied to and from the shared memory as whole words. A status also starts with its index. */
static_assert(sizeof(struct lease_request) == 8 * LEASE_REQUEST_WORDS, "lease_request must match the layout");
static_assert(sizeof(struct nicd_link) == 8 * LINK_WORDS, "nicd_link must match the layout");
static_assert(sizeof(struct nicd_grant) == 8 * GRANT_WORDS, "nicd_grant must match the layout");
static_assert(sizeof(struct nicd_profile) == 8 * PROFILE_WORDS, "nicd_profile must match the layout");
static_assert(sizeof(struct nicd_rdma_port) == 8 * RDMA_PORT_WORDS, "nicd_rdma_port must match the layout");
static_assert(sizeof(struct nicd_reply) == 8 * (STATUS_WORDS - 1), "nicd_reply must match the layout");

/* A channel to one run of the daemon. */
struct attachment {
	uint64_t *words, *command, *pending, *link_flags, *links, *lease_request, *grant, *profiles, *rdma, *end;
	size_t size;
	uint32_t ranks;
	bool stale;
	int socket, doorbells[DOORBELLS];
	/*
	 * A channel in a file has the fields from file to header_size, and no socket. The reconnect thread polls
	 * the file, and rings the doorbells through doorbell_tx.
	 */
	int file, doorbell_tx[DOORBELLS];
	uint64_t *header, session_id;
	size_t header_size;
	uint64_t next_status;
	struct attachment *older; /* kept until nicd_detach, since readers take no lock */
};

struct nicd_channel {
	struct attachment *current;
	pthread_mutex_t lock; /* guards the host's words, the doorbells, next_status, and replacing current */
	uint64_t epoch;       /* grows when the daemon goes or returns */
	uint64_t ticket;      /* of the latest command, on any attachment */
	bool unanswered;      /* the latest command has had no status */
	bool lost;            /* the daemon went without answering, and nicd_poll has not reported that yet */
	struct lease_request lease_request;
	struct nicd_reply no_daemon; /* why there is no daemon */

	struct sockaddr_un address;
	char *path; /* of the file, if there is one */
	uint64_t offset, size;
	char *request; /* the encoded attach request */
	size_t request_size;

	/* Each descriptor that the caller polls is an epoll set of a doorbell and an eventfd, the waker. */
	int sets[DOORBELLS], wakers[DOORBELLS];
	int stop; /* an eventfd that nicd_detach writes */
	pthread_t reconnect_thread;
	pid_t owner; /* the process that attached; 0 until the reconnect thread runs */
};
