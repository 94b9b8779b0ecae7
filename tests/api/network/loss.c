/* What a job hears when a peer is gone or out of reach. */
#include "rank.h"

static void dying_rank(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	if (parent->arg)
		send_number(&node, 1);
	peer_barrier(parent);
	peer_await(parent);
}

static void open_and_connect(struct node *node, struct peer *peer, bool connects)
{
	*peer = peer_start(dying_rank, .arg = connects);
	node_open(node, OPTS());
	peer_join(peer, node);
	peer_barrier(peer);
}

TEST(receives_from_a_dead_rank_stay_posted_by_default)
{
	struct peer peer;
	struct node node;
	char buf[8];

	open_and_connect(&node, &peer, true);
	post_on(node.ep, node.peer, RECV, buf, sizeof buf);
	peer_kill(&peer);
	drive_ms(200);
	expect_none(node.rxcq);
	node_close(&node);
}

static void fail_receives(bool resets)
{
	struct node node, other;
	union address name;
	struct peer peer;
	char buf[4][8];

	setenv("FI_TCP_FAIL_ON_PEER_LOSS", "1", 1);
	open_and_connect(&node, &peer, true);
	node_open(&other, OPTS());
	name = node_name(&other);
	post_on(node.ep, node.peer, RECV, buf[0], 8);
	post_on(node.ep, node.peer, TRECV, buf[1], 8, .tag = 5);
	post_on(node.ep, FI_ADDR_UNSPEC, TRECV, buf[2], 8, .tag = 5);
	post_on(node.ep, node_insert(&node, &name), TRECV, buf[3], 8, .tag = 5);
	if (resets) {
		/* Dying with unread input resets the connection. */
		peer_stop(&peer);
		send_number(&node, 2);
		drive_ms(300);
	}
	peer_kill(&peer);
	expect_err(node.rxcq, buf[0], FI_ECONNRESET);
	CHECK_EQ(expect_err(node.rxcq, buf[1], FI_ECONNRESET).tag, 5);
	expect_none(node.rxcq);
	/* What had arrived can still be received, and a later receive does not wait for ever either. */
	expect_number(&node, 1);
	post_on(node.ep, node.peer, RECV, buf[0], 8);
	expect_err(node.rxcq, buf[0], FI_ECONNREFUSED);
	pair_close(&node, &other);
}

TEST(receives_from_a_dead_rank_fail_on_request)
{
	fail_receives(false);
}

TEST(receives_from_a_rank_that_dies_with_a_reset_fail_on_request)
{
	fail_receives(true);
}

TEST(a_receive_from_a_rank_that_dies_before_it_sends_fails_on_request)
{
	struct peer peer;
	struct node node;
	char buf[8];

	setenv("FI_TCP_FAIL_ON_PEER_LOSS", "1", 1);
	open_and_connect(&node, &peer, false);
	post_on(node.ep, node.peer, RECV, buf, sizeof buf);
	drive_ms(500);
	expect_none(node.rxcq);
	peer_kill(&peer);
	expect_err(node.rxcq, buf, FI_ECONNRESET);
	node_close(&node);
}

TEST(a_reset_is_no_loss)
{
	uint64_t got;
	struct node a, b;

	setenv("FI_TCP_FAIL_ON_PEER_LOSS", "1", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	post_on(b.ep, b.peer, TRECV, &got, sizeof got);
	shell("ss -K -t state established >/dev/null");
	drive_ms(100);
	send_number(&a, 4);
	CHECK(expect(b.rxcq, &got).len == sizeof got && got == 4);
	pair_close(&a, &b);
}

TEST(peers_that_are_out_of_reach_for_ten_seconds_get_one_line_for_each_cause)
{
	const char *const ips[] = { "10.0.0.2", "10.0.0.2", "10.0.0.3", "10.0.0.3" };
	struct node node;
	int64_t start;
	char byte = 0;

	unsetenv("FI_LOG_LEVEL");
	setenv("FI_TCP_LINGER", "0", 1);
	lan_open();
	on_host("b", "ip address add 10.0.0.3/24 dev eth0");
	firewall("b", "table ip t { chain i { type filter hook input priority 0; ip daddr 10.0.0.3 drop; }; }");
	rank_open(&node, "a", "10.0.0.1");
	start = now_ms();
	for (size_t i = 0; i < COUNT(ips); i++) {
		union address address = address_of(ips[i], 8000 + i);

		post_on(node.ep, node_insert(&node, &address), SEND, &byte, 1);
	}
	while (!count_alerts("") && now_ms() - start < 30000)
		sleep_ms(20);
	CHECK(now_ms() - start >= 10000);
	UNTIL(count_alerts("cannot reach 10.0.0.2:800") && count_alerts("cannot reach 10.0.0.3:800"));
	drive_ms(600);
	CHECK_EQ(count_alerts("Connection refused"), 1);
	CHECK_EQ(count_alerts("FI_TCP_IFACE"), 2);
	node_close(&node);
}

TEST(a_wrong_key_gets_a_line)
{
	struct node a, b;
	char byte = 0;

	unsetenv("FI_LOG_LEVEL");
	node_open(&a, OPTS(.auth_key = "one key of sufficient length"));
	node_open(&b, OPTS(.auth_key = "another key of sufficient length"));
	pair_join(&a, &b);
	for (int i = 0; i < 2; i++) {
		post(&a, SEND, &byte, 1);
		expect_err(a.txcq, &byte, FI_EACCES);
	}
	CHECK_EQ(count_alerts(""), 1);
	CHECK_EQ(count_alerts("FI_TCP_AUTH_KEY_FILE"), 1);
	pair_close(&a, &b);
}
