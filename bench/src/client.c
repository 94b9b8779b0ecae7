/* The libfabric client that every provider is measured with. bench/workloads.py shows its options. */
#include "scale.h"
#include "traffic.h"

enum test { ROUNDS, HELD_ASLEEP, HELD_SPINNING, FOOTPRINT, PEERS, POSTED, UNEXPECTED };
static enum test test;

static void run_traffic(struct link *link)
{
	struct traffic traffic;
	link_connect(link);
	traffic_start(&traffic, link);
	if (test == ROUNDS) {
		double rate = traffic_time(&traffic);
		if (link->side == LEADER)
			report_rounds(rate);
	} else {
		traffic_time_held(&traffic, test == HELD_SPINNING);
	}
	link_barrier(link);
	traffic_verify(&traffic);
}

static void run_side(enum side side)
{
	struct link link;
	link_open_fabric(&link, side);
	if (test == FOOTPRINT)
		scale_footprint(&link);
	else if (test == PEERS)
		scale_peers(&link);
	else if (test == POSTED || test == UNEXPECTED)
		scale_match(&link, test == UNEXPECTED);
	else
		run_traffic(&link);
	link_barrier(&link);
	/* Neither side may exit while the other still reads its queue. */
	pair_barrier(side, NULL, NULL);
}

int main(int argc, char **argv)
{
	options_init(argc, argv);
	test = OPTION_CHOICE("test", "rounds", "held_asleep", "held_spinning", "footprint", "peers",
			     "posted", "unexpected");
	pair_init();
	link_init(traffic_init());
	scale_init(test == PEERS);
	options_finish();
	pair_run(run_side, link_uses_threads());
	return 0;
}
