/* The case on host a and a peer on host b, which exchange checked traffic in rounds. */
#pragma once

#include "rank.h"

#include "../../../include/rdma/fi_ext_tcp.h"

struct duet {
	struct node node;
	struct peer peer;
	uint64_t rounds; /* of the present run */
};

/* What a side transmits in each round. WRITES includes atomic additions. */
enum { MESSAGES = 1, WRITES = 2, READS = 4, EVERYTHING = 7 };
struct traffic {
	int ours, theirs;
	size_t len;
};
#define TRAFFIC(...) ((struct traffic){ __VA_ARGS__ })

/* The two listen at these addresses. The case dials, unless the peer's `arg` says otherwise. */
enum { PEER_DIALS = 1, PEER_ON_WILDCARD = 2 };
#define duet_open(duet, ours, theirs, ...) duet_open_with(duet, ours, theirs, &(struct peer_opts){ __VA_ARGS__ })
void duet_open_with(struct duet *duet, const char *ours, const char *theirs, const struct peer_opts *opts);
/* Goes on until `cond` holds after a round. That must be within a minute. */
#define DUET_UNTIL(duet, traffic, cond)                                                    \
	for (duet_begin(duet, traffic); duet_round(HERE, duet, cond, #cond);)
#define DUET_FOR_MS(duet, traffic, ms)                                                     \
	for (int64_t end_ = now_ms() + (ms); end_; end_ = 0)                               \
	DUET_UNTIL(duet, traffic, now_ms() >= end_)
void duet_begin(struct duet *duet, struct traffic traffic);
bool duet_round(const char *at, struct duet *duet, bool is_over, const char *what);
/* Lets the peer open only this many more descriptors. */
void duet_limit_peer(struct duet *duet, int spare);
void duet_close(struct duet *duet);

/* The same for this process. */
void limit_descriptors(int spare);
/* The statistics of a node's only peer. */
struct fi_tcp_peer_stats_v2 peer_stats(struct node *node);
