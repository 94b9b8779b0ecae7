#include "pair.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "options.h"
#include "samples.h"

enum { MAX_HELD_SAMPLES = 1000, MIN_HELD_SAMPLES = 3, MIN_ROUNDS = 3 };

struct shape shape;

static struct {
	atomic_long arrivals[2];
	/* Set before the leader starts that round, so the follower knows by the end of it. */
	atomic_long last_round;
	_Atomic double arrived_at;
	sem_t arrived;
} *shared;

static double seconds;
static int cpus[2];
static bool pin_together, timing_held;
static double last_sent_at;
static const char *addresses[2], *follower_netns;
static void (*side_body)(enum side);

double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

void compute(double duration)
{
	if (duration > 0)
		for (double end = now() + duration; now() < end;)
			;
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		fail("mmap: %m");
	return memset(memory, 0, size);
}

char *filled_buffer(size_t size, int byte)
{
	void *memory;
	if (posix_memalign(&memory, sysconf(_SC_PAGESIZE), size + 1))
		fail("out of memory");
	return memset(memory, byte, size + 1);
}

void verify_pattern(const char *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (data[i] != PATTERN)
			fail("byte %zu of the data is wrong", i);
}

int fork_child(void)
{
	int pid = fork();
	if (pid < 0)
		fail("fork: %m");
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

void wait_child(int pid)
{
	int status;
	if (waitpid(pid, &status, 0) != pid || status)
		fail("a child process failed");
}

/* A side that spins on its peer would never notice that the peer has failed. */
static void on_child_exit(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)context;
	if (info->si_code != CLD_EXITED || info->si_status)
		_exit(1);
}

void shape_init(void)
{
	shape.size = option_number("size", 8);
	shape.window = option_number("window", 1);
	shape.replies = option_number("replies", 1);
	shape.reply_size = option_number("reply_size", shape.size);
	shape.compute = option_number("compute", 0) * 1e-6;
	if (!shape.size || !shape.reply_size || !shape.window || !shape.replies)
		fail("sizes and counts must be at least 1");
}

void pair_init(void)
{
	shape_init();
	seconds = option_number("seconds", 0.2);
	cpus[LEADER] = option_number("cpu0", 0);
	cpus[FOLLOWER] = option_number("cpu1", 1);
	pin_together = OPTION_CHOICE("pin", "core", "pair");
	addresses[LEADER] = option_text("address0", "127.0.0.1");
	addresses[FOLLOWER] = option_text("address1", "127.0.0.1");
	follower_netns = option_text("netns1", NULL);

	shared = shared_memory(sizeof(*shared));
	sem_init(&shared->arrived, true, 0);
	struct sigaction action = {.sa_sigaction = on_child_exit,
				   .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};
	sigaction(SIGCHLD, &action, NULL);
}

const char *pair_address(enum side side)
{
	return addresses[side];
}

double pair_seconds(void)
{
	return seconds;
}

void pair_pin(enum side side)
{
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET(cpus[side], &set);
	if (pin_together)
		CPU_SET(cpus[!side], &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		fail("cannot run on CPU %d: %m", cpus[side]);
}

static void *run_side(void *argument)
{
	enum side side = (long)argument;
	pair_pin(side);
	if (side == FOLLOWER && follower_netns &&
	    setns(open(follower_netns, O_RDONLY), CLONE_NEWNET))
		fail("cannot enter %s: %m", follower_netns);
	side_body(side);
	return NULL;
}

void pair_run(void (*body)(enum side), bool threads)
{
	side_body = body;
	if (threads) {
		pthread_t thread;
		if (pthread_create(&thread, NULL, run_side, (void *)FOLLOWER))
			fail("cannot start a thread");
		run_side((void *)LEADER);
		pthread_join(thread, NULL);
		return;
	}
	int pid = fork_child();
	run_side((void *)(long)(pid ? LEADER : FOLLOWER));
	if (!pid)
		exit(0);
	wait_child(pid);
}

void pair_barrier(enum side side, void (*idle)(void *), void *context)
{
	long turn = ++shared->arrivals[side];
	while (shared->arrivals[!side] < turn) {
		if (idle)
			idle(context);
		sched_yield();
	}
}

static void begin_rounds(enum side side, const struct transport *transport)
{
	pair_barrier(side, transport->settle, transport->context);
	if (side == LEADER)
		shared->last_round = LONG_MAX;
	pair_barrier(side, transport->settle, transport->context);
}

double pair_time_alone(const struct transport *transport)
{
	long round = 0;
	for (double end = now() + seconds / 5; now() < end; round++)
		transport->round(transport->context);

	long first = round;
	double start = now();
	do {
		transport->round(transport->context);
		round++;
	} while (now() - start < seconds || round - first < MIN_ROUNDS - 1);

	shared->last_round = round;
	transport->round(transport->context);
	return (round + 1 - first) / (now() - start);
}

double pair_time_rounds(enum side side, const struct transport *transport)
{
	begin_rounds(side, transport);
	if (side == LEADER)
		return pair_time_alone(transport);
	for (long round = 0; round <= shared->last_round; round++)
		transport->round(transport->context);
	return 0;
}

double pair_time_one_sided(enum side side, const struct transport *transport)
{
	begin_rounds(side, transport);
	/* The first round may connect, so the warm-up starts after it. */
	transport->round(transport->context);
	double rate = side == LEADER ? pair_time_alone(transport) : 0;
	while (shared->last_round == LONG_MAX)
		transport->round(transport->context);
	pair_barrier(side, transport->settle, transport->context);
	return rate;
}

void report_rounds(double rounds_per_second)
{
	printf("latency %g\n", 1e6 / rounds_per_second / 2);
	printf("round %g\n", 1e6 / rounds_per_second);
	printf("rate %g\n", rounds_per_second * shape.window / 1e6);
	printf("bandwidth %g\n", rounds_per_second * shape.window * shape.size / 1e9);
}

void pair_mark_last_message(void)
{
	if (timing_held)
		last_sent_at = now();
}

static double one_held_delay(const struct transport *transport, bool spin)
{
	/* Long enough for whatever flushed the previous burst to go idle. */
	usleep(2000);
	transport->burst(transport->context);
	while (spin ? sem_trywait(&shared->arrived) : sem_wait(&shared->arrived))
		;
	transport->settle(transport->context);
	return shared->arrived_at - last_sent_at;
}

void pair_time_held(enum side side, const struct transport *transport, bool spin)
{
	begin_rounds(side, transport);
	if (side == FOLLOWER) {
		for (long round = 0; round <= shared->last_round; round++) {
			transport->burst(transport->context);
			shared->arrived_at = now();
			sem_post(&shared->arrived);
		}
		return;
	}
	timing_held = true;
	int count = 0;
	double end = now() + seconds;
	for (bool last = false; !last; count++) {
		last = count + 1 == MAX_HELD_SAMPLES ||
		       (count + 1 >= MIN_HELD_SAMPLES && now() > end);
		if (last)
			shared->last_round = count;
		samples_add(one_held_delay(transport, spin));
	}
	samples_report("delay");
}
