/* The connection to verbs.sock in the daemon's run directory. */
#include "daemon.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "state.h"

/* A full outbox refuses frames, and their senders repeat them. */
enum { OUTBOX_FRAMES = 4096, FRAMES_PER_ROUND = 1024 };

static struct {
	int fd;
	struct frame in;
	size_t in_size;
	char out[OUTBOX_FRAMES * sizeof(struct frame)];
	size_t out_start, out_end;
} daemon_link;

static bool is_attached;

bool daemon_is_attached(void)
{
	return is_attached;
}

void daemon_attach(void)
{
	const char *run_dir = secure_getenv("NICD_RUN_DIR");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t room = sizeof(address.sun_path);

	if (!run_dir || !run_dir[0])
		run_dir = "/run/nicd";
	if (is_attached || (size_t)snprintf(address.sun_path, room, "%s/verbs.sock", run_dir) >= room)
		return;
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
		close(fd);
		return;
	}
	daemon_link.fd = fd;
	daemon_link.in_size = 0;
	daemon_link.out_start = 0;
	daemon_link.out_end = 0;
	is_attached = true;
	step_reattached();
}

void daemon_detach(void)
{
	if (is_attached)
		close(daemon_link.fd);
	is_attached = false;
}

struct pollfd daemon_pollfd(void)
{
	return (struct pollfd){ .fd = is_attached ? daemon_link.fd : -1,
				.events = POLLIN | (daemon_link.out_end ? POLLOUT : 0) };
}

/* write_out ignores errors, because the next read finds a closed socket. */
static void write_out(void)
{
	size_t size = daemon_link.out_end - daemon_link.out_start;
	ssize_t sent = size ? send(daemon_link.fd, daemon_link.out + daemon_link.out_start, size, MSG_NOSIGNAL) : 0;

	daemon_link.out_start += MAX(sent, 0);
	if (daemon_link.out_start == daemon_link.out_end) {
		daemon_link.out_start = 0;
		daemon_link.out_end = 0;
	}
}

bool daemon_send(enum frame_type type, uint32_t id, const void *body, size_t size)
{
	struct frame frame = { .version = WIRE_VERSION, .type = type, .id = id, .bytes = { 0 } };

	if (!is_attached)
		return false;
	if (daemon_link.out_end == sizeof(daemon_link.out)) {
		/* Nothing repeats a release, so the daemon must hear all the claims afresh. */
		if (type == FRAME_RELEASE)
			shutdown(daemon_link.fd, SHUT_RDWR);
		return false;
	}
	memcpy(frame.bytes, body, size);
	memcpy(daemon_link.out + daemon_link.out_end, &frame, sizeof(frame));
	daemon_link.out_end += sizeof(frame);
	write_out();
	if (daemon_link.out_end)
		worker_wake();
	return true;
}

void daemon_transfer(void)
{
	if (is_attached)
		write_out();
	for (int i = 0; is_attached && i < FRAMES_PER_ROUND; i++) {
		char *free_space = (char *)&daemon_link.in + daemon_link.in_size;
		ssize_t size = recv(daemon_link.fd, free_space, sizeof(struct frame) - daemon_link.in_size, 0);
		if (size < 0 && errno == EAGAIN)
			return;
		if (size <= 0) {
			daemon_detach();
			return;
		}
		daemon_link.in_size += size;
		if (daemon_link.in_size == sizeof(struct frame)) {
			daemon_link.in_size = 0;
			step_frame(&daemon_link.in);
		}
	}
}
