/* Atomics, against the compiler's arithmetic. */
#include "arithmetic.h"
#include "scarcity.h"
#include "transfer.h"

#include <sys/mman.h>

#define MAX_BYTES 4096

static _Alignas(16) char target[2 * MAX_BYTES], before[MAX_BYTES], operand[2 * MAX_BYTES], compare[MAX_BYTES],
	result[MAX_BYTES];

static void open_atomic(struct node *a, struct node *b, enum fi_ep_type type)
{
	pair_open(a, b, OPTS(.type = type, .caps = FI_ATOMIC));
	node_mr(b, target, sizeof target, 1);
}

static ssize_t call(struct node *a, enum family family, int type, int op, size_t count, uint64_t at)
{
	switch (family) {
	case BASE: return fi_atomic(a->ep, operand, count, NULL, a->peer, at, 1, type, op, operand);
	case FETCHING:
		return fi_fetch_atomic(a->ep, op == FI_ATOMIC_READ ? NULL : operand, count, NULL, result, NULL,
				       a->peer, at, 1, type, op, operand);
	default:
		return fi_compare_atomic(a->ep, operand, count, NULL, compare, NULL, result, NULL, a->peer, at, 1,
					 type, op, operand);
	}
}

/* One call whose elements are every pair of samples. */
static void check_pair(struct node *a, const struct type *type, enum family family, int op)
{
	const size_t count = SAMPLES * SAMPLES, len = count * type->size;

	for (size_t i = 0; i < count; i++) {
		type->sample(before, i, i / SAMPLES);
		type->sample(compare, i, i % SAMPLES);
		type->sample(operand, i, (i + (family == COMPARING ? 3 : 0)) % SAMPLES);
	}
	memcpy(target, before, len);
	target[len] = '#';
	memset(result, 0, len);
	POST(call(a, family, type->id, op, count, 0));
	CHECK_EQ(expect(a->txcq, operand).flags & KIND_FLAGS, kind_of(family == BASE ? ADD : FETCH));
	for (size_t i = 0; i < count; i++) {
		if (!type->right(op, i, target, before, operand, compare))
			FAIL("type %d, operation %d, family %d: element %zu is wrong", type->id, op, family, i);
	}
	CHECK(target[len] == '#' && (family == BASE || !memcmp(result, before, len)));
}

TEST_BOTH(every_pair_of_type_and_operation)
{
	struct node a, b;
	int pairs = 0;

	open_atomic(&a, &b, type);
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_DELIVERY_COMPLETE }));
	for (size_t i = 0; i < COUNT(types) * 3; i++) {
		for (int op = 0; op <= DIFF + 1; op++) {
			if (defined(types[i / 3].kind, i % 3, op)) {
				check_pair(&a, &types[i / 3], i % 3, op);
				pairs++;
			} else {
				CHECK_EQ(call(&a, i % 3, types[i / 3].id, op, 1, 0), -FI_EOPNOTSUPP);
			}
		}
	}
	CHECK_EQ(pairs, 10 * 32 + 4 * 25 + 3 * 17);
	pair_close(&a, &b);
}

/* C has no such types, so these are 1.5 + 2 = 3.5 and 3.5 * 2 = 7 worked out by format. */
TEST(short_floats)
{
	static const struct { int type; uint16_t start, two, sum, product; } formats[] = {
		{ BFLOAT16, 0x3fc0, 0x4000, 0x4060, 0x40e0 },
		{ FLOAT8_E4M3, 0x3c, 0x40, 0x46, 0x4e },
		{ FLOAT8_E5M2, 0x3e, 0x40, 0x43, 0x47 },
	};
	struct node a, b;

	open_atomic(&a, &b, FI_EP_RDM);
	for (size_t i = 0; i < COUNT(formats); i++) {
		memcpy(target, &formats[i].start, 2);
		memcpy(operand, &formats[i].two, 2);
		POST(call(&a, BASE, formats[i].type, FI_SUM, 1, 0));
		POST(call(&a, FETCHING, formats[i].type, FI_PROD, 1, 0));
		expect(a.txcq, operand);
		expect(a.txcq, operand);
		CHECK(!memcmp(result, &formats[i].sum, i ? 1 : 2) && !memcmp(target, &formats[i].product, 2));
	}
	pair_close(&a, &b);
}

static int valid(struct fid_ep *ep, enum family family, int type, int op, size_t *count)
{
	return (family == BASE ? fi_atomicvalid : family == FETCHING ? fi_fetch_atomicvalid : fi_compare_atomicvalid)(
		ep, type, op, count);
}

TEST_BOTH(the_queries_agree)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	struct fi_atomic_attr attr;
	struct node a, b;
	size_t count;

	open_atomic(&a, &b, type);
	for (size_t i = 0; i < COUNT(types) * 3; i++) {
		const struct type *t = &types[i / 3];

		for (int op = 0; op <= DIFF + 1; op++) {
			int wanted = defined(t->kind, i % 3, op) ? 0 : -FI_EOPNOTSUPP;

			CHECK_EQ(valid(a.ep, i % 3, t->id, op, &count), wanted);
			CHECK_EQ(fi_query_atomic(a.domain, t->id, op, &attr, flags[i % 3]), wanted);
			CHECK(wanted || (attr.size == t->size && attr.count == count && count == MAX_BYTES / t->size));
		}
	}
	CHECK_EQ(valid(a.ep, BASE, 256 + FI_INT8, FI_SUM, &count), -FI_EOPNOTSUPP);
	CHECK_EQ(valid(a.ep, BASE, FI_INT8, 256 + FI_SUM, &count), -FI_EOPNOTSUPP);
	CHECK(fi_query_atomic(a.domain, FI_INT8, FI_SUM, &attr, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC) < 0);
	CHECK(fi_query_atomic(a.domain, FI_INT8, FI_SUM, &attr, FI_TAGGED) < 0);
	pair_close(&a, &b);
}

TEST_BOTH(counts_and_ranges)
{
	struct node a, b;

	open_atomic(&a, &b, type);
	for (enum family family = BASE; family <= COMPARING; family++) {
		int op = family == COMPARING ? FI_CSWAP_GE : FI_ATOMIC_WRITE;

		/* The most that one call takes, at an address that no type is aligned to. */
		fill(operand, MAX_BYTES, family);
		memset(compare, 0xff, MAX_BYTES);
		POST(call(&a, family, FI_UINT64, op, MAX_BYTES / 8, 1));
		expect(a.txcq, operand);
		UNTIL(filled(target + 1, MAX_BYTES, family));
		CHECK(family == BASE || filled(result, MAX_BYTES, family - 1));
		CHECK_EQ(call(&a, family, FI_UINT64, op, MAX_BYTES / 8 + 1, 0), -FI_EMSGSIZE);
		CHECK_EQ(call(&a, family, FI_UINT64, op, SIZE_MAX / 8 + 2, 0), -FI_EMSGSIZE);
	}
	CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(ADD, operand, 8, .key = 1, .flags = FI_TAGGED)), -FI_EOPNOTSUPP);
	/* One that ends outside the region changes nothing. */
	POST(call(&a, FETCHING, FI_UINT64, FI_ATOMIC_WRITE, 2, sizeof target - 8));
	expect_err(a.txcq, operand, FI_EACCES);
	CHECK(!memcmp(target + sizeof target - 8, &(uint64_t){ 0 }, 8));
	ping(&a, &b);
	pair_close(&a, &b);
}

#define SAME(array, ...) CHECK(!memcmp(array, (int[]){ __VA_ARGS__ }, sizeof((int[]){ __VA_ARGS__ })))

TEST_BOTH(vectors)
{
	int values[] = { 1, 2, 3, 4 }, probes[] = { 0, 8, 2, 99 }, old[4], other[2] = { 0 };
	struct fi_ioc in[] = { { values + 3, 1 }, { NULL, 0 }, { values, 3 } };
	struct fi_ioc out[] = { { old + 2, 2 }, { old, 2 } }, tests[] = { { probes + 1, 3 }, { probes, 1 } };
	struct fi_rma_ioc remote[] = { { 12, 1, 1 }, { 0, 2, 2 }, { 0, 1, 1 } };
	struct fi_msg_atomic msg = { .msg_iov = in, .iov_count = 3, .rma_iov = remote, .rma_iov_count = 3,
				     .datatype = FI_INT32, .op = FI_SUM };
	struct node a, b;

	open_atomic(&a, &b, type);
	node_mr(&b, other, sizeof other, 2);
	POST(fi_atomicv(a.ep, in, NULL, 3, a.peer, 0, 1, FI_INT32, FI_SUM, NULL));
	expect(a.txcq, NULL);
	POST(fi_fetch_atomicv(a.ep, in, NULL, 3, out, NULL, 2, a.peer, 0, 1, FI_INT32, FI_SUM, NULL));
	expect(a.txcq, NULL);
	SAME(old, 2, 3, 4, 1);
	SAME(target, 8, 2, 4, 6);
	POST(fi_compare_atomicv(a.ep, in, NULL, 3, tests, NULL, 2, out, NULL, 2, a.peer, 0, 1, FI_INT32, FI_CSWAP, NULL));
	expect(a.txcq, NULL);
	SAME(old, 4, 6, 8, 2);
	SAME(target, 4, 1, 4, 6);

	POST(fi_fetch_atomicmsg(a.ep, &msg, out, NULL, 2, 0));
	expect(a.txcq, NULL);
	SAME(old, 0, 4, 6, 0);
	SAME(target, 7, 1, 4, 10);
	SAME(other, 1, 2);
	msg.op = FI_CSWAP_LT;
	POST(fi_compare_atomicmsg(a.ep, &msg, tests, NULL, 2, out, NULL, 2, 0));
	expect(a.txcq, NULL);
	SAME(target, 3, 1, 4, 4);

	/* Lists that do not cover the same number of elements. */
	CHECK_EQ(fi_compare_atomicmsg(a.ep, &msg, tests, NULL, 1, out, NULL, 2, 0), -FI_EINVAL);
	CHECK_EQ(fi_compare_atomicmsg(a.ep, &msg, tests, NULL, 2, out, NULL, 1, 0), -FI_EINVAL);
	msg.rma_iov_count = 2;
	CHECK_EQ(fi_compare_atomicmsg(a.ep, &msg, tests, NULL, 2, out, NULL, 2, 0), -FI_EINVAL);
	pair_close(&a, &b);
}

TEST_BOTH(inject_and_cq_data)
{
	uint64_t *words = (uint64_t *)operand, *sums = (uint64_t *)target;
	struct completion done;
	struct node a, b;
	size_t len;

	open_atomic(&a, &b, type);
	len = a.info->tx_attr->inject_size;
	words[len / 8 - 1] = 1;
	post(&a, ADD, words, len, .key = 1, .form = BY_INJECT);
	words[len / 8 - 1] = 10;
	post(&a, ADD, words, len, .key = 1, .flags = FI_INJECT | FI_REMOTE_CQ_DATA, .data = 77);
	words[len / 8 - 1] = 100;
	done = expect(b.rxcq, NULL);
	CHECK(done.flags == (FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && done.data == 77);
	CHECK_EQ(sums[len / 8 - 1], 11);
	expect(a.txcq, words);
	expect_none(a.txcq);
	CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(ADD, words, len + 8, .form = BY_INJECT)), -FI_EMSGSIZE);
	CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(ADD, words, len + 8, .flags = FI_INJECT)), -FI_EMSGSIZE);
	pair_close(&a, &b);
}

TEST_BOTH(all_four_orders_hold)
{
	const uint64_t orders = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
	struct fi_info *hints = hints_new(type, FI_ATOMIC);
	static uint64_t seen[100][MAX_BYTES / 8], one = 1;
	static char large[16 * MIB];
	struct node a, b;

	hints->tx_attr->msg_order = hints->rx_attr->msg_order = orders;
	pair_open(&a, &b, OPTS(.hints = hints));
	node_mr(&b, target, sizeof target, 1);
	node_mr(&b, large, sizeof large, 2);
	/* The responses wait behind this one while later updates arrive. */
	post(&a, READ, large, sizeof large, .key = 2);
	for (size_t i = 0; i < COUNT(seen); i++) {
		post(&a, FETCH, seen[i], sizeof seen[i], .key = 1);
		post(&a, ADD, &one, 8, .key = 1, .form = BY_INJECT);
	}
	expect(a.txcq, large);
	for (size_t i = 0; i < COUNT(seen); i++) {
		expect(a.txcq, seen[i]);
		CHECK_EQ(seen[i][0], i);
	}
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

#define SUMS 3000

/* The domains' threads serve the two initiators side by side. */
TEST(two_instances_of_a_domain_are_one_actor)
{
	static uint64_t cells[MAX_BYTES / 8], ones[MAX_BYTES / 8];
	struct node initiators[2], targets[2];

	for (size_t i = 0; i < COUNT(ones); i++)
		ones[i] = 1;
	for (int i = 0; i < 2; i++) {
		node_open(&initiators[i], OPTS(.caps = FI_ATOMIC));
		node_open(&targets[i], OPTS(.caps = FI_ATOMIC, .auto_progress = true));
		node_mr(&targets[i], cells, sizeof cells, 0);
		pair_join(&initiators[i], &targets[i]);
		targets[i].paused = true;
	}
	for (int n = 0; n < 2 * SUMS; n++)
		post(&initiators[n % 2], ADD, ones, sizeof ones, .flags = FI_DELIVERY_COMPLETE);
	for (int n = 0; n < 2 * SUMS; n++)
		expect(initiators[n % 2].txcq, ones);
	for (int i = 0; i < 2; i++)
		pair_close(&initiators[i], &targets[i]);
	for (size_t i = 0; i < COUNT(cells); i++)
		CHECK_EQ(cells[i], 2 * SUMS);
}

/* A store to the second element could undo one by the target's own threads. Here it would fault. */
TEST(an_element_that_keeps_its_value_is_not_stored)
{
	const size_t page = sysconf(_SC_PAGESIZE);
	char *pages = mapped(2 * page);
	uint64_t *cells = (uint64_t *)(pages + page) - 1, operands[] = { 5, 0 };
	struct node a, b;

	OK(mprotect(pages + page, page, PROT_READ));
	pair_open(&a, &b, OPTS(.caps = FI_ATOMIC));
	node_mr(&b, cells, sizeof operands, 0);
	post(&a, ADD, operands, sizeof operands, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, operands);
	CHECK_EQ(cells[0], 5);
	pair_close(&a, &b);
	OK(munmap(pages, 2 * page));
}
