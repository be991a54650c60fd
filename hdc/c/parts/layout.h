/* Code generated from hdc/shm by "go generate ./hdc/...". DO NOT EDIT. */

#define MAGIC 0x6364682d6463696eULL
#define FILE_MAGIC 0x7261622d6463696eULL
#define CHECKSUM_BASIS 0xcbf29ce484222325ULL
#define CHECKSUM_PRIME 0x100000001b3ULL

enum {
	/* The version, and limits. */
	VERSION = 1,
	MAX_RANKS = 131072,
	MAX_GROUP_ID = 64,
	MAX_PORTS = 32,
	MAX_PROFILES = 64,
	MAX_HINTED = 8,
	STATUS_SLOTS = 16,

	/* The attach request and reply. Sizes are in bytes. */
	ATTACH_HEAD_SIZE = 32,
	ATTACH_REPLY_SIZE = 256,
	FLAG_VOTES = 1,
	FLAG_DOUBTS = 2,

	/* Word offsets in the memory's header. */
	WORD_MAGIC = 0,
	WORD_VERSION = 1,
	WORD_RANKS = 2,
	WORD_PROFILES = 3,
	WORD_TABLE_CHANGES = 8,
	WORD_POSTED = 9,
	WORD_FLAG_CHANGES = 16,
	WORD_VOTE = 17,

	/* Sizes in words. A line is a cache line. */
	LINE_WORDS = 8,
	HEADER_WORDS = 32,
	STATUS_WORDS = 63,
	COMMAND_HEAD_WORDS = 3,
	PENDING_HEAD_WORDS = 2,
	LINK_WORDS = 10,
	LINK_LATCH_WORDS = 24,
	LEASE_REQUEST_WORDS = 37,
	GRANT_WORDS = 31,
	PROFILE_WORDS = 10,
	RDMA_PORT_WORDS = 13,

	/* Link flags. LINK_SUSPECT is added to the word, so the upper bits are a counter. */
	LINK_ACTIVE = 1,
	LINK_SUSPECT = 2,

	/* The flags of a lease request. */
	FLAG_PACES = 1,

	/* Word offsets in the file header, which also has WORD_MAGIC and WORD_VERSION. */
	WORD_FILE_SIZE = 2,
	WORD_DEVICE_HEARTBEAT = 8,
	WORD_ANSWERED = 9,
	WORD_ADMITTED = 10,
	WORD_SESSION_ID = 16,
	WORD_HOST_HEARTBEAT = 17,
	WORD_ATTACH_REQUEST_SIZE = 18,
	WORD_ATTACH_REPLY = 32,
	WORD_ATTACH_REQUEST = 64,

	/* A channel in a file. Sizes are in bytes. */
	MIN_FILE_SIZE = 131072,
	LARGEST_PAGE = 65536,
	POLL_INTERVAL_MS = 1,
	MAX_MISSED_HEARTBEATS = 3000,
};
