/* What peers can make a process keep is bounded, shared fairly, and given back. */
#include "plain.h"
#include "scarcity.h"
#include "transfer.h"
#include "usage.h"

#define BUDGET (256 * MIB)

static void send_and_receive(struct node *from, struct node *to, char *buf, size_t len)
{
	post(to, RECV, buf + len, len);
	post(from, SEND, buf, len);
	expect(to->rxcq, buf + len);
	expect(from->txcq, buf);
}

/* A newcomer's send of `len` bytes completes although the receiver makes no call. */
static void check_newcomer_has_credit(struct node *receiver, char *buf, size_t len)
{
	struct node newcomer;

	node_open(&newcomer, OPTS());
	pair_join(&newcomer, receiver);
	ping(&newcomer, receiver);
	receiver->paused = true;
	post(&newcomer, SEND, buf, len);
	expect(newcomer.txcq, buf);
	receiver->paused = false;
	post(receiver, RECV, buf + len, len);
	expect(receiver->rxcq, buf + len);
	node_close(&newcomer);
}

TEST(idle_peers_leave_credit_for_a_new_one)
{
	static struct node idle[32], b;
	char *buf = zeroed(8 * MIB);

	node_open(&b, OPTS());
	for (size_t i = 0; i < COUNT(idle); i++) {
		node_open(&idle[i], OPTS());
		pair_join(&idle[i], &b);
		for (int n = 0; n < 4; n++)
			send_and_receive(&idle[i], &b, buf, 4 * MIB);
		idle[i].paused = true;
	}
	check_newcomer_has_credit(&b, buf, 256);
	check_newcomer_has_credit(&b, buf, 64 * KIB);
	for (size_t i = 0; i < COUNT(idle); i++)
		node_close(&idle[i]);
	node_close(&b);
	free(buf);
}

TEST(a_peer_that_fills_the_budget_leaves_credit_for_a_new_one)
{
	char *buf = zeroed(MIB);
	struct node hog, b;

	setenv("FI_TCP_UNEXPECTED_BYTES", "16777216", 1);
	pair_open(&hog, &b, OPTS());
	for (size_t len = MIB; len >= 256; len /= 4) {
		for (int i = 0; i < 20; i++)
			post(&hog, TSEND, buf, len);
	}
	settle(&hog, &b);
	check_newcomer_has_credit(&b, buf, 256);
	pair_close(&hog, &b);
	free(buf);
}

#define CROWD 500

/* Each endpoint injects until all are refused. Reports their sum, and sends on what it has queued. */
static void crowd(struct peer *parent)
{
	static struct fid_ep *eps[CROWD];
	const char buf[128] = { 0 };
	struct node node;
	size_t sum = 0;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	for (int i = 0; i < CROWD; i++) {
		eps[i] = node.ep;
		node_endpoint(&node, node.info);
	}
	for (int idle = 0; idle < 20; drive_ms(idle ? 10 : 0)) {
		size_t before = sum;

		for (int i = 0; i < CROWD; i++) {
			for (int n = 0; n < 256 && !fi_inject(eps[i], buf, sizeof buf, node.peer); n++)
				sum++;
		}
		idle = sum == before ? idle + 1 : 0;
	}
	peer_put(parent, &sum, sizeof sum);
	peer_await(parent);
	for (int i = 0; i < CROWD; i++)
		CLOSE(eps[i]);
	node_close(&node);
}

TEST(the_budget_covers_short_messages_of_many_peers)
{
	struct rlimit files;
	int64_t heap, resident;
	struct peer peer;
	struct node node;
	char buf[128];
	size_t sum;

	OK(getrlimit(RLIMIT_NOFILE, &files));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }));
	peer = peer_start(crowd);
	node_open(&node, OPTS());
	peer_join(&peer, &node);
	heap = heap_bytes();
	resident = STATUS_BYTES("VmRSS");
	while (!peer_ready(&peer))
		drive();
	peer_get(&peer, &sum, sizeof sum);
	CHECK(sum >= CROWD * 256);
	CHECK_AT_MOST(heap_bytes() - heap, BUDGET);
	while (sum--) {
		post(&node, RECV, buf, sizeof buf);
		expect(node.rxcq, buf);
	}
	CHECK_AT_MOST(heap_bytes() - heap, 8 * MIB);
	/* A sanitizer keeps freed memory for itself. */
	if (!SANITIZED)
		CHECK_AT_MOST(STATUS_BYTES("VmRSS") - resident, 16 * MIB);
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&node);
}

static size_t inject_until_refused(struct node *from)
{
	size_t accepted = 0;

	for (int refusals = 0; refusals < 5;) {
		refusals = fi_inject(from->ep, "", 1, from->peer) ? refusals + 1 : 0;
		accepted += !refusals;
		if (refusals)
			drive_ms(2);
	}
	return accepted;
}

TEST(a_newcomers_read_passes_its_injects)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);
	char region = 1, got = 0;
	struct node hog, a, b;

	setenv("FI_TCP_UNEXPECTED_BYTES", "4194304", 1);
	pair_open(&hog, &b, OPTS());
	node_mr(&b, &region, 1, 0);
	ping(&hog, &b);
	inject_until_refused(&hog);
	CHECK(log_count("FI_TCP_UNEXPECTED_BYTES"));
	hints->tx_attr->size = 1024;
	node_open(&a, OPTS(.hints = hints));
	fi_freeinfo(hints);
	pair_join(&a, &b);
	/* They are accepted before it knows how many slots it will get. */
	b.paused = true;
	CHECK(inject_until_refused(&a) >= 200);
	b.paused = false;
	post(&a, READ, &got, 1);
	expect(a.txcq, &got);
	CHECK_EQ(got, 1);
	node_close(&hog);
	pair_close(&a, &b);
}

#define SMALL_BUDGET "33554432"
#define FLOOD 1000000

TEST_BOTH(writes_with_data_wait_for_a_slow_reader)
{
	struct completion done;
	uint64_t sent = 0, read = 0;
	struct node a, b;
	char region = 0;
	int64_t before;

	setenv("FI_TCP_UNEXPECTED_BYTES", SMALL_BUDGET, 1);
	shrink_send_buffers();
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, &region, 1, 0);
	before = heap_bytes();
	for (int turn = 0; read < FLOOD; turn++) {
		for (int i = 0; i < 1000 && sent < FLOOD && !fi_inject_writedata(a.ep, "", 1, sent, a.peer, 0, 0); i++)
			sent++;
		drive();
		for (int i = 0; i < 300 && cq_poll(b.rxcq, &done); i++)
			CHECK(!done.err && done.data == read++);
		if (turn % 64 == 0)
			CHECK_AT_MOST(heap_bytes() - before, 8 * MIB);
	}
	CHECK_AT_MOST(heap_bytes() - before, 2 * MIB);
	pair_close(&a, &b);
}

/* Sends the frame until the provider stops reading, and gives how many have left whole. */
static size_t flood(int fd, struct frame frame)
{
	const size_t len = 2048 * frame.size;
	char *batch = zeroed(len);
	size_t sent = 0;

	for (size_t at = 0; at < len; at += frame.size)
		memcpy(batch + at, &frame, frame.size);
	for (int stalls = 0; stalls < 10;) {
		ssize_t done = send(fd, batch + sent % len, len - sent % len, MSG_DONTWAIT | MSG_NOSIGNAL);

		stalls = done < 0 ? stalls + 1 : 0;
		sent += done < 0 ? 0 : done;
		CHECK(sent < 64 * MIB);
		stalls ? drive_ms(5) : drive();
	}
	free(batch);
	return sent / frame.size;
}

/* The peer announces a payload, withholds it, and goes on with frames that each give an entry. */
static void withhold_and_flood(struct frame frame)
{
	static char region[8], got[8], slots[KIB];
	struct completion done;
	struct node node;
	int64_t before;
	size_t count;
	int fd;

	setenv("FI_TCP_UNEXPECTED_BYTES", SMALL_BUDGET, 1);
	node_open(&node, OPTS(.caps = FI_MULTI_RECV));
	OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 1 }, sizeof(size_t)));
	node_mr(&node, region, sizeof region, 0);
	post(&node, TRECV, got, sizeof got);
	post(&node, RECV, slots, sizeof slots, .flags = FI_MULTI_RECV);
	fd = plain_join(&node, 7000);
	before = heap_bytes();
	CHECK(plain_frame(fd, FRAME(OP_RTS, 32, 0, .op_data = 1, .words = { 0, sizeof got })));
	count = flood(fd, frame);
	CHECK_AT_MOST(heap_bytes() - before, 32 * MIB);
	/* It has been held back, and nothing is lost. */
	OK(shutdown(fd, SHUT_WR));
	for (count++; count; count--) {
		done = cq_next(node.rxcq);
		CHECK_EQ(done.err, done.context == got ? FI_ECONNRESET : 0);
	}
	close(fd);
	node_close(&node);
}

TEST(writes_with_data_behind_a_withheld_payload)
{
	withhold_and_flood(FRAME(OP_WRITE, 48, 0, .flags = FRAME_CQ_DATA, .segments = 1));
}

TEST(empty_messages_for_one_buffer_behind_a_withheld_payload)
{
	withhold_and_flood(FRAME(OP_MESSAGE, 64, 0));
}
