/* Checks that the library leaves nothing behind, and goes on working, through teardowns, cancellations and forks. */
#include <dirent.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
};

static atomic_bool must_stop;

static int count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int count = 0;

	for (struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.';
	closedir(dir);
	return count;
}

/* A thread that has been joined can stay in the list for a moment. */
static void await_threads(int count)
{
	while (count_entries("/proc/self/task") != count)
		usleep(1000);
}

static struct rig open_rig(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct rig rig = { .context = ibv_open_device(devices[0]) };

	ibv_free_device_list(devices);
	rig.pd = ibv_alloc_pd(rig.context);
	rig.cq = ibv_create_cq(rig.context, 4, NULL, NULL, 0);
	return rig;
}

static void close_rig(struct rig *rig)
{
	MUST(ibv_destroy_cq(rig->cq) == 0 && ibv_dealloc_pd(rig->pd) == 0 && ibv_close_device(rig->context) == 0);
}

static struct ibv_qp *create_qp(struct rig *rig, uint32_t inline_size)
{
	struct ibv_qp_init_attr init = {
		.send_cq = rig->cq, .recv_cq = rig->cq, .cap = { 1, 1, 1, 1, inline_size }, .qp_type = IBV_QPT_RC,
	};

	return ibv_create_qp(rig->pd, &init);
}

static void *use_once(void *rig)
{
	struct ibv_qp *qp = create_qp(rig, 0);

	MUST(qp && ibv_destroy_qp(qp) == 0);
	errno = 0;
	MUST(!create_qp(rig, 1 << 20) && errno == EINVAL);
	return NULL;
}

static void *use_until_stopped(void *rig)
{
	while (!must_stop) {
		use_once(rig);
		pthread_testcancel();
	}
	return NULL;
}

static void use_on_a_thread(void)
{
	struct rig rig = open_rig();
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, use_once, &rig) == 0 && pthread_join(thread, NULL) == 0);
	await_threads(2);
	close_rig(&rig);
	await_threads(1);
}

static void teardown_leaves_nothing(void)
{
	use_on_a_thread();
	int descriptors = count_entries("/proc/self/fd");
	for (int round = 0; round < 20; round++)
		use_on_a_thread();
	MUST(count_entries("/proc/self/fd") == descriptors);
}

static void a_device_can_close_under_its_queue_pairs(void)
{
	struct rig rig = open_rig();

	MUST(create_qp(&rig, 0) && ibv_close_device(rig.context) == 0);
	await_threads(1);
}

static void a_cancelled_thread_keeps_no_lock(void)
{
	struct rig rig = open_rig();
	pthread_t thread;

	for (int round = 0; round < 100; round++) {
		MUST(pthread_create(&thread, NULL, use_until_stopped, &rig) == 0);
		usleep(round);
		MUST(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
	}
	close_rig(&rig);
}

static void a_child_starts_afresh(void)
{
	struct rig rig = open_rig();
	pthread_t thread;
	int status;

	use_once(&rig);
	MUST(pthread_create(&thread, NULL, use_until_stopped, &rig) == 0);
	for (int round = 0; round < 50; round++) {
		pid_t child = fork();
		if (child == 0) {
			alarm(60);
			use_on_a_thread();
			_exit(0);
		}
		MUST(waitpid(child, &status, 0) == child && status == 0);
	}
	must_stop = true;
	pthread_join(thread, NULL);
	close_rig(&rig);
}

int main(void)
{
	alarm(120); /* turns a hang into a failure */
	teardown_leaves_nothing();
	a_device_can_close_under_its_queue_pairs();
	a_cancelled_thread_keeps_no_lock();
	a_child_starts_afresh();
	return 0;
}
