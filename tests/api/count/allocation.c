/* Once its pools are warm, the provider allocates nothing for a message. */
#include "imports.h"
#include "transfer.h"

#define KEY 1
#define ROUNDS 100

struct load {
	enum verb verb;
	enum form form;
	size_t len;
	int window;
	uint64_t flags, ignore;
	bool unexpected, reversed;
};

static char out[MIB], in[MIB];

static void post_receives(struct node *b, const struct load *load, uint64_t tag, int count)
{
	for (int i = 0; i < count; i++)
		post(b, receive_for(load->verb), in, load->len,
		     .tag = (tag + (load->reversed ? count - 1 - i : i)) << 8, .ignore = load->ignore);
}

/* No tag is used twice, so a table that kept its keys would have to grow. */
static void run_round(struct node *a, struct node *b, const struct load *load, int count)
{
	static uint64_t tag;
	bool message = load->verb == SEND || load->verb == TSEND;

	if (message && !load->unexpected)
		post_receives(b, load, tag, count);
	/* A slow build would hold frames, and so grow its send log, only now and then. */
	clock_freeze();
	for (int i = 0; i < count; i++)
		post(a, load->verb, out, load->len, .form = load->form, .flags = load->flags,
		     .tag = (tag + i) << 8, .key = KEY);
	clock_thaw();
	for (int i = 0; i < count && load->form != BY_INJECT; i++)
		expect(a->txcq, out);
	if (load->unexpected) {
		settle(a, b);
		/* This one's receive has to search all that has arrived, which builds their table. */
		settle(a, b);
		post_receives(b, load, tag, count);
	}
	for (int i = 0; i < count && message; i++)
		CHECK_EQ(expect(b->rxcq, in).len, load->len);
	tag += count;
}

/* How much is unacknowledged, and so copied, depends on TCP's timers. This is as much as can be. */
static void write_unread(struct node *from, struct node *to)
{
	node_mr(to, in, sizeof in, KEY + 1);
	ping(from, to);
	to->paused = true;
	for (int i = 0; i < 3; i++)
		post(from, WRITE, out, sizeof out, .key = KEY + 1);
	drive_ms(20);
	to->paused = false;
	for (int i = 0; i < 3; i++)
		expect(from->txcq, out);
	settle(from, to);
	/* The next long write gives the copies back to the pool. */
	post(from, WRITE, out, 4 * KIB, .key = KEY + 1, .flags = FI_DELIVERY_COMPLETE);
	expect(from->txcq, out);
}

static void check_none(enum fi_ep_type type, const struct load *load)
{
	struct node a, b;

	/* Left to tune itself, a receive buffer can grow to acknowledge all of write_unread(). */
	shell("echo 4096 262144 262144 >/proc/sys/net/ipv4/tcp_rmem");
	shell("echo 4096 4194304 4194304 >/proc/sys/net/ipv4/tcp_wmem");
	open_counted(&a, &b, type);
	node_mr(&b, in, sizeof in, KEY);
	/* An idle spell starts a thread, once. */
	await_doorbell(a.txcq);
	await_doorbell(b.rxcq);
	/* A wider window takes every pool past what the counted rounds can need. */
	for (int round = 0; round < ROUNDS; round++)
		run_round(&a, &b, load, 3 * load->window);
	if (type == FI_EP_RDM) {
		write_unread(&a, &b);
		write_unread(&b, &a);
		/* Shorter writes are copied into smaller buffers. */
		for (int round = 0; round < ROUNDS; round++)
			run_round(&a, &b, load, load->window);
	}
	CHECK(counts_take().allocations > 0);
	for (int round = 0; round < ROUNDS; round++)
		run_round(&a, &b, load, load->window);
	CHECK_EQ(counts_take().allocations, 0);
	pair_close(&a, &b);
}

#define CASE(name, ...)                                                                            \
	TEST_BOTH(none_for_##name)                                                                 \
	{                                                                                          \
		check_none(type, &(struct load){ __VA_ARGS__ });                                   \
	}

CASE(a_lone_message, SEND, BY_PLAIN, 8, .window = 1)
CASE(a_burst, TSEND, BY_PLAIN, 8, .window = 64)
CASE(injects, TSEND, BY_INJECT, 64, .window = 64)
CASE(masked_tags_in_reverse, TSEND, BY_PLAIN, 8, .window = 64, .ignore = 0xff, .reversed = true)
CASE(acknowledged_sends, TSEND, BY_MSG, 8, .window = 64, .flags = FI_DELIVERY_COMPLETE)
CASE(large_messages, TSEND, BY_PLAIN, MIB, .window = 1)
CASE(small_unexpected_messages, TSEND, BY_PLAIN, 8, .window = 64, .unexpected = true)
CASE(unexpected_pages, TSEND, BY_PLAIN, 4 * KIB, .window = 16, .unexpected = true)
CASE(writes, WRITE, BY_MSG, 4 * KIB, .window = 16, .flags = FI_DELIVERY_COMPLETE)
CASE(reads, READ, BY_PLAIN, 4 * KIB, .window = 16)
CASE(atomics, ADD, BY_MSG, 8, .window = 16, .flags = FI_DELIVERY_COMPLETE)
CASE(fetching_atomics, FETCH, BY_PLAIN, 8, .window = 16)
