/* Prints how many nanoseconds rank 0 takes to read its link to rank 1. */
#include <stdio.h>
#include <time.h>

#include "nicd_hdc.h"

int main(void)
{
	enum { READS = 10000000 };
	struct nicd_options options = { 0 };
	struct nicd_channel *channel;
	struct timespec began, ended;
	struct nicd_link link;

	if (nicd_attach(&options, &channel, NULL) != NICD_SUCCESS)
		return 1;
	clock_gettime(CLOCK_MONOTONIC, &began);
	for (int i = 0; i < READS; i++)
		if (nicd_link(channel, 1, &link) != NICD_SUCCESS || link.state != NICD_READY)
			return 1;
	clock_gettime(CLOCK_MONOTONIC, &ended);
	printf("%f", ((ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec)) / READS);
	return 0;
}
