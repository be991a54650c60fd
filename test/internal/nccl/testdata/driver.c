/*
 * Sends checked messages through the IB transport of a stock libnccl.so, on host memory and with no GPU.
 *
 *	driver LIBRARY OFFSET           receives, and first prints a handle
 *	driver LIBRARY OFFSET HANDLE    sends until SIGTERM
 *
 * OFFSET is the address of the library's local symbol ncclNetIb, which is a table of version 12 of the plug-in API.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { HANDLE_SIZE = 128, SLOTS = 4, WORDS = 4096, HOST_MEMORY = 1 };

static struct transport {
	const char *name;
	int (*init)(void **context, uint64_t id, int *traffic_class, void *logger, void *profiler);
	int (*devices)(int *count);
	void *properties;
	int (*listen)(void *context, int device, void *handle, void **listener);
	int (*connect)(void *context, int device, void *handle, void **comm, void **device_comm);
	int (*accept)(void *listener, void **comm, void **device_comm);
	int (*reg)(void *comm, void *data, size_t size, int type, void **region);
	void *reg_dmabuf, *dereg;
	int (*send)(void *comm, void *data, size_t size, int tag, void *region, void *profile, void **request);
	int (*receive)(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **profiles,
		       void **request);
	void *flush;
	int (*test)(void *request, int *done, int *sizes);
	void *close_send, *close_receive, *close_listener, *device_region, *consumed;
	int (*fuse)(int *device, int *count_and_devices);
} *net;

static uint32_t slots[SLOTS][WORDS];
static volatile sig_atomic_t stopping;

#define MUST(call) must(call, #call)

static void must(int result, const char *call)
{
	if (result == 0)
		return;
	printf("failed with %d: %s\n", result, call);
	_exit(1);
}

static void stop(int signal)
{
	stopping = signal;
}

static double milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static uint32_t words_of(uint32_t message) { return 1 + message * 2654435761u % WORDS; }
static uint32_t word_at(uint32_t message, uint32_t i) { return message * WORDS + i + 1; }

/* await sleeps between polls, because an emulated device needs the same cores. */
static int await(void *request)
{
	int done = 0, size = 0;

	for (MUST(net->test(request, &done, &size)); !done; MUST(net->test(request, &done, &size)))
		usleep(50);
	return size;
}

/* An empty message ends the stream. */
static void send_all(void *comm, void *region)
{
	void *requests[SLOTS] = { 0 };
	uint32_t message = 0;

	for (int is_last = 0; !is_last; message++) {
		void **request = &requests[message % SLOTS];
		uint32_t *slot = slots[message % SLOTS];
		if (*request)
			await(*request);
		is_last = stopping;
		uint32_t words = is_last ? 0 : words_of(message);
		for (uint32_t i = 0; i < words; i++)
			slot[i] = word_at(message, i);
		for (*request = NULL; !*request; usleep(*request ? 0 : 50))
			MUST(net->send(comm, slot, words * 4, 0, region, NULL, request));
	}
	for (int i = 0; i < SLOTS; i++)
		if (requests[i])
			await(requests[i]);
	printf("done: %u messages\n", message - 1);
}

static void *post_receive(void *comm, void *region, void *slot)
{
	void *request = NULL, *profile = NULL;

	while (!request)
		MUST(net->receive(comm, 1, &slot, &(size_t){ WORDS * 4 }, &(int){ 0 }, &region, &profile, &request));
	return request;
}

static void receive_all(void *comm, void *region)
{
	void *requests[SLOTS];
	double last = 0, printed = 0, gap = 0;
	uint32_t message = 0;

	for (int i = 0; i < SLOTS; i++)
		requests[i] = post_receive(comm, region, slots[i]);
	for (int size; (size = await(requests[message % SLOTS])) > 0; message++) {
		uint32_t *slot = slots[message % SLOTS];
		double now = milliseconds();
		MUST((uint32_t)size != words_of(message) * 4);
		for (uint32_t i = 0; i < words_of(message); i++)
			MUST(slot[i] != word_at(message, i));
		requests[message % SLOTS] = post_receive(comm, region, slot);
		if (message > 0 && now - last > gap)
			gap = now - last;
		last = now;
		if (now - printed > 250) {
			printf("received %u, longest gap %.1f ms\n", message, gap);
			printed = now;
			gap = 0;
		}
	}
	printf("done: %u messages\n", message);
}

int main(int argc, char **argv)
{
	void *library = argc >= 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
	void *context, *listener, *comm = NULL, *device_comm = NULL, *region;
	unsigned char handle[HANDLE_SIZE] = { 0 };
	struct link_map *map;
	int devices, device = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	MUST(!library || dlinfo(library, RTLD_DI_LINKMAP, &map));
	net = (struct transport *)(map->l_addr + strtoull(argv[2], NULL, 0));
	MUST(net->init(&context, 0, &(int){ -1 }, NULL, NULL));
	MUST(net->devices(&devices) || devices == 0);
	if (getenv("NCCL_IB_RESILIENCY_PORT_FAILOVER")) /* NCCL's own failover works only between fused devices */
		MUST(net->fuse(&device, (int[9]){ 2, 0, 1 }));
	if (argc == 3) {
		MUST(net->listen(context, device, handle, &listener));
		printf("handle ");
		for (int i = 0; i < HANDLE_SIZE; i++)
			printf("%02x", handle[i]);
		printf("\n");
	} else {
		signal(SIGTERM, stop);
		for (int i = 0; i < HANDLE_SIZE; i++)
			MUST(sscanf(argv[3] + 2 * i, "%2hhx", &handle[i]) != 1);
	}
	for (; !comm; usleep(1000))
		MUST(argc == 3 ? net->accept(listener, &comm, &device_comm) :
				 net->connect(context, device, handle, &comm, &device_comm));
	MUST(net->reg(comm, slots, sizeof(slots), HOST_MEMORY, &region));
	(argc == 3 ? receive_all : send_all)(comm, region);
	/* The receiver's last acknowledgement may still be on its way. */
	sleep(1);
	_exit(0);
}
