/* What the provider has accepted arrives, whatever the sender does next. */
#include "transfer.h"
#include "usage.h"

#define BURST 200

static void inject_burst(struct node *node, int count)
{
	for (int i = 0; i < count; i++)
		POST(fi_inject(node->ep, &i, sizeof i, node->peer));
}

static void receive_burst(struct node *node, int count)
{
	for (int i = 0, got; i < count; i++) {
		post(node, RECV, &got, sizeof got);
		expect(node->rxcq, &got);
		CHECK_EQ(got, i);
	}
}

static void inject_and_close(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	inject_burst(&node, BURST);
	node_close(&node);
}

/* On RDM the burst is also the first contact. */
TEST_BOTH(injects_survive_an_immediate_close)
{
	struct peer peer = peer_start(inject_and_close, .arg = type);
	int got[BURST];
	struct node node;

	node_open(&node, OPTS(.type = type));
	peer_join(&peer, &node);
	for (int i = 0; i < BURST; i++)
		post(&node, RECV, &got[i], sizeof got[i]);
	for (int i = 0; i < BURST; i++) {
		expect(node.rxcq, &got[i]);
		CHECK_EQ(got[i], i);
	}
	peer_finish(&peer);
	node_close(&node);
}

static void inject_and_exit(struct peer *parent)
{
	static struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	node.paused = true;
	peer_await(parent);
	inject_burst(&node, BURST);
	peer_signal(parent);
	exit(0);
}

TEST_BOTH(injects_survive_an_exit_without_a_close)
{
	struct peer peer = peer_start(inject_and_exit, .arg = type);
	struct node node;

	node_open(&node, OPTS(.type = type));
	peer_join(&peer, &node);
	node.paused = true;
	peer_barrier(&peer);
	sleep_ms(100);
	node.paused = false;
	receive_burst(&node, BURST);
	peer_finish(&peer);
	node_close(&node);
}

static void inject_and_sleep(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	for (int count = 1; count <= BURST; count *= 5) {
		node.paused = false;
		inject_burst(&node, count);
		node.paused = true;
		peer_await(parent);
	}
	node_close(&node);
}

static void without_another_call(enum fi_ep_type type)
{
	struct peer peer = peer_start(inject_and_sleep, .arg = type);
	struct node node;

	node_open(&node, OPTS(.type = type));
	peer_join(&peer, &node);
	for (int count = 1; count <= BURST; count *= 5) {
		receive_burst(&node, count);
		peer_signal(&peer);
	}
	peer_finish(&peer);
	node_close(&node);
}

TEST_BOTH(injects_arrive_without_another_call)
{
	without_another_call(type);
}

TEST(a_first_inject_arrives_without_another_call_when_authenticated)
{
	shell("printf 'a key of sufficient length' > key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	without_another_call(FI_EP_RDM);
}

TEST(a_first_inject_reaches_a_late_peer_without_another_call)
{
	union address address = address_of("127.0.0.1", 7000);
	struct node a, b;

	node_open(&a, OPTS());
	a.peer = node_insert(&a, &address);
	inject_burst(&a, 1);
	a.paused = true;
	sleep_ms(100);
	node_open(&b, OPTS(.port = 7000));
	receive_burst(&b, 1);
	pair_close(&a, &b);
}

/* To the receiver, the second endpoint is a restart of the first, which has not delivered yet. */
TEST(injects_survive_a_successor_at_the_same_address)
{
	struct node a, b;
	int got, sum = 0;

	node_open(&a, OPTS(.port = 7000));
	node_open(&b, OPTS());
	pair_join(&a, &b);
	for (int i = 1; i <= 2; i++) {
		OK(fi_inject(a.ep, &i, sizeof i, a.peer));
		CLOSE(a.ep);
		node_endpoint(&a, a.info);
	}
	for (int i = 0; i < 2; i++, sum += got) {
		post(&b, RECV, &got, sizeof got);
		expect(b.rxcq, &got);
	}
	CHECK_EQ(sum, 3);
	pair_close(&a, &b);
}

#define PIECES 64
#define PIECE (64 * KIB)

static void send_and_close(struct peer *parent)
{
	char *buf = zeroed(PIECE);
	struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	for (int i = 0; i < PIECES; i++) {
		fill(buf, PIECE, i);
		post(&node, SEND, buf, PIECE);
		expect(node.txcq, buf);
	}
	free(buf);
	node_close(&node);
}

/* Closing a socket that has unread input resets it, which destroys its unsent output. */
TEST_BOTH(completed_sends_survive_a_close_with_traffic_coming_in)
{
	struct peer peer = peer_start(send_and_close, .arg = type);
	char *got = zeroed(PIECES * PIECE);
	struct node node;

	setenv("FI_TCP_CONNECT_TIMEOUT", "100", 1);
	node_open(&node, OPTS(.type = type));
	peer_join(&peer, &node);
	for (int i = 0; i < PIECES; i++)
		post(&node, RECV, got + i * PIECE, PIECE);
	for (int i = 0; i < PIECES; i++) {
		fi_inject(node.ep, &i, sizeof i, node.peer);
		sleep_ms(2);
		expect(node.rxcq, got + i * PIECE);
		CHECK(filled(got + i * PIECE, PIECE, i));
	}
	peer_finish(&peer);
	node_close(&node);
	free(got);
}

static void inject_past_the_budget(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	inject_burst(&node, BURST);
	peer_signal(parent);
	node_close(&node);
}

TEST(injects_that_the_receiver_had_no_room_for_survive_a_close)
{
	struct peer peer = peer_start(inject_past_the_budget);
	struct node node;

	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	node_open(&node, OPTS());
	peer_join(&peer, &node);
	peer_await(&peer);
	drive_ms(100);
	receive_burst(&node, BURST);
	peer_finish(&peer);
	node_close(&node);
}

TEST(messages_outlive_their_senders_process)
{
	struct peer peer = peer_start(inject_and_close, .arg = FI_EP_RDM);
	struct node node;

	node_open(&node, OPTS());
	peer_join(&peer, &node);
	peer_finish(&peer);
	drive_ms(20);
	receive_burst(&node, BURST);
	node_close(&node);
}

/* The watchdog ends a close that does not return. */
TEST_BOTH(a_close_gives_up_on_a_peer_that_does_not_read, .timeout = 60)
{
	char buf[128] = { 0 };
	struct node a, b;
	ssize_t ret;

	setenv("FI_TCP_LINGER", "200", 1);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, buf, sizeof buf, 1);
	ping(&a, &b);
	b.paused = true;
	for (int refusals = 0; refusals < 3; refusals = ret ? refusals + 1 : 0) {
		if ((ret = fi_inject_write(a.ep, buf, sizeof buf, a.peer, 0, 1)))
			drive_ms(10);
		CHECK(!ret || ret == -FI_EAGAIN);
	}
	node_close(&a);
	CHECK(log_count("FI_TCP_LINGER"));
	node_close(&b);
}
