/* Triggered operations and the deferred work queue. */
#include "transfer.h"

#include <rdma/fi_trigger.h>

static uint64_t word, region[4];
static struct fid_cntr *gate, *done;

static void open_triggered(struct node *a, struct node *b, enum fi_ep_type type)
{
	pair_open(a, b, OPTS(.type = type, .caps = FI_TRIGGER | FI_TAGGED | FI_ATOMIC, .counters = true));
	node_mr(b, region, sizeof region, 0);
	OK(fi_cntr_open(a->domain, &(struct fi_cntr_attr){ 0 }, &gate, NULL));
	OK(fi_cntr_open(a->domain, &(struct fi_cntr_attr){ 0 }, &done, NULL));
}

static void close_triggered(struct node *a, struct node *b)
{
	CLOSE(a->ep);
	CLOSE(gate);
	CLOSE(done);
	pair_close(a, b);
}

static void *when(struct fi_triggered_context *context, struct fid_cntr *cntr, size_t threshold)
{
	*context = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, .trigger.threshold = { cntr, threshold } };
	return context;
}

TEST_BOTH(every_transmit_waits_for_its_threshold)
{
	struct fi_triggered_context context;
	struct node a, b;

	open_triggered(&a, &b, type);
	for (enum verb verb = SEND; verb <= FETCH; verb++) {
		bool reads = verb == READ || verb == FETCH;

		word = region[0] = 0;
		if (verb <= TSEND)
			post(&b, receive_for(verb), region, 8);
		post(&a, verb, &word, 8, .flags = FI_TRIGGER | FI_DELIVERY_COMPLETE,
		     .context = when(&context, gate, 2 * verb + 2));
		OK(fi_cntr_add(gate, 1));
		expect_none(a.txcq);
		/* The data is taken when the operation starts, not when it is posted. */
		*(reads ? region : &word) = 7;
		OK(fi_cntr_add(gate, 1));
		CHECK_EQ(expect(a.txcq, &context).flags & KIND_FLAGS, kind_of(verb));
		CHECK(word == 7 && region[0] == 7);
		CHECK_EQ(fi_cntr_read(a.txcntr), verb + 1);
	}
	close_triggered(&a, &b);
}

TEST_BOTH(a_receive_can_be_triggered)
{
	struct fi_triggered_context context;
	struct node a, b;

	open_triggered(&a, &b, type);
	for (enum verb verb = SEND; verb <= TSEND; verb++) {
		post(&a, receive_for(verb), &word, 8, .flags = FI_TRIGGER, .context = when(&context, gate, verb + 1));
		post(&b, verb, region, 8, .form = BY_INJECT);
		expect_none(a.rxcq);
		OK(fi_cntr_set(gate, verb + 1));
		expect(a.rxcq, &context);
	}
	close_triggered(&a, &b);
}

TEST_BOTH(thresholds_fire_in_order)
{
	static const size_t thresholds[] = { 9, 3, 50, 3, 0, 7, 9 }, order[] = { 4, 1, 3, 5, 0, 6 };
	struct fi_triggered_context contexts[COUNT(thresholds)];
	struct node a, b;

	open_triggered(&a, &b, type);
	for (size_t i = 0; i < COUNT(thresholds); i++) {
		post(&b, RECV, region, 8);
		post(&a, SEND, &word, 8, .data = i, .flags = FI_TRIGGER | FI_REMOTE_CQ_DATA,
		     .context = when(&contexts[i], gate, thresholds[i]));
	}
	for (size_t i = 0; i < COUNT(order); i++) {
		CHECK_EQ(expect(b.rxcq, region).data, order[i]);
		if (!i)
			OK(fi_cntr_add(gate, 49));
	}
	expect_none(b.rxcq);
	/* One is still waiting: it holds its counter, and goes with its endpoint. */
	CHECK_EQ(fi_close(&gate->fid), -FI_EBUSY);
	close_triggered(&a, &b);
}

TEST_BOTH(a_waiting_operation_can_be_cancelled)
{
	struct fi_triggered_context context;
	struct node a, b;

	open_triggered(&a, &b, type);
	post(&b, RECV, region, 8);
	post(&a, SEND, &word, 8, .flags = FI_TRIGGER, .context = when(&context, gate, 1));
	OK(fi_cancel(&a.ep->fid, &context));
	CHECK_EQ(expect_err(a.txcq, &context, FI_ECANCELED).flags & KIND_FLAGS, kind_of(SEND));
	OK(fi_cntr_add(gate, 1));
	expect_none(b.rxcq);

	context.event_type = FI_TRIGGER_XPU;
	CHECK(transfer(a.ep, a.peer, TRANSFER(SEND, &word, 8, .flags = FI_TRIGGER, .context = &context)) < 0);
	CHECK(transfer(a.ep, a.peer, TRANSFER(SEND, NULL, 0, .flags = FI_TRIGGER)) < 0);
	close_triggered(&a, &b);
}

TEST_BOTH(injected_data_is_taken_at_once)
{
	struct fi_triggered_context context;
	struct node a, b;

	open_triggered(&a, &b, type);
	word = 5;
	post(&a, WRITE, &word, 8, .flags = FI_TRIGGER | FI_INJECT | FI_DELIVERY_COMPLETE,
	     .context = when(&context, gate, 1));
	word = 6;
	OK(fi_cntr_add(gate, 1));
	expect(a.txcq, &context);
	CHECK_EQ(region[0], 5);

	uint64_t probe = 5, old;
	struct fi_msg_atomic swap = { &(struct fi_ioc){ &word, 1 }, NULL, 1, a.peer, &(struct fi_rma_ioc){ 0, 1, 0 }, 1,
				      FI_UINT64, FI_CSWAP, when(&context, gate, 2), 0 };
	POST(fi_compare_atomicmsg(a.ep, &swap, &(struct fi_ioc){ &probe, 1 }, NULL, 1, &(struct fi_ioc){ &old, 1 }, NULL,
				  1, FI_TRIGGER | FI_INJECT));
	word = probe = 9;
	OK(fi_cntr_add(gate, 1));
	expect(a.txcq, &context);
	CHECK(old == 5 && region[0] == 6);
	close_triggered(&a, &b);
}

/* More than the transmit queue holds, with nobody to take an -FI_EAGAIN. */
TEST_BOTH(a_thousand_fire_together)
{
	static struct fi_triggered_context contexts[1000];
	struct node a, b;

	open_triggered(&a, &b, type);
	word = 1;
	for (size_t i = 0; i < COUNT(contexts); i++)
		post(&a, ADD, &word, 8, .flags = FI_TRIGGER | FI_DELIVERY_COMPLETE, .context = when(&contexts[i], gate, 1));
	OK(fi_cntr_add(gate, 1));
	for (size_t i = 0; i < COUNT(contexts); i++)
		expect(a.txcq, &contexts[i]);
	CHECK_EQ(region[0], COUNT(contexts));
	close_triggered(&a, &b);
}

TEST_BOTH(a_relay_runs_while_its_program_sleeps)
{
	struct fi_triggered_context contexts[20];
	struct node relay, b;
	uint64_t held;

	node_open(&relay, OPTS(.type = type, .caps = FI_TRIGGER, .counters = true, .auto_progress = true));
	node_open(&b, OPTS(.type = type));
	pair_join(&relay, &b);
	relay.paused = true;
	for (size_t i = 0; i < COUNT(contexts); i++) {
		post(&relay, RECV, &held, 8);
		post(&relay, SEND, &held, 8, .flags = FI_TRIGGER, .context = when(&contexts[i], relay.rxcntr, i + 1));
	}
	for (word = 100; word < 100 + COUNT(contexts); word++) {
		post(&b, RECV, region, 8);
		post(&b, SEND, &word, 8, .form = BY_INJECT);
		expect(b.rxcq, region);
		CHECK_EQ(region[0], word);
	}
	pair_close(&relay, &b);
}

/* ---- Deferred work ---- */

struct work {
	struct fi_deferred_work work;
	union {
		struct fi_op_msg msg;
		struct fi_op_tagged tagged;
		struct fi_op_rma rma;
		struct fi_op_atomic atomic;
		struct fi_op_fetch_atomic fetch;
		struct fi_op_compare_atomic compare;
		struct fi_op_cntr cntr;
	};
	struct iovec iov;
	struct fi_ioc ioc, result;
	struct fi_rma_iov remote;
	struct fi_rma_ioc words;
	uint64_t fetched;
};

/* An operation between `word` and the start of the peer's region, counted on `done`. */
static void describe(struct work *w, struct node *a, enum fi_op_type type, uint64_t threshold, uint64_t flags)
{
	void *context = &w->work.context;

	*w = (struct work){ .work = { .threshold = threshold, .triggering_cntr = gate, .completion_cntr = done,
				      .op_type = type, .op.msg = &w->msg },
			    .iov = { &word, 8 }, .ioc = { &word, 1 }, .result = { &w->fetched, 1 },
			    .remote = { 0, 8, 0 }, .words = { 0, 1, 0 } };
	struct fi_msg_atomic atomic = { &w->ioc, NULL, 1, a->peer, &w->words, 1, FI_UINT64,
					type == FI_OP_COMPARE_ATOMIC ? FI_CSWAP_NE : FI_SUM, context, 0 };
	struct fi_msg_fetch fetch = { &w->result, NULL, 1 };

	if (type <= FI_OP_SEND)
		w->msg = (struct fi_op_msg){ a->ep, { &w->iov, NULL, 1, a->peer, context, 0 }, flags };
	else if (type <= FI_OP_TSEND)
		w->tagged = (struct fi_op_tagged){ a->ep, { &w->iov, NULL, 1, a->peer, 5, 0, context, 0 }, flags };
	else if (type <= FI_OP_WRITE)
		w->rma = (struct fi_op_rma){ a->ep, { &w->iov, NULL, 1, a->peer, &w->remote, 1, context, 0 }, flags };
	else if (type == FI_OP_ATOMIC)
		w->atomic = (struct fi_op_atomic){ a->ep, atomic, flags };
	else if (type == FI_OP_FETCH_ATOMIC)
		w->fetch = (struct fi_op_fetch_atomic){ a->ep, atomic, fetch, flags };
	else
		w->compare = (struct fi_op_compare_atomic){ a->ep, atomic, fetch, { &w->ioc, NULL, 1 }, flags };
}

static int control(struct node *a, int command, struct work *w)
{
	return fi_control(&a->domain->fid, command, w ? &w->work : NULL);
}

TEST_BOTH(every_kind_of_work)
{
	struct completion entry;
	struct node a, b;
	struct work w;

	open_triggered(&a, &b, type);
	for (uint64_t i = 0; i < 2 * (FI_OP_COMPARE_ATOMIC + 1); i++) {
		enum fi_op_type op = i / 2;
		bool receives = op == FI_OP_RECV || op == FI_OP_TRECV, inward = receives || op == FI_OP_READ;
		bool reported = i % 2;

		word = inward ? 0 : 7;
		region[0] = inward ? 7 : 0;
		if (op <= FI_OP_TSEND)
			post(&b, (receives ? SEND : RECV) + (op >= FI_OP_TRECV), region, 8, .tag = 5);
		describe(&w, &a, op, i + 1, reported ? FI_COMPLETION : 0);
		w.fetched = 1;
		OK(control(&a, FI_QUEUE_WORK, &w));
		drive_ms(1);
		CHECK(word != region[0] && fi_cntr_read(done) == i);
		/* Errors count towards the threshold as well. */
		OK(i % 3 ? fi_cntr_add(gate, 1) : fi_cntr_adderr(gate, 1));
		UNTIL(fi_cntr_read(done) == i + 1 && word == region[0]);
		CHECK(word == 7 && w.fetched == (op < FI_OP_FETCH_ATOMIC));
		CHECK_EQ(cq_poll(receives ? a.rxcq : a.txcq, &entry), reported);
		CHECK(!reported || entry.context == &w.work.context);
		CHECK(reported || fi_cntr_read(a.txcntr) + fi_cntr_read(a.rxcntr) == 0);
		OK(fi_cntr_set(a.txcntr, 0));
		OK(fi_cntr_set(a.rxcntr, 0));
	}
	close_triggered(&a, &b);
}

static void queue_count(struct work *w, struct node *a, struct fid_cntr *on, uint64_t threshold,
			enum fi_op_type type, struct fid_cntr *cntr, uint64_t value)
{
	*w = (struct work){ .work = { .threshold = threshold, .triggering_cntr = on, .op_type = type,
				      .op.cntr = &w->cntr }, .cntr = { cntr, value } };
	OK(control(a, FI_QUEUE_WORK, w));
}

TEST(work_chains_through_counters)
{
	static struct work chain[20000], first, last;
	struct node a, b;

	open_triggered(&a, &b, FI_EP_RDM);
	/* Long enough to overflow the stack of a provider that recursed. */
	for (size_t i = 0; i < COUNT(chain); i++)
		queue_count(&chain[i], &a, gate, 10 + i, FI_OP_CNTR_ADD, gate, 1);
	word = 7;
	describe(&last, &a, FI_OP_WRITE, 10 + COUNT(chain), FI_DELIVERY_COMPLETE);
	OK(control(&a, FI_QUEUE_WORK, &last));
	queue_count(&first, &a, a.rxcntr, 1, FI_OP_CNTR_SET, gate, 10);
	ping(&b, &a);
	UNTIL(fi_cntr_read(done) == 1);
	CHECK(region[0] == 7 && fi_cntr_read(gate) == 10 + COUNT(chain));

	first.work.completion_cntr = done;
	CHECK_EQ(control(&a, FI_QUEUE_WORK, &first), -FI_EINVAL);
	last.work.op_type = 99;
	CHECK_EQ(control(&a, FI_QUEUE_WORK, &last), -FI_ENOSYS);
	close_triggered(&a, &b);
}

TEST(failed_work_is_reported)
{
	struct node a, b;
	struct work w;

	open_triggered(&a, &b, FI_EP_RDM);
	describe(&w, &a, FI_OP_READ, 0, 0);
	w.remote.key = 1;
	OK(control(&a, FI_QUEUE_WORK, &w));
	expect_err(a.txcq, &w.work.context, FI_EACCES);
	CHECK(fi_cntr_read(done) == 0 && fi_cntr_readerr(done) == 1);
	close_triggered(&a, &b);
}

TEST(a_receive_that_finds_no_room_is_reported)
{
	struct node a, b;
	struct work w;

	setenv("FI_TCP_RX_SIZE", "1", 1);
	open_triggered(&a, &b, FI_EP_MSG);
	describe(&w, &a, FI_OP_RECV, 1, 0);
	OK(control(&a, FI_QUEUE_WORK, &w));
	post(&a, RECV, &word, 8);
	OK(fi_cntr_add(gate, 1));
	expect_err(a.rxcq, &w.work.context, FI_EAGAIN);
	CHECK_EQ(fi_cntr_readerr(done), 1);
	close_triggered(&a, &b);
}

TEST(work_can_be_cancelled_and_flushed)
{
	struct work w[5];
	struct node a, b;

	open_triggered(&a, &b, FI_EP_RDM);
	for (int i = 0; i < 5; i++)
		queue_count(&w[i], &a, i < 3 ? gate : a.txcntr, i == 2 ? 2 : 1, FI_OP_CNTR_ADD, done, 1 << i);
	OK(control(&a, FI_CANCEL_WORK, &w[0]));
	CHECK_EQ(control(&a, FI_CANCEL_WORK, &w[0]), -FI_ENOENT);
	/* With a request, a flush takes all that wait on that request's counter. */
	OK(control(&a, FI_FLUSH_WORK, &w[3]));
	OK(fi_cntr_add(a.txcntr, 1));
	OK(fi_cntr_add(gate, 1));
	UNTIL(fi_cntr_read(done));
	OK(control(&a, FI_FLUSH_WORK, NULL));
	OK(fi_cntr_add(gate, 1));
	drive_ms(10);
	CHECK_EQ(fi_cntr_read(done), 2);
	close_triggered(&a, &b);
}
