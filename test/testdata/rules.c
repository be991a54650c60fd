/* Checks what nicd_hdc.h promises, as rank 0 of two nodes. */
#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nicd_hdc.h"

static const struct nicd_address addresses[] = {
	{ { [10] = 0xff, 0xff, 10, 0, 0, 1 } },
	{ { [10] = 0xff, 0xff, 10, 0, 0, 2 } },
};
static struct nicd_channel *channel;
static bool finished;

/* Checks for torn reads: the second byte of both IPv4 addresses of a path is the rail, which must match link.port. */
static void *keep_reading(void *unused)
{
	while (!__atomic_load_n(&finished, __ATOMIC_RELAXED)) {
		struct nicd_link link;
		enum nicd_result result = nicd_link(channel, 1, &link);

		assert(result == NICD_SUCCESS || result == NICD_STALE);
		assert(link.current.local.bytes[13] == link.port - 1 && link.current.remote.bytes[13] == link.port - 1);
		usleep(1);
	}
	return unused;
}

static void await_table(enum nicd_result wanted)
{
	struct nicd_link link;
	uint64_t seen = 0;

	while (nicd_link(channel, 1, &link) != wanted || link.state != NICD_READY)
		assert(nicd_wait_table(channel, &seen, -1) == NICD_SUCCESS);
}

static void check_refusals(struct nicd_options options)
{
	const struct nicd_choice twice[] = { { 0, true }, { 1, true }, { 0, true }, { 1, true }, { 0, true } };
	const uint32_t ranks[] = { 0, 1 };
	const bool use_backup[] = { true, false };
	struct nicd_channel *other;
	struct nicd_reply reply;
	struct nicd_link link;

	assert(nicd_link(channel, 2, &link) == NICD_PARA);
	assert(nicd_link(channel, 1, NULL) == NICD_PTR);
	assert(nicd_suspect(channel, 2) == NICD_PARA);
	assert(nicd_switch(channel, 0, twice, 5, -1, &reply) == NICD_PARA);
	assert(strstr(reply.cause, "rank 0 is named twice"));
	assert(nicd_set_ports(channel, NULL, NULL, 1, -1, NULL) == NICD_PTR);
	assert(nicd_set_ports(channel, NULL, NULL, 0, -1, NULL) == NICD_PARA);
	for (uint32_t count = 1; count <= 2; count++) /* rank 1 never calls */
		assert(nicd_set_ports(channel, ranks, use_backup, count, 100, NULL) == NICD_TIMEOUT);
	options.rank = 1;
	assert(nicd_attach(&options, &other, &reply) == NICD_PARA && !other && strstr(reply.cause, "this is node a"));
	options.run_dir = "/nonexistent";
	assert(nicd_attach(&options, &other, NULL) == NICD_NO_DAEMON);
}

static void check_without_blocking(void)
{
	struct pollfd statuses = { nicd_status_fd(channel), POLLIN, 0 };
	struct nicd_choice away = { 1, true }, request[2];
	struct nicd_pending pending;
	struct nicd_reply reply;
	uint8_t ports[2];
	uint64_t ticket;

	assert(nicd_pending(channel, &pending, request, ports, 2) == NICD_SUCCESS && pending.count == 0);
	assert(nicd_submit(channel, NICD_SWITCH, 0, &away, 1, &ticket) == NICD_SUCCESS);
	do { /* an earlier call's withdrawal may be answered first */
		while (nicd_poll(channel, &reply) == NICD_AGAIN)
			assert(poll(&statuses, 1, -1) == 1);
	} while (reply.ticket != ticket);
	assert(reply.status == NICD_PLAN_SWITCH);
	assert(nicd_pending(channel, &pending, request, ports, 1) == NICD_PARA);
	assert(nicd_pending(channel, &pending, request, ports, 2) == NICD_SUCCESS);
	assert(pending.count == 1 && request[0].rank == 1 && request[0].backup);
	assert(pending.needs_backup && !pending.needs_default);
	assert(ports[0] == NICD_NO_PORT && ports[1] == NICD_BACKUP_PORT);
	assert(nicd_fail(channel, reply.number, -1, &reply) == NICD_INTERNAL && reply.status == NICD_SWITCH_FAIL);
}

int main(void)
{
	struct nicd_options options = { .group = "rules", .addresses = addresses, .ranks = 2 };
	pthread_t reader;
	int status;

	setvbuf(stdout, NULL, _IOLBF, 0);
	assert(nicd_attach(&options, &channel, NULL) == NICD_SUCCESS);
	if (fork() == 0) {
		nicd_detach(channel);
		_exit(0);
	}
	assert(wait(&status) > 0 && status == 0);
	assert(pthread_create(&reader, NULL, keep_reading, NULL) == 0);
	check_refusals(options);
	for (int restart = 0; restart < 3; restart++) {
		check_without_blocking();
		printf("restart the daemon\n");
		await_table(NICD_STALE);
		assert(nicd_wait(channel, 0, -1, NULL) == NICD_NO_DAEMON);
		printf("stale\n");
		await_table(NICD_SUCCESS);
	}
	__atomic_store_n(&finished, true, __ATOMIC_RELAXED);
	pthread_join(reader, NULL);
	nicd_detach(channel);
	return 0;
}
