/* Takes a lease and prints each grant. Any IPv4 ports that follow the profile become the hint. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../nicd_hdc.h"

int main(int argc, char **argv)
{
	static const char *const states[] = { "none", "granted", "warned", "waiting", "evicted", "refused" };
	static struct nicd_options options;
	struct nicd_grant grant, last;
	struct nicd_address ports[8];
	struct nicd_channel *channel;
	struct nicd_profile profile;
	struct nicd_reply why;
	uint32_t count = 0;
	uint64_t seen = 0;

	if (argc < 4 || argc > 12) {
		fprintf(stderr, "usage: lease RANK QUEUE PROFILE [PORT...]\n");
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	options.rank = (uint32_t)atoi(argv[1]);
	if (nicd_attach(&options, &channel, &why) != NICD_SUCCESS) {
		fprintf(stderr, "%s\n", why.cause);
		return 1;
	}
	for (uint32_t i = 0; nicd_profile(channel, i, &profile) == NICD_SUCCESS; i++)
		printf("profile %s: %" PRIu64 " bit/s, %" PRIu64 " queue pairs\n",
		       profile.name, profile.bandwidth, profile.queue_pairs);
	/* An address is IPv4-mapped: the prefix ::ffff, and then the four bytes. */
	while ((int)count < argc - 4 && inet_pton(AF_INET6, "::ffff:0:0", &ports[count]) &&
	       inet_pton(AF_INET, argv[4 + count], ports[count].bytes + 12))
		count++;
	nicd_hint(channel, ports, count, 1);

	nicd_lease(channel, argv[2], argv[3], true);
	memset(&last, 0, sizeof(last));
	while (last.state != NICD_REFUSED && nicd_wait_table(channel, &seen, -1) == NICD_SUCCESS) {
		if (nicd_grant(channel, &grant) != NICD_SUCCESS || grant.state > NICD_REFUSED ||
		    !memcmp(&grant, &last, sizeof(grant)))
			continue;
		/* This is where a transport would set its pace. */
		nicd_set_rate(channel, grant.bandwidth);
		printf("%s %" PRIu64 " bit/s %s\n", states[grant.state], grant.bandwidth, grant.cause);
		last = grant;
	}
	nicd_detach(channel);
	return 1;
}
