/* The program behind "nicd doctor --rdma". nicd itself is static, and so cannot load libibverbs. */
#include <stdio.h>
#include <stdlib.h>

#include "selftest.h"

int main(int argc, char **argv)
{
	const char *why;

	if (argc != 4) {
		fprintf(stderr, "usage: %s DEVICE PORT GID-INDEX\n", argv[0]);
		return 2;
	}
	if (selftest(argv[1], atoi(argv[2]), atoi(argv[3]), &why) == PASSED)
		return 0;
	puts(why);
	return 1;
}
