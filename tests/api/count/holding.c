/* Bursts are held back to share a write, but no message depends on the sender's next call.
 * The benchmark's held/ workloads measure how long the wait is. */
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <time.h>

#include "imports.h"
#include "transfer.h"

#define BURST 64

static char out[8], in[8];

/* Sends `count` messages and waits for them without another call to the sender. */
static struct counts send_and_forget(struct node *a, struct node *b, enum form form, int count)
{
	struct counts counts;

	for (int i = 0; i < count; i++)
		post(b, TRECV, in, sizeof in, .tag = i);
	a->paused = true;
	counts_take();
	clock_freeze();
	for (int i = 0; i < count; i++)
		OK(transfer(a->ep, a->peer, TRANSFER(TSEND, out, sizeof out, .form = form, .tag = i)));
	clock_thaw();
	counts = counts_take();
	if (count == 1 && counts.writes) {
		int unsent;

		OK(ioctl(counts.last_written, SIOCOUTQNSD, &unsent));
		CHECK_EQ(unsent, 0);
	}
	for (int i = 0; i < count; i++)
		CHECK_EQ(expect(b->rxcq, in).tag, i);
	for (int i = 0; i < count && form != BY_INJECT; i++)
		expect(a->txcq, out);
	a->paused = false;
	return counts;
}

/* The posting call itself writes it, and the kernel keeps none of it back. */
TEST_BOTH(a_lone_message_leaves_at_once)
{
	struct node a, b;

	open_counted(&a, &b, type);
	for (int round = 0; round < 100; round++) {
		CHECK_EQ(send_and_forget(&a, &b, round % 2 ? BY_INJECT : BY_PLAIN, 1).writes, 1);
		ping(&b, &a);
	}
	pair_close(&a, &b);
}

/* With no pause at all: that the sender has polled for the burst tells that it is over. */
TEST_BOTH(a_lone_message_leaves_at_once_after_a_completed_burst)
{
	struct fi_cq_tagged_entry entries[BURST];
	struct node a, b;

	open_counted(&a, &b, type);
	for (int round = 0; round < 400; round++) {
		int count = round % 20 ? 1 + round % 10 : BURST;
		struct counts counts;

		for (int i = 0; i <= count; i++)
			post(&b, TRECV, in, sizeof in);
		for (int i = 0; i < count; i++)
			OK(fi_tsend(a.ep, out, sizeof out, NULL, a.peer, 0, out));
		for (int left = count; left;) {
			ssize_t read = fi_cq_read(a.txcq, entries, left);

			CHECK(read > 0 || read == -FI_EAGAIN);
			left -= read > 0 ? read : 0;
		}
		counts_take();
		OK(fi_tsend(a.ep, out, sizeof out, NULL, a.peer, 0, out));
		counts = counts_take();
		if (counts.writes != 1)
			FAIL("%ld writes for the send after a burst of %d", counts.writes, count);
		expect(a.txcq, out);
		for (int i = 0; i <= count; i++)
			expect(b.rxcq, in);
	}
	pair_close(&a, &b);
}

static int64_t now_us(void)
{
	struct timespec now;

	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

/* The sender never reads its queue, so only a pause tells that the burst is over. This one is too
 * short for the provider to poll or flush by itself, which would end the burst anyway. */
TEST_BOTH(a_lone_message_leaves_at_once_after_a_pause)
{
	enum { LONE = 4, PAUSE_US = 100 };
	struct node a, b;

	open_counted(&a, &b, type);
	for (int round = 0; round < 50; round++) {
		for (int i = 0; i < BURST + LONE; i++)
			post(&b, TRECV, in, sizeof in);
		for (int i = 0; i < BURST; i++)
			OK(fi_tinject(a.ep, out, sizeof out, a.peer, 0));
		for (int i = 0; i < LONE; i++) {
			for (int64_t end = now_us() + PAUSE_US; now_us() < end;)
				;
			counts_take();
			OK(fi_tinject(a.ep, out, sizeof out, a.peer, 0));
			/* Before it, the call may flush what is left of the burst. */
			CHECK(counts_take().writes >= 1);
		}
		a.paused = true;
		for (int i = 0; i < BURST + LONE; i++)
			expect(b.rxcq, in);
		a.paused = false;
	}
	pair_close(&a, &b);
}

/* Whole bursts teach the provider to hold, and a shorter one then leaves its end held. */
static void check_bursts_arrive(enum fi_ep_type type, enum form form)
{
	int stranded = 0;
	struct node a, b;

	open_counted(&a, &b, type);
	for (int count = 3; count < BURST; count += 3) {
		for (int i = 0; i < 8; i++)
			send_and_forget(&a, &b, form, BURST);
		/* Some bursts find the alarm set and others find the thread idle. */
		sleep_ms(count % 4 ? 0 : 30);
		stranded += send_and_forget(&a, &b, form, count).writes == 1;
	}
	CHECK(stranded > 0);
	pair_close(&a, &b);
}

TEST_BOTH(held_sends_arrive_without_another_call)
{
	check_bursts_arrive(type, BY_PLAIN);
}

TEST_BOTH(held_injects_arrive_without_another_call)
{
	check_bursts_arrive(type, BY_INJECT);
}
