/* As rank 0, prints each change of the doubt about the link to rank 1. */
#include <assert.h>
#include <stdio.h>

#include "nicd_hdc.h"

int main(void)
{
	const struct nicd_options options = { .doubts = true };
	struct nicd_channel *channel;
	struct nicd_link link;
	uint64_t seen = 0;
	int printed = -1;

	assert(nicd_attach(&options, &channel, NULL) == NICD_SUCCESS);
	assert(nicd_set_active(channel, 1, true) == NICD_SUCCESS);
	do {
		assert(nicd_link(channel, 1, &link) == NICD_SUCCESS);
		if (link.in_doubt != printed)
			puts(link.in_doubt ? "in doubt" : "no doubt");
		printed = link.in_doubt;
		fflush(stdout);
	} while (nicd_wait_table(channel, &seen, -1) == NICD_SUCCESS);
	return 1;
}
