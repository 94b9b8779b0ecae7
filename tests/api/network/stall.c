/* FI_TCP_STALL_REPORT. */
#include "rank.h"

static void open_stalled(struct node *a, struct node *b, enum fi_wait_obj wait)
{
	static char buf[8];

	setenv("FI_TCP_STALL_REPORT", "1", 1);
	node_open(a, OPTS(.port = 7000, .wait = wait));
	node_open(b, OPTS(.port = 7001));
	pair_join(a, b);
	post_on(a->ep, a->peer, TRECV, buf, sizeof buf, .tag = 0x2a);
	post(b, TSEND, buf, sizeof buf, .tag = 0x2b, .flags = FI_MATCH_COMPLETE);
	drive_ms(50);
}

static void expect_report(struct node *a, struct node *b)
{
	CHECK_EQ(count_alerts("no progress for"), 2);
	CHECK_EQ(count_alerts("127.0.0.1:7000 with 127.0.0.1:7001: receives that wait for a message: 1 (tag 0x2a); "
			      "messages that no receive matches: 1 (tag 0x2b); connected"), 1);
	CHECK_EQ(count_alerts("127.0.0.1:7001 with 127.0.0.1:7000: operations that wait for its answer or receive: 1"), 1);
	pair_close(a, b);
}

TEST(a_program_that_spins_is_reported_once)
{
	struct node a, b;

	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	open_stalled(&a, &b, FI_WAIT_NONE);
	UNTIL(count_alerts("") == 4);
	drive_ms(1500);
	expect_report(&a, &b);
}

TEST(a_program_that_makes_no_call_is_reported)
{
	struct node a, b;

	/* Whoever asks for the report wants it. */
	setenv("FI_TCP_QUIET", "1", 1);
	open_stalled(&a, &b, FI_WAIT_NONE);
	a.paused = b.paused = true;
	UNTIL(count_alerts("") == 4);
	expect_report(&a, &b);
}

TEST(a_program_that_sleeps_in_a_call_is_reported)
{
	struct fi_cq_tagged_entry entry;
	struct node a, b;

	open_stalled(&a, &b, FI_WAIT_UNSPEC);
	for (int i = 0; i < 30 && count_alerts("") < 4; i++)
		CHECK_EQ(fi_cq_sread(a.rxcq, &entry, 1, NULL, 1000), -FI_EAGAIN);
	expect_report(&a, &b);
}

TEST(a_program_with_one_busy_endpoint_is_not)
{
	struct node a, b, c, d;

	open_stalled(&a, &b, FI_WAIT_NONE);
	pair_open(&c, &d, OPTS());
	for (int64_t start = now_ms(); now_ms() - start < 2500;)
		ping(&c, &d);
	CHECK_EQ(count_alerts(""), 0);
	pair_close(&c, &d);
	UNTIL(count_alerts("") == 4);
	expect_report(&a, &b);
}
