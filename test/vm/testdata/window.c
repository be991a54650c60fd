/* Keeps both ends' windows full, with calls that block. "window RANK" has its TCP connection as standard input. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "stream/nicd_stream.h"

enum { WINDOW = 64, MESSAGES = 3 * WINDOW, PATIENCE_MS = 60000 };

int main(int argc, char **argv)
{
	struct nicd_stream_options options = { .socket = 0 };
	struct nicd_stream *stream;
	int got;

	assert(argc == 2);
	options.attach.rank = (uint32_t)atoi(argv[1]);
	options.peer = 1 - options.attach.rank;
	assert(!nicd_stream_open(&options, PATIENCE_MS, &stream, NULL));
	for (int i = 0; i < MESSAGES + WINDOW; i++) {
		if (i == WINDOW)
			assert(!nicd_stream_flush(stream, PATIENCE_MS) && !nicd_stream_progress(stream, 500));
		if (i >= WINDOW)
			assert(nicd_stream_receive(stream, &got, sizeof(got), PATIENCE_MS) == sizeof(got) &&
			       got == i - WINDOW);
		if (i < MESSAGES)
			assert(!nicd_stream_send(stream, &i, sizeof(i), PATIENCE_MS));
	}
	assert(!nicd_stream_flush(stream, PATIENCE_MS));
	nicd_stream_close(stream);
	fputs("all in order\n", stderr);
	return 0;
}
