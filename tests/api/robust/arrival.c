/* A completed send arrives, however and whenever its sender leaves. */
#include <linux/filter.h>
#include <sys/mman.h>

#include "plain.h"
#include "scarcity.h"
#include "transfer.h"
#include "usage.h"

/* A long first message earns the sender enough credit to fill its socket. */
#define OPENER MIB

enum departure { BY_EXIT, AT_ONCE, BY_CLOSE };

struct plan {
	enum fi_ep_type type;
	enum departure departure;
	size_t len;
	size_t warm_up; /* messages that the receiver takes as they come */
	size_t most;    /* messages after those */
};

static void leave(struct node *node, enum departure departure)
{
	if (departure == BY_EXIT)
		exit(0);
	if (departure == AT_ONCE)
		_exit(0);
	node_close(node);
}

/* Sends message `i`, and tells whether it has completed before the sender's patience ran out. */
static bool send_one(struct node *node, char *buf, size_t len, size_t i, int patience)
{
	struct completion done;
	ssize_t ret = -FI_EAGAIN;

	fill(buf, len, i);
	for (struct waiter waiter = { 0 }; !patience || (int)waiter.turns < patience;) {
		if (ret && (ret = fi_send(node->ep, buf, len, NULL, node->peer, NULL)))
			CHECK_EQ(ret, -FI_EAGAIN);
		if (cq_poll(node->txcq, &done)) {
			CHECK_EQ(done.err, 0);
			return true;
		}
		wait_turn(&waiter, HERE, "a send");
	}
	return false;
}

/* Reports how many sends have completed since the warm-up. Without a limit, it fills the socket. */
static void sender(struct peer *parent)
{
	static struct node node;
	static char *buf;
	struct plan plan;
	size_t count = 0;

	peer_get(parent, &plan, sizeof plan);
	buf = zeroed(OPENER);
	node_open(&node, OPTS(.type = plan.type));
	peer_join(parent, &node);
	send_one(&node, buf, OPENER, 0, 0);
	for (size_t i = 0; i < plan.warm_up; i++)
		send_one(&node, buf, plan.len, i, 0);
	peer_barrier(parent);
	while (count < (plan.most ?: SIZE_MAX) && send_one(&node, buf, plan.len, count, plan.most ? 0 : 200))
		count++;
	peer_put(parent, &count, sizeof count);
	leave(&node, plan.departure);
	free(buf);
}

static void receive_all(struct node *node, size_t count, size_t len, bool answer)
{
	char *buf = zeroed(len);

	for (size_t i = 0; i < count; i++) {
		if (answer)
			fi_inject(node->ep, &i, sizeof i, node->peer);
		post(node, RECV, buf, len);
		expect(node->rxcq, buf);
		CHECK(filled(buf, len, i));
	}
	free(buf);
}

static struct peer start_sender(struct node *node, struct plan plan, bool polls)
{
	struct peer peer;

	/* What does not fit into the receiver's socket stays in the sender's, where a reset drops it. */
	shell("echo 4096 65536 131072 >/proc/sys/net/ipv4/tcp_rmem");
	peer = peer_start(sender);
	peer_put(&peer, &plan, sizeof plan);
	node_open(node, OPTS(.type = plan.type));
	peer_join(&peer, node);
	receive_all(node, 1, OPENER, false);
	receive_all(node, plan.warm_up, plan.len, false);
	peer_await(&peer);
	node->paused = !polls;
	peer_signal(&peer);
	return peer;
}

/* The receiver computes until its sender has gone, which is longer than the linger time. */
static void outlast(struct plan plan, bool answer)
{
	struct node node;
	struct peer peer;
	size_t count;

	setenv("FI_TCP_LINGER", "50", 1);
	setenv("FI_TCP_CONNECT_TIMEOUT", "1", 1);
	peer = start_sender(&node, plan, false);
	peer_get(&peer, &count, sizeof count);
	CHECK(count * plan.len >= 32 * KIB);
	peer_finish(&peer);
	node.paused = false;
	receive_all(&node, count, plan.len, answer);
	node_close(&node);
}

/* The warm-ups leave the sender at different points of its credit. */
static void outlast_each(enum fi_ep_type type, enum departure departure)
{
	for (size_t warm_up = 1; warm_up < 600; warm_up += 150)
		outlast((struct plan){ type, departure, 16 * KIB, warm_up, 0 }, false);
	outlast((struct plan){ type, departure, 100, 1, 0 }, false);
	outlast((struct plan){ type, departure, 1000, 5000, 0 }, false);
}

TEST_BOTH(a_receiver_that_computes_past_an_exit)
{
	outlast_each(type, BY_EXIT);
}

TEST_BOTH(a_receiver_that_computes_past_a_close)
{
	outlast_each(type, BY_CLOSE);
}

TEST_BOTH(a_receiver_that_computes_past_a_sudden_end)
{
	outlast_each(type, AT_ONCE);
}

TEST(a_receiver_that_polls_on_a_slow_link)
{
	shell("ip link set lo mtu 1500 && tc qdisc add dev lo root tbf rate 100mbit burst 16k latency 200ms");
	for (enum departure departure = BY_EXIT; departure <= BY_CLOSE; departure++) {
		struct node node;
		struct peer peer = start_sender(&node, (struct plan){ FI_EP_RDM, departure, 16 * KIB, 110, 40 }, true);
		size_t count;

		receive_all(&node, 40, 16 * KIB, false);
		peer_get(&peer, &count, sizeof count);
		peer_finish(&peer);
		node_close(&node);
	}
}

TEST_BOTH(an_exit_waits_for_a_receiver_that_also_sends)
{
	struct node node;
	struct peer peer;
	size_t count;

	setenv("FI_TCP_LINGER", "100000", 1);
	setenv("FI_TCP_CONNECT_TIMEOUT", "1", 1);
	peer = start_sender(&node, (struct plan){ type, BY_EXIT, 16 * KIB, 100, 0 }, false);
	peer_get(&peer, &count, sizeof count);
	sleep_ms(200);
	node.paused = false;
	receive_all(&node, count, 16 * KIB, true);
	peer_finish(&peer);
	node_close(&node);
}

static bool may_filter(void)
{
	struct sock_filter keep = BPF_STMT(BPF_RET | BPF_K, 1);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	bool may = !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){ 1, &keep },
			       sizeof(struct sock_fprog));

	close(fd);
	return may;
}

/* Where the kernel allows no socket filter, only a silent receiver is sure to get everything. */
TEST_BOTH(a_receiver_that_sends_after_the_linger_time)
{
	outlast((struct plan){ type, BY_EXIT, 16 * KIB, 100, 0 }, may_filter());
}

static void send_without_reading(struct peer *parent)
{
	static struct node node;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	peer_join(parent, &node);
	node.paused = true;
	peer_barrier(parent);
	peer_await(parent);
	OK(fi_inject(node.ep, "last", 5, node.peer));
	leave(&node, parent->arg);
}

/* The kernel resets a socket that is closed with unread bytes. A C receiver then drops the
 * messages that it has not yet received. */
static void leave_input_unread(enum departure departure)
{
	struct peer peer = peer_start(send_without_reading, .arg = departure);
	struct node node;
	char last[5];

	node_open(&node, OPTS(.type = FI_EP_MSG));
	peer_join(&peer, &node);
	peer_barrier(&peer);
	OK(fi_inject(node.ep, "unread", 7, node.peer));
	node.paused = true;
	peer_signal(&peer);
	peer_finish(&peer);
	CHECK_EQ(count_resets(), 0);
	node.paused = false;
	post(&node, RECV, last, sizeof last);
	expect(node.rxcq, last);
	node_close(&node);
}

TEST(a_close_with_unread_input_draws_no_reset)
{
	leave_input_unread(BY_CLOSE);
}

TEST(an_exit_with_unread_input_draws_no_reset)
{
	leave_input_unread(BY_EXIT);
}

static void leave_before_the_ack(struct peer *parent)
{
	static struct node node;
	union address name, c_peer = address_of("127.0.0.1", 7000);

	node_open(&node, OPTS());
	node.peer = node_insert(&node, &c_peer);
	name = node_name(&node);
	peer_put(parent, &name, sizeof name);
	peer_await(parent);
	post(&node, SEND, "", 0, .flags = FI_DELIVERY_COMPLETE);
	post(&node, SEND, "", 0, .context = CTX(1));
	expect(node.txcq, CTX(1));
	leave(&node, parent->arg);
}

static void acknowledge_late(enum departure departure)
{
	struct peer peer = peer_start(leave_before_the_ack, .arg = departure);
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	union address name;
	int fd;

	peer_get(&peer, &name, sizeof name);
	fd = plain_connect(&name);
	CHECK(plain_put(fd, &hello, sizeof hello));
	plain_get(fd, &hello, sizeof hello);
	peer_signal(&peer);
	peer_finish(&peer);
	/* The kernel takes its time to acknowledge the end of the stream. */
	sleep_ms(100);
	CHECK(plain_frame(fd, FRAME(OP_MESSAGE, 16, 0, .op_data = OP_DATA_ACK)));
	sleep_ms(20);
	CHECK_EQ(count_resets(), !may_filter());
	close(fd);
}

TEST(a_c_peers_ack_after_a_close_draws_no_reset)
{
	acknowledge_late(BY_CLOSE);
}

TEST(a_c_peers_ack_after_an_exit_draws_no_reset)
{
	acknowledge_late(BY_EXIT);
}

/* The features are FRAMES, and ASK for a peer that is newer than the first release. */
static int join_extended(struct node *node, bool asks, uint32_t *slots)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000 + asks);
	union address name = node_name(node);
	int fd = plain_connect(&name);

	memcpy(hello.spare, asks ? "tcpX\0\x09" : "tcpX\0\x01", 6);
	hello.spare[14] = 1;
	CHECK(plain_put(fd, &hello, sizeof hello));
	plain_get(fd, &hello, sizeof hello);
	memcpy(slots, hello.spare + 12, sizeof *slots);
	*slots = ntohl(*slots);
	return fd;
}

TEST(credit_comes_only_when_it_is_asked_for)
{
	for (int asks = 0; asks < 2; asks++) {
		struct frame credit;
		struct node node;
		uint32_t slots;
		int fd;

		node_open(&node, OPTS());
		fd = join_extended(&node, asks, &slots);
		for (uint32_t i = 0; i < slots - !asks; i++) {
			post(&node, RECV, NULL, 0, .context = CTX(1));
			CHECK(plain_frame(fd, FRAME(OP_MESSAGE, 16, 0)));
			expect(node.rxcq, CTX(1));
		}
		drive_ms(20);
		CHECK_EQ(recv(fd, &credit, 1, MSG_DONTWAIT), -1);
		/* The first release asks by using its last slot. */
		CHECK(plain_frame(fd, FRAME(asks ? OP_ASK : OP_MESSAGE, 16, 0)));
		plain_get(fd, &credit, 32);
		CHECK(credit.op == OP_CREDIT && credit.words[1] >= slots / 2);
		CHECK_EQ(credit.flags, asks ? FRAME_WANTS_ACK : 0);
		close(fd);
		node_close(&node);
	}
}

#define BURST 12

/* The sends are held for a later write, or wait for the connection. */
static void unmap_and_exit(struct peer *parent)
{
	static struct node node;
	const size_t len = parent->arg;
	char *buf = mapped(BURST * len);

	node_open(&node, OPTS());
	peer_join(parent, &node);
	if (len % 2) {
		post(&node, TSEND, buf, 0);
		expect(node.txcq, buf);
	}
	node.paused = true;
	peer_barrier(parent);
	for (int i = 0; i < BURST; i++)
		fill(buf + i * len, len, i);
	for (int i = 0; i < BURST; i++)
		post(&node, SEND, buf + i * len, len, .flags = FI_MORE);
	post(&node, SEND, buf, 8, .form = BY_INJECT);
	post(&node, SEND, buf, len, .flags = FI_MORE);
	OK(munmap(buf, BURST * len));
	peer_signal(parent);
	exit(0);
}

/* An inject arrives behind the sends before it, without anything being read from freed memory. */
static void after_an_unmap(void)
{
	static const size_t lens[] = { 600, 601, 4096, 4097 };

	for (size_t i = 0; i < COUNT(lens); i++) {
		struct peer peer = peer_start(unmap_and_exit, .arg = lens[i]);
		struct node node;
		char last[8];

		node_open(&node, OPTS());
		peer_join(&peer, &node);
		peer_await(&peer);
		node.paused = true;
		peer_barrier(&peer);
		node.paused = false;
		receive_all(&node, BURST, lens[i], false);
		post(&node, RECV, last, sizeof last);
		expect(node.rxcq, last);
		peer_finish(&peer);
		node_close(&node);
	}
}

TEST(an_exit_reads_no_lent_buffer)
{
	after_an_unmap();
}

TEST(an_exit_delivers_without_a_thread)
{
	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	after_an_unmap();
}

static void close_and_exit(struct peer *parent)
{
	static struct node node;
	static char buf[256 * KIB];

	node_open(&node, OPTS());
	peer_join(parent, &node);
	post(&node, WRITE, buf, 1, .flags = FI_DELIVERY_COMPLETE);
	expect(node.txcq, buf);
	peer_barrier(parent);
	post(&node, SEND, buf, sizeof buf);
	post(&node, WRITE, "\1", 1, .form = BY_INJECT);
	CLOSE(node.ep);
	peer_signal(parent);
	exit(0);
}

/* The send has no credit, so the inject has to wait for the receiver's word. */
TEST(an_exit_keeps_what_a_close_has_copied)
{
	static char got[256 * KIB];
	struct node node;
	struct peer peer;
	char flag = 0;

	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	peer = peer_start(close_and_exit);
	node_open(&node, OPTS());
	node_mr(&node, &flag, 1, 0);
	post(&node, RECV, got, sizeof got);
	peer_join(&peer, &node);
	peer_await(&peer);
	node.paused = true;
	peer_signal(&peer);
	peer_await(&peer);
	sleep_ms(100);
	node.paused = false;
	expect(node.rxcq, got);
	UNTIL(flag);
	peer_finish(&peer);
	node_close(&node);
}

#define SIX 6
#define LINGER_MS 1000

/* Leaves each endpoint with data that its peer does not take. */
static void stick_six(struct peer *parent)
{
	static struct node nodes[SIX];
	static char buf[64 * KIB];

	for (int i = 0; i < SIX; i++) {
		node_open(&nodes[i], OPTS());
		peer_join(parent, &nodes[i]);
		post(&nodes[i], WRITE, buf, 8, .flags = FI_DELIVERY_COMPLETE);
		expect(nodes[i].txcq, buf);
	}
	peer_barrier(parent);
	for (int i = 0; i < SIX; i++) {
		for (int refusals = 0; refusals < 3;) {
			refusals = fi_inject_write(nodes[i].ep, buf, 128, nodes[i].peer, 0, 0) ? refusals + 1 : 0;
			if (refusals)
				drive_ms(5);
		}
	}
	peer_signal(parent);
	for (int i = 0; i < SIX; i++)
		leave(&nodes[i], parent->arg);
}

TEST(one_linger_time_covers_six_domains)
{
	setenv("FI_TCP_LINGER", STRING(LINGER_MS), 1);
	for (enum departure departure = BY_EXIT; departure <= BY_CLOSE; departure += 2) {
		struct peer peer = peer_start(stick_six, .arg = departure);
		struct node node;
		char region[128];
		int64_t start;

		node_open(&node, OPTS());
		node_mr(&node, region, sizeof region, 0);
		for (int i = 0; i < SIX; i++)
			peer_join(&peer, &node);
		peer_await(&peer);
		node.paused = true;
		peer_signal(&peer);
		peer_await(&peer);
		start = now_ms();
		peer_finish(&peer);
		CHECK(now_ms() - start >= LINGER_MS / 2);
		CHECK_AT_MOST(now_ms() - start, SIX / 2 * LINGER_MS);
		node_close(&node);
	}
}

/* Closes `a` with a write under way and a flag behind it. Tells whether the flag has arrived. */
static bool close_behind_a_write(enum fi_ep_type type, size_t len, bool connected)
{
	char *source = mapped(len), *region = mapped(len), flag = 0;
	struct node a, b;
	int64_t before;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, region, len, 1);
	node_mr(&b, &flag, 1, 2);
	if (connected)
		ping(&a, &b);
	b.paused = true;
	source[len - 1] = 1;
	before = heap_bytes();
	post(&a, WRITE, source, len, .key = 1);
	post(&a, WRITE, "\1", 1, .key = 2, .form = BY_INJECT);
	CLOSE(a.ep);
	OK(munmap(source, len));
	CHECK_AT_MOST(heap_bytes() - before, 16 * MIB);
	b.paused = false;
	UNTIL(flag || log_count("dropping 1 injects"));
	drive_ms(20);
	CHECK_EQ(region[len - 1], flag);
	pair_close(&a, &b);
	OK(munmap(region, len));
	return flag;
}

TEST_BOTH(a_close_does_not_copy_a_gigabyte)
{
	CHECK(!close_behind_a_write(type, 1024 * MIB, true));
}

TEST_BOTH(an_inject_takes_the_write_before_it_through_a_close)
{
	CHECK(close_behind_a_write(type, 7 * MIB, true));
	CHECK(close_behind_a_write(type, 64 * KIB, false));
}
