/*
 * Attaches a runtime to nicd over shared memory. docs/runtimes.md is the guide.
 * Compile nicd_hdc.c, which includes parts/, as C11 or as C++, with your program, and link with -pthread.
 *
 * Threads. Any call may come from any thread, with three limits: one thread at a time calls
 * nicd_wait_table; one at a time gives commands and polls for statuses; and nothing runs beside
 * or after nicd_detach. The library has one thread for each channel, with all signals blocked.
 * That thread sleeps until the daemon goes, and then attaches again. For a file it polls every millisecond.
 *
 * Fork. A channel belongs to the process that attached. A child may only call nicd_detach, which
 * leaves the parent attached. Until the child detaches, execs or exits, nicd cannot see the parent die.
 *
 * Only nicd_attach, and the calls that take timeout_ms, can block. A negative timeout waits for ever.
 */
#ifndef NICD_HDC_H
#define NICD_HDC_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers below 100 are HCCL's. */
enum nicd_result {
	NICD_SUCCESS = 0,
	NICD_PARA = 1,
	NICD_PTR = 2,
	NICD_INTERNAL = 4,
	NICD_NOT_SUPPORT = 5,
	NICD_TIMEOUT = 9,
	NICD_AGAIN = 20,
	NICD_NO_DAEMON = 100, /* nicd is not running, or stopped before it answered */
	NICD_STALE = 101,     /* the value read is the last one that a stopped daemon published */
	NICD_DENIED = 102
};

enum nicd_command {
	NICD_NONE = 0,
	NICD_SWITCH = 12,
	NICD_WAIT = 13,
	NICD_ALL_SWITCHED = 14,
	NICD_FAIL = 15,
	NICD_SET_PORTS = 32
};

enum nicd_status {
	NICD_IDLE = 0,
	NICD_PLAN_SWITCH = 9,
	NICD_SWITCH_ERROR = 10,
	NICD_WAIT_RESULT = 11,
	NICD_SWITCH_SUCCESS = 12,
	NICD_SWITCH_FAIL = 13
};

enum nicd_port { NICD_NO_PORT, NICD_DEFAULT_PORT, NICD_BACKUP_PORT };

enum nicd_state { NICD_INIT, NICD_READY, NICD_STOP };

/* Why a link is not ready on its default port. Later versions may add more. */
enum nicd_cause {
	NICD_NO_CAUSE,
	NICD_PEER_ABSENT,
	NICD_LOCAL_PORT_DOWN,
	NICD_PEER_PORT_DOWN,
	NICD_PATH_SILENT,
	NICD_HELD,
	NICD_RETURNING,
	NICD_HOLD_YIELDED,
	NICD_PATH_LOSSY
};

/* An IPv6 address, or an IPv4 one in its mapped form, as in a RoCE GID. */
struct nicd_address {
	uint8_t bytes[16];
};

struct nicd_path {
	struct nicd_address local, remote;
};

struct nicd_link {
	uint64_t generation; /* changes with each move; both ends have the same */
	uint8_t port, state, cause;
	uint8_t in_doubt; /* the current path has stopped answering, and a move may follow; see the option doubts */
	uint8_t spare[4];
	struct nicd_path current;
	struct nicd_path standby; /* what a failover would take, or all zeros */
};

enum nicd_rdma_state { NICD_NO_RDMA, NICD_RDMA_READY, NICD_RDMA_NO_GID, NICD_RDMA_DOWN };

struct nicd_rdma_port {
	struct nicd_address address;
	char device[64];
	uint32_t state, port;
	uint32_t gid_index, spare; /* valid while the port is ready; can change whenever the port comes back */
	uint64_t errors;           /* how much the port's error counters have grown since the daemon started */
};

struct nicd_choice {
	uint32_t rank;
	bool backup;
};

struct nicd_reply {
	uint64_t ticket; /* of the command that this status answers, or 0 */
	uint64_t number; /* of the switch */
	uint32_t status, result;
	char cause[472];
};

struct nicd_pending {
	uint64_t ballot; /* not 0 if this rank's vote is wanted */
	uint32_t count;  /* of the choices in the request; 0 if no switch is pending */
	bool needs_default, needs_backup;
};

/* Bandwidth is in bits a second. */
struct nicd_profile {
	char name[64];
	uint64_t bandwidth, queue_pairs;
};

enum nicd_lease_state {
	NICD_NO_LEASE,
	NICD_GRANTED,
	NICD_WARNED,  /* the rank may go on sending, but is evicted at the deadline unless there is room by then */
	NICD_WAITING, /* there is no room yet */
	NICD_EVICTED, /* there is no room, and the rank was made to stop */
	NICD_REFUSED  /* the request was bad */
};

struct nicd_grant {
	uint64_t serial; /* counts the calls of nicd_lease and nicd_release */
	uint64_t state, bandwidth, queue_pairs;
	int64_t deadline; /* in nanoseconds since 1970, or 0 */
	char cause[208];  /* of a refusal, or of a wait that is not just for room */
};

struct nicd_options {
	const char *run_dir; /* NULL for $NICD_RUN_DIR, or else /run/nicd */
	uint32_t rank;
	/* An id that the job's ranks share, and each rank's port. NULL for the configuration's ranks. */
	const char *group;
	const struct nicd_address *addresses;
	uint32_t ranks;
	/* Asks for a vote on the switches that nicd leads. The runtime must then answer every ballot. */
	bool votes;
	/*
	 * A file that is shared with the daemon, such as a PCI BAR, takes the place of the run directory's socket.
	 * NULL is $NICD_HDC_FILE, if that is set. A size of 0 reaches to the end of the file.
	 */
	const char *file;
	uint64_t offset, size;
	/* Asks for in_doubt in the rows of links that are marked active. */
	bool doubts;
};

struct nicd_channel;

/* Waits for at most 10 s. On failure, why (which may be NULL) has the cause. */
enum nicd_result nicd_attach(const struct nicd_options *options, struct nicd_channel **channel, struct nicd_reply *why);
void nicd_detach(struct nicd_channel *channel);
uint32_t nicd_ranks(struct nicd_channel *channel);

/* Reads the link to a rank, with no system call, lock or allocation. NICD_STALE also sets *link. */
enum nicd_result nicd_link(struct nicd_channel *channel, uint32_t rank, struct nicd_link *link);

/* Reads the RDMA side of the local port with an address, such as a path's. NICD_STALE also sets *port. */
enum nicd_result nicd_rdma_port(struct nicd_channel *channel, const struct nicd_address *local,
				struct nicd_rdma_port *port);

/*
 * Returns NICD_SUCCESS, and updates *seen, once the links, the RDMA ports, the pending switch or the grant have
 * changed since *seen was set, or the daemon has gone or returned. Start *seen at 0. With no change the result is
 * NICD_TIMEOUT, or NICD_AGAIN for a timeout of 0.
 */
enum nicd_result nicd_wait_table(struct nicd_channel *channel, uint64_t *seen, int timeout_ms);

/*
 * Descriptors to poll for reading. They stay valid when the daemon restarts. Do not read them: call
 * nicd_wait_table, or nicd_poll, for as long as the call returns NICD_SUCCESS.
 */
int nicd_table_fd(struct nicd_channel *channel);
int nicd_status_fd(struct nicd_channel *channel);

/*
 * Reads the switch that is under way. request gets its choices, and ports the nicd_port that the
 * link to each rank takes. Either array may be NULL, and otherwise has room for capacity items.
 * The result is NICD_PARA if an array is given and capacity is less than nicd_ranks.
 */
enum nicd_result nicd_pending(struct nicd_channel *channel, struct nicd_pending *pending, struct nicd_choice *request,
			      uint8_t *ports, uint32_t capacity);
enum nicd_result nicd_vote(struct nicd_channel *channel, uint64_t ballot, bool yes);

/* nicd probes an active link's path fast, and a suspect link's path at once. The active flag outlives a restart. */
enum nicd_result nicd_set_active(struct nicd_channel *channel, uint32_t rank, bool active);
enum nicd_result nicd_suspect(struct nicd_channel *channel, uint32_t rank);

/*
 * Reads the profile at an index, in order of name. Returns NICD_PARA past the last profile, and NICD_NOT_SUPPORT if
 * profiles are turned off.
 */
enum nicd_result nicd_profile(struct nicd_channel *channel, uint32_t index, struct nicd_profile *profile);
/*
 * Asks for a profile's amount in a queue, in place of any earlier lease. A rank that paces promises
 * to slow down to its grant, and is then seldom evicted. The lease outlives a restart of the daemon.
 */
enum nicd_result nicd_lease(struct nicd_channel *channel, const char *queue, const char *profile, bool paces);
enum nicd_result nicd_release(struct nicd_channel *channel);
/*
 * Returns NICD_AGAIN until the daemon has answered the latest nicd_lease or nicd_release, also after a restart.
 * NICD_STALE also sets *grant.
 */
enum nicd_result nicd_grant(struct nicd_channel *channel, struct nicd_grant *grant);
/* Reports how many bits a second the rank sends. 0 means no more than the grant. */
enum nicd_result nicd_set_rate(struct nicd_channel *channel, uint64_t rate);
/*
 * Names up to eight ports, at either end, and asks that the rank's links try the best few of those first. A count
 * of 0 withdraws the hint.
 */
enum nicd_result nicd_hint(struct nicd_channel *channel, const struct nicd_address *ports, uint32_t count,
			   uint32_t best);

/* Posts a command, in place of any that the daemon has not read yet. ticket may be NULL. */
enum nicd_result nicd_submit(struct nicd_channel *channel, enum nicd_command command, uint64_t number,
			     const struct nicd_choice *request, uint32_t count, uint64_t *ticket);
/*
 * Takes the next status, or returns NICD_AGAIN. It returns NICD_NO_DAEMON while there is no daemon,
 * and at least once if the daemon went without answering the latest command.
 */
enum nicd_result nicd_poll(struct nicd_channel *channel, struct nicd_reply *reply);

/*
 * The four commands. Each waits for its status and returns that status's result; reply may be NULL.
 * number tells one switch from the next, and 0 leaves the numbering to nicd.
 */
enum nicd_result nicd_switch(struct nicd_channel *channel, uint64_t number, const struct nicd_choice *request,
			     uint32_t count, int timeout_ms, struct nicd_reply *reply);
enum nicd_result nicd_wait(struct nicd_channel *channel, uint64_t number, int timeout_ms, struct nicd_reply *reply);
enum nicd_result nicd_all_switched(struct nicd_channel *channel, uint64_t number, int timeout_ms,
				   struct nicd_reply *reply);
enum nicd_result nicd_fail(struct nicd_channel *channel, uint64_t number, int timeout_ms, struct nicd_reply *reply);

/*
 * Moves some ranks to a backup port or back, on all nodes or on none. Every rank of the group must make the call
 * with the same request. A call that times out is withdrawn, unless this node has voted already.
 */
enum nicd_result nicd_set_ports(struct nicd_channel *channel, const uint32_t *ranks, const bool *use_backup,
				uint32_t count, int timeout_ms, struct nicd_reply *reply);

#ifdef __cplusplus
}
#endif

#endif
