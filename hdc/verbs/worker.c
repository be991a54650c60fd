/*
 * The library's one thread. It is needed because the target of one-sided traffic may never call verbs.
 * The first queue pair starts it, and the closing of a device ends it if no queue pair is left.
 */
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "daemon.h"
#include "state.h"

#define ATTACH_INTERVAL (200 * MILLISECOND)

/* owner_lock guards the starting and stopping of the thread, and its one call. Take it before the control lock. */
static pthread_mutex_t owner_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static bool is_running;
static atomic_bool must_stop;
static atomic_int wake_fd = -1;

/* A call is work that the worker does for another thread, which waits. */
struct call {
	void (*work)(void *);
	void *argument;
	cpu_set_t cpus; /* the caller's */
	sem_t done;
};

static struct call *_Atomic waiting_call;

static uint64_t read_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

void worker_wake(void)
{
	eventfd_write(wake_fd, 1);
}

static int list_descriptors(struct pollfd *fds)
{
	struct adapter *adapter;
	int count = 0;

	fds[count++] = (struct pollfd){ .fd = wake_fd, .events = POLLIN };
	fds[count++] = daemon_pollfd();
	fds[count++] = direct_pollfd();
	LIST_FOREACH(adapter, &library.adapters, entry)
		fds[count++] = (struct pollfd){ .fd = adapter->channel->fd, .events = POLLIN };
	return count;
}

static void sleep_until(uint64_t due, struct pollfd *fds, int count)
{
	uint64_t now = read_clock(), wait = due > now ? due - now : 0;
	struct timespec timeout = { wait / SECOND, wait % SECOND * 1000 };
	eventfd_t wakes;

	ppoll(fds, count, due == NEVER ? NULL : &timeout, NULL);
	eventfd_read(wake_fd, &wakes);
}

/* A call runs on its caller's CPUs, so that it allocates memory on the caller's NUMA node. */
static void serve_call(void)
{
	struct call *call = atomic_exchange(&waiting_call, NULL);
	cpu_set_t own;

	if (!call)
		return;
	bool has_moved = sched_getaffinity(0, sizeof(own), &own) == 0 &&
			 sched_setaffinity(0, sizeof(own), &call->cpus) == 0;
	call->work(call->argument);
	if (has_moved)
		sched_setaffinity(0, sizeof(own), &own);
	sem_post(&call->done);
}

static void *run(void *unused)
{
	struct pollfd fds[3 + MAX_CONTEXTS + MAX_DEVICES];
	uint64_t attach_at = 0;

	while (!must_stop) {
		serve_call();
		lock_control();
		uint64_t now = read_clock();
		daemon_transfer();
		direct_receive();
		if (!daemon_is_attached() && now >= attach_at) {
			daemon_attach();
			attach_at = now + ATTACH_INTERVAL;
		}
		uint64_t due = step_all(now);
		if (!daemon_is_attached())
			due = MIN(due, attach_at);
		int count = list_descriptors(fds);
		unlock_control();
		sleep_until(due, fds, count);
	}
	return unused;
}

/* The child of a fork has no worker, and must not keep its parent attached. */
static void start_afresh(void)
{
	pthread_mutex_init(&owner_lock, NULL);
	is_running = false;
	close(wake_fd);
	wake_fd = -1;
	waiting_call = NULL;
	daemon_detach();
	direct_close();
	contexts_forget();
}

/* The thread blocks all signals, so that the program's handlers run only on the program's threads. */
static bool create_thread(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	must_stop = false;
	int error = pthread_create(&thread, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		pthread_setname_np(thread, "nicd-verbs");
	return !error;
}

static bool start(void)
{
	static bool watches_forks;

	if (!watches_forks)
		watches_forks = pthread_atfork(lock_control, unlock_control, start_afresh) == 0;
	if (wake_fd < 0)
		wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (!is_running && watches_forks && wake_fd >= 0) {
		lock_control();
		daemon_attach(); /* at once, since a queue pair that is born during a fault needs the daemon at RTR */
		unlock_control();
		is_running = create_thread();
	}
	return is_running;
}

static void await_call(void (*work)(void *), void *argument)
{
	struct call call = { .work = work, .argument = argument };

	sched_getaffinity(0, sizeof(call.cpus), &call.cpus);
	sem_init(&call.done, 0, 0);
	waiting_call = &call;
	worker_wake();
	while (sem_wait(&call.done) != 0)
		continue;
	sem_destroy(&call.done);
}

/*
 * worker_call starts the worker, and does some work on a thread that outlasts every queue pair: the main thread if it
 * is the caller, or else the worker. It returns false, and does no work, if the worker cannot start.
 */
bool worker_call(void (*work)(void *), void *argument)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&owner_lock);
	bool started = start();
	if (started && gettid() == getpid())
		work(argument);
	else if (started)
		await_call(work, argument);
	pthread_mutex_unlock(&owner_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return started;
}

void worker_stop(void)
{
	pthread_mutex_lock(&owner_lock);
	lock_control();
	bool is_idle = LIST_EMPTY(&library.qps);
	unlock_control();
	if (is_running && is_idle) {
		must_stop = true;
		worker_wake();
		pthread_join(thread, NULL);
		is_running = false;
		lock_control();
		daemon_detach();
		direct_close();
		unlock_control();
	}
	pthread_mutex_unlock(&owner_lock);
}
