/*
 * Rank 0 in C. With "read" it prints how many nanoseconds it takes to read its link to rank 1.
 * With "wake" it marks that link active, and prints the time at which it wakes to find it moved.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "nicd_hdc.h"

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int time_reads(struct nicd_channel *channel)
{
	enum { READS = 10000000 };
	int64_t began = now_ns();
	struct nicd_link link;

	for (int i = 0; i < READS; i++)
		if (nicd_link(channel, 1, &link) != NICD_SUCCESS || link.state != NICD_READY)
			return 1;
	printf("%f", (double)(now_ns() - began) / READS);
	return 0;
}

static int await_move(struct nicd_channel *channel)
{
	struct nicd_link link;
	uint64_t seen = 0;

	nicd_set_active(channel, 1, true);
	do {
		if (nicd_wait_table(channel, &seen, 10000) != NICD_SUCCESS)
			return 1;
		if (nicd_link(channel, 1, &link) != NICD_SUCCESS)
			return 1;
	} while (link.port != NICD_BACKUP_PORT);
	printf("%" PRId64, now_ns());
	return 0;
}

int main(int argc, char **argv)
{
	struct nicd_options options = { 0 };
	struct nicd_channel *channel;

	if (argc != 2 || nicd_attach(&options, &channel, NULL) != NICD_SUCCESS)
		return 1;
	return strcmp(argv[1], "read") ? await_move(channel) : time_reads(channel);
}
