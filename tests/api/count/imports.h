/* Counts the provider's calls into libc, by redirecting its imports. Neither the test's own calls
 * nor libfabric's are seen. */
#pragma once

#include "harness.h"

struct counts {
	long allocations; /* by any thread */
	/* System calls of the thread that asks; writes and reads are those on sockets, and
	 * alarms are timers that it has set. */
	long calls, writes, reads, alarms;
	int last_written; /* the socket */
};

/* The provider must be loaded. */
void count_from_now(void);
/* Opens a connected pair. Counting starts before the second node is opened. */
void open_counted(struct node *a, struct node *b, enum fi_ep_type type);
/* What has happened since the previous call. */
struct counts counts_take(void);

/* `hook` runs, uncounted, before each epoll_wait of this thread. NULL ends that. */
void before_each_poll(void (*hook)(void));

/* `hook` runs before each allocation of 16 KiB or more that the provider makes on any thread. */
void before_each_long_allocation(void (*hook)(void));

/* From now on the provider's clock moves only when the test says, so that a slow or busy machine
 * cannot change what the provider makes of a pattern. */
void clock_freeze(void);
void clock_thaw(void);
void clock_advance_us(long microseconds);
/* Makes its timers ten thousand times as long, which keeps its thread out of a count. A write
 * or an alarm then takes 5 µs of a frozen clock. */
void timers_stretch(void);

/* Whether this kernel and sandbox let the provider use io_uring by default. */
bool has_io_uring(void);
/* The system calls of reads of an empty queue, too far apart to share a poll. */
long calls_of_spaced_reads(struct fid_cq *cq, int count);
/* Reads an empty queue until that needs no system call. Without io_uring it returns at once. */
void await_doorbell(struct fid_cq *cq);
