#include "empty.h"

#include <stdio.h>

#include "lanes.h"

/* Enough to hide the cost of looking at the clock. */
enum { READS = 1000 };

static void read_nothing(void *context)
{
	struct link *link = context;
	struct fi_cq_tagged_entry entry;
	for (int i = 0; i < READS; i++)
		if (fi_cq_read(link->cq, &entry, 1) != -FI_EAGAIN)
			fail("the queue is not empty");
}

void empty_time(struct link *link)
{
	lanes_connect(link);
	double rate = pair_time_one_sided(link->side, &(struct transport){link, read_nothing, NULL, link_poll});
	if (link->side == LEADER)
		printf("poll %g\n", 1e9 / rate / READS);
}
