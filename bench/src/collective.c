/* Barriers or allreduces, one after another, among several processes that take the two cores in turn. */
#include <rdma/fi_collective.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "link.h"

enum { MAX_MEMBERS = 64 };

static struct {
	struct name names[MAX_MEMBERS];
	atomic_int named, finished;
	/* Set before the first member starts the round before it, so all know in time. */
	atomic_long last_round;
} *shared;

static int members;

/* A member that spins would keep the one that it waits for off the core. */
static void give_way(void)
{
	if (members > 2)
		sched_yield();
}

/* Returns whether there was an entry. */
static bool poll_once(struct link *link)
{
	struct fi_cq_tagged_entry entry;
	long count = fi_cq_read(link->cq, &entry, 1);
	if (count == -FI_EAGAIN)
		give_way();
	else
		CHECK(count);
	return count > 0;
}

static fi_addr_t join(struct link *link, int rank)
{
	CHECK(fi_eq_open(link->fabric, &(struct fi_eq_attr){0}, &link->eq, NULL));
	CHECK(fi_endpoint(link->domain, link->info, &link->ep, NULL));
	CHECK(fi_ep_bind(link->ep, &link->eq->fid, 0));
	CHECK(fi_ep_bind(link->ep, &link->av->fid, 0));
	CHECK(fi_ep_bind(link->ep, &link->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(link->ep));
	link_name(&link->ep->fid, &shared->names[rank]);
	for (shared->named++; shared->named < members;)
		sched_yield();
	for (int i = 0; i < members; i++)
		link_insert(link, &shared->names[i]);

	struct fi_av_set_attr attr = {.count = members, .end_addr = members - 1, .stride = 1};
	struct fid_av_set *set;
	struct fid_mc *mc;
	struct fi_eq_entry event;
	fi_addr_t address;
	uint32_t kind;
	long result;
	CHECK(fi_av_set(link->av, &attr, &set, NULL));
	CHECK(fi_av_set_addr(set, &address));
	CHECK(fi_join_collective(link->ep, address, set, 0, &mc, link));
	while ((result = fi_eq_read(link->eq, &kind, &event, sizeof(event), 0)) == -FI_EAGAIN)
		poll_once(link);
	CHECK(result);
	return fi_mc_addr(mc);
}

/* Without a `count`, the rounds are barriers. The first fifth of the time is the warm-up. */
static void run_member(int rank, size_t count, double seconds)
{
	struct link link;
	link_open_fabric(&link, LEADER);
	link_open_domain(&link);
	fi_addr_t group = join(&link, rank);
	double *input = (double *)filled_buffer(8 * count, 0), *sums = (double *)filled_buffer(8 * count, 0);
	for (size_t i = 0; i < count; i++)
		input[i] = rank + i;

	double begun = now(), start = 0;
	long round = 0, first = 0;
	for (; !shared->last_round || round < shared->last_round; round++) {
		if (!rank && !start && now() > begun + seconds / 4)
			start = now(), first = round;
		if (!rank && start && !shared->last_round && now() > start + seconds)
			shared->last_round = round + 2;
		POST_WITH(poll_once(&link),
			  count ? fi_allreduce(link.ep, input, count, NULL, sums, NULL, group, FI_DOUBLE, FI_SUM, 0, &link)
				: fi_barrier(link.ep, group, &link));
		while (!poll_once(&link))
			;
	}
	if (!rank)
		printf("round %f\n", (now() - start) * 1e6 / (round - first));
	for (size_t i = 0; i < count; i++)
		if (sums[i] != members * (i + (members - 1) / 2.0))
			fail("element %zu of the sum is wrong", i);
	for (shared->finished++; shared->finished < members;)
		poll_once(&link);
}

int main(int argc, char **argv)
{
	options_init(argc, argv);
	members = option_number("members", 2);
	if (members < 2 || members > MAX_MEMBERS)
		fail("members=%d: expected 2 to %d", members, MAX_MEMBERS);
	size_t count = option_number("bytes", 0) / sizeof(double);
	pair_init();
	link_init(FI_MSG | FI_COLLECTIVE);
	options_finish();
	shared = shared_memory(sizeof(*shared));

	int children[MAX_MEMBERS], rank = members - 1;
	while (rank && (children[rank] = fork_child()))
		rank--;
	pair_pin(rank % 2);
	run_member(rank, count, pair_seconds());
	for (int child = 1; !rank && child < members; child++)
		wait_child(children[child]);
	return 0;
}
