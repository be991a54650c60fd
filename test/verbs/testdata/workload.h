/*
 * A workload is a program that sends random requests both ways on two queue pairs, and checks every effect.
 * Its receiver polls memory and overwrites each written byte at once, so that a byte which lands twice is seen.
 */
#pragma once

#include "sim.h"

/* With workload_shares, one host or both have a shared receive queue, which gets no more receives than are needed. */
extern bool workload_shares;

/* workload_start connects the queue pairs. Each of the four ends will post count requests, once it may. */
void workload_start(int count, uint8_t timeout);
/* workload_step runs one step of the simulation, and then lets the programs act. */
void workload_step(void);
/* workload_break_one makes the first queue pair lose its packets, and keeps the second at home. */
void workload_break_one(void);
bool workload_is_done(void);
/* workload_errors counts the error completions. Even after one, no byte may be wrong and no request may be lost. */
int workload_errors(void);
void workload_finish(void);
