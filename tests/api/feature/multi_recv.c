/* Buffers that take many messages. */
#include "transfer.h"

static char sent[400], pool[2][1000];

static void open_multi(struct node *a, struct node *b, enum fi_ep_type type, uint64_t cq_flags)
{
	size_t least = 200;

	node_open(a, OPTS(.type = type, .caps = FI_TAGGED));
	node_open(b, OPTS(.type = type, .caps = FI_TAGGED | FI_MULTI_RECV, .cq_flags = cq_flags,
			  .counters = true));
	pair_join(a, b);
	OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
}

static void send_filled(struct node *a, size_t len)
{
	fill(sent, len, len);
	post(a, SEND, sent, len, .data = len, .form = BY_DATA);
	expect(a->txcq, sent);
}

static void packs(enum fi_ep_type type, bool unexpected)
{
	/* 200 bytes left keep the buffer, 199 release it. */
	static const struct { size_t len, buffer, at; bool last; } messages[] = {
		{ 400, 0, 0, false }, { 0, 0, 400, false }, { 399, 0, 400, false }, { 1, 0, 799, false },
		{ 1, 0, 800, true }, { 300, 1, 0, false }, { 300, 1, 300, false }, { 400, 1, 600, true },
	};
	struct node a, b;

	open_multi(&a, &b, type, 0);
	for (int step = 0; step < 2; step++) {
		for (size_t i = 0; step == unexpected && i < COUNT(pool); i++)
			post(&b, RECV, pool[i], sizeof pool[i], .flags = FI_MULTI_RECV);
		for (size_t i = 0; step != unexpected && i < COUNT(messages); i++)
			send_filled(&a, messages[i].len);
		drive_ms(10);
	}
	for (size_t i = 0; i < COUNT(messages); i++) {
		struct completion done = expect(b.rxcq, pool[messages[i].buffer]);

		CHECK_EQ(done.flags & KIND_FLAGS, kind_of(RECV));
		CHECK_EQ(!!(done.flags & FI_MULTI_RECV), messages[i].last);
		CHECK_EQ((char *)done.buf - pool[messages[i].buffer], messages[i].at);
		CHECK(done.len == messages[i].len && done.data == done.len);
		CHECK(filled(done.buf, done.len, done.len));
	}
	CHECK_EQ(fi_cntr_read(b.rxcntr), COUNT(messages));
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(packs_messages)
{
	packs(type, false);
}

TEST_BOTH(packs_messages_that_came_first)
{
	packs(type, true);
}

TEST_BOTH(release_is_reported_under_selective_completion)
{
	struct node a, b;

	open_multi(&a, &b, type, FI_SELECTIVE_COMPLETION);
	post(&b, RECV, pool[0], sizeof pool[0], .flags = FI_MULTI_RECV);
	for (int i = 0; i < 3; i++)
		send_filled(&a, 300);
	CHECK(expect(b.rxcq, pool[0]).flags & FI_MULTI_RECV);
	CHECK(filled(pool[0] + 600, 300, 300));
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(the_default_flag_applies_only_to_untagged_receives)
{
	struct node a, b;

	open_multi(&a, &b, type, 0);
	OK(fi_control(&b.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_MULTI_RECV }));
	post(&b, RECV, pool[0], sizeof pool[0], .form = BY_PLAIN);
	post(&b, TRECV, pool[1], sizeof pool[1], .form = BY_PLAIN);
	for (int i = 0; i < 2; i++) {
		send_filled(&a, 10);
		CHECK(expect(b.rxcq, pool[0]).buf == pool[0] + 10 * i);
		post(&a, TSEND, sent, 10, .form = BY_INJECT);
		if (!i)
			expect(b.rxcq, pool[1]);
	}
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(cancel_releases_the_buffer)
{
	struct node a, b;

	open_multi(&a, &b, type, 0);
	for (int used = 0; used < 2; used++) {
		post(&b, RECV, pool[0], sizeof pool[0], .flags = FI_MULTI_RECV);
		if (used) {
			send_filled(&a, 10);
			expect(b.rxcq, pool[0]);
		}
		OK(fi_cancel(&b.ep->fid, pool[0]));
		CHECK(expect_err(b.rxcq, pool[0], FI_ECANCELED).flags & FI_MULTI_RECV);
	}
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(a_message_that_does_not_fit_takes_the_next_buffer)
{
	struct node a, b;

	open_multi(&a, &b, type, 0);
	for (int i = 0; i < 2; i++)
		post(&b, RECV, pool[i], 700, .flags = FI_MULTI_RECV);
	send_filled(&a, 400);
	send_filled(&a, 400);
	expect(b.rxcq, pool[0]);
	CHECK_EQ(expect(b.rxcq, pool[0]).flags, FI_MULTI_RECV);
	CHECK(expect(b.rxcq, pool[1]).buf == pool[1] && filled(pool[1], 400, 400) && !pool[0][400]);
	pair_close(&a, &b);
}

TEST_BOTH(a_message_larger_than_the_whole_buffer_is_cut)
{
	struct completion done;
	struct node a, b;

	open_multi(&a, &b, type, 0);
	post(&b, RECV, pool[0], 300, .flags = FI_MULTI_RECV);
	send_filled(&a, 400);
	done = expect_err(b.rxcq, pool[0], FI_ETRUNC);
	CHECK(done.flags & FI_MULTI_RECV);
	CHECK(done.buf == pool[0] && done.len == 300 && done.olen == 100);
	CHECK(filled(done.buf, 300, 400) && !pool[0][300]);
	ping(&a, &b);
	pair_close(&a, &b);
}

/* The entry that releases a buffer must come after every message in it has landed. */
TEST(the_release_comes_last_with_several_senders)
{
	static char large[8 * MIB], space[sizeof large + 8];
	struct node slow, quick, target;
	bool landed = false;

	open_multi(&slow, &target, FI_EP_RDM, 0);
	node_open(&quick, OPTS());
	pair_join(&quick, &target);
	ping(&slow, &target);
	ping(&quick, &target);
	OK(fi_setopt(&target.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 1 }, sizeof(size_t)));
	post(&target, RECV, space, sizeof space, .flags = FI_MULTI_RECV);
	fill(large, sizeof large, 3);
	post(&slow, SEND, large, sizeof large);
	slow.paused = true;
	drive_ms(20);
	post(&quick, SEND, sent, 8, .form = BY_INJECT);
	drive_ms(20);
	slow.paused = false;
	for (struct completion done = { 0 }; !(done.flags & FI_MULTI_RECV);) {
		done = expect(target.rxcq, space);
		landed |= done.len == sizeof large && filled(done.buf, done.len, 3);
	}
	CHECK(landed);
	expect_none(target.rxcq);
	node_close(&quick);
	pair_close(&slow, &target);
}
