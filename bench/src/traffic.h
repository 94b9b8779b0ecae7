/* Rounds of messages, RMA or atomics over a link. */
#pragma once
#include "link.h"

struct traffic {
	struct link *link;
	char *out, *in;
	/* What this side sends and receives in a round. */
	size_t out_size, in_size;
	int out_count, in_count;
	long rounds;
};

/* Reads the options that choose the operation, and returns the capabilities it needs. */
uint64_t traffic_init(void);
/* Posts the first receives or registers the target, and runs one round to connect. */
void traffic_start(struct traffic *traffic, struct link *link);
/* The leader's rounds per second. */
double traffic_time(struct traffic *traffic);
void traffic_time_held(struct traffic *traffic, bool spin);
/* Fails unless the data arrived. */
void traffic_verify(struct traffic *traffic);
