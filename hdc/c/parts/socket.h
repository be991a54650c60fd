/* Attaching by hdc.sock. */

/* Errors are left to the read: a daemon that refuses may not read the whole request, and its reply says why. */
static void send_attach_request(const struct nicd_channel *c, int socket, int64_t deadline)
{
	for (size_t sent = 0; sent < c->request_size && await(socket, POLLOUT, c->stop, deadline);) {
		ssize_t size = send(socket, c->request + sent, c->request_size - sent, MSG_NOSIGNAL);

		if (size < 0 && errno != EAGAIN)
			return;
		sent += size < 0 ? 0 : (size_t)size;
	}
}

static enum nicd_result receive_attach_reply(struct attachment *a, struct nicd_reply *why)
{
	struct attach_reply reply;
	struct stat file;
	int fds[1 + DOORBELLS] = { -1, -1, -1 };
	uint64_t control[CMSG_SPACE(sizeof(fds)) / 8];
	struct iovec part = { &reply, sizeof(reply) };
	struct msghdr message;
	struct cmsghdr *rights;
	bool mapped;

	memset(&message, 0, sizeof(message));
	message.msg_iov = &part;
	message.msg_iovlen = 1;
	message.msg_control = control;
	message.msg_controllen = CMSG_LEN(sizeof(fds));
	if (recvmsg(a->socket, &message, MSG_CMSG_CLOEXEC) != (ssize_t)sizeof(reply))
		return failure(why, NICD_NO_DAEMON,
			       "the daemon hung up: it is stopping, or this user has too many channels");
	rights = CMSG_FIRSTHDR(&message);
	if (rights && rights->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
	a->doorbells[MAILBOX] = fds[1];
	a->doorbells[TABLE] = fds[2];
	mapped = fds[2] >= 0 && !fstat(fds[0], &file) && map_memory(a, fds[0], 0, (size_t)file.st_size);
	close_fd(&fds[0]);
	return attach_result(&reply, mapped, why);
}

static enum nicd_result attach_by_socket(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	int64_t deadline = deadline_in(ATTACH_TIMEOUT_MS);

	a->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (a->socket < 0)
		return failure(why, NICD_INTERNAL, "out of descriptors");
	if (connect(a->socket, (const struct sockaddr *)&c->address, sizeof(c->address)))
		return errno == EACCES ? failure(why, NICD_DENIED, "no permission to reach hdc.sock")
				       : failure(why, NICD_NO_DAEMON, "cannot reach the daemon (is nicd running?)");
	send_attach_request(c, a->socket, deadline);
	if (!await(a->socket, POLLIN, c->stop, deadline))
		return failure(why, NICD_TIMEOUT, "the daemon does not answer");
	return receive_attach_reply(a, why);
}
