/* Nodes of one process that know each other, and the collective groups that they join. */
#pragma once

#include "harness.h"

#include <rdma/fi_collective.h>

#define MAX_TEAM 16

/* Node i has index i in every AV, and an EQ. */
struct team {
	int size;
	struct node nodes[MAX_TEAM];
};
void team_open(struct team *team, int size, const struct node_opts *opts);
/* Closes the nodes that are still open. */
void team_close(struct team *team);
/* Opens a node with collectives and an EQ. */
void member_open(struct node *node, const struct node_opts *opts);

/* An empty set, with these addresses inserted. */
struct fid_av_set *set_of(struct node *node, const fi_addr_t *addresses, int count);
/* Starts to join; the event will have the node as its context. */
struct fid_mc *join_set(struct node *node, struct fid_av_set *set);
void expect_joined(struct node *node, struct fid_mc *mc);

/* The arrays are by rank. */
struct group {
	int size;
	fi_addr_t addresses[MAX_TEAM];
	struct node *nodes[MAX_TEAM];
	struct fid_mc *mcs[MAX_TEAM];
};
/* Describes a group of these nodes, or without `indexes` of the first ones. */
struct group group_of(struct team *team, int size, const int *indexes);
void group_start_join(struct group *group, int rank);
void group_join(struct group *group);
/* Opens a team, and joins all of it. */
struct group team_join(struct team *team, int size, const struct node_opts *opts);
void group_close(struct group *group);

/* One member's call. Its context is the structure itself. */
struct collective {
	enum fi_collective_op coll;
	void *buf, *result;
	size_t count;
	fi_addr_t root;
	int datatype, op;
	uint64_t flags;
};
ssize_t collective(struct node *node, struct fid_mc *mc, struct collective *call);
/* Waits for the entry of the call. */
void expect_collective(struct node *node, struct collective *call);
