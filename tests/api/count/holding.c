/* Bursts are held back to share a write, but no message depends on the sender's next call.
 * The benchmark's held/ workloads measure how long the wait is. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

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
	for (int i = 0; i < count; i++)
		OK(transfer(a->ep, a->peer, TRANSFER(TSEND, out, sizeof out, .form = form, .tag = i)));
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
static void check_lone(struct node *a, struct node *b, enum form form)
{
	CHECK_EQ(send_and_forget(a, b, form, 1).writes, 1);
}

TEST_BOTH(a_lone_message_leaves_at_once)
{
	struct node a, b;

	open_counted(&a, &b, type);
	for (int round = 0; round < 100; round++) {
		check_lone(&a, &b, BY_PLAIN);
		ping(&b, &a);
	}
	pair_close(&a, &b);
}

/* The sender never reads its queue, so only the pause tells that the burst is over. */
TEST_BOTH(a_lone_message_leaves_at_once_after_a_burst)
{
	struct node a, b;

	open_counted(&a, &b, type);
	for (int round = 0; round < 5; round++) {
		send_and_forget(&a, &b, BY_INJECT, BURST);
		for (int i = 0; i < 8; i++) {
			sleep_ms(5);
			check_lone(&a, &b, BY_INJECT);
		}
	}
	pair_close(&a, &b);
}

static void check_bursts_arrive(enum fi_ep_type type, enum form form)
{
	long held = 0;
	struct node a, b;

	open_counted(&a, &b, type);
	for (int count = 2; count <= BURST; count++) {
		held += count - send_and_forget(&a, &b, form, count).writes;
		/* Some bursts find the flusher awake and others find it idle. */
		sleep_ms(count % 8 ? 0 : 30);
	}
	CHECK(held > 0);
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
