/* Deadlines, waiting, and reporting a failure. */

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int64_t deadline_in(int timeout_ms) { return timeout_ms < 0 ? -1 : now_ms() + timeout_ms; }

/* Sleeps until fd is ready. Returns false at the deadline, or once stop is readable. Either descriptor may be -1. */
static bool await(int fd, short events, int stop, int64_t deadline)
{
	struct pollfd fds[] = { { fd, events, 0 }, { stop, POLLIN, 0 } };
	int ready;

	do {
		int64_t left = deadline < 0 ? -1 : deadline - now_ms();

		if (deadline >= 0 && left <= 0)
			return false;
		ready = poll(fds, 2, (int)left);
	} while (ready < 0 && errno == EINTR);
	return ready > 0 && !fds[1].revents;
}

static enum nicd_result failure(struct nicd_reply *why, enum nicd_result result, const char *cause)
{
	if (why) {
		memset(why, 0, sizeof(*why));
		why->status = NICD_SWITCH_ERROR;
		why->result = result;
		snprintf(why->cause, sizeof(why->cause), "%s", cause);
	}
	return result;
}
