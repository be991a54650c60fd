/*
 * A software model of RoCE devices, for tests. It is not a device, and shows nothing about any real one.
 *
 * The model is a stand-in libibverbs.so.1. Its reliable queue pairs exchange numbered packets, with acknowledgements,
 * retries and receiver-not-ready. Where devices may differ, it takes the behaviour that is hardest for a failover: it
 * reuses keys at once, flushes late, and goes on placing packets until it has flushed.
 *
 * MODEL_DEVICES lists the IPv4 addresses of the devices model0, model1 and so on. With MODEL_DIR, a thread carries
 * packets between the processes that share that directory. Without it, nothing moves until the test calls these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A lie is a way to misreport rq_psn. LIE_INITIAL is what irdma does. */
enum lie { LIE_NONE, LIE_INITIAL, LIE_BEHIND, LIE_AHEAD, LIE_WHOLE_MESSAGES };

/* A device's controls. With MODEL_DIR they are the file that is named by the device's address. */
struct controls {
	_Atomic uint64_t drops_in, drops_out; /* not 0 to lose all packets that way */
	_Atomic uint64_t lie;
	_Atomic uint64_t bytes; /* of payload that the device has received from other devices */
};

struct controls *model_controls(int device);
/* model_deafen makes one queue pair lose all the packets that reach it. */
void model_deafen(uint32_t qp_num);
/* model_deliver carries the oldest packet, and returns false if there is none. */
bool model_deliver(void);
/* model_lose drops the oldest packet. */
void model_lose(void);
/* model_tick passes one millisecond. */
void model_tick(void);
/* model_regions counts the regions of one device. */
int model_regions(int device);
/* model_objects counts the contexts, domains, regions, CQs, SRQs, channels and queue pairs that exist. */
int model_objects(void);
