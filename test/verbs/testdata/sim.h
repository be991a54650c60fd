/*
 * The simulation runs the library's own code for both ends of some queue pairs, over the device model, on one thread
 * and a virtual clock. It stands in for the worker thread, its sockets and the two daemons. A seed decides everything.
 */
#pragma once

#include <stdio.h>

#include "model.h"
#include "state.h"

#define CHECK(condition) ((condition) ? (void)0 : sim_fail(__FILE__, __LINE__, #condition))

/* Host h has the devices 2h and 2h + 1, on the rails 0 and 1. */
enum { HOSTS = 2, RAILS = 2 };

extern struct sim {
	uint64_t seed, random, now, steps;
	char label[128];
	int rail[HOSTS];        /* where each daemon has the link */
	bool is_dead[RAILS];    /* as the daemons believe */
	bool is_detached;       /* no daemon runs */
	bool is_firewalled;     /* direct messages are lost */
	bool is_mute[HOSTS];    /* the host's messages are lost */
	unsigned loss;          /* one in this many messages and packets is lost, or none for 0 */
	struct report reports[HOSTS]; /* the latest from each host */
	unsigned moves;
	unsigned wakes, frames_sent; /* by the library */
	bool saw_unseen_memory; /* some report has given that reason */
	uint32_t stays[HOSTS]; /* the numbers of two queue pairs that are never steered away from home */
} sim;

_Noreturn void sim_fail(const char *file, int line, const char *what);
uint32_t sim_random(uint32_t below);
void sim_start(uint64_t seed);
/* sim_step carries one packet or one frame, runs the worker's round, or passes a millisecond. */
void sim_step(void);
/* sim_run steps for a time. */
void sim_run(uint64_t duration);
/* sim_steer has a host's daemon put the link on a rail. */
void sim_steer(int host, int rail);
void sim_attach(bool is_attached);
void sim_cut(int rail, bool is_cut);
/* sim_finish checks that nothing is left open. */
void sim_finish(void);

/* A host is the verbs objects of one end's program. */
struct host {
	int index;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq[2];
	struct ibv_srq *srq; /* or NULL */
};

enum { DEPTH = 8, INLINE_SIZE = 200, ALL_ACCESS = 15 };

void host_open(struct host *host, int index, int cq_depth, bool splits_cqs, bool has_channel);
/* host_share gives the host's later queue pairs a shared receive queue. */
void host_share(struct host *host);
void host_close(struct host *host);
struct ibv_qp *host_create_qp(struct host *host, bool has_builders);
int host_connect(struct ibv_qp *qp, int peer_host, uint32_t peer_qp_num, uint32_t psn, uint8_t timeout);
