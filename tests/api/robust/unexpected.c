/* A message without a receive blocks nothing, and all of them together keep to a budget. */
#include "transfer.h"
#include "usage.h"

#define BUDGET (4 * MIB)
/* Buffers are rounded up by at most a quarter, and both sides keep a record of each message. */
#define OVERHEAD (BUDGET / 4 + 3 * MIB)

static void set_budget(void)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "4194304", 1);
}

/* Message i has tag i and seed i. */
static char *messages(size_t count, size_t len)
{
	char *all = zeroed(count * len);

	for (size_t i = 0; i < count; i++)
		fill(all + i * len, len, i);
	return all;
}

static void send_all(struct node *from, enum verb verb, char *all, size_t count, size_t len)
{
	for (size_t i = 0; i < count; i++)
		post(from, verb, all + i * len, len, .tag = i, .context = all);
}

static void receive_one(struct node *to, enum verb verb, char *buf, size_t len, size_t i)
{
	post(to, verb, buf, len, .tag = i);
	CHECK_EQ(expect(to->rxcq, buf).len, len);
	CHECK(filled(buf, len, i));
}

static void expect_all(struct node *from, char *all, size_t count)
{
	while (count--)
		expect(from->txcq, all);
	free(all);
}

static void in_reverse(enum fi_ep_type type, size_t count, size_t len)
{
	char *all = messages(count, len), *buf = zeroed(len);
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
	send_all(&a, TSEND, all, count, len);
	for (size_t i = count; i--;)
		receive_one(&b, TRECV, buf, len, i);
	expect_all(&a, all, count);
	pair_close(&a, &b);
	free(buf);
}

TEST_BOTH(a_thousand_tags_in_reverse)
{
	in_reverse(type, 1000, 64);
}

TEST_BOTH(a_hundred_mebibytes_in_reverse)
{
	in_reverse(type, 100, MIB);
}

TEST(in_reverse_without_any_budget)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	in_reverse(FI_EP_RDM, 1000, 64);
}

TEST_BOTH(a_read_passes_an_untagged_message)
{
	char *region = patterned(KIB, 1), got[KIB], *message = messages(1, 100);
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&a, region, KIB, 7);
	send_all(&a, SEND, message, 1, 100);
	expect_all(&a, message, 1);
	post(&b, READ, got, sizeof got, .key = 7);
	expect(b.txcq, got);
	CHECK(filled(got, sizeof got, 1));
	receive_one(&b, RECV, got, 100, 0);
	pair_close(&a, &b);
	free(region);
}

TEST(from_a_sender_that_is_not_in_the_av)
{
	char *sent = messages(2, 100), got[100];
	union address name;
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	name = node_name(&b);
	a.peer = node_insert(&a, &name);
	post(&a, TSEND, sent, 100, .tag = 5);
	post(&a, SEND, sent + 100, 100, .context = sent);
	receive_one(&b, RECV, got, 100, 1);

	name = node_name(&a);
	b.peer = node_insert(&b, &name);
	post_on(b.ep, b.peer, TRECV, got, 100, .tag = 5);
	CHECK_EQ(expect(b.rxcq, got).source, b.peer);
	CHECK(filled(got, 100, 0));
	expect_all(&a, sent, 2);
	pair_close(&a, &b);
}

/* Each transfer of `a` ends with a completion of `context`, among those of held messages. */
static size_t skip_to(struct node *a, void *context)
{
	size_t skipped = 0;

	for (struct completion done; (done = cq_next(a->txcq)).context != context || done.err; skipped++)
		CHECK_EQ(done.err, 0);
	return skipped;
}

static void beyond_the_budget(enum fi_ep_type type, size_t count, size_t len)
{
	char *all = messages(count, len), *buf = zeroed(len), region[2][64], small[64] = { 0 };
	size_t left = count;
	struct node a, b;
	int64_t before;

	set_budget();
	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
	node_mr(&a, region[0], 64, 1);
	node_mr(&b, region[1], 64, 1);
	ping(&a, &b);
	before = heap_bytes();
	send_all(&a, TSEND, all, count, len);

	post(&a, WRITE, small, 64, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	left -= skip_to(&a, small);
	CHECK_AT_MOST(heap_bytes() - before, BUDGET + OVERHEAD);
	post(&a, READ, small, 64, .key = 1);
	left -= skip_to(&a, small);
	post(&b, WRITE, small, 64, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	expect(b.txcq, small);
	post(&b, READ, small, 64, .key = 1);
	expect(b.txcq, small);
	ping(&b, &a);

	for (size_t i = count; i--;)
		receive_one(&b, TRECV, buf, len, i);
	expect_all(&a, all, left);
	pair_close(&a, &b);
	free(buf);
}

TEST_BOTH(large_messages_keep_to_the_budget)
{
	beyond_the_budget(type, 64, MIB);
}

TEST_BOTH(small_messages_keep_to_the_budget)
{
	beyond_the_budget(type, 1500, 16 * KIB + 1);
}

TEST_BOTH(untagged_messages_keep_to_the_budget_and_their_order)
{
	const size_t count = 128, len = 256 * KIB;
	char *all = messages(count, len), *buf = zeroed(len);
	struct node a, b;
	int64_t before;

	set_budget();
	pair_open(&a, &b, OPTS(.type = type));
	before = heap_bytes();
	send_all(&a, SEND, all, count, len);
	drive_ms(200);
	CHECK_AT_MOST(heap_bytes() - before, BUDGET + OVERHEAD);
	for (size_t i = 0; i < count; i++)
		receive_one(&b, RECV, buf, len, i);
	expect_all(&a, all, count);
	pair_close(&a, &b);
	free(buf);
}

TEST(many_senders_share_one_budget)
{
	const size_t count = 32, len = 128 * KIB;
	char *all = messages(count, len), *buf = zeroed(len);
	struct node senders[24], b;
	int64_t before;

	set_budget();
	node_open(&b, OPTS());
	for (size_t i = 0; i < COUNT(senders); i++) {
		node_open(&senders[i], OPTS());
		pair_join(&senders[i], &b);
		ping(&senders[i], &b);
	}
	before = heap_bytes();
	for (size_t i = 0; i < COUNT(senders); i++)
		send_all(&senders[i], TSEND, all, count, len);
	drive_ms(200);
	CHECK_AT_MOST(heap_bytes() - before, BUDGET + OVERHEAD);
	for (size_t i = count * COUNT(senders); i--;)
		receive_one(&b, TRECV, buf, len, i / COUNT(senders));
	for (size_t i = 0; i < COUNT(senders); i++) {
		for (size_t n = 0; n < count; n++)
			expect(senders[i].txcq, all);
		node_close(&senders[i]);
	}
	node_close(&b);
	free(all);
	free(buf);
}

/* A send completes before its receive is posted only while there is budget for it. */
TEST(the_budget_returns_from_peers_that_have_left)
{
	const size_t len = 8 * KIB;
	char *sent = messages(1, len), *buf = zeroed(len);
	struct node a, b;

	set_budget();
	node_open(&b, OPTS());
	for (size_t round = 0; round < 2 * BUDGET / len; round++) {
		if (round % 8 == 0) {
			node_open(&a, OPTS());
			pair_join(&a, &b);
		}
		post(&a, TSEND, sent, len);
		expect(a.txcq, sent);
		receive_one(&b, TRECV, buf, len, 0);
		if (round % 8 == 7)
			node_close(&a);
	}
	node_close(&b);
	free(sent);
	free(buf);
}

/* The number of unmatched messages is bounded too: for this budget, by this. */
#define MESSAGE_LIMIT 16384

/* Injects consecutive tags until `least` are accepted and the next is refused for a while. */
static size_t inject_until_refused(struct node *from, uint64_t first_tag, size_t least)
{
	size_t accepted = 0;
	char buf[128];

	for (struct waiter waiter = { 0 }; waiter.turns < 30 || accepted < least;) {
		ssize_t ret;

		fill(buf, sizeof buf, first_tag + accepted);
		if ((ret = fi_tinject(from->ep, buf, sizeof buf, from->peer, first_tag + accepted))) {
			CHECK_EQ(ret, -FI_EAGAIN);
			wait_turn(&waiter, HERE, "room for an inject");
		} else {
			CHECK(++accepted <= MESSAGE_LIMIT + from->info->tx_attr->size);
			waiter.turns = 0;
		}
	}
	return accepted;
}

TEST(small_messages_without_receives_end_in_a_full_queue_and_a_warning)
{
	struct node a, b;
	size_t accepted;
	int64_t before;
	char buf[128];

	set_budget();
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	before = heap_bytes();
	accepted = inject_until_refused(&a, 0, MESSAGE_LIMIT);
	UNTIL(log_count("FI_TCP_UNEXPECTED_BYTES"));
	CHECK_AT_MOST(heap_bytes() - before, MESSAGE_LIMIT * 640);
	ping(&b, &a);
	for (size_t i = accepted; i--;)
		receive_one(&b, TRECV, buf, sizeof buf, i);
	ping(&a, &b);
	CHECK_EQ(log_count("FI_TCP_UNEXPECTED_BYTES"), 1);
	pair_close(&a, &b);
}

TEST(a_sender_goes_on_once_the_backlog_of_another_is_gone)
{
	struct node hog, a, b;
	size_t accepted;
	char buf[128];

	set_budget();
	pair_open(&hog, &b, OPTS());
	accepted = inject_until_refused(&hog, 0, MESSAGE_LIMIT);
	UNTIL(log_count("FI_TCP_UNEXPECTED_BYTES"));
	node_open(&a, OPTS());
	pair_join(&a, &b);
	ping(&a, &b);
	inject_until_refused(&a, 2 * MESSAGE_LIMIT, 1);
	drive_ms(20);
	while (accepted--)
		receive_one(&b, TRECV, buf, sizeof buf, accepted);
	ping(&a, &b);
	node_close(&hog);
	pair_close(&a, &b);
}

/* Each sender is within its own bound, and leaves its messages behind. */
TEST(small_messages_of_many_senders_do_not_add_up_without_bound)
{
	char buf[128] = { 0 };
	struct node a, b;
	int64_t before;

	set_budget();
	setenv("FI_TCP_LINGER", "20", 1);
	node_open(&b, OPTS());
	before = heap_bytes();
	for (int sender = 0; sender < 16; sender++) {
		node_open(&a, OPTS());
		pair_join(&a, &b);
		ping(&a, &b);
		for (int sent = 0, refusals = 0; sent < 8192 && refusals < 3;) {
			refusals = fi_tinject(a.ep, buf, sizeof buf, a.peer, sent) ? refusals + 1 : 0;
			sent += !refusals;
			if (refusals)
				drive_ms(1);
		}
		drive_ms(5);
		node_close(&a);
	}
	CHECK_AT_MOST(heap_bytes() - before, 6 * BUDGET);
	node_close(&b);
}

#define FLOOD 128
#define FLOOD_LEN (256 * KIB)

static void flood(struct peer *parent)
{
	char *all = messages(FLOOD, FLOOD_LEN);
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	send_all(&node, parent->arg, all, FLOOD, FLOOD_LEN);
	expect_all(&node, all, FLOOD);
	peer_await(parent);
	node_close(&node);
}

static void back_pressure(enum verb verb)
{
	char *buf = zeroed(FLOOD_LEN);
	struct node node, other;
	struct peer peer;
	int64_t before;

	set_budget();
	peer = peer_start(flood, .provider = PROVIDER_C, .arg = verb);
	pair_open(&node, &other, OPTS());
	before = heap_bytes();
	peer_join(&peer, &node);
	UNTIL(log_count("FI_TCP_UNEXPECTED_BYTES"));
	drive_ms(100);
	CHECK_AT_MOST(heap_bytes() - before, BUDGET + OVERHEAD);

	/* Only that connection waits. */
	post(&other, TSEND, buf, 8, .tag = FLOOD);
	post(&node, TRECV, buf + 8, 8, .tag = FLOOD);
	expect(node.rxcq, buf + 8);

	for (size_t i = 0; i < FLOOD; i++)
		receive_one(&node, receive_for(verb), buf, FLOOD_LEN, i);
	CHECK_EQ(log_count("FI_TCP_UNEXPECTED_BYTES"), 1);
	peer_signal(&peer);
	peer_finish(&peer);
	pair_close(&node, &other);
	free(buf);
}

TEST(tagged_messages_of_a_c_peer_meet_back_pressure)
{
	back_pressure(TSEND);
}

TEST(untagged_messages_of_a_c_peer_meet_back_pressure)
{
	back_pressure(SEND);
}

TEST(a_c_peers_messages_in_reverse)
{
	struct peer peer = peer_start(flood, .provider = PROVIDER_C, .arg = TSEND);
	char *buf = zeroed(FLOOD_LEN);
	struct node node;

	node_open(&node, OPTS());
	peer_join(&peer, &node);
	for (size_t i = FLOOD; i--;)
		receive_one(&node, TRECV, buf, FLOOD_LEN, i);
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&node);
	free(buf);
}

#define LARGE_SENDS 5000
#define LARGE_LEN (64 * KIB)

/* Only a few of the sends fit the budget; the rest wait for their receives. */
TEST_BOTH(sends_that_wait_for_a_receive_leave_the_queue_free)
{
	char *sent = messages(1, LARGE_LEN), *buf = zeroed(LARGE_LEN), barrier[2] = { 0 };
	struct node nodes[2];

	set_budget();
	pair_open(&nodes[0], &nodes[1], OPTS(.type = type, .caps = FI_TAGGED));
	for (int side = 0; side < 2; side++) {
		for (int i = 0; i < LARGE_SENDS; i++)
			post(&nodes[side], TSEND, sent, LARGE_LEN);
		post(&nodes[side], TSEND, barrier, 1, .tag = 1, .context = sent);
	}
	for (int side = 0; side < 2; side++) {
		post(&nodes[side], TRECV, barrier + 1, 1, .tag = 1);
		expect(nodes[side].rxcq, barrier + 1);
	}
	for (int i = 0; i < 2 * LARGE_SENDS; i++)
		receive_one(&nodes[i % 2], TRECV, buf, LARGE_LEN, 0);
	for (int i = 0; i < 2 * (LARGE_SENDS + 1); i++)
		expect(nodes[i % 2].txcq, sent);
	pair_close(&nodes[0], &nodes[1]);
	free(sent);
	free(buf);
}
