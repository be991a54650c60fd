/*
 * The process's UDP socket, by which paired ends reach each other with no daemon. It opens at the first pairing.
 * Callers hold the control lock.
 */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon.h"
#include "state.h"

enum { FRAMES_PER_ROUND = 256 };

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static int fd = -1;
static uint16_t port;

/* One IPv6 socket serves both families, unless the kernel has no IPv6. */
static bool open_socket(sa_family_t family)
{
	union socket_address address = { .v6.sin6_family = family };
	socklen_t size = sizeof(address);

	fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	if (bind(fd, &address.any, size) || getsockname(fd, &address.any, &size)) {
		direct_close();
		return false;
	}
	port = ntohs(family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
	return true;
}

/* direct_port opens the socket, and returns its port, or 0. */
uint16_t direct_port(void)
{
	if (fd < 0 && !open_socket(AF_INET6))
		open_socket(AF_INET);
	return port;
}

void direct_close(void)
{
	if (fd >= 0)
		close(fd);
	fd = -1;
	port = 0;
}

struct pollfd direct_pollfd(void)
{
	return (struct pollfd){ .fd = fd, .events = POLLIN };
}

static void set_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
	struct cmsghdr *header = message->msg_control;

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type };
	memcpy(CMSG_DATA(header), data, size);
	message->msg_controllen = CMSG_SPACE(size);
}

/* direct_send names the source address too, since the two addresses choose the path. A lost frame is repeated. */
void direct_send(struct path path, uint16_t to_port, const struct frame *frame)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = { 0 };
	union socket_address to = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(to_port) } };
	struct in6_pktinfo from = { 0 };
	struct iovec data = { (void *)frame, sizeof(*frame) };
	struct msghdr message = {
		.msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = &data, .msg_iovlen = 1, .msg_control = control,
	};

	memcpy(&to.v6.sin6_addr, &path.remote, sizeof(path.remote));
	memcpy(&from.ipi6_addr, &path.local, sizeof(path.local));
	if (IN6_IS_ADDR_V4MAPPED(&to.v6.sin6_addr)) {
		struct in_pktinfo from_v4 = { .ipi_spec_dst.s_addr = from.ipi6_addr.s6_addr32[3] };
		struct in_addr remote = { to.v6.sin6_addr.s6_addr32[3] };
		to.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(to_port), .sin_addr = remote };
		set_control(&message, IPPROTO_IP, IP_PKTINFO, &from_v4, sizeof(from_v4));
	} else {
		set_control(&message, IPPROTO_IPV6, IPV6_PKTINFO, &from, sizeof(from));
	}
	if (fd >= 0)
		sendmsg(fd, &message, 0);
}

void direct_receive(void)
{
	struct frame frame;

	for (int i = 0; fd >= 0 && i < FRAMES_PER_ROUND; i++) {
		ssize_t size = recv(fd, &frame, sizeof(frame), MSG_TRUNC);
		if (size < 0)
			return;
		if (size == sizeof(frame))
			step_direct_frame(&frame);
	}
}
