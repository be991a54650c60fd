/*
 * Faults under a checked workload.
 *
 *	faults [shared-]SCENARIO FIRST-SEED SEEDS
 *
 * With the prefix, the workload uses shared receive queues.
 */
#include "workload.h"

/* With LONG_TIMEOUT a queue pair's retries outlast the run, so only the daemon's word moves it. */
enum { SHORT_TIMEOUT = 12, LONG_TIMEOUT = 26 };

static unsigned runs, moves, failures;

static void run_steps(uint64_t steps)
{
	while (steps-- > 0)
		workload_step();
}

static void finish(void)
{
	for (uint64_t deadline = sim.now + 60 * SECOND; !workload_is_done(); workload_step())
		CHECK(sim.now < deadline);
	runs++;
	moves += sim.moves;
	failures += workload_errors() > 0;
	workload_finish();
}

static void finish_whole(void)
{
	for (uint64_t deadline = sim.now + 60 * SECOND; !workload_is_done(); workload_step())
		CHECK(sim.now < deadline);
	CHECK(workload_errors() == 0 && !sim.saw_unseen_memory);
	finish();
}

static void steer(int rail)
{
	int first = sim_random(HOSTS);

	sim_steer(first, rail);
	run_steps(sim_random(20));
	sim_steer(!first, rail);
}

static void start_protected(uint64_t seed, int requests, uint8_t timeout)
{
	sim_start(seed);
	sim.is_firewalled = sim_random(2);
	workload_start(requests, timeout);
	sim_run(30 * MILLISECOND);
	CHECK(sim.reports[0].reason == PROTECTED && sim.reports[1].reason == PROTECTED);
}

/* break_rail loses a rail's packets both ways, or only those that reach one host. */
static void break_rail(int rail, int kind)
{
	if (kind == HOSTS)
		sim_cut(rail, true);
	else
		model_controls(kind * RAILS + rail)->drops_in = 1;
}

/* The workload is the same for each cut, and each step carries at most one packet. */
static void every_packet(uint64_t seed)
{
	for (int cut = 0, is_over = false; !is_over; cut++) {
		start_protected(seed, 8, LONG_TIMEOUT);
		snprintf(sim.label, sizeof(sim.label), "cut after %d steps", cut);
		run_steps(cut);
		is_over = workload_is_done();
		break_rail(0, seed % 3);
		run_steps(sim_random(200));
		sim.is_dead[0] = true;
		steer(1);
		finish_whole();
	}
}

/* One queue pair is cut at each packet and moves, while the other carries on at home. */
static void one_stays(uint64_t seed)
{
	for (int cut = 0, is_over = false; !is_over; cut++) {
		start_protected(seed, 12, LONG_TIMEOUT);
		snprintf(sim.label, sizeof(sim.label), "cut after %d steps", cut);
		run_steps(cut);
		is_over = workload_is_done();
		workload_break_one();
		steer(1);
		finish_whole();
	}
}

/* A drain begins, and at each step of the move either the new rail dies or the daemons restart. */
static void every_step(uint64_t seed)
{
	for (int cut = 0, is_over = false; !is_over; cut++) {
		start_protected(seed, 24, LONG_TIMEOUT);
		snprintf(sim.label, sizeof(sim.label), "second fault after %d steps", cut);
		run_steps(100);
		sim_steer(0, 1);
		sim_steer(1, 1);
		run_steps(cut);
		is_over = cut > 100 && sim.reports[0].moves && sim.reports[1].moves;
		if (seed % 4 == 3) {
			sim_attach(false);
			run_steps(500);
			sim_attach(true);
		} else {
			break_rail(1, seed % 4);
			sim.is_dead[1] = true;
			steer(0);
		}
		finish_whole();
	}
}

static void disturb(int *rail, uint8_t timeout)
{
	int kind = sim_random(4);

	if (kind == 0) {
		sim_attach(false);
		run_steps(sim_random(300));
		sim_attach(true);
		return;
	}
	if (kind > 1)
		break_rail(*rail, sim_random(3));
	/* With a short timeout the queue pairs may find the fault before the daemons do. */
	run_steps(sim_random(timeout == SHORT_TIMEOUT ? 8000 : 200));
	sim.is_dead[*rail] = kind > 1;
	steer(!*rail);
	run_steps(sim_random(1500));
	/* A lane that has lost packets recovers only by its timeout, so a long timeout needs the move to finish. */
	if (timeout == LONG_TIMEOUT)
		run_steps(3000);
	sim_cut(*rail, false);
	sim.is_dead[*rail] = false;
	*rail = !*rail;
	steer(*rail);
}

/* Faults, drains and restarts follow each other, with packets and messages lost throughout. */
static void chaos(uint64_t seed)
{
	uint8_t timeout = seed % 4 ? SHORT_TIMEOUT : LONG_TIMEOUT;
	int rail = 0;

	start_protected(seed, 64, timeout);
	sim.loss = timeout == SHORT_TIMEOUT ? 100 : 0;
	for (int round = 0; round < 8 && !workload_is_done(); round++) {
		run_steps(sim_random(300));
		disturb(&rail, timeout);
	}
	finish_whole();
}

/* The daemons see nothing, as when only RDMA is lost. */
static void unseen(uint64_t seed)
{
	start_protected(seed, 32, SHORT_TIMEOUT);
	run_steps(sim_random(300));
	break_rail(0, seed % 3);
	finish_whole();
}

/* One end, or both, cannot connect the program's own queue pair. */
static void born_in_a_fault(uint64_t seed)
{
	sim_start(seed);
	break_rail(0, seed % 3);
	sim.is_dead[0] = true;
	sim_steer(0, 1);
	sim_steer(1, 1);
	workload_start(32, LONG_TIMEOUT);
	run_steps(sim_random(3000));
	if (seed % 2) {
		sim_cut(0, false);
		steer(0);
	}
	finish_whole();
}

/* The self-test finds a device that lies, so a drain moves nothing and harms nothing. */
static void liar(uint64_t seed)
{
	int device = seed / 4 % (HOSTS * RAILS);

	sim_start(seed);
	model_controls(device)->lie = 1 + seed % 4;
	workload_start(32, LONG_TIMEOUT);
	sim_run(30 * MILLISECOND);
	CHECK(sim.reports[0].reason != PROTECTED && sim.reports[1].reason != PROTECTED);
	run_steps(sim_random(300));
	steer(1);
	run_steps(3000);
	CHECK(sim.moves == 0);
	finish_whole();
}

/* A device that passes its self-test and then reports a stale position fails the queue pair, with no wrong byte. */
static void late_liar(uint64_t seed)
{
	start_protected(seed, 64, LONG_TIMEOUT);
	run_steps(900);
	model_controls(seed % 2 * RAILS)->lie = LIE_INITIAL;
	steer(1);
	finish();
}

/* With nowhere to go, or nobody to answer, the program gets its error in time. */
static void hopeless(uint64_t seed)
{
	start_protected(seed, 64, SHORT_TIMEOUT);
	run_steps(sim_random(200));
	sim_cut(0, true);
	if (seed % 3 == 0)
		sim_cut(1, true);
	else if (seed % 3 == 1)
		sim_attach(false);
	else
		sim.is_mute[seed / 3 % 2] = true;
	sim.is_firewalled = true;
	steer(1);
	finish();
	CHECK(workload_errors() > 0);
}

/* The daemons go for good, at home or during a drain, and then the rail in use dies. */
static void daemons_die(uint64_t seed)
{
	int rail = seed % 2;

	start_protected(seed, 64, SHORT_TIMEOUT);
	sim.is_firewalled = false;
	steer(rail);
	run_steps(100 + sim_random(300));
	sim_attach(false);
	run_steps(sim_random(600));
	break_rail(rail, seed % 3);
	finish_whole();
}

/* With no daemon, the new rail dies at each step of a move. */
static void every_step_alone(uint64_t seed)
{
	for (int cut = 0; cut < 300; cut += 3) {
		start_protected(seed, 24, SHORT_TIMEOUT);
		snprintf(sim.label, sizeof(sim.label), "fault after %d steps", cut);
		sim.is_firewalled = false;
		sim_steer(0, 1);
		sim_steer(1, 1);
		run_steps(50);
		sim_attach(false);
		run_steps(cut);
		break_rail(1, seed % 3);
		finish_whole();
	}
}

static void no_daemon(uint64_t seed)
{
	sim_start(seed);
	sim_attach(false);
	workload_start(32, SHORT_TIMEOUT);
	finish_whole();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(uint64_t seed);
	} scenarios[] = {
		{ "every-packet", every_packet },
		{ "one-stays", one_stays },
		{ "every-step", every_step },
		{ "chaos", chaos },
		{ "unseen", unseen },
		{ "born-in-a-fault", born_in_a_fault },
		{ "liar", liar },
		{ "late-liar", late_liar },
		{ "hopeless", hopeless },
		{ "daemons-die", daemons_die },
		{ "every-step-alone", every_step_alone },
		{ "no-daemon", no_daemon },
	};

	if (argc != 4)
		return 2;
	workload_shares = strncmp(argv[1], "shared-", strlen("shared-")) == 0;
	const char *name = argv[1] + (workload_shares ? strlen("shared-") : 0);
	for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++)
		for (int seed = 0; strcmp(name, scenarios[i].name) == 0 && seed < atoi(argv[3]); seed++)
			scenarios[i].run(atoi(argv[2]) + seed);
	printf("%u runs, %u moves, %u failed\n", runs, moves, failures);
	return runs == 0;
}
