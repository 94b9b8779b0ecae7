/* Several pairs of endpoints between the two sides. */
#pragma once
#include "link.h"

/* This side's endpoint of one pair, and its address for the other. */
struct lane {
	struct fid_ep *ep;
	fi_addr_t peer;
};

extern struct lane lanes[MAX_QUEUES];
extern int lane_count;

/* Reads `peers`, the number of lanes. The leader has one endpoint and the follower one for each
 * lane, on one queue. With `own_queues`, both have an endpoint and a queue for each lane. */
void lanes_init(void);
/* Takes the place of link_connect, and exchanges a few messages on every lane. */
void lanes_connect(struct link *link);
