#include "producer.h"

#include "lanes.h"
#include "samples.h"

enum { TAG = 1, POSTED = 256 };

/* Each message is the time at which it was sent. */
static double stamps[POSTED], last_stamp;
static int oldest;

static void produce(void *context)
{
	struct link *link = context;
	double stamp = now();
	POST(link, fi_tinject(link->ep, &stamp, sizeof(stamp), link->peer, TAG));
	compute(shape.compute);
}

static void post_receive(struct link *link, double *stamp)
{
	POST(link, fi_trecv(link->ep, stamp, sizeof(*stamp), NULL, link->peer, TAG, 0, stamp));
}

static void consume(void *context)
{
	struct link *link = context;
	link_await(link, 0, 1);
	double stamp = stamps[oldest], delay = now() - stamp;
	if (stamp <= last_stamp || delay < 0)
		fail("a message is damaged or out of order");
	last_stamp = stamp;
	samples_add(delay);
	post_receive(link, &stamps[oldest]);
	oldest = (oldest + 1) % POSTED;
}

void producer_time(struct link *link)
{
	bool leads = link->side == LEADER;
	lanes_connect(link);
	for (int i = 0; !leads && i < POSTED; i++)
		post_receive(link, &stamps[i]);
	pair_time_rounds(link->side, &(struct transport){link, leads ? produce : consume, NULL, link_poll});
	if (!leads)
		samples_report("delay");
}
