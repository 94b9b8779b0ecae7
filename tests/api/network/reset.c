/* Firewalls that reset or forget a connection. The case is on host a, and its peer on host b. */
#include <poll.h>

#include "duet.h"
#include "network.h"
#include "plain.h"
#include "usage.h"

#define A "10.1.0.2"
#define B "10.2.0.2"
#define KEY 1
#define FORWARD(rules) "table inet t { chain f { type filter hook forward priority 0; " rules "; }; }"
#define RESET_ALL FORWARD("meta l4proto tcp reject with tcp reset")

/* The next packet of a is the one that draws the reset. */
static void start_resetting(void)
{
	await_acks();
	firewall("r", RESET_ALL);
}

static void open_b(struct node *node, struct peer *parent)
{
	rank_open(node, "b", B);
	node->peer = rank_insert(node, A);
	peer_barrier(parent);
}

static void open_a(struct node *node, struct peer *peer)
{
	rank_open(node, "a", A);
	node->peer = rank_insert(node, B);
	peer_barrier(peer);
}

static void finish(struct node *node, struct peer *peer)
{
	peer_barrier(peer);
	node_close(node);
	if (peer->pid)
		peer_finish(peer);
}

/* ---- Streams in both directions ---- */

/* Resets at the router, and then at each end alone. */
static void disturb(struct peer *parent)
{
	peer_await(parent);
	for (int i = 0; i < 12; i++) {
		sleep_ms(30);
		if (i % 3) {
			on_host(i % 3 == 1 ? "a" : "b", "ss -K -t state established >/dev/null");
		} else {
			firewall("r", RESET_ALL);
			sleep_ms(i ? 20 : 300);
			firewall("r", "");
		}
	}
	peer_signal(parent);
}

static void stream_through_resets(size_t len)
{
	struct peer disturber;
	struct duet duet;

	routed_open();
	disturber = peer_start(disturb);
	duet_open(&duet, A, B);
	peer_signal(&disturber);
	DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, len), peer_ready(&disturber));
	duet_close(&duet);
	peer_finish(&disturber);
	CHECK(log_count("resumed with") >= 8);
	CHECK_EQ(count_alerts(""), 0);
}

TEST(streams_of_4_kib_lose_nothing)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	stream_through_resets(4 * KIB);
}

TEST(streams_of_1_mib_lose_nothing)
{
	setenv("FI_LOG_LEVEL", "info", 1);
	stream_through_resets(MIB);
}

TEST(streams_with_a_key_lose_nothing)
{
	shell("printf 'a key of sufficient length' > key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	setenv("FI_LOG_LEVEL", "info", 1);
	stream_through_resets(64);
}

TEST(encrypted_streams_lose_nothing)
{
	encrypt_everything();
	setenv("FI_LOG_LEVEL", "info", 1);
	stream_through_resets(100 * KIB);
}

/* ---- Single messages ---- */

/* Answers each number with the same, until 0. */
static void echo(struct peer *parent)
{
	struct node node;

	open_b(&node, parent);
	for (uint64_t number = 1, next = 1; number; next++) {
		post(&node, TRECV, &number, sizeof number);
		expect(node.rxcq, &number);
		CHECK(number == next || !number);
		send_number(&node, number);
	}
	finish(&node, parent);
}

static void exchange(struct node *node, uint64_t number)
{
	send_number(node, number);
	expect_number(node, number);
}

/* The first exchange goes through the `rules`, and the second through what `between` has done. */
static void exchange_around(const char *rules, void (*between)(void))
{
	struct peer peer;
	struct node node;

	routed_open();
	firewall("r", rules);
	on_host("r", "cd /proc/sys/net/netfilter; echo 0 >nf_conntrack_tcp_loose; "
		     "echo 1 >nf_conntrack_tcp_timeout_established");
	peer = peer_start(echo);
	open_a(&node, &peer);
	exchange(&node, 1);
	between();
	exchange(&node, 2);
	exchange(&node, 0);
	CHECK(count_dials() >= 2);
	CHECK_EQ(count_alerts(""), 0);
	finish(&node, &peer);
}

static void pause_for_the_firewall(void)
{
	drive_ms(3000);
}

TEST(a_firewall_forgets_an_idle_flow_and_resets_it)
{
	exchange_around(FORWARD("ct state invalid meta l4proto tcp reject with tcp reset"),
			pause_for_the_firewall);
}

TEST(a_firewall_forgets_an_idle_flow_and_drops_it)
{
	exchange_around(FORWARD("ct state invalid drop"), pause_for_the_firewall);
}

static void reset_one_side(void)
{
	on_host("a", "port=$(ss -tnH state established | grep -o \"" A ":[0-9]*\" | cut -d: -f2); "
		     "ip netns exec r nft add rule inet t f tcp sport $port reject with tcp reset; "
		     "ip netns exec r nft add rule inet t f tcp dport $port drop");
}

TEST(only_one_side_hears_of_the_reset)
{
	exchange_around(FORWARD("ct state new accept"), reset_one_side);
}

/* ---- What the kernel holds at the time of a reset ---- */

static void read_late(struct peer *parent)
{
	struct node node;

	open_b(&node, parent);
	expect_number(&node, 0);
	node.paused = true;
	peer_barrier(parent);
	peer_await(parent);
	node.paused = false;
	for (uint64_t number = 1; number <= (uint64_t)parent->arg; number++)
		expect_number(&node, number);
	expect_none(node.rxcq);
	node_close(&node);
}

TEST(a_sender_that_closes_during_a_reset_still_delivers)
{
	struct peer peer;
	struct node node;

	routed_open();
	peer = peer_start(read_late, .arg = 3);
	open_a(&node, &peer);
	send_number(&node, 0);
	peer_barrier(&peer);
	send_number(&node, 1);
	start_resetting();
	send_number(&node, 2);
	POST(fi_tinject(node.ep, &(uint64_t){ 3 }, 8, node.peer, 0));
	CLOSE(node.ep);
	firewall("r", "");
	peer_signal(&peer);
	node_close(&node);
	peer_finish(&peer);
}

TEST(a_sender_that_makes_no_further_call_still_delivers)
{
	struct peer peer;
	struct node node;

	routed_open();
	peer = peer_start(read_late, .arg = 1);
	open_a(&node, &peer);
	send_number(&node, 0);
	peer_barrier(&peer);
	start_resetting();
	send_number(&node, 1);
	node.paused = true;
	firewall("r", "");
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&node);
}

/* Its input is paused at an inject for which it has no room, and more waits in its socket. */
TEST(a_stalled_receiver_keeps_what_its_kernel_has_acknowledged)
{
	char *sent = patterned(32 * KIB, 1), *got = zeroed(32 * KIB);
	struct node a, b;

	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	setenv("FI_TCP_MAX_INJECT", "32768", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	for (int i = 0; i < 20; i++) {
		sent[0] = i;
		POST(fi_inject(a.ep, sent, 32 * KIB, a.peer));
		if (i % 5 == 4) {
			drive_ms(20);
			shell("ss -K -t state established >/dev/null");
		}
	}
	send_number(&b, 1);
	expect_number(&a, 1);
	for (int i = 0; i < 20; i++) {
		post(&b, RECV, got, 32 * KIB);
		expect(b.rxcq, got);
		sent[0] = i;
		CHECK(!memcmp(got, sent, 32 * KIB));
	}
	expect_none(a.txcq);
	pair_close(&a, &b);
	free(sent), free(got);
}

/* These are kept in the buffers that they were written from, and the receiver's window is closed. */
TEST(short_messages_are_repeated_after_their_buffers_are_reused)
{
	char sent[3 * KIB], got[sizeof sent];
	struct node a, b;

	shell("echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_rmem");
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	b.paused = true;
	for (int i = 0; i < 20; i++) {
		fill(sent, sizeof sent, i);
		post(&a, SEND, sent, sizeof sent);
		expect(a.txcq, sent);
	}
	shell("ss -K -t state established >/dev/null");
	b.paused = false;
	for (int i = 0; i < 20; i++) {
		post(&b, RECV, got, sizeof got);
		expect(b.rxcq, got);
		CHECK(filled(got, sizeof got, i));
	}
	pair_close(&a, &b);
}

/* A target reads only once the post has returned, so most of its write is copied. */
TEST(copies_do_not_pile_up_as_a_sender_goes_from_peer_to_peer)
{
	enum { TARGETS = 32 };
	const size_t len = MIB;
	char *sent = patterned(len, 1), *got = zeroed(len);
	static struct node a, targets[TARGETS];
	fi_addr_t addresses[TARGETS];
	int64_t before;

	node_open(&a, OPTS());
	for (int i = 0; i < TARGETS; i++) {
		node_open(&targets[i], OPTS());
		node_mr(&targets[i], got, len, KEY);
		union address name = node_name(&targets[i]);
		a.peer = addresses[i] = node_insert(&a, &name);
		post(&a, WRITE, sent, 8, .key = KEY, .flags = FI_DELIVERY_COMPLETE);
		expect(a.txcq, sent);
	}
	before = heap_bytes();
	for (int i = 0; i < TARGETS; i++) {
		a.peer = addresses[i];
		post(&a, WRITE, sent, len, .key = KEY, .flags = FI_DELIVERY_COMPLETE);
		expect(a.txcq, sent);
	}
	CHECK_AT_MOST(heap_bytes() - before, 6 * len);
	CHECK(!memcmp(got, sent, len));
	node_close(&a);
	for (int i = 0; i < TARGETS; i++)
		node_close(&targets[i]);
	free(sent), free(got);
}

/* ---- When it cannot go on ---- */

static void idle(struct peer *parent)
{
	struct node node;

	open_b(&node, parent);
	expect_number(&node, 0);
	peer_barrier(parent);
	finish(&node, parent);
}

static void open_idle(struct node *node, struct peer *peer, enum provider provider)
{
	routed_open();
	*peer = peer_start(idle, .provider = provider);
	open_a(node, peer);
	send_number(node, 0);
	peer_barrier(peer);
}

TEST(a_peer_that_refuses_for_two_seconds_is_dead)
{
	uint64_t number = 2;
	struct peer peer;
	struct node node;
	int64_t start;

	open_idle(&node, &peer, PROVIDER_SAME);
	start_resetting();
	start = now_ms();
	send_number(&node, 1);
	drive_ms(100);
	post(&node, TSEND, &number, sizeof number);
	expect_err(node.txcq, &number, FI_ECONNRESET);
	CHECK(now_ms() - start >= 2000);
	CHECK_EQ(expect_err(node.txcq, NULL, FI_ECONNRESET).flags, FI_SEND);
	expect_none(node.txcq);
	CHECK_EQ(count_alerts("data sent to " B ":7000 may be lost"), 1);
	finish(&node, &peer);
}

TEST(resuming_without_moving_data_ends_at_the_keepalive_time)
{
	char *buf = zeroed(KIB);
	struct peer peer;
	struct node node;
	int64_t start;

	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "3000", 1);
	setenv("FI_LOG_LEVEL", "info", 1);
	open_idle(&node, &peer, PROVIDER_SAME);
	firewall("r", FORWARD("meta l4proto tcp meta length > 600 reject with tcp reset"));
	start = now_ms();
	post(&node, TSEND, buf, KIB, .flags = FI_DELIVERY_COMPLETE);
	expect_err(node.txcq, buf, FI_EHOSTUNREACH);
	CHECK(now_ms() - start >= 3000);
	CHECK(log_count("resumed with " B) >= 3);
	CHECK_AT_MOST(count_dials(), 200);
	finish(&node, &peer);
	free(buf);
}

TEST(idle_resets_do_not_add_up_to_the_keepalive_time)
{
	struct node a, b;
	char byte;

	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "500", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	post(&a, TSEND, &a, 1, .flags = FI_MATCH_COMPLETE);
	for (int i = 0; i < 6; i++) {
		drive_ms(200);
		shell("ss -K -t state established >/dev/null");
	}
	post(&b, TRECV, &byte, 1);
	expect(b.rxcq, &byte);
	expect(a.txcq, &a);
	pair_close(&a, &b);
}

static void successor(struct peer *parent)
{
	struct node node;

	open_b(&node, parent);
	expect_number(&node, 3);
	expect_none(node.rxcq);
	finish(&node, parent);
}

TEST(a_restarted_peer_gets_nothing_old)
{
	uint64_t old = 2, new = 3;
	struct peer peer;
	struct node node;

	open_idle(&node, &peer, PROVIDER_SAME);
	start_resetting();
	send_number(&node, 1);
	drive_ms(20);
	post(&node, TSEND, &old, sizeof old);
	drive_ms(20);
	peer_kill(&peer);
	/* The successor does not poll, so the next send is posted before it has said who it is. */
	peer = peer_start(successor);
	peer_barrier(&peer);
	peer_stop(&peer);
	firewall("r", "");
	post(&node, TSEND, &new, sizeof new);
	peer_resume(&peer);
	expect_err(node.txcq, &old, FI_ECONNRESET);
	expect_err(node.txcq, NULL, FI_ECONNRESET);
	expect(node.txcq, &new);
	finish(&node, &peer);
}

static void take_third(struct peer *parent)
{
	struct node node;

	open_b(&node, parent);
	expect_number(&node, 1);
	peer_barrier(parent);
	expect_number(&node, 3);
	finish(&node, parent);
}

static void gap_with(enum provider provider)
{
	struct peer peer;
	struct node node;

	routed_open();
	peer = peer_start(take_third, .provider = provider);
	open_a(&node, &peer);
	send_number(&node, 1);
	peer_barrier(&peer);
	start_resetting();
	send_number(&node, 2);
	expect_err(node.txcq, NULL, FI_ECONNRESET);
	on_host("b", "ss -K -t state established >/dev/null");
	firewall("r", "");
	send_number(&node, 3);
	finish(&node, &peer);
}

TEST(a_gap_towards_a_c_peer_is_reported)
{
	gap_with(PROVIDER_C);
}

TEST(a_gap_towards_the_release_is_reported)
{
	gap_with(PROVIDER_RELEASE);
}

TEST(a_connected_endpoint_does_not_resume)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	ping(&a, &b);
	shell("ss -K -t state established >/dev/null");
	expect_event(a.eq, FI_SHUTDOWN);
	expect_event(b.eq, FI_SHUTDOWN);
	CHECK_EQ(count_dials(), 1);
	pair_close(&a, &b);
}

/* ---- A proxy, which acknowledges in the peer's place ---- */

static struct {
	int listener, near, far, stale;
	union address target;
} proxy;

static void pass_on(int from, int to)
{
	char buf[4096];
	ssize_t count = recv(from, buf, sizeof buf, MSG_DONTWAIT);

	if (count > 0 && to >= 0)
		plain_put(to, buf, count);
}

/* Carries the newest connection. Returns false, to be used in a condition. */
static bool relay(void)
{
	if (poll(&(struct pollfd){ .fd = proxy.listener, .events = POLLIN }, 1, 0) == 1) {
		close(proxy.near), close(proxy.stale);
		proxy.stale = proxy.far;
		proxy.near = plain_accept(proxy.listener);
		proxy.far = plain_connect(&proxy.target);
	}
	pass_on(proxy.near, proxy.far);
	pass_on(proxy.far, proxy.near);
	return false;
}

/* With `far_stays`, the receiver does not see the end. */
static void swallow(bool resets, bool far_stays)
{
	uint64_t numbers[] = { 1, 3 }, got, lost[1024] = { 2 };
	struct completion done;
	union address front;
	struct node a, b;
	int gaps = 0;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	proxy = (typeof(proxy)){ plain_listen(&front), -1, -1, -1, node_name(&b) };
	a.peer = node_insert(&a, &front);
	for (int i = 0; i < 2; i++) {
		post(&a, TSEND, &numbers[i], 8);
		post(&b, TRECV, &got, 8);
		UNTIL(relay() || cq_poll(b.rxcq, &done));
		CHECK(!done.err && got == numbers[i]);
		expect(a.txcq, &numbers[i]);
		if (i)
			break;
		post(&a, TSEND, lost, sizeof lost);
		expect(a.txcq, lost);
		while (recv(proxy.near, lost, sizeof lost, MSG_DONTWAIT) > 0)
			;
		drive_ms(1200);
		for (int *fd = &proxy.near; fd <= (far_stays ? &proxy.near : &proxy.far); fd++) {
			OK(setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ resets, 0 }, sizeof(struct linger)));
			close(*fd);
			*fd = -1;
		}
		/* An orderly end shows the gap only at the next connection, which a read brings about. */
		drive_ms(20);
		if (!resets)
			post(&a, READ, &got, 0, .context = CTX(1));
		UNTIL(relay() || cq_poll(a.txcq, &done));
		gaps += !done.context && done.err == FI_ECONNRESET;
		if (!resets)
			UNTIL(relay() || (cq_poll(a.txcq, &done) && done.context == CTX(1)));
	}
	CHECK_EQ(gaps, 1);
	pair_close(&a, &b);
	close(proxy.listener), close(proxy.near), close(proxy.far), close(proxy.stale);
}

TEST(a_proxy_swallows_bytes_and_resets)
{
	swallow(true, false);
}

TEST(a_proxy_swallows_bytes_and_closes_in_good_order)
{
	swallow(false, false);
}

TEST(a_proxy_swallows_bytes_and_closes_one_side)
{
	swallow(false, true);
}
