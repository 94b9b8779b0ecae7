/* When an operation completes, and whether it leaves an entry: levels, selective completion,
 * default flags, aliases and fences. */
#include "transfer.h"

static uint64_t word, target;

static void open_all(struct node *a, struct node *b, enum fi_ep_type type, uint64_t caps, uint64_t cq_flags)
{
	pair_open(a, b, OPTS(.type = type, .caps = caps, .cq_flags = cq_flags, .counters = true));
	node_mr(b, &target, sizeof target, 0);
}

/* Posts `verb` while the target makes no progress, and checks whether it completes regardless. */
static void check_level(struct node *a, struct node *b, struct fid_ep *ep, struct transfer what, bool waits)
{
	bool message = what.verb <= TSEND;

	target = 0;
	word++;
	if (message)
		post(b, receive_for(what.verb), &target, 8);
	b->paused = true;
	POST(transfer(ep, a->peer, &what));
	if (waits) {
		expect_none(a->txcq);
		b->paused = false;
	}
	expect(a->txcq, &word);
	if (what.flags & (FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE))
		CHECK_EQ(target, word);
	b->paused = false;
	UNTIL(target == word);
	if (message)
		expect(b->rxcq, &target);
}

static void levels(enum fi_ep_type type, enum verb verb, uint64_t caps)
{
	static const uint64_t flags[] = { 0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					  FI_DELIVERY_COMPLETE | FI_INJECT, FI_COMMIT_COMPLETE };
	struct node a, b;

	open_all(&a, &b, type, caps, 0);
	ping(&a, &b);
	for (size_t i = 0; i < COUNT(flags) - (verb != WRITE); i++)
		check_level(&a, &b, a.ep, *TRANSFER(verb, &word, 8, .flags = flags[i]), i >= 2);
	pair_close(&a, &b);
}

TEST_BOTH(levels_of_a_send)
{
	levels(type, SEND, 0);
}

TEST_BOTH(levels_of_a_tagged_send)
{
	levels(type, TSEND, FI_TAGGED);
}

TEST_BOTH(levels_of_a_write)
{
	levels(type, WRITE, FI_RMA_PMEM);
}

TEST_BOTH(levels_of_an_atomic)
{
	struct node a, b;

	open_all(&a, &b, type, FI_ATOMIC, 0);
	ping(&a, &b);
	check_level(&a, &b, a.ep, *TRANSFER(ADD, &word, 8, .flags = FI_TRANSMIT_COMPLETE), true);
	check_level(&a, &b, a.ep, *TRANSFER(ADD, &word, 8, .flags = FI_DELIVERY_COMPLETE), true);
	pair_close(&a, &b);
}

TEST_BOTH(delivery_needs_no_receive_but_a_match_does)
{
	static char large[MIB];
	struct node a, b;

	open_all(&a, &b, type, FI_TAGGED, 0);
	post(&a, TSEND, &word, 8, .tag = 9, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, &word);
	for (int i = 0; i < 4; i++) {
		size_t len = i & 1 ? sizeof large : 8;

		post(&a, TSEND, large, len, .flags = FI_MATCH_COMPLETE | FI_DELIVERY_COMPLETE);
		settle(&a, &b);
		post(&b, TRECV, NULL, 0, .flags = FI_PEEK, .context = CTX(1));
		expect(b.rxcq, CTX(1));
		expect_none(a.txcq);
		post(&b, TRECV, large, len, .flags = i & 2 ? FI_PEEK | FI_DISCARD : 0);
		expect(b.rxcq, large);
		expect(a.txcq, large);
	}
	pair_close(&a, &b);
}

TEST_BOTH(the_default_level_comes_from_op_flags)
{
	struct fi_info *hints = hints_new(type, 0);
	struct node a, b;

	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	pair_open(&a, &b, OPTS(.hints = hints));
	node_mr(&b, &target, sizeof target, 0);
	ping(&a, &b);
	check_level(&a, &b, a.ep, *TRANSFER(SEND, &word, 8, .form = BY_PLAIN), true);
	check_level(&a, &b, a.ep, *TRANSFER(WRITE, &word, 8, .form = BY_VECTOR), true);
	check_level(&a, &b, a.ep, *TRANSFER(SEND, &word, 8, .flags = FI_INJECT_COMPLETE), false);
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

static void selective(enum fi_ep_type type, uint64_t caps, uint64_t verbs)
{
	uint64_t posted = 0, got;
	struct node a, b;

	open_all(&a, &b, type, caps, FI_SELECTIVE_COMPLETION);
	for (enum verb verb = SEND; verb <= FETCH; verb++) {
		for (int i = 1; i <= 3 && verbs >> verb & 1; i++) {
			struct transfer what = { .verb = verb, .buf = &word, .len = 8, .context = CTX(i),
						 .form = i == 1 ? BY_PLAIN : BY_MSG,
						 .flags = i == 3 ? FI_COMPLETION : 0 };

			POST(transfer(a.ep, a.peer, &what));
			posted++;
			what.verb = receive_for(verb);
			what.buf = &got;
			if (verb <= TSEND)
				POST(transfer(b.ep, FI_ADDR_UNSPEC, &what));
		}
		if (verbs >> verb & 1)
			expect(a.txcq, CTX(3));
		if (verbs >> verb & 1 && verb <= TSEND)
			expect(b.rxcq, CTX(3));
		UNTIL(fi_cntr_read(a.txcntr) == posted);
	}
	/* Failures are never suppressed. */
	post(&b, RECV, &got, 4);
	post(&a, SEND, &word, 8);
	CHECK_EQ(cq_next(b.rxcq).err, FI_ETRUNC);
	expect_none(a.txcq);
	pair_close(&a, &b);
}

TEST_BOTH(selective_messages_and_rma)
{
	selective(type, 0, 1 << SEND | 1 << WRITE | 1 << READ);
}

TEST_BOTH(selective_tagged_and_atomics)
{
	selective(type, FI_TAGGED | FI_ATOMIC, 1 << TSEND | 1 << ADD | 1 << FETCH);
}

static uint64_t op_flags(struct fid_ep *ep, uint64_t side)
{
	OK(fi_control(&ep->fid, FI_GETOPSFLAG, &side));
	return side & ~(FI_TRANSMIT | FI_RECV);
}

/* Whether a plain send on `tx` and a plain receive on `rx` leave entries. */
static void check_entries(struct node *a, struct node *b, struct fid_ep *tx, struct fid_ep *rx, bool wanted)
{
	uint64_t count = fi_cntr_read(b->rxcntr);
	struct completion done;

	post_on(rx, FI_ADDR_UNSPEC, RECV, &target, 8, .form = BY_PLAIN);
	post_on(tx, a->peer, SEND, &word, 8, .form = BY_PLAIN);
	UNTIL(fi_cntr_read(b->rxcntr) > count && fi_cntr_read(a->txcntr) > count);
	CHECK_EQ(cq_poll(a->txcq, &done), wanted);
	CHECK_EQ(cq_poll(b->rxcq, &done), wanted);
}

TEST_BOTH(op_flag_controls)
{
	struct node a, b;

	open_all(&a, &b, type, 0, FI_SELECTIVE_COMPLETION);
	for (int on = 1; on >= 0; on--) {
		uint64_t flags = on ? FI_COMPLETION : 0;

		OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | flags }));
		OK(fi_control(&b.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | flags }));
		CHECK(op_flags(a.ep, FI_TRANSMIT) == flags && op_flags(a.ep, FI_RECV) == 0);
		CHECK(op_flags(b.ep, FI_RECV) == flags && op_flags(b.ep, FI_TRANSMIT) == 0);
		check_entries(&a, &b, a.ep, b.ep, on);
	}
	for (int both = 0; both < 2; both++) {
		uint64_t sides = both ? FI_TRANSMIT | FI_RECV : 0;
		struct fid_ep *alias;

		CHECK_EQ(fi_control(&a.ep->fid, FI_GETOPSFLAG, &sides), -FI_EINVAL);
		CHECK_EQ(fi_control(&a.ep->fid, FI_SETOPSFLAG, &sides), -FI_EINVAL);
		CHECK_EQ(fi_ep_alias(a.ep, &alias, sides), -FI_EINVAL);
	}
	pair_close(&a, &b);
}

TEST_BOTH(an_alias_has_its_own_flags)
{
	struct fid_ep *tx = NULL, *rx = NULL;
	struct node a, b;

	open_all(&a, &b, type, 0, FI_SELECTIVE_COMPLETION);
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
	OK(fi_ep_alias(a.ep, &tx, FI_TRANSMIT | FI_COMPLETION));
	OK(fi_ep_alias(b.ep, &rx, FI_RECV | FI_COMPLETION));
	CHECK_EQ(op_flags(tx, FI_RECV), FI_COMPLETION);
	check_entries(&a, &b, tx, rx, true);
	check_entries(&a, &b, a.ep, b.ep, false);

	OK(fi_control(&tx->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_COMPLETION | FI_DELIVERY_COMPLETE }));
	CHECK_EQ(op_flags(a.ep, FI_TRANSMIT), 0);
	check_level(&a, &b, tx, *TRANSFER(WRITE, &word, 8, .form = BY_PLAIN), true);

	CHECK_EQ(fi_close(&a.ep->fid), -FI_EBUSY);
	CLOSE(tx);
	CLOSE(rx);
	post(&a, READ, &word, 8, .flags = FI_COMPLETION);
	expect(a.txcq, &word);
	pair_close(&a, &b);
}

/* Write after read is the one order that only a fence gives. */
TEST_BOTH(a_fence_orders_writes_after_a_read)
{
	static char region[16 * MIB], copy[sizeof region];
	const size_t end = sizeof region;
	struct node a, b;

	open_all(&a, &b, type, FI_FENCE, 0);
	node_mr(&b, region, end, 1);
	fill(region, end, 1);
	post(&a, READ, copy, end, .key = 1);
	post(&a, WRITE, "fenced", 6, .key = 1, .offset = end - 6, .flags = FI_FENCE, .context = CTX(1));
	post(&a, WRITE, "behind", 6, .key = 1, .offset = end - 9, .flags = FI_DELIVERY_COMPLETE, .context = CTX(2));
	expect(a.txcq, copy);
	expect(a.txcq, CTX(1));
	expect(a.txcq, CTX(2));
	CHECK(filled(copy, end, 1));
	CHECK(!memcmp(region + end - 9, "behindced", 9));
	pair_close(&a, &b);
}

TEST(a_fence_holds_only_its_own_peer)
{
	struct node a, b, other;
	fi_addr_t slow;

	open_all(&a, &b, FI_EP_RDM, FI_FENCE, 0);
	ping(&a, &b);
	slow = a.peer;
	b.paused = true;
	post(&a, READ, &word, 8);
	post(&a, WRITE, NULL, 0, .flags = FI_FENCE, .context = CTX(1));
	node_open(&other, OPTS());
	pair_join(&a, &other);
	post(&a, TSEND, NULL, 0, .flags = FI_FENCE, .context = CTX(2));
	expect(a.txcq, CTX(2));
	post_on(a.ep, slow, SEND, NULL, 0, .context = CTX(3));
	expect_none(a.txcq);
	b.paused = false;
	expect(a.txcq, &word);
	expect(a.txcq, CTX(1));
	expect(a.txcq, CTX(3));
	node_close(&other);
	pair_close(&a, &b);
}

TEST_BOTH(strict_completion_order_is_kept_when_asked_for)
{
	struct fi_info *hints = hints_new(type, 0);
	struct node a, b;

	hints->tx_attr->comp_order = 0x1ff; /* FI_ORDER_STRICT, which newer headers warn about */
	pair_open(&a, &b, OPTS(.hints = hints));
	node_mr(&b, &target, sizeof target, 0);
	ping(&a, &b);
	b.paused = true;
	post(&a, READ, &word, 8, .context = CTX(1));
	post(&a, SEND, NULL, 0, .context = CTX(2));
	expect_none(a.txcq);
	b.paused = false;
	expect(a.txcq, CTX(1));
	expect(a.txcq, CTX(2));
	pair_close(&a, &b);
	fi_freeinfo(hints);
}
