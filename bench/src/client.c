/* The libfabric client that every provider is measured with. bench/workloads.py shows its options. */
#include "bursts.h"
#include "empty.h"
#include "first.h"
#include "lanes.h"
#include "parallel.h"
#include "producer.h"
#include "scale.h"
#include "seccomp.h"
#include "traffic.h"

enum test {
	ROUNDS, UNPOLLED, HELD_ASLEEP, HELD_SPINNING, FOOTPRINT, PEERS, POSTED, UNEXPECTED,
	BURSTS, HALO, SWEEP, PRODUCER, EMPTY, FIRST, PARALLEL
};
static enum test test;

static void run_traffic(struct link *link)
{
	struct traffic traffic;
	link_connect(link);
	if (test == UNPOLLED && link->side == FOLLOWER)
		link_abandon_queues(link);
	traffic_start(&traffic, link);
	if (test == ROUNDS || test == UNPOLLED) {
		double rate = traffic_time(&traffic);
		if (link->side == LEADER)
			report_rounds(rate);
	} else {
		traffic_time_held(&traffic, test == HELD_SPINNING);
	}
	link_barrier(link);
	traffic_verify(&traffic);
}

static void run_match(struct link *link)
{
	scale_match(link, test == UNEXPECTED);
}

static void (*const bodies[])(struct link *) = {
	[ROUNDS] = run_traffic,	       [UNPOLLED] = run_traffic,      [HELD_ASLEEP] = run_traffic,
	[HELD_SPINNING] = run_traffic, [FOOTPRINT] = scale_footprint, [PEERS] = scale_peers,
	[POSTED] = run_match,	       [UNEXPECTED] = run_match,      [BURSTS] = bursts_time,
	[HALO] = bursts_time_halo,     [SWEEP] = bursts_sweep,	      [PRODUCER] = producer_time,
	[EMPTY] = empty_time,	       [FIRST] = first_time,	      [PARALLEL] = parallel_time,
};

static void run_side(enum side side)
{
	struct link link;
	link_open_fabric(&link, side);
	bodies[test](&link);
	link_barrier(&link);
	/* Neither side may exit while the other still reads its queue. */
	pair_barrier(side, NULL, NULL);
}

int main(int argc, char **argv)
{
	options_init(argc, argv);
	test = OPTION_CHOICE("test", "rounds", "unpolled", "held_asleep", "held_spinning", "footprint",
			     "peers", "posted", "unexpected", "bursts", "halo", "sweep", "producer",
			     "empty", "first", "parallel");
	if (option_number("seccomp", 0))
		seccomp_deny_io_uring();
	pair_init();
	link_init(traffic_init());
	scale_init(test == PEERS);
	lanes_init();
	bursts_init();
	empty_init();
	first_init();
	parallel_init();
	options_finish();
	pair_run(run_side, link_uses_threads());
	return 0;
}
