/* Collective groups whose members die, leave or disagree: each case ends in an error, not a wait. */
#include "team.h"
#include "usage.h"

#define LONG_COUNT (4 * MIB)

static struct team team;
static char *buffers[MAX_TEAM];

static struct collective sum_of(int rank, size_t count)
{
	buffers[rank] = buffers[rank] ?: calloc(1, MAX_TEAM * LONG_COUNT);
	return (struct collective){ FI_ALLREDUCE, buffers[rank], buffers[rank], count, .datatype = FI_UINT8, FI_SUM, 0 };
}

/* The buffer is freed at once, so that a sanitizer sees any later use. */
static int failure(struct node *node, struct collective *call, int rank)
{
	struct completion entry = cq_next(node->txcq);

	CHECK(entry.context == call && entry.err && entry.flags == FI_COLLECTIVE);
	free(buffers[rank]);
	buffers[rank] = NULL;
	return entry.err;
}

#define SURVIVORS 6

/* The last member of a group. With `arg`, it takes part in allreduces of that length until it is killed. */
static void victim(struct peer *parent)
{
	union address names[SURVIVORS + 1];
	struct fid_av_set *set;
	struct node node;

	member_open(&node, OPTS());
	names[SURVIVORS] = node_name(&node);
	peer_put(parent, &names[SURVIVORS], sizeof *names);
	peer_get(parent, names, SURVIVORS * sizeof *names);
	for (int i = 0; i <= SURVIVORS; i++)
		node_insert(&node, &names[i]);
	OK(fi_av_set(node.av, &(struct fi_av_set_attr){ .flags = FI_UNIVERSE }, &set, NULL));
	struct fid_mc *mc = join_set(&node, set);
	expect_joined(&node, mc);
	for (struct collective call = sum_of(0, parent->arg); call.count;) {
		POST(collective(&node, mc, &call));
		expect_collective(&node, &call);
	}
	peer_await(parent);
}

static struct group with_victim(struct peer *peer, size_t count)
{
	union address name;

	*peer = peer_start(victim, .arg = count);
	team_open(&team, SURVIVORS, OPTS());
	peer_get(peer, &name, sizeof name);
	for (int i = 0; i < SURVIVORS; i++) {
		union address own = node_name(&team.nodes[i]);

		node_insert(&team.nodes[i], &name);
		peer_put(peer, &own, sizeof own);
	}
	struct group group = group_of(&team, SURVIVORS + 1, NULL);
	for (int rank = 0; rank < SURVIVORS; rank++)
		group_start_join(&group, rank);
	group.size = SURVIVORS;
	for (int rank = 0; rank < SURVIVORS; rank++)
		expect_joined(group.nodes[rank], group.mcs[rank]);
	return group;
}

/* The group stays broken, and the survivors can make another. */
static void go_on_without(struct group *broken)
{
	struct collective calls[MAX_TEAM];
	struct group group = group_of(&team, broken->size, NULL);

	group_join(&group);
	for (int rank = 0; rank < group.size; rank++) {
		calls[rank] = sum_of(rank, 1);
		POST(collective(broken->nodes[rank], broken->mcs[rank], &calls[rank]));
		failure(broken->nodes[rank], &calls[rank], rank);
		calls[rank] = (struct collective){ .coll = FI_BARRIER };
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	for (int rank = 0; rank < group.size; rank++)
		expect_collective(group.nodes[rank], &calls[rank]);
	group_close(broken);
	group_close(&group);
	team_close(&team);
}

/* Its neighbours in a ring have no connection with it yet. Waiting for FI_TCP_CONNECT_TIMEOUT would fail the case. */
static void dies_while_all_wait(int coll, size_t count)
{
	struct collective calls[SURVIVORS];
	struct peer peer;
	struct group group = with_victim(&peer, 0);

	peer_kill(&peer);
	for (int rank = 0; rank < SURVIVORS; rank++) {
		calls[rank] = sum_of(rank, count);
		calls[rank].coll = coll;
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	for (int rank = 0; rank < SURVIVORS; rank++)
		failure(group.nodes[rank], &calls[rank], rank);
	go_on_without(&group);
}

TEST(one_has_died_before_a_barrier) { dies_while_all_wait(FI_BARRIER, 0); }
TEST(one_has_died_before_a_short_broadcast) { dies_while_all_wait(FI_BROADCAST, 8); }
TEST(one_has_died_before_a_long_allreduce) { dies_while_all_wait(FI_ALLREDUCE, LONG_COUNT); }
TEST(one_has_died_before_a_long_gather) { dies_while_all_wait(FI_GATHER, MIB); }

/* Each survivor stops at its first error, so others wait for it and not only for the dead one. */
static void dies_in_a_loop(size_t count)
{
	struct collective calls[SURVIVORS];
	struct completion entry;
	struct peer peer;
	struct group group = with_victim(&peer, count);
	int completed = 0, failed = 0;

	for (int rank = 0; rank < SURVIVORS; rank++) {
		calls[rank] = sum_of(rank, count);
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	for (struct waiter waiter = { 0 }; failed < SURVIVORS; wait_turn(&waiter, HERE, "every survivor's error")) {
		for (int rank = 0; rank < SURVIVORS; rank++) {
			if (!cq_poll(group.nodes[rank]->txcq, &entry))
				continue;
			CHECK(entry.context == &calls[rank]);
			if (entry.err) {
				failed++;
				free(buffers[rank]);
				buffers[rank] = NULL;
				continue;
			}
			POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
			if (++completed == 2 * SURVIVORS + 3)
				peer_kill(&peer);
		}
	}
	CHECK(completed >= 2 * SURVIVORS + 3);
	go_on_without(&group);
}

TEST(one_dies_among_short_allreduces) { dies_in_a_loop(8); }
TEST(one_dies_among_long_allreduces) { dies_in_a_loop(LONG_COUNT); }

TEST(one_that_is_gone_fails_the_join_of_all)
{
	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	team_open(&team, 7, OPTS());
	struct group group = group_of(&team, 7, (int[]){ 0, 6, 1, 2, 3, 4, 5 });
	node_close(group.nodes[1]);
	for (int rank = 0; rank < 7; rank++) {
		if (rank != 1)
			group_start_join(&group, rank);
	}
	for (int rank = 0; rank < 7; rank++) {
		if (rank != 1)
			CHECK(expect_event_err(group.nodes[rank]->eq, FI_ECONNREFUSED).fid == &group.mcs[rank]->fid);
	}
	group_close(&group);
	team_close(&team);
}

static void outsider(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS());
	union address name = node_name(&node);
	peer_put(parent, &name, sizeof name);
	peer_await(parent);
	node_close(&node);
}

static void joins_an_outsider(enum provider provider)
{
	struct peer peer = peer_start(outsider, .provider = provider);
	union address name;
	struct event event;
	struct node node;

	member_open(&node, OPTS());
	peer_get(&peer, &name, sizeof name);
	union address own = node_name(&node);
	struct fid_av_set *set = set_of(&node, (fi_addr_t[]){ node_insert(&node, &name), node_insert(&node, &own) }, 2);
	struct fid_mc *mc = join_set(&node, set);
	UNTIL(eq_poll(node.eq, &event));
	CHECK(event.err && event.fid == &mc->fid);
	expect_none(node.txcq);
	peer_signal(&peer);
	CLOSE(mc);
	CLOSE(set);
	node_close(&node);
	peer_finish(&peer);
}

TEST(one_without_the_capability_fails_the_join) { joins_an_outsider(PROVIDER_SAME); }
TEST(one_on_the_c_provider_fails_the_join) { joins_an_outsider(PROVIDER_C); }
TEST(one_on_the_last_release_fails_the_join) { joins_an_outsider(PROVIDER_RELEASE); }

TEST(closing_a_group_cancels_its_operations_everywhere)
{
	/* Long sends then wait for their receives, which one member never posts. */
	setenv("FI_TCP_UNEXPECTED_BYTES", "64K", 1);
	struct group group = team_join(&team, 4, OPTS());
	struct collective calls[4], queued = { .coll = FI_BARRIER };

	for (int rank = 0; rank < 3; rank++) {
		calls[rank] = sum_of(rank, LONG_COUNT);
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	POST(collective(group.nodes[1], group.mcs[1], &queued));
	drive_ms(20);
	CLOSE(group.mcs[1]);
	for (int rank = 0; rank < 3; rank++)
		CHECK_EQ(failure(group.nodes[rank], &calls[rank], rank), FI_ECANCELED);
	expect_err(group.nodes[1]->txcq, &queued, FI_ECANCELED);
	expect_none(group.nodes[3]->txcq);
	group_close(&group);
	team_close(&team);
}

TEST(a_long_send_ends_although_its_receiver_has_closed_the_group)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "64K", 1);
	struct group group = team_join(&team, 2, OPTS());
	struct collective call = sum_of(0, LONG_COUNT);

	CLOSE(group.mcs[1]);
	POST(collective(group.nodes[0], group.mcs[0], &call));
	expect_none(group.nodes[0]->txcq);
	CLOSE(group.mcs[0]);
	CHECK_EQ(failure(group.nodes[0], &call, 0), FI_ECANCELED);
	expect_none(group.nodes[1]->txcq);
	team_close(&team);
}

TEST(closed_groups_take_bounded_memory)
{
	int64_t before = 0;

	team_open(&team, 1, OPTS());
	for (int i = 0; i < 5000; i++) {
		struct group group = group_of(&team, 1, NULL);

		group_join(&group);
		group_close(&group);
		if (i == 1000)
			before = heap_bytes();
	}
	CHECK(heap_bytes() - before <= 256 << 10);
	team_close(&team);
}

TEST(one_whose_address_is_removed_is_not_mistaken_for_the_next)
{
	struct collective call = sum_of(0, 1);

	team_open(&team, 3, OPTS());
	struct group group = group_of(&team, 2, NULL);
	union address other = node_name(&team.nodes[2]);
	group_join(&group);
	OK(fi_av_remove(team.nodes[0].av, (fi_addr_t[]){ 1, 2 }, 2, 0));
	CHECK_EQ(node_insert(&team.nodes[0], &other), 1);
	POST(collective(group.nodes[0], group.mcs[0], &call));
	CHECK_EQ(failure(group.nodes[0], &call, 0), FI_EADDRNOTAVAIL);
	group_close(&group);
	team_close(&team);
}

TEST(an_endpoint_may_close_first_and_in_the_middle)
{
	struct group group = team_join(&team, 4, OPTS());
	struct collective calls[4];

	for (int rank = 0; rank < 3; rank++) {
		calls[rank] = sum_of(rank, LONG_COUNT);
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	CLOSE(group.nodes[1]->ep);
	free(buffers[1]);
	for (int rank = 0; rank < 3; rank += 2)
		failure(group.nodes[rank], &calls[rank], rank);
	expect_none(group.nodes[1]->txcq);
	group_close(&group);
	team_close(&team);
}

TEST(a_group_that_closes_during_its_join_has_no_event)
{
	struct event event;

	team_open(&team, 2, OPTS());
	struct group group = group_of(&team, 2, NULL);
	group_start_join(&group, 0);
	CLOSE(group.mcs[0]);
	group_start_join(&group, 1);
	expect_joined(group.nodes[1], group.mcs[1]);
	drive_ms(20);
	CHECK(!eq_poll(group.nodes[0]->eq, &event));
	group_close(&group);
	group_join(&group);
	group_close(&group);
	team_close(&team);
}

TEST(counts_that_differ_are_an_error)
{
	struct group group = team_join(&team, 3, OPTS());
	struct collective calls[3];

	for (int rank = 0; rank < 3; rank++) {
		calls[rank] = sum_of(rank, rank == 1 ? 9 : 8);
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	for (int rank = 0; rank < 3; rank++)
		CHECK_EQ(failure(group.nodes[rank], &calls[rank], rank), FI_EINVAL);
	go_on_without(&group);
}

TEST(one_that_leaves_when_it_is_done_fails_nobody)
{
	for (int turn = 0; turn < 20; turn++) {
		struct group group = team_join(&team, 5, OPTS());
		struct collective calls[5];
		struct completion entry;

		for (int rank = 0; rank < 5; rank++) {
			calls[rank] = sum_of(rank, turn % 2 ? MIB : 1);
			POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
		}
		int left = 5;
		for (struct waiter waiter = { 0 }; left; wait_turn(&waiter, HERE, "the allreduce")) {
			for (int rank = 0; rank < 5; rank++) {
				if (!group.mcs[rank] || !cq_poll(group.nodes[rank]->txcq, &entry))
					continue;
				OK(entry.err);
				CLOSE(group.mcs[rank]);
				CLOSE(group.nodes[rank]->ep);
				left--;
			}
		}
		team_close(&team);
	}
}
