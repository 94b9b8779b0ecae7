/* Counters on endpoints and on memory regions. */
#include "transfer.h"

static const uint64_t events[] = { FI_SEND, FI_RECV, FI_WRITE, FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ };
static uint64_t word[4], region[8];

/* One counter for each of `events`; a holds those of the initiator and b those of the target. */
struct counted {
	struct node a, b;
	struct fid_cntr *cntr[COUNT(events)];
};

static struct fid_cntr *counter(struct node *node, enum fi_cntr_events kind)
{
	struct fi_cntr_attr attr = { .events = kind, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	OK(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	return cntr;
}

static void bind_counters(struct counted *c, struct node *node, enum fi_cntr_events kind)
{
	for (size_t i = 0; i < COUNT(events); i++) {
		if (!(events[i] & (FI_SEND | FI_WRITE | FI_READ)) == (node == &c->b)) {
			c->cntr[i] = counter(node, kind);
			OK(fi_ep_bind(node->ep, &c->cntr[i]->fid, events[i]));
		}
	}
	OK(fi_enable(node->ep));
}

static void open_counted(struct counted *c, enum fi_ep_type type, uint64_t caps, enum fi_cntr_events kind)
{
	const struct node_opts opts = { .type = type, .caps = caps | FI_RMA_EVENT, .no_enable = true,
					.cq_flags = FI_SELECTIVE_COMPLETION };

	node_open(&c->a, &opts);
	node_open(&c->b, &opts);
	node_mr(&c->b, region, sizeof region, 0);
	if (type == FI_EP_MSG)
		node_endpoint(&c->a, c->a.info);
	bind_counters(c, &c->a, kind);
	if (type == FI_EP_RDM) {
		bind_counters(c, &c->b, kind);
		pair_join(&c->a, &c->b);
		return;
	}
	node_listen(&c->b);
	union address name = node_name(&c->b);
	node_connect(&c->a, &name);
	struct event request = expect_event(c->b.eq, FI_CONNREQ);
	node_endpoint(&c->b, request.info);
	bind_counters(c, &c->b, kind);
	OK(fi_accept(c->b.ep, NULL, 0));
	fi_freeinfo(request.info);
	expect_event(c->a.eq, FI_CONNECTED);
}

static void close_counted(struct counted *c)
{
	CLOSE(c->a.ep);
	CLOSE(c->b.ep);
	for (size_t i = 0; i < COUNT(events); i++)
		CLOSE(c->cntr[i]);
	pair_close(&c->a, &c->b);
}

/* Waits for the counters of `raised` to rise by `step`; the others must not. */
static void expect_counts(struct counted *c, uint64_t raised, uint64_t step)
{
	for (size_t i = 0; i < COUNT(events); i++)
		UNTIL(!(raised & events[i]) || fi_cntr_read(c->cntr[i]) >= step);
	drive_ms(1);
	for (size_t i = 0; i < COUNT(events); i++) {
		CHECK_EQ(fi_cntr_read(c->cntr[i]), raised & events[i] ? step : 0);
		CHECK_EQ(fi_cntr_readerr(c->cntr[i]), 0);
		OK(fi_cntr_set(c->cntr[i], 0));
	}
}

static void each_verb(enum fi_ep_type type, enum fi_cntr_events kind, uint64_t step)
{
	static const struct { uint64_t raises; unsigned forms; } verbs[] = {
		[SEND] = { FI_SEND | FI_RECV, 0x3f },         [TSEND] = { FI_SEND | FI_RECV, 0x3f },
		[WRITE] = { FI_WRITE | FI_REMOTE_WRITE, 0x3f }, [READ] = { FI_READ | FI_REMOTE_READ, 0x07 },
		[ADD] = { FI_WRITE | FI_REMOTE_WRITE, 0x13 },   [FETCH] = { FI_READ | FI_REMOTE_READ, 0x03 },
	};
	struct counted c;

	open_counted(&c, type, FI_TAGGED | FI_ATOMIC, kind);
	for (enum verb verb = SEND; verb <= FETCH; verb++) {
		for (enum form form = BY_MSG; form <= BY_INJECT_DATA; form++) {
			if (!(verbs[verb].forms >> form & 1))
				continue;
			if (verb <= TSEND)
				post(&c.b, receive_for(verb), region, sizeof region);
			post(&c.a, verb, word, sizeof word, .form = form);
			expect_counts(&c, verbs[verb].raises, step);
		}
	}
	close_counted(&c);
}

TEST_BOTH(each_operation_counts_once)
{
	each_verb(type, FI_CNTR_EVENTS_COMP, 1);
}

#if FI_MAJOR_VERSION >= 2
TEST_BOTH(bytes_are_counted)
{
	each_verb(type, FI_CNTR_EVENTS_BYTES, sizeof word);
}
#endif

TEST_BOTH(failures_count_as_errors)
{
	struct counted c;

	open_counted(&c, type, FI_TAGGED, FI_CNTR_EVENTS_COMP);
	post(&c.b, RECV, region, 1);
	post(&c.a, SEND, word, 2);
	post(&c.a, WRITE, word, 8, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	post(&c.a, READ, word, 8, .key = 1);
	for (int i = 1; i <= 3; i++) {
		UNTIL(fi_cntr_readerr(c.cntr[i]) == 1);
		OK(fi_cntr_seterr(c.cntr[i], 0));
	}
	expect_counts(&c, FI_SEND, 1);
	close_counted(&c);
}

TEST_BOTH(a_peek_does_not_count)
{
	struct fi_context claim;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED, .counters = true));
	post(&b, TRECV, NULL, 0, .context = &claim, .flags = FI_PEEK);
	expect_err(b.rxcq, &claim, FI_ENOMSG);
	post(&a, TSEND, word, 8, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, word);
	post(&b, TRECV, NULL, 0, .context = &claim, .flags = FI_PEEK | FI_CLAIM);
	expect(b.rxcq, &claim);
	CHECK(fi_cntr_read(b.rxcntr) == 0 && fi_cntr_readerr(b.rxcntr) == 0);
	post(&b, TRECV, region, 8, .context = &claim, .flags = FI_CLAIM);
	expect(b.rxcq, &claim);
	CHECK_EQ(fi_cntr_read(b.rxcntr), 1);
	pair_close(&a, &b);
}

TEST(arithmetic_and_waiting)
{
	struct fid_cntr *cntr;
	struct node node;
	int64_t start;

	node_open(&node, OPTS());
	CHECK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ .events = 9 }, &cntr, NULL) < 0);
	CHECK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ .flags = FI_RECV }, &cntr, NULL) < 0);
	cntr = counter(&node, FI_CNTR_EVENTS_COMP);
	uint64_t flags = 1;
	CHECK(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags) < 0);
	OK(fi_control(&cntr->fid, FI_GETOPSFLAG, &flags));
	OK(fi_control(&cntr->fid, FI_SETOPSFLAG, &flags));
	OK(fi_cntr_set(cntr, 1ULL << 40));
	OK(fi_cntr_add(cntr, 2));
	OK(fi_cntr_seterr(cntr, 5));
	OK(fi_cntr_adderr(cntr, 1ULL << 33));
	CHECK_EQ(fi_cntr_read(cntr), (1ULL << 40) + 2);
	CHECK_EQ(fi_cntr_readerr(cntr), (1ULL << 33) + 5);
	/* Errors from before the call do not end a wait. */
	OK(fi_cntr_wait(cntr, (1ULL << 40) + 2, -1));
	CHECK_EQ(fi_cntr_wait(cntr, (1ULL << 40) + 3, 0), -FI_ETIMEDOUT);
	start = now_ms();
	CHECK_EQ(fi_cntr_wait(cntr, UINT64_MAX, 30), -FI_ETIMEDOUT);
	CHECK(now_ms() - start >= 29);
	CLOSE(cntr);
	node_close(&node);
}

TEST_BOTH(an_error_ends_a_wait)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .counters = true, .wait = FI_WAIT_UNSPEC));
	ping(&a, &b);
	post(&b, RECV, region, 1);
	b.paused = true;
	post(&a, SEND, word, 2);
	expect(a.txcq, word);
	CHECK_EQ(fi_cntr_wait(b.rxcntr, 2, -1), -FI_EAVAIL);
	CHECK(fi_cntr_read(b.rxcntr) == 1 && fi_cntr_readerr(b.rxcntr) == 1);
	pair_close(&a, &b);
}

TEST_BOTH(a_region_counts_what_changes_it)
{
	static const struct { enum verb verb; uint64_t key, counts; } steps[] = {
		{ WRITE, 1, 1 }, { READ, 1, 0 }, { WRITE, 0, 0 }, { ADD, 1, 1 }, { FETCH, 1, 0 }, { WRITE, 2, 1 },
	};
	uint64_t wanted = 0, swapped = 77;
	struct fid_cntr *cntr;
	struct fid_mr *mr[2];
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_ATOMIC | FI_RMA_EVENT));
	node_mr(&b, region, sizeof region, 0);
	cntr = counter(&b, FI_CNTR_EVENTS_COMP);
	for (int i = 0; i < 2; i++) {
		OK(fi_mr_reg(b.domain, region, sizeof region, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, i + 1,
			     i ? FI_RMA_EVENT : 0, &mr[i], NULL));
		OK(fi_mr_bind(mr[i], &cntr->fid, FI_REMOTE_WRITE));
	}
	OK(fi_mr_enable(mr[1]));
	for (size_t i = 0; i < COUNT(steps); i++) {
		post(&a, steps[i].verb, word, 8, .key = steps[i].key, .flags = FI_DELIVERY_COMPLETE);
		expect(a.txcq, word);
		CHECK_EQ(fi_cntr_read(cntr), wanted += steps[i].counts);
	}
	/* A fetching atomic modifies the region too. */
	POST(fi_fetch_atomic(a.ep, &swapped, 1, NULL, word, NULL, a.peer, 0, 1, FI_UINT64, FI_ATOMIC_WRITE, word));
	expect(a.txcq, word);
	CHECK(fi_cntr_read(cntr) == ++wanted && region[0] == 77);
	/* A write that is refused does not. */
	post(&a, WRITE, word, 8, .key = 1, .offset = sizeof region, .flags = FI_DELIVERY_COMPLETE);
	expect_err(a.txcq, word, FI_EACCES);
	CHECK_EQ(fi_cntr_read(cntr), wanted);

	for (int i = 0; i < 2; i++) {
		CHECK_EQ(fi_close(&cntr->fid), -FI_EBUSY);
		CLOSE(mr[i]);
	}
	CLOSE(cntr);
	pair_close(&a, &b);
}

TEST_BOTH(a_remote_write_counts_once_it_has_landed)
{
	static char from[24 * MIB], into[sizeof from];
	struct counted c;

	open_counted(&c, type, 0, FI_CNTR_EVENTS_COMP);
	OK(fi_mr_bind(node_mr(&c.b, into, sizeof into, 1), &c.cntr[5]->fid, FI_REMOTE_WRITE));
	from[sizeof from - 1] = 1;
	post(&c.a, WRITE, from, sizeof from, .key = 1);
	UNTIL(fi_cntr_read(c.cntr[4]) + fi_cntr_read(c.cntr[5]));
	CHECK(into[sizeof from - 1]);
	expect_counts(&c, FI_WRITE | FI_REMOTE_WRITE | FI_REMOTE_READ, 1);
	CLOSE(c.b.mr[1]);
	close_counted(&c);
}

TEST(a_lost_peer_ends_a_wait_for_receives)
{
	struct node a, b;
	char byte;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG, .counters = true, .wait = FI_WAIT_UNSPEC));
	for (int i = 0; i < 2; i++)
		post(&b, RECV, &byte, 1);
	node_close(&a);
	CHECK_EQ(fi_cntr_wait(b.rxcntr, 1, 20000), -FI_EAVAIL);
	CHECK_EQ(fi_cntr_readerr(b.rxcntr), 2);
	node_close(&b);
}

TEST(a_message_from_a_stranger_counts_as_its_entry_does)
{
	union address name;
	struct node a, b;
	char byte = 0;

	node_open(&a, OPTS());
	node_open(&b, OPTS(.caps = FI_SOURCE_ERR, .counters = true));
	name = node_name(&b);
	a.peer = node_insert(&a, &name);
	post(&b, RECV, &byte, 1);
	post(&a, SEND, "", 1, .form = BY_INJECT);
	expect_err(b.rxcq, &byte, FI_EADDRNOTAVAIL);
	CHECK_EQ(fi_cntr_readerr(b.rxcntr), 1);
	CHECK_EQ(fi_cntr_read(b.rxcntr), 0);
	pair_close(&a, &b);
}

TEST_BOTH(a_counter_bound_after_enabling_counts_from_then_on)
{
	struct counted c;

	pair_open(&c.a, &c.b, OPTS(.type = type, .caps = FI_RMA_EVENT));
	node_mr(&c.b, region, sizeof region, 0);
	ping(&c.a, &c.b);
	bind_counters(&c, &c.a, FI_CNTR_EVENTS_COMP);
	bind_counters(&c, &c.b, FI_CNTR_EVENTS_COMP);
	ping(&c.a, &c.b);
	post(&c.a, WRITE, word, 8);
	post(&c.a, READ, word + 1, 8);
	for (size_t i = 0; i < COUNT(events); i++) {
		UNTIL(fi_cntr_read(c.cntr[i]));
		CHECK_EQ(fi_cntr_read(c.cntr[i]), 1);
		CHECK_EQ(fi_close(&c.cntr[i]->fid), -FI_EBUSY);
	}
	close_counted(&c);
}

/* How many of three writes are counted before the target has looked at any. */
static uint64_t counted_unseen(uint64_t of_domain, uint64_t of_endpoint)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, FI_ATOMIC);
	struct node a, b;

	hints->tx_attr->op_flags = of_domain;
	pair_open(&a, &b, OPTS(.hints = hints));
	node_mr(&b, region, sizeof region, 0);
	CLOSE(a.ep);
	a.info->tx_attr->op_flags = of_endpoint;
	node_endpoint(&a, a.info);
	a.txcntr = counter(&a, FI_CNTR_EVENTS_COMP);
	OK(fi_ep_bind(a.ep, &a.txcntr->fid, FI_WRITE));
	ping(&a, &b);
	b.paused = true;
	sleep_ms(20);
	post(&a, WRITE, word, 8, .form = BY_PLAIN);
	post(&a, WRITE, word, 8, .form = BY_INJECT);
	post(&a, ADD, word, 8, .form = BY_INJECT);
	if (!(of_domain && !of_endpoint))
		UNTIL(fi_cntr_read(a.txcntr) == 3);
	drive_ms(50);
	uint64_t count = fi_cntr_read(a.txcntr);
	b.paused = false;
	UNTIL(fi_cntr_read(a.txcntr) == 3);
	pair_close(&a, &b);
	fi_freeinfo(hints);
	return count;
}

TEST(cleared_flags_leave_counted_writes_the_level_of_the_domain)
{
	CHECK_EQ(counted_unseen(FI_DELIVERY_COMPLETE, 0), 0);
	CHECK_EQ(counted_unseen(FI_DELIVERY_COMPLETE, FI_INJECT_COMPLETE), 3);
	CHECK_EQ(counted_unseen(0, 0), 3);
}
