/* The two sides of a benchmark: starting and pinning them, and the timing loops they share.
 * They coordinate through shared memory, so that the transport carries only the workload. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum side { LEADER, FOLLOWER };
/* Every byte of a message. */
enum { PATTERN = 0x5a };

/* A round: the leader sends `window` messages and the follower answers with `replies`. */
struct shape {
	size_t size, reply_size;
	int window, replies;
	/* Seconds of computation, in the workloads that have any. */
	double compute;
};

/* One side's view of a transport. */
struct transport {
	void *context;
	/* The leader's half of a round, or the follower's. */
	void (*round)(void *context);
	/* Sends a window and makes no call afterwards; or, on the follower, receives it. */
	void (*burst)(void *context);
	/* Run between bursts, once the last has arrived. */
	void (*settle)(void *context);
};

extern struct shape shape;

/* Reads the options that set `shape`. */
void shape_init(void);
/* Reads those and the other common options. */
void pair_init(void);
/* Runs `body` on both sides, as processes or as two threads of this one. */
void pair_run(void (*body)(enum side), bool threads);
/* How long a measurement should last. */
double pair_seconds(void);
/* Moves this thread to the core of `side`. */
void pair_pin(enum side side);
/* The IPv4 address that `side` listens on. */
const char *pair_address(enum side side);
/* Waits for the other side, calling `idle` (if not null) meanwhile. */
void pair_barrier(enum side side, void (*idle)(void *), void *context);
/* Warms up, repeats rounds for the chosen duration and returns the leader's rounds per second. */
double pair_time_rounds(enum side side, const struct transport *transport);
/* The same when the follower takes no part in a round and only calls `round` to make progress. */
double pair_time_one_sided(enum side side, const struct transport *transport);
/* The same for rounds that need no other side. */
double pair_time_alone(const struct transport *transport);
/* Prints the delay of the last message of a burst, with the sender asleep or spinning. */
void pair_time_held(enum side side, const struct transport *transport, bool spin);
/* A burst calls this before its last message, which may arrive before the call that sends it returns. */
void pair_mark_last_message(void);
/* Prints the figures of a run of rounds. */
void report_rounds(double rounds_per_second);

void *shared_memory(size_t size);
/* Page-aligned, touched memory. */
char *filled_buffer(size_t size, int byte);
/* Fails unless every byte is PATTERN. */
void verify_pattern(const char *data, size_t size);
/* Forks a process that dies with this one; the child gets 0. */
int fork_child(void);
void wait_child(int pid);
double now(void);
/* Stands for an application's work: spins on the clock and calls nothing else. */
void compute(double duration);
