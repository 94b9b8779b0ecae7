/* Several streams to one peer: when they open, when they close, and what happens without them. */
#include "duet.h"
#include "usage.h"

#define A "10.0.0.1"
#define B "10.0.0.2"
#define LONG (256 * KIB)
#define streams(duet) peer_stats(&(duet)->node).streams

/* A link that takes five flows to fill. It is slow, so that the processor never sets the rate. */
static void capped_open(void)
{
	lan_open();
	cap_flows("a", "eth0", 200, 40);
	cap_flows("b", "eth0", 200, 40);
}

static void widen(int ours, int theirs, long dialler)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B, .arg = dialler);
	DUET_UNTIL(&duet, TRAFFIC(ours, theirs, LONG), streams(&duet) >= 4);
	CHECK(count_connected_sockets() >= 4);
	CHECK_EQ(peer_stats(&duet.node).cards, 1);
	CHECK_EQ(peer_stats(&duet.node).v1.reconnects, 0);
	duet_close(&duet);
}

TEST(long_sends_get_more_streams)
{
	widen(MESSAGES, 0, 0);
}

TEST(long_sends_of_the_side_that_was_dialled_get_more_streams)
{
	widen(MESSAGES, 0, PEER_DIALS);
}

TEST(long_writes_get_more_streams)
{
	widen(WRITES, 0, 0);
}

TEST(long_reads_get_more_streams)
{
	widen(READS, 0, 0);
}

TEST(long_reads_of_the_side_that_was_dialled_get_more_streams)
{
	widen(READS, 0, PEER_DIALS);
}

TEST(streams_close_when_idle_and_come_back)
{
	struct duet duet;
	int sockets;

	capped_open();
	duet_open(&duet, A, B);
	sockets = count_fds_of("socket:[");
	for (int i = 0; i < 2; i++) {
		DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, LONG), streams(&duet) >= 4);
		/* Short messages do not keep them open. */
		DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, 64), count_fds_of("socket:[") == sockets);
		DUET_FOR_MS(&duet, TRAFFIC(EVERYTHING, EVERYTHING, 64), 700);
		CHECK_EQ(streams(&duet), 1);
	}
	CHECK_EQ(peer_stats(&duet.node).v1.reconnects, 0);
	CHECK_EQ(count_alerts(""), 0);
	duet_close(&duet);
}

/* Several times the bytes after which a trial would begin. */
static void expect_one_stream(struct duet *duet, size_t len)
{
	long dials = count_dials();

	DUET_UNTIL(duet, TRAFFIC(MESSAGES, 0, len), duet->rounds * 8 * len >= 6 * MIB);
	CHECK_EQ(count_dials(), dials);
	CHECK_EQ(count_connected_sockets(), 1);
	duet_close(duet);
}

TEST(short_messages_keep_to_one_stream)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B);
	expect_one_stream(&duet, 8 * KIB);
}

TEST(one_stream_if_we_say_so)
{
	struct duet duet;

	capped_open();
	setenv("FI_TCP_STREAMS", "1", 1);
	duet_open(&duet, A, B, .env = { "FI_TCP_STREAMS=16" });
	expect_one_stream(&duet, LONG);
}

TEST(one_stream_if_the_peer_says_so)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B, .env = { "FI_TCP_STREAMS=1" });
	expect_one_stream(&duet, LONG);
}

TEST(one_stream_to_the_c_provider)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B, .provider = PROVIDER_C);
	expect_one_stream(&duet, LONG);
}

TEST(one_stream_to_the_release)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B, .provider = PROVIDER_RELEASE);
	expect_one_stream(&duet, LONG);
}

TEST(one_stream_within_a_host)
{
	char *buf = zeroed(MIB);
	struct node a, b;
	long dials;

	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	dials = count_dials();
	for (int64_t end = now_ms() + 600; now_ms() < end;) {
		post(&b, RECV, buf, MIB);
		post(&a, SEND, buf, MIB);
		expect(a.txcq, buf);
		expect(b.rxcq, buf);
	}
	CHECK_EQ(count_dials(), dials);
	pair_close(&a, &b);
	free(buf);
}

TEST(the_lower_limit_of_the_two_sides_holds)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B, .env = { "FI_TCP_STREAMS=3" });
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, LONG), streams(&duet) == 3 && duet.rounds > 3);
	DUET_FOR_MS(&duet, TRAFFIC(MESSAGES, 0, LONG), 1000)
		CHECK(streams(&duet) <= 3);
	duet_close(&duet);
}

/* Runs until the provider has twice gone without a stream that it wanted. */
static void go_without(struct duet *duet, const char *cause, void (*between)(void))
{
	for (int i = 0; i < 2; i++) {
		DUET_UNTIL(duet, TRAFFIC(EVERYTHING, EVERYTHING, LONG), duet->rounds == 2);
		if (between)
			between();
	}
	CHECK(!cause || log_count(cause));
	CHECK_EQ(peer_stats(&duet->node).v1.reconnects, 0);
	CHECK_EQ(count_alerts(""), 0);
}

static void expect_a_free_descriptor(void)
{
	int fds[3];

	for (size_t i = 0; i < COUNT(fds); i++)
		CHECK((fds[i] = dup(0)) >= 0);
	for (size_t i = 0; i < COUNT(fds); i++)
		close(fds[i]);
}

TEST(the_last_descriptors_are_left_to_the_program)
{
	struct duet duet;

	capped_open();
	setenv("FI_LOG_LEVEL", "info", 1);
	duet_open(&duet, A, B);
	limit_descriptors(6);
	go_without(&duet, "further stream to " B ":7000: Too many open files", expect_a_free_descriptor);
	CHECK_EQ(streams(&duet), 1);
	duet_close(&duet);
}

TEST(a_peer_without_descriptors_means_fewer_streams)
{
	struct duet duet;

	capped_open();
	duet_open(&duet, A, B);
	duet_limit_peer(&duet, 0);
	go_without(&duet, "cannot accept connections for now", NULL);
	CHECK_EQ(streams(&duet), 1);
	duet_close(&duet);
}

TEST(a_lack_of_ports_means_fewer_streams)
{
	struct duet duet;

	capped_open();
	setenv("FI_LOG_LEVEL", "info", 1);
	on_host("a", "echo 40000 40001 >/proc/sys/net/ipv4/ip_local_port_range");
	duet_open(&duet, A, B);
	go_without(&duet, "further stream to " B ":7000: Cannot assign", NULL);
	duet_close(&duet);
}

static void lose_single_streams(void)
{
	struct duet duet;

	lan_open();
	setenv("FI_TCP_MIN_STREAMS", "4", 1);
	duet_open(&duet, A, B);
	for (uint64_t i = 1; i <= 6; i++) {
		DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, LONG), streams(&duet) >= 4 && duet.rounds > 1);
		/* The packets of one are lost, and then it is reset. It is the busiest, since one that is
		 * still joining has nothing to resume. */
		shell("port=$(ss -tniHO state established | sed -n 's/.*" A ":\\([0-9]*\\) .*bytes_acked:\\([0-9]*\\).*/\\2 \\1/p' | "
		      "sort -n | tail -n 1 | cut -d ' ' -f 2); "
		      "ip netns exec b nft \"flush ruleset; table inet t { chain i { type filter hook input priority 0; "
		      "tcp sport $port %s; }; }\"", i % 3 ? "reject with tcp reset" : "drop");
		DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, LONG), peer_stats(&duet.node).v1.reconnects >= i);
	}
	CHECK_EQ(count_alerts(""), 0);
	duet_close(&duet);
}

TEST(the_loss_of_one_stream_loses_nothing)
{
	lose_single_streams();
}

TEST(the_loss_of_one_encrypted_stream_loses_nothing)
{
	encrypt_everything();
	lose_single_streams();
}

static void take_a_write(struct peer *parent)
{
	char *region = zeroed(3 * MIB);
	struct node node;

	rank_open(&node, "b", B);
	node_mr(&node, region, 3 * MIB, 1);
	peer_signal(parent);
	CHECK_EQ(cq_next(node.rxcq).data, 5);
	CHECK(filled(region, 3 * MIB, 1));
	peer_signal(parent);
	peer_await(parent);
	node_close(&node);
	free(region);
}

/* One socket would have taken all of it, which the short queues of several do not. */
TEST(a_write_arrives_while_its_program_computes)
{
	char *buf = patterned(3 * MIB, 1);
	struct node node;
	struct peer peer;

	capped_open();
	setenv("FI_TCP_MIN_STREAMS", "4", 1);
	peer = peer_start(take_a_write);
	rank_open(&node, "a", A);
	node.peer = rank_insert(&node, B);
	peer_await(&peer);
	do {
		post(&node, READ, buf, 0, .key = 1);
		expect(node.txcq, buf);
	} while (peer_stats(&node).streams < 4);
	post(&node, WRITE, buf, 3 * MIB, .key = 1, .data = 5, .flags = FI_REMOTE_CQ_DATA);
	node.paused = true;
	peer_await(&peer);
	node.paused = false;
	expect(node.txcq, buf);
	peer_signal(&peer);
	node_close(&node);
	peer_finish(&peer);
	free(buf);
}
