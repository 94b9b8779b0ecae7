/* Counts the provider's calls into libc, by redirecting its imports. Neither the test's own calls
 * nor libfabric's are seen. */
#pragma once

#include "harness.h"

struct counts {
	long allocations; /* by any thread */
	/* System calls of the thread that asks; writes and reads are those on sockets. */
	long calls, writes, reads;
	int last_written; /* the socket */
};

/* Opens a connected pair. Counting starts before the second node is opened. */
void open_counted(struct node *a, struct node *b, enum fi_ep_type type);
/* What has happened since the previous call. */
struct counts counts_take(void);
