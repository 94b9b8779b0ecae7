/* A hold must pay for itself: the writes of each pattern, and how often a message is left held while
 * the sender computes. The provider's clock is the test's. */
#include "imports.h"
#include "transfer.h"
#include "usage.h"

#define WINDOW 64

static char out[8], in[8];
static struct node a, b;

struct outcome {
	/* Of the posts. */
	long writes, alarms;
	/* The sender has computed with a message held. */
	bool missed;
};

static void begin(enum fi_ep_type type)
{
	open_counted(&a, &b, type);
	clock_freeze();
	timers_stretch();
}

static void end(void)
{
	clock_thaw();
	pair_close(&a, &b);
}

/* Posts messages `gap` microseconds apart, computes, and waits for them all. */
static struct outcome burst(int count, int gap, int compute)
{
	struct counts posts;
	long late;

	for (int i = 0; i < count; i++)
		post(&b, TRECV, in, sizeof in);
	counts_take();
	for (int i = 0; i < count; i++) {
		clock_advance_us(i ? gap : 0);
		OK(fi_tsend(a.ep, out, sizeof out, NULL, a.peer, 0, out));
	}
	posts = counts_take();
	clock_advance_us(compute);
	fi_cq_read(a.txcq, NULL, 0);
	late = counts_take().writes;
	for (int i = 0; i < count; i++) {
		expect(a.txcq, out);
		expect(b.rxcq, in);
	}
	/* The answer keeps the sender in credit. */
	ping(&b, &a);
	return (struct outcome){ posts.writes, posts.alarms, late && compute };
}

static void stream(int windows)
{
	while (windows--)
		burst(WINDOW, 0, 0);
}

TEST_BOTH(a_producer_is_never_held)
{
	begin(type);
	stream(10);
	for (int gap = 4; gap <= 40; gap += 4)
		CHECK_EQ(burst(WINDOW, gap, 0).writes, WINDOW);
	end();
}

TEST_BOTH(a_regular_burst_leaves_with_its_last_post)
{
	begin(type);
	for (int round = 0; round < 100; round++) {
		/* After the longer pause, the burst has to set the alarm anew. */
		struct outcome outcome = burst(16, 0, round % 3 ? 200 : 900);

		CHECK(!outcome.missed);
		CHECK_EQ(outcome.writes, round ? 2 : 16);
	}
	end();
}

TEST_BOTH(two_regular_bursts_are_both_learnt)
{
	begin(type);
	for (int round = 0; round < 100; round++) {
		struct outcome longer = burst(26, 0, 200), shorter = burst(8, 0, 200);

		if (round >= 10) {
			CHECK(!longer.missed && !shorter.missed);
			CHECK_EQ(longer.writes, 3);
			CHECK_EQ(shorter.writes, 2);
		}
	}
	end();
}

TEST_BOTH(a_miss_stops_holding_and_does_not_recur)
{
	begin(type);
	stream(10);
	CHECK(burst(20, 0, 200).missed);
	CHECK_EQ(burst(WINDOW, 0, 0).writes, WINDOW);
	for (int round = 0; round < 100; round++) {
		CHECK(!burst(20, 0, 200).missed);
		stream(1);
	}
	end();
}

TEST_BOTH(random_bursts_seldom_miss)
{
	uint64_t state = 1;
	int misses = 0;

	begin(type);
	stream(10);
	for (int round = 0; round < 1000; round++)
		misses += burst(1 + next_random(&state) % WINDOW, 0, 200).missed;
	CHECK_AT_MOST(misses, 100);
	end();
}

TEST_BOTH(holding_resumes_when_the_computing_ends)
{
	uint64_t state = 1;

	begin(type);
	for (int round = 0; round < 200; round++)
		burst(1 + next_random(&state) % WINDOW, 0, 200);
	CHECK(burst(WINDOW, 0, 0).writes > WINDOW / 2);
	stream(260);
	CHECK_EQ(burst(WINDOW, 0, 0).writes, 2);
	end();
}

TEST_BOTH(a_long_run_is_not_held_to_its_end)
{
	struct outcome outcome;

	begin(type);
	for (int round = 0; round < 5; round++)
		outcome = burst(200, 1, 0);
	CHECK(outcome.writes >= 200 / 32);
	CHECK_AT_MOST(outcome.writes, 200 / 20);
	end();
}

TEST_BOTH(a_stream_seldom_sets_the_alarm)
{
	long alarms = 0;

	begin(type);
	for (int round = 0; round < 100; round++) {
		alarms += burst(WINDOW, 0, 0).alarms;
		clock_advance_us(15);
	}
	CHECK(alarms > 0);
	CHECK_AT_MOST(alarms, 12);
	end();
}

/* One burst to one peer has taught it to hold where this pattern has only frames to other peers. */
TEST(frames_held_for_several_peers_miss_only_once)
{
	struct node others[4];
	int misses = 0;

	open_counted(&a, &b, FI_EP_RDM);
	for (size_t i = 0; i < COUNT(others); i++) {
		const fi_addr_t first = a.peer;

		node_open(&others[i], OPTS());
		pair_join(&others[i], &a);
		ping(&a, &others[i]);
		others[i].peer = a.peer, a.peer = first;
	}
	clock_freeze();
	timers_stretch();
	stream(3);
	for (int round = 0; round < 20; round++) {
		counts_take();
		for (size_t i = 0; i < COUNT(others); i++)
			OK(fi_tinject(a.ep, out, sizeof out, others[i].peer, 0));
		misses += counts_take().writes < (long)COUNT(others);
		clock_advance_us(200);
		burst(1, 0, 0);
	}
	CHECK_EQ(misses, 1);
	for (size_t i = 0; i < COUNT(others); i++)
		node_close(&others[i]);
	end();
}
