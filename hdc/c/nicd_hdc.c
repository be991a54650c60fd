/* The host's end of an HDC channel. docs/hdc.md specifies the bytes. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "nicd_hdc.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "HDC is little-endian"
#endif

#define MAGIC 0x6364682d6463696eULL

enum { VERSION = 1, MAX_RANKS = 131072, MAX_GROUP_ID = 64, HELLO_HEAD = 32, WELCOME_SIZE = 256 };
enum { WORD_MAGIC, WORD_VERSION, WORD_RANKS, WORD_PROFILES, WORD_TABLE_CHANGES = 8, WORD_POSTED, WORD_MARK_CHANGES = 16, WORD_VOTE, HEADER_WORDS = 32 };
enum { STATUS_SLOTS = 16, STATUS_WORDS = 63, COMMAND_HEAD = 3, PENDING_HEAD = 2, LINK_WORDS = 10, LINK_CELL = 24 };
enum { WISH_WORDS = 37, GRANT_WORDS = 31, PROFILE_WORDS = 10, MAX_PROFILES = 64, MAX_HINTED = 8 };
enum { MARK_ACTIVE = 1, MARK_SUSPECT = 2 };
enum { MAIL, TABLE, BELLS };
enum { ATTACH_MS = 10000, FIRST_RETRY_MS = 5, LAST_RETRY_MS = 250, LAST_WORD_MS = 100 };

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

struct wish {
	uint64_t serial, paces, rate;
	char queue[64], profile[64];
	uint32_t best, hinted;
	struct nicd_address hint[MAX_HINTED];
	int64_t since;
};

/* A channel to one run of the daemon. */
struct attachment {
	uint64_t *words, *command, *pending, *marks, *links, *wish, *grant, *profiles;
	size_t size;
	uint32_t ranks;
	bool stale;
	int socket, bells[BELLS];
	uint64_t next_status;
	struct attachment *older; /* kept until nicd_detach, since readers take no lock */
};

struct nicd_channel {
	struct attachment *current;
	pthread_mutex_t lock; /* guards the host's words, the bells, next_status, and replacing current */
	uint64_t epoch;       /* grows when the daemon goes or returns */
	uint64_t ticket;      /* of the latest command, on any attachment */
	/* unanswered: that command has had no status. lost: its daemon has gone, and nicd_poll has yet to say so. */
	bool unanswered, lost;
	struct wish wish;
	struct nicd_reply absence; /* why there is no daemon */

	struct sockaddr_un address;
	char *hello;
	size_t hello_size;

	/* Each of the caller's descriptors is an epoll set of a bell and a waker. */
	int sets[BELLS], wakers[BELLS];
	int stop;
	pthread_t keeper;
	pid_t owner; /* 0 until the keeper runs */
};

/* Cells: a sequence number and two copies. Its lowest bit picks the copy that counts. */

static size_t cell_words(size_t size) { return (1 + 2 * size + 7) / 8 * 8; }
static size_t command_words(size_t ranks) { return COMMAND_HEAD + ranks + 1; }
static size_t pending_words(size_t ranks) { return PENDING_HEAD + ranks + (ranks + 7) / 8; }
static uint64_t *cell_copy(uint64_t *cell, size_t size, uint64_t sequence) { return cell + 1 + (sequence & 1) * size; }

static inline bool cell_read(uint64_t *cell, size_t size, void *value)
{
	uint64_t sequence = LOAD(cell[0]), *copy = cell_copy(cell, size, sequence);

	for (size_t i = 0; i < size; i++) {
		uint64_t word = LOAD(copy[i]);

		memcpy((char *)value + 8 * i, &word, 8);
	}
	return LOAD(cell[0]) == sequence;
}

static void cell_write(uint64_t *cell, size_t size, const void *value)
{
	uint64_t sequence = cell[0] + 1, *copy = cell_copy(cell, size, sequence), word;

	for (size_t i = 0; i < size; i++) {
		memcpy(&word, (const char *)value + 8 * i, 8);
		STORE(copy[i], word);
	}
	STORE(cell[0], sequence);
}

/* Time. */

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int64_t deadline_in(int timeout_ms) { return timeout_ms < 0 ? -1 : now_ms() + timeout_ms; }

/* Sleeps until fd is ready. It returns false at the deadline, or once stop is readable. Either descriptor may be -1. */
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

/* Attaching. */

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void free_attachment(struct attachment *a)
{
	close_fd(&a->socket);
	for (int bell = 0; bell < BELLS; bell++)
		close_fd(&a->bells[bell]);
	if (a->words)
		munmap(a->words, a->size);
	free(a);
}

static bool map_memory(struct attachment *a, int fd)
{
	struct stat file;
	uint64_t ranks;
	void *mapped;

	if (fstat(fd, &file) || file.st_size < 8 * HEADER_WORDS)
		return false;
	a->size = (size_t)file.st_size;
	if ((mapped = mmap(NULL, a->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
		return false;
	a->words = (uint64_t *)mapped;
	ranks = LOAD(a->words[WORD_RANKS]);
	if (a->words[WORD_MAGIC] != MAGIC || a->words[WORD_VERSION] != VERSION || ranks > MAX_RANKS)
		return false;
	a->ranks = (uint32_t)ranks;
	a->command = a->words + HEADER_WORDS + STATUS_SLOTS * cell_words(STATUS_WORDS);
	a->pending = a->command + cell_words(command_words(ranks));
	a->marks = a->pending + cell_words(pending_words(ranks));
	a->links = a->marks + (ranks + 7) / 8 * 8;
	a->wish = a->links + ranks * LINK_CELL;
	a->grant = a->wish + cell_words(WISH_WORDS);
	a->profiles = a->grant + cell_words(GRANT_WORDS);
	return (size_t)(a->profiles - a->words) + MAX_PROFILES * PROFILE_WORDS <= a->size / 8;
}

/* A daemon that refuses may not read it all, and its answer says why. So errors are left to the read. */
static void send_hello(const struct nicd_channel *c, int socket, int64_t deadline)
{
	for (size_t sent = 0; sent < c->hello_size && await(socket, POLLOUT, c->stop, deadline);) {
		ssize_t size = send(socket, c->hello + sent, c->hello_size - sent, MSG_NOSIGNAL);

		if (size < 0 && errno != EAGAIN)
			return;
		sent += size < 0 ? 0 : (size_t)size;
	}
}

static enum nicd_result receive_welcome(struct attachment *a, struct nicd_reply *why)
{
	struct {
		uint32_t result;
		char cause[WELCOME_SIZE - 4];
	} welcome;
	int fds[1 + BELLS] = { -1, -1, -1 };
	uint64_t control[CMSG_SPACE(sizeof(fds)) / 8];
	struct iovec part = { &welcome, sizeof(welcome) };
	struct msghdr message;
	struct cmsghdr *rights;
	bool mapped;

	memset(&message, 0, sizeof(message));
	message.msg_iov = &part;
	message.msg_iovlen = 1;
	message.msg_control = control;
	message.msg_controllen = CMSG_LEN(sizeof(fds));
	if (recvmsg(a->socket, &message, MSG_CMSG_CLOEXEC) != (ssize_t)sizeof(welcome))
		return failure(why, NICD_NO_DAEMON, "the daemon hung up: it is stopping, or this user has too many channels");
	if ((rights = CMSG_FIRSTHDR(&message)) && rights->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
	a->bells[MAIL] = fds[1];
	a->bells[TABLE] = fds[2];
	mapped = fds[2] >= 0 && map_memory(a, fds[0]);
	close_fd(&fds[0]);

	welcome.cause[sizeof(welcome.cause) - 1] = 0;
	if (welcome.result != NICD_SUCCESS)
		return failure(why, (enum nicd_result)welcome.result, welcome.cause);
	return mapped ? NICD_SUCCESS : failure(why, NICD_INTERNAL, "cannot map the channel: is this process out of descriptors or memory?");
}

static enum nicd_result greet(const struct nicd_channel *c, struct attachment *a, struct nicd_reply *why)
{
	int64_t deadline = deadline_in(ATTACH_MS);

	if ((a->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
		return failure(why, NICD_INTERNAL, "out of descriptors");
	if (connect(a->socket, (const struct sockaddr *)&c->address, sizeof(c->address)))
		return errno == EACCES ? failure(why, NICD_DENIED, "no permission to reach hdc.sock")
				       : failure(why, NICD_NO_DAEMON, "cannot reach the daemon (is nicd running?)");
	send_hello(c, a->socket, deadline);
	if (!await(a->socket, POLLIN, c->stop, deadline))
		return failure(why, NICD_TIMEOUT, "the daemon does not answer");
	return receive_welcome(a, why);
}

static bool watch(int set, int fd)
{
	struct epoll_event event = { EPOLLIN, { NULL } };

	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void ring(struct attachment *a) { send(a->bells[MAIL], "\1", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

static void wake_locked(struct nicd_channel *c)
{
	c->epoch++;
	for (int bell = 0; bell < BELLS; bell++)
		eventfd_write(c->wakers[bell], 1);
}

static void go_stale_locked(struct nicd_channel *c)
{
	struct attachment *a = c->current;

	if (a->stale)
		return;
	STORE(a->stale, true);
	failure(&c->absence, NICD_NO_DAEMON, "the daemon has stopped");
	shutdown(a->socket, SHUT_RDWR); /* the keeper waits on it, and closes it */
	for (int bell = 0; bell < BELLS; bell++) {
		epoll_ctl(c->sets[bell], EPOLL_CTL_DEL, a->bells[bell], NULL);
		close_fd(&a->bells[bell]);
	}
	wake_locked(c);
}

static void replace_locked(struct nicd_channel *c, struct attachment *next)
{
	struct attachment *old = next->older = c->current;

	STORE(c->current, next);
	c->lost = c->lost || c->unanswered;
	c->unanswered = false;
	wake_locked(c);
	if (!old)
		return;
	for (uint32_t rank = 0; rank < old->ranks && rank < next->ranks; rank++)
		STORE(next->marks[rank], old->marks[rank] & MARK_ACTIVE);
	STORE(next->words[WORD_MARK_CHANGES], 1);
	cell_write(next->wish, WISH_WORDS, &c->wish);
	ring(next);
	/* This frees the old memory. A reader that is still in it finds zeros, sees that current has changed, and reads again. */
	mmap(old->words, old->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static enum nicd_result attach(struct nicd_channel *c, struct nicd_reply *why)
{
	struct attachment *a = (struct attachment *)calloc(1, sizeof(*a));
	enum nicd_result result;

	if (!a)
		return failure(why, NICD_INTERNAL, "out of memory");
	a->socket = a->bells[MAIL] = a->bells[TABLE] = -1;
	result = greet(c, a, why);
	if (result == NICD_SUCCESS && !(watch(c->sets[MAIL], a->bells[MAIL]) && watch(c->sets[TABLE], a->bells[TABLE])))
		result = failure(why, NICD_INTERNAL, "out of epoll watches");
	if (result != NICD_SUCCESS) {
		free_attachment(a);
		return result;
	}
	pthread_mutex_lock(&c->lock);
	replace_locked(c, a);
	pthread_mutex_unlock(&c->lock);
	return NICD_SUCCESS;
}

static bool attach_again(struct nicd_channel *c)
{
	struct nicd_reply why;
	enum nicd_result result = attach(c, &why);

	pthread_mutex_lock(&c->lock);
	if (result != NICD_SUCCESS)
		failure(&c->absence, NICD_NO_DAEMON, why.cause);
	pthread_mutex_unlock(&c->lock);
	return result == NICD_SUCCESS;
}

static void *keep_attached(void *channel)
{
	struct nicd_channel *c = (struct nicd_channel *)channel;

	while (await(c->current->socket, POLLIN, c->stop, -1)) {
		int wait_ms = FIRST_RETRY_MS;

		pthread_mutex_lock(&c->lock);
		go_stale_locked(c);
		close_fd(&c->current->socket);
		pthread_mutex_unlock(&c->lock);
		do {
			if (await(c->stop, POLLIN, -1, deadline_in(wait_ms)))
				return NULL;
			wait_ms = 2 * wait_ms < LAST_RETRY_MS ? 2 * wait_ms : LAST_RETRY_MS;
		} while (!attach_again(c));
	}
	return NULL;
}

static bool start_keeper(struct nicd_channel *c)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&c->keeper, NULL, keep_attached, c) == 0)
		c->owner = getpid();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return c->owner != 0;
}

static bool open_descriptors(struct nicd_channel *c)
{
	bool opened = (c->stop = eventfd(0, EFD_CLOEXEC)) >= 0;

	for (int bell = 0; bell < BELLS; bell++) {
		c->sets[bell] = epoll_create1(EPOLL_CLOEXEC);
		c->wakers[bell] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		opened = watch(c->sets[bell], c->wakers[bell]) && opened;
	}
	return opened;
}

static enum nicd_result prepare(struct nicd_channel *c, const struct nicd_options *options, struct nicd_reply *why)
{
	const char *run_dir = options->run_dir ? options->run_dir : getenv("NICD_RUN_DIR");
	size_t id_size = options->group ? strlen(options->group) : 0, addresses_size = 16 * (size_t)options->ranks;
	uint32_t head[HELLO_HEAD / 4] = { (uint32_t)MAGIC, MAGIC >> 32, VERSION, options->rank, options->votes, (uint32_t)id_size, options->ranks };

	if (!open_descriptors(c))
		return failure(why, NICD_INTERNAL, "out of descriptors");
	if (id_size > MAX_GROUP_ID || options->ranks > MAX_RANKS)
		return failure(why, NICD_PARA, "a group may have an id of 64 bytes and 131072 ranks");
	c->address.sun_family = AF_UNIX;
	if (snprintf(c->address.sun_path, sizeof(c->address.sun_path), "%s/hdc.sock", run_dir && *run_dir ? run_dir : "/run/nicd") >=
	    (int)sizeof(c->address.sun_path))
		return failure(why, NICD_PARA, "the run directory's path is too long for a socket");

	c->hello_size = HELLO_HEAD + id_size + addresses_size;
	if (!(c->hello = (char *)malloc(c->hello_size)))
		return failure(why, NICD_INTERNAL, "out of memory");
	memcpy(c->hello, head, HELLO_HEAD);
	if (id_size)
		memcpy(c->hello + HELLO_HEAD, options->group, id_size);
	if (addresses_size)
		memcpy(c->hello + HELLO_HEAD + id_size, options->addresses, addresses_size);
	return NICD_SUCCESS;
}

enum nicd_result nicd_attach(const struct nicd_options *options, struct nicd_channel **channel, struct nicd_reply *why)
{
	struct nicd_channel *c;
	enum nicd_result result;

	if (!options || !channel || (options->ranks && !options->addresses))
		return failure(why, NICD_PTR, "a pointer is NULL");
	if (!(*channel = c = (struct nicd_channel *)calloc(1, sizeof(*c))))
		return failure(why, NICD_INTERNAL, "out of memory");
	pthread_mutex_init(&c->lock, NULL);
	if ((result = prepare(c, options, why)) == NICD_SUCCESS && (result = attach(c, why)) == NICD_SUCCESS && !start_keeper(c))
		result = failure(why, NICD_INTERNAL, "cannot start a thread");
	if (result != NICD_SUCCESS) {
		nicd_detach(c);
		*channel = NULL;
	}
	return result;
}

void nicd_detach(struct nicd_channel *c)
{
	if (!c)
		return;
	if (c->owner == getpid()) {
		eventfd_write(c->stop, 1);
		pthread_join(c->keeper, NULL);
		shutdown(c->current->socket, SHUT_RDWR); /* a child may hold it open too */
	}
	for (struct attachment *a = c->current, *older; a; a = older) {
		older = a->older;
		free_attachment(a);
	}
	for (int bell = 0; bell < BELLS; bell++) {
		close_fd(&c->sets[bell]);
		close_fd(&c->wakers[bell]);
	}
	close_fd(&c->stop);
	free(c->hello);
	free(c);
}

/* The table. */

uint32_t nicd_ranks(struct nicd_channel *c) { return c ? LOAD(c->current)->ranks : 0; }
int nicd_table_fd(struct nicd_channel *c) { return c ? c->sets[TABLE] : -1; }
int nicd_status_fd(struct nicd_channel *c) { return c ? c->sets[MAIL] : -1; }

static enum nicd_result freshness(struct attachment *a) { return LOAD(a->stale) ? NICD_STALE : NICD_SUCCESS; }

enum nicd_result nicd_link(struct nicd_channel *c, uint32_t rank, struct nicd_link *link)
{
	struct attachment *a;

	if (!c || !link)
		return NICD_PTR;
	do {
		a = LOAD(c->current);
		if (rank >= a->ranks)
			return NICD_PARA;
	} while (!cell_read(a->links + (size_t)rank * LINK_CELL, LINK_WORDS, link) || LOAD(c->current) != a);
	return freshness(a);
}

/* Silences a bell. The caller looks at the memory afterwards, so it misses nothing. */
static void hush_locked(struct nicd_channel *c, int bell)
{
	char rings[512];
	eventfd_t wakes;

	if (!c->current->stale && recv(c->current->bells[bell], rings, sizeof(rings), MSG_DONTWAIT) == 0)
		go_stale_locked(c);
	eventfd_read(c->wakers[bell], &wakes);
}

enum nicd_result nicd_wait_table(struct nicd_channel *c, uint64_t *seen, int timeout_ms)
{
	int64_t deadline = deadline_in(timeout_ms);

	if (!c || !seen)
		return NICD_PTR;
	do {
		uint64_t version;

		pthread_mutex_lock(&c->lock);
		hush_locked(c, TABLE);
		version = (c->epoch << 44) + LOAD(c->current->words[WORD_TABLE_CHANGES]);
		pthread_mutex_unlock(&c->lock);
		if (version != *seen) {
			*seen = version;
			return NICD_SUCCESS;
		}
	} while (await(c->sets[TABLE], POLLIN, -1, deadline));
	return timeout_ms ? NICD_TIMEOUT : NICD_AGAIN;
}

static bool read_pending(struct attachment *a, struct nicd_pending *pending, struct nicd_choice *request, uint8_t *ports)
{
	uint64_t sequence = LOAD(a->pending[0]), *copy = cell_copy(a->pending, pending_words(a->ranks), sequence);
	uint64_t summary = LOAD(copy[1]), *choices = copy + PENDING_HEAD;

	pending->ballot = LOAD(copy[0]);
	pending->count = (uint32_t)summary;
	pending->needs_default = summary >> 32 & NICD_DEFAULT_PORT;
	pending->needs_backup = summary >> 32 & NICD_BACKUP_PORT;
	if (pending->count > a->ranks)
		return false;
	for (uint32_t i = 0; request && i < pending->count; i++) {
		uint64_t choice = LOAD(choices[i]);

		request[i].rank = (uint32_t)choice;
		request[i].backup = choice >> 32 & 1;
	}
	for (uint32_t rank = 0; ports && rank < a->ranks; rank++)
		ports[rank] = (uint8_t)(LOAD(choices[pending->count + rank / 8]) >> rank % 8 * 8);
	return LOAD(a->pending[0]) == sequence;
}

enum nicd_result nicd_pending(struct nicd_channel *c, struct nicd_pending *pending, struct nicd_choice *request, uint8_t *ports, uint32_t capacity)
{
	if (!c || !pending)
		return NICD_PTR;
	for (int tries = 0; tries < 8; tries++) {
		struct attachment *a = LOAD(c->current);

		if ((request || ports) && capacity < a->ranks)
			return NICD_PARA;
		if (read_pending(a, pending, request, ports) && LOAD(c->current) == a)
			return freshness(a);
	}
	return NICD_AGAIN;
}

/* The host's words. */

static struct attachment *begin_write(struct nicd_channel *c)
{
	pthread_mutex_lock(&c->lock);
	return c->current;
}

static enum nicd_result end_write(struct nicd_channel *c)
{
	bool stale = c->current->stale;

	if (!stale)
		ring(c->current);
	pthread_mutex_unlock(&c->lock);
	return stale ? NICD_NO_DAEMON : NICD_SUCCESS;
}

enum nicd_result nicd_vote(struct nicd_channel *c, uint64_t ballot, bool yes)
{
	if (!c)
		return NICD_PTR;
	STORE(begin_write(c)->words[WORD_VOTE], ballot << 1 | yes);
	return end_write(c);
}

static enum nicd_result mark(struct nicd_channel *c, uint32_t rank, uint64_t clear, uint64_t add)
{
	struct attachment *a;
	enum nicd_result result;

	if (!c)
		return NICD_PTR;
	a = begin_write(c);
	if (rank < a->ranks) {
		STORE(a->marks[rank], (a->marks[rank] & ~clear) + add);
		STORE(a->words[WORD_MARK_CHANGES], a->words[WORD_MARK_CHANGES] + 1);
	}
	result = end_write(c);
	return rank < a->ranks ? result : NICD_PARA;
}

enum nicd_result nicd_set_active(struct nicd_channel *c, uint32_t rank, bool active) { return mark(c, rank, MARK_ACTIVE, active); }
enum nicd_result nicd_suspect(struct nicd_channel *c, uint32_t rank) { return mark(c, rank, 0, MARK_SUSPECT); }

/* Leases and hints. */

enum nicd_result nicd_profile(struct nicd_channel *c, uint32_t index, struct nicd_profile *profile)
{
	uint64_t count;

	if (!c || !profile)
		return NICD_PTR;
	pthread_mutex_lock(&c->lock);
	count = LOAD(c->current->words[WORD_PROFILES]);
	if (index < count && index < MAX_PROFILES)
		memcpy(profile, c->current->profiles + index * PROFILE_WORDS, sizeof(*profile));
	pthread_mutex_unlock(&c->lock);
	profile->name[sizeof(profile->name) - 1] = 0;
	return !count ? NICD_NOT_SUPPORT : index < count && index < MAX_PROFILES ? NICD_SUCCESS : NICD_PARA;
}

static enum nicd_result end_wish(struct nicd_channel *c)
{
	cell_write(c->current->wish, WISH_WORDS, &c->wish);
	return end_write(c);
}

static enum nicd_result ask(struct nicd_channel *c, const char *queue, const char *profile, bool paces)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	begin_write(c);
	c->wish.since = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
	c->wish.serial++;
	c->wish.paces = paces;
	c->wish.rate = 0;
	snprintf(c->wish.queue, sizeof(c->wish.queue), "%s", queue);
	snprintf(c->wish.profile, sizeof(c->wish.profile), "%s", profile);
	return end_wish(c);
}

enum nicd_result nicd_lease(struct nicd_channel *c, const char *queue, const char *profile, bool paces)
{
	if (!c || !queue || !profile)
		return NICD_PTR;
	if (!*queue || strlen(queue) >= sizeof(c->wish.queue) || strlen(profile) >= sizeof(c->wish.profile))
		return NICD_PARA;
	return ask(c, queue, profile, paces);
}

enum nicd_result nicd_release(struct nicd_channel *c) { return c ? ask(c, "", "", false) : NICD_PTR; }

enum nicd_result nicd_grant(struct nicd_channel *c, struct nicd_grant *grant)
{
	enum nicd_result result;

	if (!c || !grant)
		return NICD_PTR;
	pthread_mutex_lock(&c->lock);
	result = cell_read(c->current->grant, GRANT_WORDS, grant) && grant->serial == c->wish.serial ? freshness(c->current) : NICD_AGAIN;
	pthread_mutex_unlock(&c->lock);
	grant->cause[sizeof(grant->cause) - 1] = 0;
	return result;
}

enum nicd_result nicd_set_rate(struct nicd_channel *c, uint64_t rate)
{
	if (!c)
		return NICD_PTR;
	begin_write(c);
	c->wish.rate = rate;
	return end_wish(c);
}

enum nicd_result nicd_hint(struct nicd_channel *c, const struct nicd_address *ports, uint32_t count, uint32_t best)
{
	if (!c || (count && !ports))
		return NICD_PTR;
	if (count > MAX_HINTED || (count && !best))
		return NICD_PARA;
	begin_write(c);
	c->wish.best = best;
	c->wish.hinted = count;
	for (uint32_t i = 0; i < count; i++)
		c->wish.hint[i] = ports[i];
	return end_wish(c);
}

/* Commands. */

struct order {
	enum nicd_command command;
	uint64_t number;
	const struct nicd_choice *request;
	uint32_t count;
};

/* One step of FNV-1a, by words. */
static uint64_t mix(uint64_t sum, uint64_t word) { return (sum ^ word) * 0x100000001b3ULL; }

static uint64_t write_command_locked(struct nicd_channel *c, struct order order)
{
	struct attachment *a = c->current;
	/* Past one too many, the request is sure to show a rank that is unknown or named twice. */
	uint64_t count = order.count > a->ranks ? a->ranks + 1 : order.count;
	uint64_t ticket = ++c->ticket, *copy = cell_copy(a->command, command_words(a->ranks), ticket);
	uint64_t sum = mix(0xcbf29ce484222325ULL, ticket);

	STORE(copy[1], (uint64_t)order.command | count << 32);
	STORE(copy[2], order.number);
	for (uint64_t i = 0; i < count; i++)
		STORE(copy[COMMAND_HEAD + i], order.request[i].rank | (uint64_t)order.request[i].backup << 32);
	for (uint64_t i = 1; i < COMMAND_HEAD + count; i++)
		sum = mix(sum, copy[i]);
	STORE(copy[0], sum);
	STORE(a->command[0], ticket);
	c->unanswered = !a->stale;
	c->lost = false;
	return ticket;
}

enum nicd_result nicd_submit(struct nicd_channel *c, enum nicd_command command, uint64_t number, const struct nicd_choice *request, uint32_t count,
			     uint64_t *ticket)
{
	struct order order = { command, number, request, count };
	uint64_t written;

	if (!c || (count && !request))
		return NICD_PTR;
	begin_write(c);
	written = write_command_locked(c, order);
	if (ticket)
		*ticket = written;
	return end_write(c);
}

static bool read_status(struct attachment *a, struct nicd_reply *reply)
{
	uint64_t posted = LOAD(a->words[WORD_POSTED]), words[STATUS_WORDS];

	if (posted - a->next_status > STATUS_SLOTS)
		a->next_status = posted < STATUS_SLOTS ? 0 : posted - STATUS_SLOTS;
	while (a->next_status < posted) {
		uint64_t index = a->next_status++, *cell = a->words + HEADER_WORDS + index % STATUS_SLOTS * cell_words(STATUS_WORDS);

		if (cell_read(cell, STATUS_WORDS, words) && words[0] == index) {
			memcpy(reply, words + 1, sizeof(*reply));
			reply->cause[sizeof(reply->cause) - 1] = 0;
			return true;
		}
	}
	return false;
}

/* Takes a status from the given attachment or, with NULL, from the current one. */
static enum nicd_result take_status(struct nicd_channel *c, struct attachment *a, struct nicd_reply *reply)
{
	enum nicd_result result = NICD_SUCCESS;

	pthread_mutex_lock(&c->lock);
	a = a ? a : c->current;
	hush_locked(c, MAIL);
	if (read_status(a, reply)) {
		c->unanswered = c->unanswered && reply->ticket != c->ticket;
	} else if (a->stale || c->lost) {
		c->unanswered = c->lost = false;
		result = failure(reply, NICD_NO_DAEMON, c->absence.cause);
	} else {
		result = NICD_AGAIN;
	}
	pthread_mutex_unlock(&c->lock);
	return result;
}

enum nicd_result nicd_poll(struct nicd_channel *c, struct nicd_reply *reply) { return c && reply ? take_status(c, NULL, reply) : NICD_PTR; }

static bool await_status(struct nicd_channel *c, struct attachment *asked, uint64_t ticket, int timeout_ms, struct nicd_reply *reply)
{
	for (int64_t deadline = deadline_in(timeout_ms);;) {
		enum nicd_result result = take_status(c, asked, reply);

		if (result == NICD_NO_DAEMON || (result == NICD_SUCCESS && reply->ticket == ticket))
			return true;
		if (result == NICD_AGAIN && !await(c->sets[MAIL], POLLIN, -1, deadline))
			return false;
	}
}

static enum nicd_result exchange(struct nicd_channel *c, struct order order, int timeout_ms, struct nicd_reply *reply)
{
	struct nicd_reply unwanted;
	struct attachment *asked;
	uint64_t ticket;
	bool answered;

	if (!c || (order.count && !order.request))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	reply = reply ? reply : &unwanted;
	asked = begin_write(c);
	ticket = write_command_locked(c, order);
	end_write(c);
	answered = await_status(c, asked, ticket, timeout_ms, reply);
	if (!answered && order.command == NICD_SET_PORTS) {
		/* The call may have succeeded just now, or be past withdrawing, and the caller should hear so. */
		nicd_submit(c, NICD_FAIL, 0, NULL, 0, NULL);
		answered = await_status(c, asked, ticket, LAST_WORD_MS, reply);
	}
	return answered ? (enum nicd_result)reply->result : failure(reply, NICD_TIMEOUT, "the device did not answer in time");
}

enum nicd_result nicd_switch(struct nicd_channel *c, uint64_t number, const struct nicd_choice *request, uint32_t count, int timeout_ms,
			     struct nicd_reply *reply)
{
	struct order order = { NICD_SWITCH, number, request, count };

	return exchange(c, order, timeout_ms, reply);
}

static enum nicd_result say(struct nicd_channel *c, enum nicd_command command, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	struct order order = { command, number, NULL, 0 };

	return exchange(c, order, timeout_ms, reply);
}

enum nicd_result nicd_wait(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_WAIT, number, timeout_ms, reply);
}

enum nicd_result nicd_all_switched(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_ALL_SWITCHED, number, timeout_ms, reply);
}

enum nicd_result nicd_fail(struct nicd_channel *c, uint64_t number, int timeout_ms, struct nicd_reply *reply)
{
	return say(c, NICD_FAIL, number, timeout_ms, reply);
}

enum nicd_result nicd_set_ports(struct nicd_channel *c, const uint32_t *ranks, const bool *use_backup, uint32_t count, int timeout_ms,
				struct nicd_reply *reply)
{
	struct order order = { NICD_SET_PORTS, 0, NULL, count };
	struct nicd_choice *request;
	enum nicd_result result;

	if (count && (!ranks || !use_backup))
		return failure(reply, NICD_PTR, "a pointer is NULL");
	if (!(order.request = request = (struct nicd_choice *)calloc((size_t)count + 1, sizeof(*request))))
		return failure(reply, NICD_INTERNAL, "out of memory");
	for (uint32_t i = 0; i < count; i++) {
		request[i].rank = ranks[i];
		request[i].backup = use_backup[i];
	}
	result = exchange(c, order, timeout_ms, reply);
	free(request);
	return result;
}
