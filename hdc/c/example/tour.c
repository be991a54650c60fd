/*
 * One rank of a job on the configuration's ranks. Start it on every rank's node:
 *
 *	cc -I.. -o tour tour.c ../nicd_hdc.c -pthread && ./tour RANK
 *
 * The ranks move rank 0 to its backup port and back. Each rank then runs the four commands by itself.
 * Then the ranks follow the link table and vote on operators' switches until they are stopped.
 */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "nicd_hdc.h"

enum { TIMEOUT_MS = 30000 };

static void expect(const char *what, enum nicd_result got, enum nicd_result wanted, const struct nicd_reply *reply)
{
	if (got != wanted) {
		fprintf(stderr, "%s: result %d: %s\n", what, got, reply->cause);
		exit(1);
	}
	printf("%s: result %d\n", what, got);
}

static void print_links(struct nicd_channel *channel)
{
	static const char *const ports[] = { "none", "default", "backup" };
	static const char *const states[] = { "init", "ready", "stop" };

	for (uint32_t rank = 0; rank < nicd_ranks(channel); rank++) {
		char remote[INET6_ADDRSTRLEN];
		struct nicd_link link;
		enum nicd_result result = nicd_link(channel, rank, &link);

		if (result == NICD_STALE)
			printf("rank %" PRIu32 ": stale\n", rank);
		else if (result == NICD_SUCCESS && link.port != NICD_NO_PORT)
			printf("rank %" PRIu32 ": %s on %s at %s, generation %" PRIu64 "\n",
			       rank, states[link.state], ports[link.port],
			       inet_ntop(AF_INET6, link.current.remote.bytes, remote, sizeof(remote)), link.generation);
	}
}

static void switch_together(struct nicd_channel *channel, bool use_backup)
{
	const uint32_t rank = 0;
	struct nicd_reply reply;

	expect("set-ports", nicd_set_ports(channel, &rank, &use_backup, 1, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
	print_links(channel);
}

/*
 * Rolls one switch back and commits another. A runtime with a collective of its own would vote between nicd_wait
 * and nicd_all_switched or nicd_fail.
 */
static void switch_alone(struct nicd_channel *channel)
{
	const struct nicd_choice away = { 0, true }, home = { 0, false };
	struct nicd_reply reply;

	expect("switch", nicd_switch(channel, 1, &away, 1, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
	expect("wait", nicd_wait(channel, 1, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
	expect("fail", nicd_fail(channel, 1, TIMEOUT_MS, &reply), NICD_INTERNAL, &reply);
	expect("switch", nicd_switch(channel, 2, &home, 1, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
	expect("wait", nicd_wait(channel, 2, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
	expect("all-switched", nicd_all_switched(channel, 2, TIMEOUT_MS, &reply), NICD_SUCCESS, &reply);
}

static void vote(struct nicd_channel *channel, uint64_t *last_ballot)
{
	struct nicd_pending pending;

	if (nicd_pending(channel, &pending, NULL, NULL, 0) != NICD_SUCCESS)
		return;
	if (!pending.ballot || pending.ballot == *last_ballot)
		return;
	/* This is where a transport would connect on the new ports. */
	printf("voting for a switch of %" PRIu32 ", which needs the %s port\n",
	       pending.count, pending.needs_backup ? "backup" : "default");
	*last_ballot = pending.ballot;
	nicd_vote(channel, pending.ballot, true);
}

static void follow(struct nicd_channel *channel)
{
	struct pollfd table = { nicd_table_fd(channel), POLLIN, 0 };
	uint64_t seen = 0, last_ballot = 0;

	for (uint32_t rank = 0; rank < nicd_ranks(channel); rank++)
		nicd_set_active(channel, rank, true);
	printf("following\n");
	do {
		while (nicd_wait_table(channel, &seen, 0) == NICD_SUCCESS) {
			print_links(channel);
			vote(channel, &last_ballot);
		}
	} while (poll(&table, 1, -1) > 0);
}

int main(int argc, char **argv)
{
	static struct nicd_options options;
	struct nicd_channel *channel;
	struct nicd_reply why;

	if (argc != 2 || sscanf(argv[1], "%" SCNu32, &options.rank) != 1) {
		fprintf(stderr, "usage: tour RANK\n");
		return 2;
	}
	options.votes = true;
	setvbuf(stdout, NULL, _IOLBF, 0);
	expect("attach", nicd_attach(&options, &channel, &why), NICD_SUCCESS, &why);
	switch_together(channel, true);
	switch_together(channel, false);
	switch_alone(channel);
	follow(channel);
	nicd_detach(channel);
	return 0;
}
