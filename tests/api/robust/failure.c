/* A failure reaches the operation that it concerns, and no other. */
#include "network.h"
#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define PORT 7000

static void open_towards(struct node *node, const char *from, const char *to)
{
	union address address = address_of(to, PORT);

	node_open(node, OPTS(.host = from));
	node->peer = node_insert(node, &address);
}

TEST(a_send_waits_for_a_peer_that_starts_late)
{
	char *sent = patterned(100, 1), got[100];
	int64_t start = now_ms();
	struct node a, b;

	open_towards(&a, NULL, "127.0.0.1");
	OK(fi_send(a.ep, sent, 100, NULL, a.peer, sent));
	drive_ms(500);
	UNTIL(count_dials() >= 3);
	CHECK_AT_MOST(count_dials(), 10 + (now_ms() - start) / 25);
	expect_none(a.txcq);

	node_open(&b, OPTS(.port = PORT));
	post(&b, RECV, got, sizeof got);
	expect(a.txcq, sent);
	expect(b.rxcq, got);
	CHECK(filled(got, sizeof got, 1));
	pair_close(&a, &b);
	free(sent);
}

TEST(a_refused_peer_fails_each_operation_and_is_tried_afresh)
{
	char buf[8] = { 0 };
	struct node a, b;
	int64_t start;

	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	open_towards(&a, NULL, "127.0.0.1");
	for (int round = 0; round < 2; round++) {
		start = now_ms();
		for (int verb = SEND; verb <= READ; verb++)
			post(&a, verb, buf, sizeof buf, .context = CTX(1 + verb));
		POST(fi_inject(a.ep, buf, sizeof buf, a.peer));
		for (int verb = SEND; verb <= READ; verb++)
			CHECK_EQ(expect_err(a.txcq, CTX(1 + verb), FI_ECONNREFUSED).flags & KIND_FLAGS,
				 kind_of(verb));
		expect_err(a.txcq, NULL, FI_ECONNREFUSED);
		CHECK(now_ms() - start >= 300);
	}
	CHECK(log_count("127.0.0.1:7000"));
	CHECK(log_count("FI_TCP_CONNECT_TIMEOUT"));

	node_open(&b, OPTS(.port = PORT));
	ping(&a, &b);
	expect_none(a.txcq);
	pair_close(&a, &b);
}

TEST(the_default_connect_timeout_is_a_minute, .full = true)
{
	int64_t start = now_ms();
	struct completion done;
	struct node a;

	open_towards(&a, NULL, "127.0.0.1");
	post(&a, SEND, &start, sizeof start);
	while (!cq_poll(a.txcq, &done))
		sleep_ms(10);
	CHECK_EQ(done.err, FI_ECONNREFUSED);
	CHECK(now_ms() - start >= 60000);
	node_close(&a);
}

TEST(a_blocked_reader_sees_the_connect_timeout)
{
	union address address = address_of("127.0.0.1", PORT);
	struct fi_cq_tagged_entry entry;
	struct node a;

	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	node_open(&a, OPTS(.wait = FI_WAIT_FD));
	a.peer = node_insert(&a, &address);
	post(&a, SEND, &address, sizeof address);
	CHECK_EQ(fi_cq_sread(a.txcq, &entry, 1, NULL, -1), -FI_EAVAIL);
	expect_err(a.txcq, &address, FI_ECONNREFUSED);
	node_close(&a);
}

TEST(a_refused_connect_is_an_event)
{
	union address address = address_of("127.0.0.1", PORT);
	struct node a;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_connect(&a, &address);
	CHECK(expect_event_err(a.eq, FI_ECONNREFUSED).fid == &a.ep->fid);
	node_close(&a);
}

static void expect_unreachable(struct node *node, void *context)
{
	struct completion done = cq_next(node->txcq);

	CHECK(done.context == context);
	if (done.err != FI_EHOSTUNREACH && done.err != FI_ETIMEDOUT)
		FAIL("error %d (%s)", done.err, fi_strerror(done.err));
}

TEST(a_host_that_never_answers_fails_the_send)
{
	char buf[8] = { 0 };
	struct node a;

	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	network_open(1);
	host_drop(1, "tcp dport 7000");
	open_towards(&a, host_address(0), host_address(1));
	post(&a, SEND, buf, sizeof buf);
	expect_unreachable(&a, buf);
	node_close(&a);
}

/* `a` on host 0 and `b` on host 1, with a keepalive time that a test can wait for. */
static void open_across(struct node *a, struct node *b, enum fi_ep_type type)
{
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "2000", 1);
	network_open(1);
	host_enter(1);
	node_open(b, OPTS(.type = type, .host = host_address(1), .port = PORT));
	if (type == FI_EP_MSG)
		node_listen(b);
	host_enter(0);
	node_open(a, OPTS(.type = type, .host = host_address(0)));
	pair_join(a, b);
	ping(a, b);
	await_acks();
	b->paused = true;
}

static void vanish(enum fi_ep_type type, size_t len, bool before_posting)
{
	char *buf = zeroed(len);
	struct node a, b;

	open_across(&a, &b, type);
	if (before_posting)
		host_link(1, false);
	post(&a, SEND, buf, len, .flags = FI_MATCH_COMPLETE);
	post(&a, WRITE, buf, len, .flags = FI_DELIVERY_COMPLETE);
	drive_ms(200);
	host_link(1, false);
	expect_unreachable(&a, buf);
	expect_unreachable(&a, buf);
	CHECK(log_count(host_address(1)));
	if (type == FI_EP_MSG) {
		expect_event(a.eq, FI_SHUTDOWN);
	} else {
		host_link(1, true);
		b.paused = false;
		post(&a, TSEND, buf, 1);
		post(&b, TRECV, buf + 1, 1);
		expect(a.txcq, buf);
		expect(b.rxcq, buf + 1);
	}
	pair_close(&a, &b);
	free(buf);
}

TEST_BOTH(a_host_vanishes_from_an_idle_connection)
{
	vanish(type, 8, false);
}

TEST(a_host_vanishes_before_data_is_sent)
{
	vanish(FI_EP_RDM, 8, true);
}

TEST(a_host_vanishes_behind_a_full_socket)
{
	vanish(FI_EP_RDM, 32 * MIB, false);
}

TEST(a_short_outage_goes_unnoticed)
{
	char buf[8] = { 0 };
	struct node a, b;

	setenv("FI_TCP_CONNECT_TIMEOUT", "100", 1);
	network_open(1);
	host_enter(1);
	node_open(&b, OPTS(.host = host_address(1)));
	host_enter(0);
	node_open(&a, OPTS(.host = host_address(0)));
	pair_join(&a, &b);
	ping(&a, &b);
	host_drop(1, "ip protocol tcp");
	post(&a, TSEND, buf, sizeof buf, .flags = FI_DELIVERY_COMPLETE);
	drive_ms(500);
	expect_none(a.txcq);
	host_drop(1, NULL);
	expect(a.txcq, buf);
	pair_close(&a, &b);
}

#define BULK (32 * MIB)

static void take_bulk(struct peer *parent)
{
	char *buf = zeroed(BULK);
	struct node node;

	node_open(&node, OPTS());
	post(&node, RECV, buf, BULK);
	peer_join(parent, &node);
	expect(node.rxcq, buf);
	post(&node, RECV, buf, BULK);
	peer_signal(parent);
	expect(node.rxcq, buf);
	CHECK(filled(buf, BULK, 1));
	peer_await(parent);
	node_close(&node);
	free(buf);
}

/* The peer's kernel answers, so no timeout applies: not while connecting, nor with a full socket. */
TEST(a_stopped_peer_is_never_declared_dead)
{
	char *buf = patterned(BULK, 1);
	struct peer peer;
	struct node a;

	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "300", 1);
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "2000", 1);
	peer = peer_start(take_bulk);
	node_open(&a, OPTS());
	peer_join(&peer, &a);
	for (int round = 0; round < 2; round++) {
		peer_stop(&peer);
		post(&a, SEND, buf, BULK, .flags = FI_DELIVERY_COMPLETE);
		drive_ms(round ? 5000 : 1000);
		expect_none(a.txcq);
		peer_resume(&peer);
		expect(a.txcq, buf);
		if (!round)
			peer_await(&peer);
	}
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&a);
	free(buf);
}

TEST_BOTH(only_the_access_with_the_bad_key_fails)
{
	char *region = patterned(MIB, 1), *buf = zeroed(MIB);
	const struct transfer bad[] = {
		{ .len = 8, .key = 2 },
		{ .len = MIB, .key = 2 },
		{ .len = 8, .key = 1 + (1ULL << 32) },
		{ .len = 8, .key = 1, .offset = MIB - 7 },
		{ .len = 8, .key = 1, .offset = 1ULL << 32 },
		{ .len = 8, .key = 1, .offset = -4ULL },
	};
	const enum verb verbs[] = { READ, WRITE, ADD, FETCH };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_ATOMIC));
	node_mr(&b, region, MIB, 1);
	for (size_t i = 0; i < COUNT(bad) * COUNT(verbs); i++) {
		struct transfer what = bad[i % COUNT(bad)];
		char got[64];

		what.verb = verbs[i / COUNT(bad)];
		what.buf = buf;
		what.flags = FI_DELIVERY_COMPLETE;
		if (what.verb >= ADD)
			what.len = 8;
		POST(transfer(a.ep, a.peer, &what));
		post(&a, READ, got, sizeof got, .key = 1);
		expect_err(a.txcq, buf, FI_EACCES);
		expect(a.txcq, got);
		CHECK(filled(got, sizeof got, 1));
	}
	CHECK(filled(region, MIB, 1));
	ping(&b, &a);
	pair_close(&a, &b);
	free(region);
	free(buf);
}

TEST_BOTH(a_good_read_follows_one_with_a_bad_key)
{
	char region[8], got[8];
	struct node a, b;

	fill(region, sizeof region, 1);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, region, sizeof region, 1);
	post(&a, READ, got, sizeof got, .key = 2, .context = CTX(1));
	post(&a, READ, got, sizeof got, .key = 1);
	expect_err(a.txcq, CTX(1), FI_EACCES);
	expect(a.txcq, got);
	CHECK(filled(got, sizeof got, 1));
	pair_close(&a, &b);
}

TEST_BOTH(a_refused_write_that_had_completed_is_still_reported)
{
	char buf[8] = { 0 };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	post(&a, WRITE, buf, sizeof buf, .key = 2);
	expect(a.txcq, buf);
	expect_err(a.txcq, NULL, FI_EACCES);
	ping(&a, &b);
	pair_close(&a, &b);
}

static void cut_short(struct node *a, struct node *b, size_t len, bool receive_first)
{
	char *sent = patterned(len, len), *got = zeroed(3);
	struct completion done;

	if (!receive_first) {
		post(a, TSEND, sent, len, .tag = 0x1234, .data = 77, .flags = FI_REMOTE_CQ_DATA);
		drive_ms(20);
	}
	post(b, TRECV, got, 3, .tag = 0x1200, .ignore = 0xff);
	if (receive_first)
		post(a, TSEND, sent, len, .tag = 0x1234, .data = 77, .flags = FI_REMOTE_CQ_DATA);
	done = expect_err(b->rxcq, got, FI_ETRUNC);
	CHECK_EQ(done.len, 3);
	CHECK_EQ(done.olen, len - 3);
	CHECK_EQ(done.tag, 0x1234);
	CHECK_EQ(done.data, 77);
	CHECK(done.flags & FI_REMOTE_CQ_DATA);
	CHECK(filled(got, 3, len));
	expect(a->txcq, sent);
	ping(a, b);
	free(sent);
	free(got);
}

TEST_BOTH(truncation_is_described_and_spares_the_next_message)
{
	const size_t lens[] = { 8, 300 * KIB, 8 * MIB };
	struct node a, b;

	setenv("FI_TCP_UNEXPECTED_BYTES", "4194304", 1);
	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
	for (size_t i = 0; i < 2 * COUNT(lens); i++)
		cut_short(&a, &b, lens[i / 2], i % 2);
	pair_close(&a, &b);
}

TEST(a_send_that_waits_for_its_connection_can_be_cancelled)
{
	char sent[3] = { 0, 1, 2 }, got;
	struct node a, b;

	open_towards(&a, NULL, "127.0.0.1");
	for (int i = 0; i < 3; i++)
		post(&a, SEND, &sent[i], 1);
	OK(fi_cancel(&a.ep->fid, &sent[1]));
	expect_err(a.txcq, &sent[1], FI_ECANCELED);
	node_open(&b, OPTS(.port = PORT));
	for (int i = 0; i < 3; i += 2) {
		post(&b, RECV, &got, 1);
		expect(b.rxcq, &got);
		CHECK_EQ(got, i);
		expect(a.txcq, &sent[i]);
	}
	pair_close(&a, &b);
}

TEST_BOTH(only_a_send_that_has_not_started_can_be_cancelled)
{
	char *sent = patterned(BULK, 1), *region = zeroed(BULK), small = 0;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, region, BULK, 1);
	ping(&a, &b);
	b.paused = true;
	post(&a, WRITE, sent, BULK, .key = 1);
	post(&a, SEND, &small, 1);
	drive_ms(20);
	fi_cancel(&a.ep->fid, sent);
	OK(fi_cancel(&a.ep->fid, &small));
	expect_err(a.txcq, &small, FI_ECANCELED);
	b.paused = false;
	expect(a.txcq, sent);
	ping(&a, &b);
	CHECK(filled(region, BULK, 1));
	pair_close(&a, &b);
	free(sent);
	free(region);
}

static void count_at(enum fi_ep_type type, uint64_t level)
{
	struct fi_info *hints = hints_new(type, 0);
	char sent[8], region[3][8] = { 0 };
	struct node a, b;

	fill(sent, sizeof sent, 1);
	hints->tx_attr->op_flags = level;
	pair_open(&a, &b, OPTS(.hints = hints, .counters = true));
	node_mr(&b, region, sizeof region, 1);
	ping(&a, &b);
	b.paused = true;
	POST(fi_write(a.ep, sent, 8, NULL, a.peer, 0, 1, sent));
	POST(fi_inject_write(a.ep, sent, 8, a.peer, 8, 1));
	post(&a, WRITE, sent, 8, .key = 1, .offset = 16, .flags = FI_INJECT | level);
	if (level == FI_INJECT_COMPLETE) {
		UNTIL(fi_cntr_read(a.txcntr) == 4);
	} else {
		drive_ms(100);
		CHECK_EQ(fi_cntr_read(a.txcntr), 1);
		b.paused = false;
		UNTIL(fi_cntr_read(a.txcntr) == 4);
		for (int i = 0; i < 3; i++)
			CHECK(filled(region[i], 8, 1));
	}
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

TEST_BOTH(a_write_counts_at_the_level_asked_for)
{
	count_at(type, FI_INJECT_COMPLETE);
	count_at(type, FI_TRANSMIT_COMPLETE);
	count_at(type, FI_DELIVERY_COMPLETE);
}

static void idle_peer(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	peer_await(parent);
}

TEST_BOTH(a_killed_peer_fails_everything_that_waited_for_it)
{
	struct peer peer = peer_start(idle_peer, .arg = type);
	char *buf = zeroed(BULK);
	unsigned failed = 0;
	struct node a;

	setenv("FI_TCP_CONNECT_TIMEOUT", "300", 1);
	node_open(&a, OPTS(.type = type));
	peer_join(&peer, &a);
	post(&a, SEND, buf, 8, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, buf);
	peer_stop(&peer);
	post(&a, SEND, buf, 8, .flags = FI_DELIVERY_COMPLETE, .context = CTX(1));
	post(&a, SEND, buf, 8, .flags = FI_MATCH_COMPLETE, .context = CTX(2));
	post(&a, READ, buf, 8, .context = CTX(4));
	post(&a, WRITE, buf, BULK, .context = CTX(8));
	post(&a, SEND, buf, 8, .context = CTX(16));
	drive_ms(20);
	peer_kill(&peer);
	for (int i = 0; i < 5; i++) {
		struct completion done = cq_next(a.txcq);

		CHECK(done.err == FI_ECONNRESET || done.err == FI_ECONNREFUSED);
		failed ^= (uintptr_t)done.context;
	}
	CHECK_EQ(failed, 31);
	expect_none(a.txcq);
	node_close(&a);
	free(buf);
}

TEST_BOTH(a_receive_fails_if_its_sender_dies_in_mid_message)
{
	char buf[100];
	struct node b;
	int fd;

	node_open(&b, OPTS(.type = type));
	if (b.eq)
		node_listen(&b);
	fd = plain_join(&b, PORT);
	post(&b, RECV, buf, sizeof buf);
	CHECK(plain_frame(fd, FRAME(OP_MESSAGE, 16, sizeof buf)) && plain_put(fd, "half", 4));
	drive_ms(20);
	close(fd);
	CHECK(cq_next(b.rxcq).err);
	expect_none(b.rxcq);
	node_close(&b);
}
