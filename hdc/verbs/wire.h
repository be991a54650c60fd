/*
 * The frames on verbs.sock, and the message that a queue pair's two ends exchange.
 * Numbers are little-endian, and no structure has padding. hdc/server/verbs/frame.go is the daemon's copy.
 */
#pragma once

#include <assert.h>

#include "log.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structures are the bytes");

#define WIRE_VERSION 1
#define KEYS_PER_MESSAGE 8
#define HELPERS_PER_REPORT 4

/* An address is a RoCE v2 GID. All zeros is no address. */
struct address {
	uint8_t bytes[16];
};

struct path {
	struct address local, remote;
};

/* A reason says why a queue pair is not protected. */
enum reason {
	PROTECTED,
	REASON_UNPAIRED,
	REASON_NO_STANDBY,
	REASON_OPERATION,
	REASON_MEMORY,
	REASON_MEMLOCK,
	REASON_SELF_TEST,
	REASON_PEER,
	REASON_ERROR,
	REASON_RESOURCES,
	REASON_MTU,
	REASON_LOOPBACK, /* connected to itself, so it needs no path */
	REASON_SHARED,   /* a wr_id does not tell one receive of its SRQ from all other requests */
};

enum stage { STAGE_OPEN, STAGE_CONNECTED, STAGE_PROVEN, STAGE_FAILED };

/* An offer describes one end of a standby lane. */
struct offer {
	struct path path;
	uint32_t lane; /* 0 for no offer */
	uint32_t stage, qp_num, psn, mtu;
	uint32_t reads;     /* how many reads at once this end serves */
	uint32_t home_keys; /* 1 if the program's own keys are valid at this end */
	uint32_t room;      /* the longest send that this end's inbox takes, or 0 if it has no inbox */
};

struct key_answer {
	uint32_t key, twin, found;
};

struct key_list {
	uint32_t count, keys[KEYS_PER_MESSAGE];
};

/* An end's state is sent whole, so a message may be lost or repeated. */
struct end_state {
	struct offer standby;
	struct position position; /* where the lane before the active one stopped */
	struct patch patch;
	uint32_t active;   /* the lane that receives; 0 is the program's own queue pair */
	uint32_t resumed;  /* the lane that sends */
	uint32_t proposed; /* the lane that the leader asks to move to, or that the follower is fencing for, or 0 */
	uint32_t broken;   /* 1 if the active lane has run out of retries */
	uint32_t refuses;  /* 1 if this end will never move again */
	uint32_t needs_home; /* 1 if only the program's own devices can serve this end */
	uint32_t home_mtu;
	uint32_t udp_port, claim_id; /* where this end takes direct messages; the port is 0 if it takes none */
	uint32_t longest_send; /* that this end has posted, rounded up to a power of two */
	uint32_t key_epoch, seen_key_epoch;
	uint32_t question_count, answer_count, answer_lane;
	uint32_t questions[KEYS_PER_MESSAGE];
	struct key_answer answers[KEYS_PER_MESSAGE];
	struct key_list used; /* some of the peer's keys, which this end's requests have named */
};

struct message {
	uint64_t nonce, peer_nonce; /* these tell a connection from an earlier one with the same numbers */
	uint64_t serial, acked;     /* of this state, and of the last state heard */
	uint64_t sequence;          /* orders the messages, each of which may come by several routes */
	uint32_t version, wants_ack;
	struct end_state state;
};

enum frame_type {
	FRAME_CLAIM = 1, /* to the daemon */
	FRAME_RELEASE,
	FRAME_REPORT,
	FRAME_MESSAGE, /* either way */
	FRAME_LINK,    /* from the daemon */
	FRAME_PORT,
};

struct claim {
	struct path home;
	uint32_t qp_num, remote_qp_num;
};

struct lane_name {
	struct address address;
	uint32_t qp_num;
};

struct report {
	struct path path; /* in use, or zeros during a move */
	uint32_t qp_num;  /* of the queue pair that carries the traffic */
	uint32_t reason, moves;
	struct lane_name helpers[HELPERS_PER_REPORT]; /* the library's own queue pairs, which carry no traffic */
};

/* A link has the paths that the daemon wants used. Either may be zeros. */
struct link {
	struct path current, standby;
};

struct port {
	struct address address;
	char device[64];
	uint32_t ready, number, gid_index;
};

struct frame {
	uint16_t version, type;
	uint32_t id; /* of the claim */
	union {
		struct claim claim;
		struct report report;
		struct message message;
		struct link link;
		struct port port;
		uint8_t bytes[376];
	};
};

static_assert(sizeof(struct message) == 368 && sizeof(struct frame) == 384, "the sizes are fixed");
