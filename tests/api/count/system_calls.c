/* System calls per message, as the median of many rounds. */
#include "imports.h"
#include "transfer.h"
#include "usage.h"

#define ROUNDS 101
#define WINDOW 64

static char out[MIB], in[MIB];

/* What a round costs one side, up to its last completion. Calls include those to the poller, which
 * is asked now and then, so only the writes and reads can be pinned exactly. */
enum figure { SENDER_CALLS, SENDER_WRITES, RECEIVER_CALLS, RECEIVER_READS, RECEIVER_WRITES, FIGURES };
struct cost {
	long of[FIGURES];
};

static int compare(const void *a, const void *b)
{
	return *(const long *)a - *(const long *)b;
}

static long median(long *values)
{
	qsort(values, ROUNDS, sizeof *values, compare);
	return values[ROUNDS / 2];
}

/* Reads at most `count` entries in one call, which is also all the progress that the node makes. */
static int reap(struct fid_cq *cq, int count)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t got = count ? fi_cq_read(cq, entries, count) : 0;

	CHECK(got >= 0 || got == -FI_EAGAIN);
	return got < 0 ? 0 : got;
}

static struct cost run_round(struct node *from, struct node *to, size_t len, int count, uint64_t flags)
{
	struct cost cost = { 0 };
	struct counts counts;

	for (int i = 0; i < count; i++)
		post(to, TRECV, in, len);
	counts_take();
	for (int i = 1; i <= count; i++)
		post(from, TSEND, out, len, .flags = i < count ? flags : flags & ~FI_MORE);
	for (int sends = count, receives = count; sends || receives;) {
		sends -= reap(from->txcq, sends);
		counts = counts_take();
		cost.of[SENDER_CALLS] += counts.calls;
		cost.of[SENDER_WRITES] += counts.writes;
		receives -= reap(to->rxcq, receives);
		counts = counts_take();
		cost.of[RECEIVER_CALLS] += counts.calls;
		cost.of[RECEIVER_READS] += counts.reads;
		cost.of[RECEIVER_WRITES] += counts.writes;
	}
	return cost;
}

/* Every round is answered by one short message. */
static struct cost measure(enum fi_ep_type type, size_t len, int count, uint64_t flags)
{
	long figures[FIGURES][ROUNDS];
	struct cost cost;
	struct node a, b;

	open_counted(&a, &b, type);
	clock_freeze();
	timers_stretch();
	for (int round = 0; round < ROUNDS; round++) {
		cost = run_round(&a, &b, len, count, flags);
		for (int figure = 0; figure < FIGURES; figure++)
			figures[figure][round] = cost.of[figure];
		run_round(&b, &a, 8, 1, 0);
	}
	clock_thaw();
	pair_close(&a, &b);
	for (int figure = 0; figure < FIGURES; figure++)
		cost.of[figure] = median(figures[figure]);
	CHECK(cost.of[SENDER_WRITES] > 0 && cost.of[RECEIVER_READS] > 0);
	return cost;
}

TEST_BOTH(a_lone_message_is_one_write_and_one_read)
{
	struct cost cost = measure(type, 8, 1, 0);

	CHECK_EQ(cost.of[SENDER_CALLS], 1);
	CHECK_EQ(cost.of[RECEIVER_READS], 1);
	CHECK_EQ(cost.of[RECEIVER_WRITES], 0);
	CHECK_AT_MOST(cost.of[RECEIVER_CALLS], 2);
}

TEST_BOTH(a_hinted_burst_is_one_write)
{
	struct cost cost = measure(type, 8, WINDOW, FI_MORE);

	CHECK_EQ(cost.of[SENDER_WRITES], 1);
	CHECK_AT_MOST(cost.of[SENDER_CALLS], 3);
	CHECK_AT_MOST(cost.of[RECEIVER_CALLS], 2);
}

TEST_BOTH(a_burst_without_a_hint_is_coalesced)
{
	struct cost cost = measure(type, 8, WINDOW, 0);

	CHECK_EQ(cost.of[SENDER_WRITES], 2);
	CHECK_AT_MOST(cost.of[SENDER_CALLS], 3);
	CHECK_AT_MOST(cost.of[RECEIVER_CALLS], WINDOW / 8);
}

TEST_BOTH(a_burst_of_pages_is_coalesced)
{
	struct cost cost = measure(type, 4 * KIB, WINDOW, 0);

	CHECK_AT_MOST(cost.of[SENDER_CALLS], WINDOW / 4);
	CHECK_AT_MOST(cost.of[RECEIVER_CALLS], WINDOW / 4);
}

TEST_BOTH(acknowledgements_share_a_write)
{
	CHECK_EQ(measure(type, 8, WINDOW, FI_MORE | FI_DELIVERY_COMPLETE).of[RECEIVER_WRITES], 1);
}

TEST_BOTH(a_large_message_moves_in_large_pieces)
{
	struct cost cost = measure(type, MIB, 1, 0);

	CHECK_AT_MOST(cost.of[SENDER_CALLS], MIB / (64 * KIB));
	CHECK_AT_MOST(cost.of[RECEIVER_CALLS], MIB / (64 * KIB));
}

static struct node receiver;

static void poll_receiver(void)
{
	fi_cq_read(receiver.rxcq, NULL, 0);
}

/* Posts a message that has to wait for its receive's answer, and returns what that call costs. */
static struct counts offer(struct node *sender)
{
	post(&receiver, TRECV, in, MIB);
	counts_take();
	OK(fi_tsend(sender->ep, out, MIB, NULL, sender->peer, 0, out));
	return counts_take();
}

TEST_BOTH(a_long_rendezvous_leaves_with_its_post_if_the_receiver_polls)
{
	struct node sender;

	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	open_counted(&sender, &receiver, type);
	clock_freeze();
	timers_stretch();
	before_each_poll(poll_receiver);
	CHECK(offer(&sender).writes >= 2);
	before_each_poll(NULL);
	expect(sender.txcq, out);
	expect(receiver.rxcq, in);
	/* One that does not is waited for briefly, and only once. */
	CHECK_AT_MOST(offer(&sender).calls, 140);
	CHECK_AT_MOST(offer(&sender).calls, 3);
	clock_thaw();
	for (int i = 0; i < 2; i++) {
		expect(sender.txcq, out);
		expect(receiver.rxcq, in);
	}
	pair_close(&sender, &receiver);
}
