/* What the single cases share: two connected ends on the simulation, each with one queue pair. */
#pragma once

#include "sim.h"

enum { SIZE = 4096, TIMEOUT = 12 };

struct end {
	struct host host;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	_Alignas(8) char memory[SIZE];
};

extern struct end ends[HOSTS], *const a, *const b;

/* A table of cases ends with one that has no name. */
struct test_case {
	const char *name;
	void (*run)(void);
};

#define CASE(name) { #name, name }

extern const struct test_case single_cases[], shared_cases[];

void connect_ends(void);
void set_up(void);
void tear_down(void);
void drain_to(int rail);
void post(struct ibv_qp *qp, struct ibv_mr *from, enum ibv_wr_opcode opcode, uint64_t to, uint32_t key, unsigned flags);
enum ibv_wc_status await(struct end *end);
enum ibv_wc_status run(enum ibv_wr_opcode opcode);
enum ibv_qp_state state_of(struct ibv_qp *qp);
void set_state(struct ibv_qp *qp, enum ibv_qp_state state);
void write_unseen(struct end *from, struct end *owner);
void start_again(void);
