#include "lanes.h"

enum { GREETINGS = 3 };

struct lane lanes[MAX_QUEUES];
int lane_count;

static bool own_queues;
static struct name (*names)[MAX_QUEUES];

void lanes_init(void)
{
	lane_count = option_number("peers", 1);
	own_queues = option_number("own_queues", 0);
	if (lane_count < 1 || lane_count > MAX_QUEUES)
		fail("peers must be 1 to %d", MAX_QUEUES);
	names = shared_memory(2 * sizeof(*names));
}

void lanes_connect(struct link *link)
{
	link_open_domain(link);
	for (int i = 0; i < lane_count; i++) {
		if (i && own_queues)
			link_open_queue(link);
		if (!i || own_queues || link->side == FOLLOWER)
			link->ep = link_open_endpoint(link);
		lanes[i].ep = link->ep;
		link_name(&link->ep->fid, &names[link->side][i]);
	}
	pair_barrier(link->side, NULL, NULL);
	for (int i = 0; i < lane_count; i++) {
		if (!i || own_queues || link->side == LEADER)
			link->peer = link_insert(link, &names[!link->side][i]);
		lanes[i].peer = link->peer;
	}
	pair_barrier(link->side, NULL, NULL);
	for (int i = 0; i < GREETINGS * lane_count; i++) {
		struct lane *lane = &lanes[i % lane_count];
		link_greet(link, lane->ep, lane->peer, link->side == LEADER);
	}
}
