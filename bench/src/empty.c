#include "empty.h"

#include <stdio.h>

#include "lanes.h"

/* Enough to hide the cost of looking at the clock. */
enum { READS = 1000 };
/* Too far apart for reads to share a poll. */
static const double SPACING = 5e-6;

static bool spaced;
/* Of the spaced reads, with a look at the clock for each. */
static double spent;
static long reads;

void empty_init(void)
{
	spaced = option_number("spaced", 0);
}

static void read_nothing(void *context)
{
	struct link *link = context;
	struct fi_cq_tagged_entry entry;
	for (int i = 0; i < READS; i++) {
		double start = spaced ? now() : 0;
		if (fi_cq_read(link->cq, &entry, 1) != -FI_EAGAIN)
			fail("the queue is not empty");
		if (spaced) {
			spent += now() - start;
			reads++;
			compute(SPACING);
		}
	}
}

void empty_time(struct link *link)
{
	lanes_connect(link);
	double rate = pair_time_one_sided(link->side, &(struct transport){link, read_nothing, NULL, link_poll});
	if (link->side == LEADER)
		printf("poll %g\n", spaced ? 1e9 * spent / reads : 1e9 / rate / READS);
}
