/* AV sets, and joining them. */
#include "team.h"

#define NODES 6

static struct team team;

/* The members of a set in their order, as the digits of a number that starts with 9. Each node
 * makes its set with `make`, and an allgather shows the order. */
static long members(struct fid_av_set *(*make)(struct node *))
{
	struct fid_av_set *sets[NODES];
	struct fid_mc *mcs[NODES];
	uint8_t own[NODES], all[NODES][NODES];
	ssize_t posted[NODES];
	int count = 0, last = 0;

	for (int i = 0; i < NODES; i++) {
		sets[i] = make(&team.nodes[i]);
		OK(fi_join_collective(team.nodes[i].ep, FI_ADDR_NOTAVAIL, sets[i], 0, &mcs[i], &team.nodes[i]));
	}
	for (int i = 0; i < NODES; i++) {
		expect_joined(&team.nodes[i], mcs[i]);
		own[i] = i;
		posted[i] = fi_allgather(team.nodes[i].ep, &own[i], 1, NULL, all[i], NULL, fi_mc_addr(mcs[i]), FI_UINT8, 0, own);
		CHECK(!posted[i] || posted[i] == -FI_EINVAL);
	}
	for (int i = 0; i < NODES; i++) {
		if (!posted[i]) {
			expect(team.nodes[i].txcq, own);
			count++;
			last = i;
		}
		CLOSE(mcs[i]);
		CLOSE(sets[i]);
	}
	long digits = 9;
	for (int i = 0; i < count; i++)
		digits = 10 * digits + all[last][i];
	return digits;
}

static struct fi_av_set_attr attr;

static struct fid_av_set *from_attr(struct node *node)
{
	struct fid_av_set *set;

	OK(fi_av_set(node->av, &attr, &set, CTX(3)));
	CHECK(set->fid.fclass == FI_CLASS_AV_SET && set->fid.context == CTX(3));
	return set;
}

#define RANGE(start, end, step, ...) (attr = (struct fi_av_set_attr){ .start_addr = start, .end_addr = end, .stride = step, __VA_ARGS__ })

TEST(a_set_starts_with_a_range_or_everything)
{
	team_open(&team, NODES, OPTS());
	RANGE(1, 5, 2);
	CHECK_EQ(members(from_attr), 9135);
	RANGE(2, FI_ADDR_NOTAVAIL - 1, 1, .flags = FI_ALLGATHER_SET | FI_BARRIER_SET);
	CHECK_EQ(members(from_attr), 92345);
	RANGE(4, 4, UINT64_MAX);
	CHECK_EQ(members(from_attr), 94);
	RANGE(FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0);
	CHECK_EQ(members(from_attr), 9);
	RANGE(0, 0, 0, .flags = FI_UNIVERSE);
	CHECK_EQ(members(from_attr), 9012345);
	for (int i = 0; i < NODES; i++) {
		union address other = address_of("127.0.0.1", 9);
		fi_addr_t hole = node_insert(&team.nodes[i], &other);

		OK(fi_av_remove(team.nodes[i].av, &hole, 1, 0));
	}
	CHECK_EQ(members(from_attr), 9012345);
	team_close(&team);
}

static int (*operation)(struct fid_av_set *, const struct fid_av_set *);

static struct fid_av_set *combined(struct node *node)
{
	struct fid_av_set *set = set_of(node, (fi_addr_t[]){ 4, 0, 2, 5, 1 }, 5), *other = set_of(node, (fi_addr_t[]){ 1, 3, 0, 4 }, 4);

	OK(fi_av_set_remove(set, 0));
	OK(fi_av_set_union(set, set));
	OK(operation(set, other));
	CLOSE(other);
	return set;
}

TEST(set_operations_keep_the_order)
{
	team_open(&team, NODES, OPTS());
	operation = fi_av_set_union;
	CHECK_EQ(members(combined), 9425130);
	operation = fi_av_set_intersect;
	CHECK_EQ(members(combined), 941);
	operation = fi_av_set_diff;
	CHECK_EQ(members(combined), 925);
	team_close(&team);
}

TEST(bad_sets_and_joins_are_refused)
{
	struct node *node = &team.nodes[0];
	struct fid_av_set *set;
	struct fid_mc *mc;
	fi_addr_t address;

	team_open(&team, 3, OPTS());
	RANGE(2, 1, 1);
	CHECK_EQ(fi_av_set(node->av, &attr, &set, NULL), -FI_EINVAL);
	RANGE(0, 1, 0);
	CHECK_EQ(fi_av_set(node->av, &attr, &set, NULL), -FI_EINVAL);
	RANGE(0, 1, 1, .flags = FI_PEEK);
	CHECK_EQ(fi_av_set(node->av, &attr, &set, NULL), -FI_EBADFLAGS);
	set = set_of(node, (fi_addr_t[]){ 1, 2 }, 2);
	struct fid_av_set *foreign = set_of(&team.nodes[1], (fi_addr_t[]){ 0 }, 1);
	CHECK_EQ(fi_av_set_insert(set, 1), -FI_EINVAL);
	CHECK_EQ(fi_av_set_insert(set, 3), -FI_EINVAL);
	CHECK_EQ(fi_av_set_remove(set, 0), -FI_EINVAL);
	CHECK_EQ(fi_av_set_union(set, foreign), -FI_EINVAL);
	CHECK_EQ(fi_join_collective(node->ep, FI_ADDR_NOTAVAIL, foreign, 0, &mc, NULL), -FI_EINVAL);
	OK(fi_av_set_addr(set, &address));
	CHECK_EQ(fi_join_collective(node->ep, address, set, 0, &mc, NULL), -FI_EINVAL);
	CHECK_EQ(log_count("the AV set lacks 127.0.0.1:"), 1);
	OK(fi_av_set_insert(set, 0));
	OK(fi_av_remove(node->av, &(fi_addr_t){ 2 }, 1, 0));
	CHECK_EQ(fi_join_collective(node->ep, address, set, 0, &mc, NULL), -FI_EINVAL);
	CLOSE(node->ep);
	CHECK_EQ(fi_close(&node->av->fid), -FI_EBUSY);
	node->opts.no_enable = true;
	node_endpoint(node, node->info);
	CHECK_EQ(fi_join_collective(node->ep, address, set, 0, &mc, NULL), -FI_EOPBADSTATE);
	OK(fi_enable(node->ep));
	CHECK_EQ(fi_join_collective(node->ep, address, set, 0, &mc, NULL), -FI_ENOEQ);
	CLOSE(set);
	CLOSE(foreign);
	team_close(&team);
}

TEST(a_join_waits_for_every_member)
{
	struct event event;

	team_open(&team, 5, OPTS());
	struct group group = group_of(&team, 5, NULL);
	for (int rank = 0; rank < 4; rank++)
		group_start_join(&group, rank);
	drive_ms(50);
	for (int rank = 0; rank < 4; rank++)
		CHECK(!eq_poll(group.nodes[rank]->eq, &event));
	group_start_join(&group, 4);
	for (int rank = 0; rank < 5; rank++)
		expect_joined(group.nodes[rank], group.mcs[rank]);
	CHECK(group.mcs[0]->fid.fclass == FI_CLASS_MC && group.mcs[0]->fid.context == group.nodes[0]);
	group_close(&group);
	team_close(&team);
}

TEST(a_key_joins_members_that_call_each_other_by_other_names)
{
	struct fid_av_set *sets[2];
	struct fid_mc *mcs[2];

	team.size = 2;
	for (int i = 0; i < 2; i++)
		member_open(&team.nodes[i], OPTS(.host = "0.0.0.0"));
	for (int i = 0; i < 4; i++) {
		union address name = node_name(&team.nodes[i % 2]);

		if (i == 1)
			name = address_of("127.0.0.2", address_port(&name));
		node_insert(&team.nodes[i / 2], &name);
	}
	RANGE(0, 1, 1, .comm_key = (uint8_t *)"job 7", .comm_key_size = 5);
	for (int i = 0; i < 2; i++)
		mcs[i] = join_set(&team.nodes[i], sets[i] = from_attr(&team.nodes[i]));
	for (int i = 0; i < 2; i++) {
		expect_joined(&team.nodes[i], mcs[i]);
		CLOSE(mcs[i]);
		CLOSE(sets[i]);
	}
	team_close(&team);
}
