/* Collective operations on groups in which nothing fails. */
#include "arithmetic.h"
#include "team.h"
#include "transfer.h"
#include "usage.h"

#include <sys/mman.h>

/* Elements of 32 bits in a share that takes the algorithms for long data, and that no size divides. */
#define LONG_SHARE 8219

static struct team team;

/* One operation of a whole group, on sums of 32-bit values. */
struct round {
	struct group *group;
	uint32_t seed;
	int root;
	struct collective calls[MAX_TEAM];
};

static uint32_t value(const struct round *round, int rank, size_t at)
{
	return (round->seed + rank + 1) * 0x9e3779b1u * (uint32_t)(at + 7) + rank;
}

static uint32_t sum(const struct round *round, size_t at)
{
	uint32_t total = 0;

	for (int rank = 0; rank < round->group->size; rank++)
		total += value(round, rank, at);
	return total;
}

/* The elements in a member's input and in its result. */
static void lengths(const struct round *round, int rank, size_t *in, size_t *out)
{
	const size_t one = round->calls[rank].count, all = one * round->group->size, is_root = rank == round->root;
	const size_t table[][2] = {
		[FI_BARRIER] = { 0, 0 },
		[FI_BROADCAST] = { is_root * one, !is_root * one },
		[FI_ALLTOALL] = { all, all },
		[FI_ALLREDUCE] = { one, one },
		[FI_ALLGATHER] = { one, all },
		[FI_REDUCE_SCATTER] = { all, one },
		[FI_REDUCE] = { one, is_root * one },
		[FI_SCATTER] = { is_root * all, one },
		[FI_GATHER] = { one, is_root * all },
	};

	*in = table[round->calls[rank].coll][0];
	*out = table[round->calls[rank].coll][1];
}

static uint32_t wanted(const struct round *round, int rank, size_t at)
{
	const size_t count = round->calls[rank].count;

	switch (round->calls[rank].coll) {
	case FI_BROADCAST: return value(round, round->root, at);
	case FI_ALLTOALL: return value(round, at / count, rank * count + at % count);
	case FI_ALLGATHER:
	case FI_GATHER: return value(round, at / count, at % count);
	case FI_REDUCE_SCATTER: return sum(round, rank * count + at);
	case FI_SCATTER: return value(round, round->root, rank * count + at);
	default: return sum(round, at);
	}
}

/* A buffer that a member has no use for is NULL, and the others are no longer than they must be. */
static void prepare(struct round *round, struct group *group, int coll, size_t share, bool in_place)
{
	static uint32_t seed;
	const bool is_split = coll == FI_BROADCAST || coll == FI_ALLREDUCE || coll == FI_REDUCE;

	*round = (struct round){ .group = group, .seed = ++seed, .root = seed * 7 / 3 % group->size };
	for (int rank = 0; rank < group->size; rank++) {
		struct collective *call = &round->calls[rank];
		size_t in, out;

		*call = (struct collective){ .coll = coll, .datatype = FI_UINT32, .op = FI_SUM,
					     .root = group->addresses[round->root],
					     .count = is_split && share == LONG_SHARE ? share * group->size + 1 : share };
		lengths(round, rank, &in, &out);
		uint32_t *buf = call->buf = in ? malloc(4 * (in_place && out > in ? out : in)) : NULL;
		call->result = !out ? NULL : in_place && in ? buf : calloc(out, 4);
		for (size_t at = 0; at < in; at++)
			buf[at] = value(round, rank, at);
	}
}

static void start(struct round *round, int rank)
{
	POST(collective(round->group->nodes[rank], round->group->mcs[rank], &round->calls[rank]));
}

static void verify(struct round *round)
{
	for (int rank = 0; rank < round->group->size; rank++) {
		struct collective *call = &round->calls[rank];
		uint32_t *buf = call->buf, *result = call->result;
		size_t in, out;

		lengths(round, rank, &in, &out);
		for (size_t at = 0; at < out; at++) {
			if (result[at] != wanted(round, rank, at))
				FAIL("collective %d of %zu elements, rank %d of %d, root %d: element %zu is wrong",
				     call->coll, call->count, rank, round->group->size, round->root, at);
		}
		for (size_t at = 0; at < in && buf != result; at++)
			CHECK(buf[at] == value(round, rank, at));
		if (buf != result)
			free(buf);
		free(result);
	}
}

static void finish(struct round *round)
{
	for (int rank = 0; rank < round->group->size; rank++)
		expect_collective(round->group->nodes[rank], &round->calls[rank]);
	verify(round);
}

static void run(struct group *group, int coll, size_t share, bool in_place)
{
	struct round round;

	prepare(&round, group, coll, share, in_place);
	for (int rank = 0; rank < group->size; rank++)
		start(&round, (rank + round.seed) % group->size);
	finish(&round);
}

static void close_all(struct group *group)
{
	group_close(group);
	team_close(&team);
}

TEST(every_operation_in_groups_of_1_to_16)
{
	static const size_t shares[] = { 0, 1, 37, LONG_SHARE };
	int indexes[MAX_TEAM];

	team_open(&team, MAX_TEAM, OPTS(.threading = FI_THREAD_DOMAIN));
	for (int size = 1; size <= MAX_TEAM; size++) {
		/* A member's rank is not its address. */
		for (int rank = 0; rank < size; rank++)
			indexes[rank] = (5 * rank + size) % MAX_TEAM;
		struct group group = group_of(&team, size, indexes);

		group_join(&group);
		for (int coll = FI_BARRIER; coll <= FI_GATHER; coll++) {
			for (size_t i = 0; i < COUNT(shares); i++)
				run(&group, coll, shares[i], false);
		}
		group_close(&group);
	}
	team_close(&team);
}

TEST(the_result_may_be_the_input)
{
	struct group group = team_join(&team, 5, OPTS());

	for (int coll = FI_BROADCAST; coll <= FI_GATHER; coll++) {
		run(&group, coll, 3, true);
		run(&group, coll, LONG_SHARE, true);
	}
	close_all(&group);
}

TEST(data_that_exceeds_sockets_and_credit)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "1M", 1);
	struct group group = team_join(&team, 3, OPTS());

	for (int coll = FI_BROADCAST; coll <= FI_GATHER; coll++)
		run(&group, coll, MIB + 1, false);
	close_all(&group);
}

TEST(a_reset_in_the_middle_loses_nothing)
{
	struct group group = team_join(&team, 5, OPTS());
	const long resets = count_resets();
	struct round round;

	for (int coll = FI_BARRIER; coll <= FI_GATHER; coll++) {
		prepare(&round, &group, coll, coll % 2 ? 100 * KIB : 3, false);
		for (int rank = 0; rank < group.size; rank++)
			start(&round, rank);
		drive();
		shell("ss -K -t state established >/dev/null");
		finish(&round);
	}
	CHECK(count_resets() > resets + FI_GATHER);
	run(&group, FI_BARRIER, 0, false);
	close_all(&group);
}

TEST(nobody_completes_before_all_have_called)
{
	struct group group = team_join(&team, 6, OPTS());
	struct completion entry;
	struct round round;

	for (int turn = 0; turn < 2 * (FI_GATHER + 1); turn++) {
		prepare(&round, &group, turn / 2, turn % 2 ? LONG_SHARE : 1, false);
		const int late = (round.root + 1 + turn % 5) % group.size;

		for (int rank = 0; rank < group.size; rank++) {
			if (rank != late)
				start(&round, rank);
		}
		drive_ms(10);
		for (int rank = 0; rank < group.size; rank++)
			CHECK(!cq_poll(group.nodes[rank]->txcq, &entry));
		start(&round, late);
		finish(&round);
	}
	close_all(&group);
}

/* The groups have the same size, two have the same members, and each node takes them in another order. */
TEST(overlapping_groups_join_and_work_at_the_same_time)
{
	static const int members[][3] = { { 0, 1, 2 }, { 1, 2, 3 }, { 2, 1, 0 }, { 0, 1, 2 }, { 3, 0, 1 } };
	enum { GROUPS = COUNT(members) };
	struct group groups[GROUPS];
	struct round rounds[GROUPS];

	team_open(&team, 4, OPTS());
	for (int i = 0; i < GROUPS; i++)
		groups[i] = group_of(&team, 3, members[i]);
	/* Only the two that are alike keep their order. */
	static const int orders[][GROUPS] = { { 0, 1, 2, 3, 4 }, { 4, 2, 0, 1, 3 }, { 1, 0, 4, 3, 2 } };
	for (int i = 0; i < 3 * GROUPS; i++)
		group_start_join(&groups[orders[i / GROUPS][i % GROUPS]], i / GROUPS);
	for (int i = 0; i < 3 * GROUPS; i++)
		expect_joined(groups[i / 3].nodes[i % 3], NULL);
	for (int coll = FI_BARRIER; coll <= FI_GATHER; coll++) {
		for (int i = 0; i < GROUPS; i++)
			prepare(&rounds[i], &groups[i], i % 2 ? FI_ALLREDUCE : coll, coll % 2 ? LONG_SHARE : 5, false);
		for (int i = 0; i < 3 * GROUPS; i++)
			start(&rounds[(i * (1 + i / GROUPS) + coll) % GROUPS], i / GROUPS);
		for (int i = 0; i < 3 * GROUPS; i++)
			OK(cq_next(groups[i / 3].nodes[i % 3]->txcq).err);
		for (int i = 0; i < GROUPS; i++)
			verify(&rounds[i]);
	}
	for (int i = 0; i < GROUPS; i++)
		group_close(&groups[i]);
	team_close(&team);
}

TEST(operations_queue_up_and_complete_in_order)
{
	setenv("FI_TCP_TX_SIZE", "18", 1);
	struct group group = team_join(&team, 3, OPTS());
	struct collective extra = { .coll = FI_BARRIER };
	struct round rounds[18];

	for (size_t i = 0; i < COUNT(rounds); i++)
		prepare(&rounds[i], &group, i / 2, i % 2 ? 1 : LONG_SHARE, false);
	for (int rank = 0; rank < group.size; rank++) {
		for (size_t i = 0; i < COUNT(rounds); i++)
			start(&rounds[i], rank);
		CHECK(rank || collective(group.nodes[0], group.mcs[0], &extra) == -FI_EAGAIN);
	}
	for (size_t i = 0; i < COUNT(rounds); i++)
		finish(&rounds[i]);
	close_all(&group);
}

TEST(an_injected_input_is_free_at_once)
{
	struct group group = team_join(&team, 3, OPTS());
	struct collective barrier = { .coll = FI_BARRIER };
	struct round round;
	char saved[36];
	size_t in, out;

	for (int coll = FI_BROADCAST; coll <= FI_GATHER; coll++) {
		prepare(&round, &group, coll, 3, false);
		const int rank = round.root;
		struct collective *call = &round.calls[rank];

		/* The barrier holds it back. */
		lengths(&round, rank, &in, &out);
		call->flags = FI_INJECT;
		POST(collective(group.nodes[rank], group.mcs[rank], &barrier));
		start(&round, rank);
		memcpy(saved, call->buf, 4 * in);
		memset(call->buf, 0, 4 * in);
		for (int other = (rank + 1) % 3; other != rank; other = (other + 1) % 3) {
			POST(collective(group.nodes[other], group.mcs[other], &barrier));
			start(&round, other);
		}
		for (int i = 0; i < 3; i++)
			expect_collective(group.nodes[i], &barrier);
		for (int i = 0; i < 3; i++)
			expect_collective(group.nodes[i], &round.calls[i]);
		memcpy(call->buf, saved, 4 * in);
		verify(&round);
	}
	close_all(&group);
}

TEST(the_root_of_a_broadcast_is_only_read)
{
	struct group group = team_join(&team, 3, OPTS());
	char *constant = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *copies = malloc(2 * MIB);
	struct collective calls[3];

	memset(copies, 1, 2 * MIB);
	for (int rank = 0; rank < 3; rank++) {
		calls[rank] = (struct collective){ FI_BROADCAST, rank == 2 ? constant : copies + rank * MIB,
						   .count = MIB, .root = 2, .datatype = FI_UINT8 };
		POST(collective(group.nodes[rank], group.mcs[rank], &calls[rank]));
	}
	for (int rank = 0; rank < 3; rank++)
		expect_collective(group.nodes[rank], &calls[rank]);
	CHECK(!memcmp(copies, constant, MIB) && !memcmp(copies + MIB, constant, MIB));
	munmap(constant, MIB);
	free(copies);
	close_all(&group);
}

/* ROFI has these bindings, and waits for the entry. */
TEST(they_have_an_entry_and_leave_counters_and_receives_alone)
{
	struct group group = team_join(&team, 2, OPTS(.cq_flags = FI_SELECTIVE_COMPLETION, .counters = true));
	struct node *a = group.nodes[0], *b = group.nodes[1];
	char untagged[8], tagged[8];

	post(b, RECV, untagged, 8, .flags = FI_COMPLETION);
	post(b, TRECV, tagged, 8, .ignore = ~0ULL, .flags = FI_COMPLETION);
	for (int coll = FI_BARRIER; coll <= FI_GATHER; coll++)
		run(&group, coll, 2, false);
	expect_none(b->rxcq);
	CHECK(!fi_cntr_read(a->txcntr) && !fi_cntr_read(b->txcntr) && !fi_cntr_read(b->rxcntr));
	a->peer = 1;
	post(a, TSEND, "own", 4, .tag = 9);
	CHECK(expect(b->rxcq, tagged).tag == 9 && !strcmp(tagged, "own"));
	close_all(&group);
}

TEST(automatic_progress_runs_them_and_a_sleeper_wakes)
{
	struct group group = team_join(&team, 5, OPTS(.auto_progress = true, .wait = FI_WAIT_UNSPEC));
	struct fi_cq_tagged_entry entry;
	struct round round;

	prepare(&round, &group, FI_ALLREDUCE, LONG_SHARE, false);
	for (int rank = 0; rank < group.size; rank++)
		start(&round, rank);
	for (int rank = 0; rank < group.size; rank++)
		CHECK_EQ(fi_cq_sread(group.nodes[rank]->txcq, &entry, 1, NULL, 30000), 1);
	verify(&round);
	close_all(&group);
}

TEST(a_member_that_computes_holds_nobody_up)
{
	struct group group = team_join(&team, 5, OPTS());
	struct round round;

	prepare(&round, &group, FI_ALLREDUCE, LONG_SHARE, false);
	group.nodes[0]->paused = true;
	for (int rank = 0; rank < group.size; rank++)
		start(&round, rank);
	for (int rank = group.size - 1; rank >= 0; rank--)
		expect_collective(group.nodes[rank], &round.calls[rank]);
	verify(&round);
	close_all(&group);
}

/* ROFI clears memory that peers already write to before its first poll, and ends without a last one. */
TEST(writes_land_in_an_absent_member_only_once_it_has_polled)
{
	struct node *a = &team.nodes[0], *b = &team.nodes[1];
	static volatile uint64_t word;
	uint64_t values[] = { 1, 2 };

	team_open(&team, 2, OPTS());
	node_mr(b, (void *)&word, 8, 0);
	a->peer = 1;
	b->paused = true;
	post(a, WRITE, values, 8, .flags = FI_DELIVERY_COMPLETE);
	drive_ms(400);
	CHECK_EQ(word, 0);
	b->paused = false;
	expect(a->txcq, values);
	b->paused = true;
	post(a, WRITE, values + 1, 8, .flags = FI_DELIVERY_COMPLETE);
	expect(a->txcq, values + 1);
	CHECK_EQ(word, 2);
	team_close(&team);
}

TEST(reading_the_eq_alone_completes_a_join)
{
	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	team_open(&team, 3, OPTS());
	struct group group = group_of(&team, 3, NULL);

	for (int rank = 0; rank < 3; rank++) {
		CLOSE(group.nodes[rank]->ep);
		group.nodes[rank]->paused = true;
	}
	for (int rank = 0; rank < 3; rank++) {
		struct node *node = group.nodes[rank];
		union address name;
		size_t len = sizeof name;

		/* The same name again, and the domain's EQ in place of its own. */
		OK(fi_av_lookup(node->av, rank, &name, &len));
		memcpy(node->info->src_addr, &name, len);
		node_endpoint(node, node->info);
		OK(fi_domain_bind(node->domain, &node->eq->fid, 0));
		group_start_join(&group, rank);
	}
	struct fi_eq_entry entry;
	uint32_t type;
	int joined = 0, turn = 0;
	UNTIL((joined += fi_eq_read(group.nodes[turn++ % 3]->eq, &type, &entry, sizeof entry, 0) > 0) == 3);
	CHECK_EQ(type, FI_JOIN_COMPLETE);
	close_all(&group);
}

static void reduce_all(struct group *group, struct collective call, void *const *inputs, void *const *results)
{
	struct collective calls[MAX_TEAM];

	for (int rank = 0; rank < group->size; rank++) {
		calls[rank] = call;
		calls[rank].buf = inputs[rank];
		calls[rank].result = results[rank];
		POST(collective(group->nodes[rank], group->mcs[rank], &calls[rank]));
	}
	for (int rank = 0; rank < group->size; rank++)
		expect_collective(group->nodes[rank], &calls[rank]);
}

TEST(two_members_reduce_as_the_compiler_does)
{
	static _Alignas(16) char inputs[2][4096], results[2][4096];
	struct group group = team_join(&team, 2, OPTS());
	int pairs = 0;

	for (const struct type *type = types; type < types + COUNT(types); type++) {
		for (int op = 0; op <= DIFF + 1; op++) {
			struct collective call = { FI_ALLREDUCE, inputs, results, SAMPLES * SAMPLES, 0, type->id, op, 0 };
			struct fi_collective_attr attr = { .op = op, .datatype = type->id };
			const int queried = fi_query_collective(team.nodes[0].domain, FI_ALLREDUCE, &attr, 0);

			if (!defined(type->kind, FETCHING, op)) {
				CHECK_EQ(queried, -FI_EOPNOTSUPP);
				CHECK_EQ(collective(group.nodes[0], group.mcs[0], &call), -FI_EOPNOTSUPP);
				continue;
			}
			CHECK(!queried && attr.datatype_attr.size == type->size && attr.datatype_attr.count > MIB);
			for (size_t i = 0; i < call.count; i++) {
				/* A difference is a sum, in which -0 - 0 has lost its sign. */
				type->sample(inputs[0], i, op == DIFF && i == SAMPLES ? 0 : i / SAMPLES);
				type->sample(inputs[1], i, i % SAMPLES);
			}
			reduce_all(&group, call, (void *[]){ inputs[0], inputs[1] }, (void *[]){ results[0], results[1] });
			for (size_t i = 0; i < call.count; i++) {
				if (!type->right(op, i, results[0], inputs[0], inputs[1], inputs[1]))
					FAIL("type %d, operation %d: element %zu is wrong", type->id, op, i);
			}
			CHECK(!memcmp(results[0], results[1], call.count * type->size));
			pairs++;
		}
	}
	CHECK_EQ(pairs, 10 * 13 + 4 * 10 + 3 * 8);
	close_all(&group);
}

enum { MEMBERS = 3, PERIOD = 1 << MEMBERS };
static _Alignas(16) char folded[PERIOD * 32];

/* Applies an atomic to `folded`, which is a region of the first node. */
static void fold(const void *operand, int datatype, int op)
{
	static _Alignas(16) char old[sizeof folded];

	POST(fi_fetch_atomic(team.nodes[0].ep, operand, PERIOD, NULL, old, NULL, 0, 0, 1, datatype, op, old));
	expect(team.nodes[0].txcq, old);
}

/* The members have every combination of zeros and ones, whose results do not depend on the order. */
TEST(reductions_give_what_atomics_in_the_order_of_the_ranks_do)
{
	enum { BYTES = MEMBERS * 18 * KIB };
	static _Alignas(16) char inputs[MEMBERS][BYTES], results[MEMBERS][BYTES];
	static const int colls[] = { FI_ALLREDUCE, FI_REDUCE, FI_REDUCE_SCATTER };
	struct group group = team_join(&team, MEMBERS, OPTS(.caps = FI_ATOMIC));
	int checked = 0;

	node_mr(&team.nodes[0], folded, sizeof folded, 1);
	for (int datatype = 0; datatype <= FLOAT8_E5M2; datatype++) {
		struct fi_atomic_attr attr;

		OK(fi_query_atomic(team.nodes[0].domain, datatype, FI_LOR, &attr, 0));
		const size_t size = attr.size;
		memset(folded, 0, sizeof folded);
		fold(memset(inputs, 0x3c, sizeof folded), datatype, FI_LOR);
		memset(inputs, 0, sizeof inputs);
		for (size_t i = 0; i < MEMBERS * BYTES / size; i++) {
			if (i % PERIOD >> (i * size / BYTES) & 1)
				memcpy((char *)inputs + i * size, folded, size);
		}
		for (int op = 0; op <= DIFF; op++) {
			if (fi_query_atomic(team.nodes[0].domain, datatype, op, &attr, FI_FETCH_ATOMIC))
				continue;
			memcpy(folded, inputs[0], sizeof folded);
			for (int rank = 1; rank < MEMBERS; rank++)
				fold(inputs[rank], datatype, op);
			for (size_t i = 0; i < 2 * COUNT(colls); i++, checked++) {
				const size_t share = i % 2 ? BYTES / MEMBERS / size : PERIOD;
				const size_t count = colls[i / 2] == FI_REDUCE_SCATTER ? share : MEMBERS * share;

				memset(results, 0, sizeof results);
				reduce_all(&group, (struct collective){ colls[i / 2], .count = count, .root = 1, datatype, op, 0 },
					   (void *[]){ inputs[0], inputs[1], inputs[2] }, (void *[]){ results[0], results[1], results[2] });
				for (size_t at = 0; at < count; at += PERIOD) {
					if (memcmp(results[1] + at * size, folded, PERIOD * size))
						FAIL("collective %d of type %d, operation %d: wrong at %zu of %zu", colls[i / 2], datatype, op, at, count);
				}
			}
		}
	}
	CHECK_EQ(checked, 6 * (10 * 13 + 7 * 10 + 3 * 8));
	close_all(&group);
}

TEST(the_msg_form_takes_one_piece)
{
	struct group group = team_join(&team, 1, OPTS());
	struct fid_ep *ep = group.nodes[0]->ep;
	uint64_t input[2] = { 3, 4 }, result[2] = { 0 };
	struct fi_ioc in[2] = { { input, 2 } }, out = { result, 1 };
	struct fi_msg_collective msg = { .msg_iov = in, .iov_count = 2, .coll_addr = fi_mc_addr(group.mcs[0]),
					 .coll = FI_ALLREDUCE, .datatype = FI_UINT64, .op = FI_SUM, .context = result };

	CHECK_EQ(ep->collective->msg(ep, &msg, &out, NULL, 1, 0), -FI_EINVAL);
	msg.iov_count = 1;
	CHECK_EQ(ep->collective->msg(ep, &msg, &out, NULL, 1, 0), -FI_EINVAL);
	out.count = 2;
	OK(ep->collective->msg(ep, &msg, &out, NULL, 1, 0));
	expect(group.nodes[0]->txcq, result);
	CHECK(result[0] == 3 && result[1] == 4);
	close_all(&group);
}

TEST(a_bad_call_is_refused_and_leaves_the_group_working)
{
	static char buf[4096];
	static const struct { struct collective call; int error; } bad[] = {
		{ { FI_ALLREDUCE, buf, NULL, .count = 1 }, FI_EINVAL },
		{ { FI_ALLGATHER, NULL, buf, .count = 1 }, FI_EINVAL },
		{ { FI_GATHER, buf, buf, .count = 1, .root = 2 }, FI_EINVAL },
		{ { FI_BROADCAST, buf, .count = 1, .datatype = FI_VOID }, FI_EOPNOTSUPP },
		{ { FI_REDUCE, buf, buf, .count = 1, .op = FI_NOOP }, FI_EOPNOTSUPP },
		{ { FI_ALLTOALL, buf, buf, .count = SIZE_MAX / 2 + 1 }, FI_EMSGSIZE },
		{ { FI_ALLREDUCE, buf, buf, .count = sizeof buf, .flags = FI_INJECT }, FI_EMSGSIZE },
		{ { FI_BARRIER, .flags = FI_TRIGGER }, FI_EBADFLAGS },
	};

	team_open(&team, 3, OPTS());
	struct group group = group_of(&team, 2, NULL);
	group_start_join(&group, 0);
	CHECK_EQ(fi_barrier(group.nodes[0]->ep, fi_mc_addr(group.mcs[0]), NULL), -FI_EOPBADSTATE);
	group_start_join(&group, 1);
	for (int rank = 0; rank < 2; rank++)
		expect_joined(group.nodes[rank], group.mcs[rank]);
	for (size_t i = 0; i < COUNT(bad); i++) {
		struct collective call = bad[i].call;

		CHECK_EQ(collective(group.nodes[0], group.mcs[0], &call), -bad[i].error);
	}
	CHECK_EQ(fi_barrier(group.nodes[0]->ep, 1, NULL), -FI_EINVAL);
	CHECK_EQ(fi_barrier(group.nodes[0]->ep, fi_mc_addr(group.mcs[1]), NULL), -FI_EINVAL);
	run(&group, FI_ALLREDUCE, 1, false);
	const fi_addr_t closed = fi_mc_addr(group.mcs[0]);
	group_close(&group);
	CHECK_EQ(fi_barrier(group.nodes[0]->ep, closed, NULL), -FI_EINVAL);
	team_close(&team);
}

TEST(they_are_offered_only_when_asked_for)
{
	struct fi_info *list, *hints = hints_new(FI_EP_RDM, 0);
	struct fi_collective_attr attr = { .op = FI_NOOP, .datatype = FI_VOID };
	struct node node;

	hints->caps = 0;
	node_open(&node, OPTS(.hints = hints));
	CHECK(!((node.info->caps | node.info->tx_attr->caps | node.info->rx_attr->caps) & FI_COLLECTIVE));
	node_close(&node);
	hints->caps = FI_COLLECTIVE;
	node_open(&node, OPTS(.hints = hints));
	CHECK(node.info->caps & node.info->tx_attr->caps & node.info->rx_attr->caps & FI_COLLECTIVE);
	OK(fi_query_collective(node.domain, FI_BARRIER, &attr, 0));
	CHECK(attr.max_members >= 1 << 20 && !attr.datatype_attr.size);
	CHECK_EQ(fi_query_collective(node.domain, FI_GATHER + 1, &attr, 0), -FI_EOPNOTSUPP);
	/* ROFI names an operation where none applies. */
	attr = (struct fi_collective_attr){ .op = FI_ATOMIC_READ, .datatype = FI_UINT64 };
	OK(fi_query_collective(node.domain, FI_ALLGATHER, &attr, 0));
	CHECK_EQ(attr.datatype_attr.size, 8);
	CHECK_EQ(fi_query_collective(node.domain, FI_ALLGATHER, &attr, FI_PEEK), -FI_EBADFLAGS);
	node_close(&node);
	hints->ep_attr->type = FI_EP_MSG;
	CHECK_EQ(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list), -FI_ENODATA);
	fi_freeinfo(hints);
}
