/*
 * The model between processes. In MODEL_DIR each process has a datagram socket, each device has its controls, and each
 * queue pair has a file with its creator and state, in place of the kernel's list. The thread lasts until exit.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "parts.h"

static int fabric = -1;

static struct sockaddr_un socket_of(uint32_t qp_num)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/process-%u", model.dir, qp_num / MOST_QPS);
	return address;
}

/* A packet waits for room at its receiver, so that only the controls lose packets. */
void fabric_send(void)
{
	for (struct packet *packet; model.dir && (packet = STAILQ_FIRST(&model.wire));) {
		struct sockaddr_un to = socket_of(packet->qp_num);
		if (sendto(fabric, packet, sizeof(*packet) + packet->length, 0, (void *)&to, sizeof(to)) < 0 &&
		    errno == EAGAIN)
			return;
		STAILQ_REMOVE_HEAD(&model.wire, entry);
		free(packet);
	}
}

static void *run(void *unused)
{
	struct packet *packet = malloc(sizeof(*packet) + LARGEST_MTU);
	struct timespec now;

	for (long last = 0;; poll(&(struct pollfd){ .fd = fabric, .events = POLLIN }, 1, 1)) {
		LOCKED;
		for (int i = 0; i < 64 && recv(fabric, packet, sizeof(*packet) + LARGEST_MTU, 0) > 0; i++)
			arrive(packet);
		clock_gettime(CLOCK_MONOTONIC, &now);
		if (now.tv_nsec / 1000000 != last)
			tick();
		last = now.tv_nsec / 1000000;
		fabric_send();
	}
	return unused;
}

static const char *path_of(const struct device *device, const char *format, uint32_t number)
{
	static char path[256];

	snprintf(path, sizeof(path), format, model.dir, inet_ntoa((struct in_addr){ device->address }), number);
	return path;
}

static void share_controls(struct device *device)
{
	int fd = open(path_of(device, "%s/%s", 0), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, sizeof(struct controls)))
		abort();
	device->controls = mmap(NULL, sizeof(struct controls), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
}

void fabric_join(void)
{
	struct sockaddr_un address;
	sigset_t all, before;
	pthread_t thread;

	for (int i = 0; i < model.device_count; i++)
		share_controls(&model.devices[i]);
	fabric = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	do {
		model.first_qp_num += MOST_QPS;
		address = socket_of(model.first_qp_num);
	} while (bind(fabric, (void *)&address, sizeof(address)) && errno == EADDRINUSE);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_create(&thread, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_detach(thread);
}

void fabric_list(const struct qp *qp)
{
	if (!model.dir)
		return;
	int fd = open(path_of(qp->device, "%s/qp-%s-%u", qp->public.qp_base.qp_num), O_WRONLY | O_CREAT | O_CLOEXEC,
		      0600);
	dprintf(fd, "%d %d\n", qp->creator, qp->attr.qp_state);
	close(fd);
}

void fabric_unlist(const struct qp *qp)
{
	if (model.dir)
		unlink(path_of(qp->device, "%s/qp-%s-%u", qp->public.qp_base.qp_num));
}
