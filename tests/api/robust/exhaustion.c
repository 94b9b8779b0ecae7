/* A process that runs out of memory gets errors or holds its peers back, and loses nothing. */
#include "scarcity.h"
#include "transfer.h"
#include "usage.h"

#define ROOM (8 * MIB)

static void run_limited(void (*body)(struct peer *))
{
	struct peer peer = peer_start_limited(body, 0);

	peer_finish(&peer);
}

/* Takes what is left, so that even the smallest allocation fails. The result is a list to free. */
static void **use_up_memory(void)
{
	void **list = NULL, **block;

	for (size_t len = MIB; !SANITIZED && len >= sizeof block; len /= 2) {
		for (; (block = malloc(len)); list = block)
			*block = list;
	}
	return list;
}

static void free_list(void **list)
{
	for (void **next; list; list = next) {
		next = *list;
		free(list);
	}
}

static size_t repeat_until_refused(struct node *node, enum verb verb, size_t len)
{
	static char buf[128];
	ssize_t ret;
	size_t count = 0;

	while (!(ret = transfer(node->ep, verb == TRECV ? FI_ADDR_UNSPEC : node->peer,
				TRANSFER(verb, buf, len, .tag = count, .context = CTX(count + 1)))))
		CHECK(++count < 1000000);
	CHECK_EQ(ret, -FI_ENOMEM);
	CHECK(count > 1000);
	return count;
}

static void post_receives(struct peer *parent __attribute__((unused)))
{
	struct node a, b;
	size_t count;
	void **rest;

	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	limit_memory(ROOM);
	count = repeat_until_refused(&b, TRECV, 0);
	rest = use_up_memory();
	/* The newest first, which wants hash tables. */
	for (size_t i = count; i > count - 100; i--) {
		post(&a, TSEND, NULL, 0, .tag = i - 1, .form = BY_INJECT);
		expect(b.rxcq, CTX(i));
	}
	for (size_t i = 1; i <= 100; i++) {
		OK(fi_cancel(&b.ep->fid, CTX(i)));
		expect_err(b.rxcq, CTX(i), FI_ECANCELED);
	}
	pair_close(&a, &b);
	free_list(rest);
	limit_address_space(RLIM_INFINITY);
}

TEST(receives)
{
	run_limited(post_receives);
}

static void post_writes(struct peer *parent __attribute__((unused)))
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);
	struct node a, b;
	char region[128];
	size_t count;

	hints->tx_attr->size = 1000000;
	pair_open(&a, &b, OPTS(.hints = hints));
	fi_freeinfo(hints);
	node_mr(&b, region, sizeof region, 0);
	b.paused = true;
	limit_memory(ROOM);
	count = repeat_until_refused(&a, WRITE, sizeof region);
	b.paused = false;
	for (size_t i = 1; i <= count; i++)
		expect(a.txcq, CTX(i));
	limit_address_space(RLIM_INFINITY);
	pair_close(&a, &b);
}

TEST(transmits)
{
	run_limited(post_writes);
}

static void open_objects(struct peer *parent __attribute__((unused)))
{
	static struct fid_cntr *cntrs[100000];
	struct node a, b;
	size_t count = 0;
	void **rest;
	int ret = 0;

	pair_open(&a, &b, OPTS());
	limit_memory(ROOM);
	rest = use_up_memory();
	while (count < COUNT(cntrs) && !(ret = fi_cntr_open(a.domain, &(struct fi_cntr_attr){ 0 }, &cntrs[count], NULL)))
		count++;
	/* A sanitizer refuses only large blocks, of which these need none. */
	CHECK_EQ(ret, SANITIZED ? 0 : -FI_ENOMEM);
	free_list(rest);
	limit_address_space(RLIM_INFINITY);
	ping(&a, &b);
	while (count--)
		CLOSE(cntrs[count]);
	pair_close(&a, &b);
}

TEST(objects)
{
	run_limited(open_objects);
}

static size_t count_for(size_t len)
{
	return 5 * ROOM / (len + 256) + 2;
}

static void receive_late(struct peer *parent)
{
	static char buf[4 * MIB];
	const size_t len = parent->arg;
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	limit_memory(ROOM);
	peer_signal(parent);
	peer_await(parent);
	for (size_t i = 0; i < count_for(len); i++) {
		post(&node, RECV, buf, len);
		expect(node.rxcq, buf);
		CHECK(filled(buf, len, i));
	}
	limit_address_space(RLIM_INFINITY);
	node_close(&node);
}

/* The receiver posts nothing until the sender is held back, or has sent five times its room. */
static void send_unexpected(size_t len)
{
	struct peer peer = peer_start_limited(receive_late, len);
	const size_t count = count_for(len);
	char *all = zeroed(count * len);
	bool is_told = false;
	struct node node;

	node_open(&node, OPTS());
	peer_join(&peer, &node);
	peer_await(&peer);
	for (size_t i = 0; i < count; i++) {
		struct waiter waiter = { 0 };

		fill(all + i * len, len, i);
		while (fi_send(node.ep, all + i * len, len, NULL, node.peer, all)) {
			wait_turn(&waiter, HERE, "room to send");
			if (waiter.turns == 600 && !is_told) {
				peer_signal(&peer);
				is_told = true;
			}
		}
	}
	if (!is_told) {
		drive_ms(100);
		peer_signal(&peer);
	}
	for (size_t i = 0; i < count; i++)
		expect(node.txcq, all);
	peer_finish(&peer);
	node_close(&node);
	free(all);
}

TEST(unexpected_short_messages)
{
	send_unexpected(100);
}

TEST(unexpected_messages_with_credit)
{
	send_unexpected(16 * KIB);
}

TEST(unexpected_long_messages)
{
	send_unexpected(4 * MIB);
}

/* It fits the budget, but not the receiver's memory. */
#define TOO_LONG (4 * ROOM)

/* Takes a tagged message that was sent behind one for which it has no memory. */
static void receive_the_later_first(struct peer *parent)
{
	char *first = mapped(TOO_LONG), *second = mapped(TOO_LONG);
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	post(&node, TRECV, second, TOO_LONG);
	limit_memory(ROOM);
	peer_signal(parent);
	if (parent->arg) {
		peer_await(parent);
		limit_address_space(RLIM_INFINITY);
	}
	expect(node.rxcq, second);
	peer_await(parent);
	post(&node, RECV, first, TOO_LONG);
	expect(node.rxcq, first);
	CHECK(filled(first, TOO_LONG, 1));
	limit_address_space(RLIM_INFINITY);
	node_close(&node);
}

static void pass_a_send_without_memory(struct peer peer, size_t later_len, bool recovers)
{
	char *sent = patterned(TOO_LONG, 1);
	struct node node;

	node_open(&node, OPTS(.cq_flags = FI_SELECTIVE_COMPLETION));
	peer_join(&peer, &node);
	peer_await(&peer);
	post(&node, SEND, sent, TOO_LONG);
	post(&node, TSEND, sent, later_len, .flags = FI_COMPLETION);
	if (recovers) {
		drive_ms(100);
		peer_signal(&peer);
	}
	expect(node.txcq, sent);
	memset(sent, 0, TOO_LONG);
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&node);
	free(sent);
}

TEST(a_later_entry_frees_the_buffer_of_a_send_without_memory)
{
	pass_a_send_without_memory(peer_start_limited(receive_the_later_first, false), TOO_LONG, false);
}

/* Under a sanitizer the memory never comes back, so there it is never short. */
TEST(messages_go_on_once_memory_is_back)
{
	struct peer peer = SANITIZED ? peer_start(receive_the_later_first, .arg = true) :
				       peer_start_limited(receive_the_later_first, true);

	pass_a_send_without_memory(peer, 8, true);
}
