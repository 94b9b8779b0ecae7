#include "team.h"

void member_open(struct node *node, const struct node_opts *opts)
{
	struct node_opts own = *opts;

	own.caps |= FI_COLLECTIVE;
	node_open(node, &own);
	OK(fi_eq_open(node->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &node->eq, NULL));
	OK(fi_ep_bind(node->ep, &node->eq->fid, 0));
}

void team_open(struct team *team, int size, const struct node_opts *opts)
{
	team->size = size;
	for (int i = 0; i < size; i++)
		member_open(&team->nodes[i], opts);
	for (int i = 0; i < size; i++) {
		union address name = node_name(&team->nodes[i]);

		for (int j = 0; j < size; j++)
			CHECK_EQ(node_insert(&team->nodes[j], &name), i);
	}
}

void team_close(struct team *team)
{
	for (int i = 0; i < team->size; i++) {
		if (team->nodes[i].info)
			node_close(&team->nodes[i]);
	}
}

struct fid_av_set *set_of(struct node *node, const fi_addr_t *addresses, int count)
{
	struct fi_av_set_attr attr = { .start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL };
	struct fid_av_set *set;

	OK(fi_av_set(node->av, &attr, &set, NULL));
	for (int i = 0; i < count; i++)
		OK(fi_av_set_insert(set, addresses[i]));
	return set;
}

struct fid_mc *join_set(struct node *node, struct fid_av_set *set)
{
	struct fid_mc *mc;
	fi_addr_t address;

	OK(fi_av_set_addr(set, &address));
	OK(fi_join_collective(node->ep, address, set, 0, &mc, node));
	return mc;
}

void expect_joined(struct node *node, struct fid_mc *mc)
{
	struct fi_eq_entry entry;
	uint32_t type;
	ssize_t ret;

	UNTIL((ret = fi_eq_read(node->eq, &type, &entry, sizeof entry, 0)) != -FI_EAGAIN);
	CHECK_EQ(ret, sizeof entry);
	CHECK(type == FI_JOIN_COMPLETE && entry.context == node && (!mc || entry.fid == &mc->fid));
}

struct group group_of(struct team *team, int size, const int *indexes)
{
	struct group group = { .size = size };

	for (int rank = 0; rank < size; rank++) {
		group.addresses[rank] = indexes ? indexes[rank] : rank;
		group.nodes[rank] = &team->nodes[group.addresses[rank]];
	}
	return group;
}

void group_start_join(struct group *group, int rank)
{
	struct fid_av_set *set = set_of(group->nodes[rank], group->addresses, group->size);

	group->mcs[rank] = join_set(group->nodes[rank], set);
	CLOSE(set);
}

void group_join(struct group *group)
{
	for (int rank = 0; rank < group->size; rank++)
		group_start_join(group, rank);
	for (int rank = 0; rank < group->size; rank++)
		expect_joined(group->nodes[rank], group->mcs[rank]);
}

struct group team_join(struct team *team, int size, const struct node_opts *opts)
{
	team_open(team, size, opts);
	struct group group = group_of(team, size, NULL);
	group_join(&group);
	return group;
}

void group_close(struct group *group)
{
	for (int rank = 0; rank < group->size; rank++)
		CLOSE(group->mcs[rank]);
}

ssize_t collective(struct node *node, struct fid_mc *mc, struct collective *c)
{
	const fi_addr_t to = fi_mc_addr(mc);
	struct fid_ep *ep = node->ep;

#define BUFFERS ep, c->buf, c->count, NULL, c->result, NULL, to
	switch (c->coll) {
	case FI_BARRIER: return c->flags ? fi_barrier2(ep, to, c->flags, c) : fi_barrier(ep, to, c);
	case FI_BROADCAST: return fi_broadcast(ep, c->buf ?: c->result, c->count, NULL, to, c->root, c->datatype, c->flags, c);
	case FI_ALLTOALL: return fi_alltoall(BUFFERS, c->datatype, c->flags, c);
	case FI_ALLREDUCE: return fi_allreduce(BUFFERS, c->datatype, c->op, c->flags, c);
	case FI_ALLGATHER: return fi_allgather(BUFFERS, c->datatype, c->flags, c);
	case FI_REDUCE_SCATTER: return fi_reduce_scatter(BUFFERS, c->datatype, c->op, c->flags, c);
	case FI_REDUCE: return fi_reduce(BUFFERS, c->root, c->datatype, c->op, c->flags, c);
	case FI_SCATTER: return fi_scatter(BUFFERS, c->root, c->datatype, c->flags, c);
	default: return fi_gather(BUFFERS, c->root, c->datatype, c->flags, c);
	}
}

void expect_collective(struct node *node, struct collective *call)
{
	CHECK_EQ(expect(node->txcq, call).flags, FI_COLLECTIVE);
}
