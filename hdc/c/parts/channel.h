/* The layout, and what a channel keeps. */

#define MAGIC 0x6364682d6463696eULL

enum { VERSION = 1, MAX_RANKS = 131072, MAX_GROUP_ID = 64, HELLO_HEAD = 32, WELCOME_SIZE = 256 };
enum { WORD_MAGIC, WORD_VERSION, WORD_RANKS, WORD_PROFILES, WORD_TABLE_CHANGES = 8, WORD_POSTED, WORD_MARK_CHANGES = 16, WORD_VOTE, HEADER_WORDS = 32 };
enum { STATUS_SLOTS = 16, STATUS_WORDS = 63, COMMAND_HEAD = 3, PENDING_HEAD = 2, LINK_WORDS = 10, LINK_CELL = 24 };
enum { WISH_WORDS = 37, GRANT_WORDS = 31, PROFILE_WORDS = 10, MAX_PROFILES = 64, MAX_HINTED = 8, RDMA_WORDS = 13, MAX_PORTS = 32 };
enum { FLAG_VOTES = 1, FLAG_DOUBTS = 2 };
enum { MARK_ACTIVE = 1, MARK_SUSPECT = 2 };
enum { MAIL, TABLE, BELLS };
enum { ATTACH_MS = 10000, FIRST_RETRY_MS = 5, LAST_RETRY_MS = 250, LAST_WORD_MS = 100 };

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

struct wish {
	uint64_t serial, paces, rate;
	char queue[64], profile[64];
	uint32_t best, hinted;
	struct nicd_address hint[MAX_HINTED];
	int64_t since;
};

/* A channel to one run of the daemon. */
struct attachment {
	uint64_t *words, *command, *pending, *marks, *links, *wish, *grant, *profiles, *rdma, *end;
	size_t size;
	uint32_t ranks;
	bool stale;
	int socket, bells[BELLS];
	/* A channel in a file has these, and no socket. The keeper polls it, and rings the bells from their far ends. */
	int file, ringers[BELLS];
	uint64_t *porch, knock;
	size_t porch_size;
	uint64_t next_status;
	struct attachment *older; /* kept until nicd_detach, since readers take no lock */
};

struct nicd_channel {
	struct attachment *current;
	pthread_mutex_t lock; /* guards the host's words, the bells, next_status, and replacing current */
	uint64_t epoch;       /* grows when the daemon goes or returns */
	uint64_t ticket;      /* of the latest command, on any attachment */
	/* unanswered: that command has had no status. lost: its daemon has gone, and nicd_poll has yet to say so. */
	bool unanswered, lost;
	struct wish wish;
	struct nicd_reply absence; /* why there is no daemon */

	struct sockaddr_un address;
	char *path; /* of the file, if there is one */
	uint64_t offset, size;
	char *hello;
	size_t hello_size;

	/* Each of the caller's descriptors is an epoll set of a bell and a waker. */
	int sets[BELLS], wakers[BELLS];
	int stop;
	pthread_t keeper;
	pid_t owner; /* 0 until the keeper runs */
};
