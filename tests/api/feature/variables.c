/* What the FI_TCP_* variables that the C provider also has do to a running endpoint. */
#include "transfer.h"

#include <netinet/tcp.h>

static char sent[2 * MIB], got[sizeof sent];

/* Bursts of mixed sizes with acknowledgements and RMA between them. */
static void traffic(enum fi_ep_type type)
{
	static const size_t sizes[] = { 0, 1, 17, 3000, 8, 9001, 70000, 5, sizeof sent / 2, 100 };
	struct node a, b;
	size_t at = 0;

	pair_open(&a, &b, OPTS(.type = type, .counters = true, .cq_flags = FI_SELECTIVE_COMPLETION));
	node_mr(&b, got, sizeof got, 0);
	fill(sent, sizeof sent, type);
	for (enum verb verb = SEND; verb <= WRITE; verb += WRITE) {
		memset(got, 0, at);
		at = 0;
		for (size_t i = 0; i < COUNT(sizes); at += sizes[i++]) {
			if (verb == SEND)
				post(&b, RECV, got + at, sizes[i]);
			post(&a, verb, sent + at, sizes[i], .offset = at, .flags = i % 3 ? FI_MORE : FI_DELIVERY_COMPLETE);
		}
		UNTIL(fi_cntr_read(a.txcntr) == COUNT(sizes));
		OK(fi_cntr_set(a.txcntr, 0));
		UNTIL(filled(got, at, type));
	}
	pair_close(&a, &b);
}

static void buffers(enum fi_ep_type type, const char *size)
{
	setenv("FI_TCP_STAGING_SBUF_SIZE", size, 1);
	setenv("FI_TCP_PREFETCH_RBUF_SIZE", size, 1);
	traffic(type);
}

TEST_BOTH(no_staging_or_prefetch)
{
	buffers(type, "0");
}

TEST_BOTH(buffers_smaller_than_a_header)
{
	buffers(type, "7");
}

TEST(those_with_nothing_to_tune_are_accepted)
{
	setenv("FI_TCP_MAX_SAVED", "1", 1);
	setenv("FI_TCP_ZEROCOPY_SIZE", "4096", 1);
	traffic(FI_EP_RDM);
	CHECK_EQ(log_count("FI_TCP_"), 0);
}

TEST(a_bad_value_is_named_and_ignored)
{
	struct node a, b;

	setenv("FI_TCP_MAX_INJECT", "lots", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	CHECK(a.info->tx_attr->inject_size == 128 && log_count("]: FI_TCP_MAX_INJECT=lots") == 1);
	pair_close(&a, &b);
}

static void set_with_units(void)
{
	setenv("FI_TCP_MAX_INJECT", "1.5 kB", 1);
	setenv("FI_TCP_TX_SIZE", "2K", 1);
	setenv("FI_TCP_RX_SIZE", "0x1B", 1);
	setenv("FI_TCP_CONNECT_TIMEOUT", "0.3S", 1);
}

static void check_units(struct peer *unused)
{
	union address nobody = address_of("127.0.0.1", 7000);
	struct node a;
	int64_t start;

	(void)unused;
	node_open(&a, OPTS());
	CHECK_EQ(a.info->tx_attr->inject_size, 1536);
	CHECK_EQ(a.info->tx_attr->size, 2048);
	CHECK_EQ(a.info->rx_attr->size, 27);
	a.peer = node_insert(&a, &nobody);
	start = now_ms();
	post(&a, SEND, sent, 1);
	expect_err(a.txcq, sent, FI_ECONNREFUSED);
	CHECK(now_ms() - start >= 290);
	CHECK_EQ(log_count("using the default"), 0);
	node_close(&a);
}

TEST(values_take_units)
{
	set_with_units();
	check_units(NULL);
}

/* Host 1.17 reads no file, so the peer runs on a later one. That has the path built in. */
TEST(values_take_units_in_the_configuration_file)
{
	char library[4096];
	struct peer peer;

	shell("set -e; conf=$(grep -aom1 '/[[:graph:]]*/libfabric.conf' $TEST_C_LIBRARY_PATH/libfabric.so.1); "
	      "dir=${conf%%/*}; until test -d $dir; do dir=${dir%%/*}; done; file=added${conf#$dir}; "
	      "mkdir -p ${file%%/*}; printf 'FI_TCP_MAX_INJECT=1.5 KiB\\r\\nFI_TCP_TX_SIZE=2k \\n"
	      "FI_TCP_RX_SIZE=033\\nFI_TCP_CONNECT_TIMEOUT=300 ms\\n' >$file; "
	      "mount -t overlay overlay -o lowerdir=$PWD/added:$dir $dir");
	snprintf(library, sizeof library, "LD_LIBRARY_PATH=%s", getenv("TEST_C_LIBRARY_PATH"));
	peer = peer_start(check_units, .env = { library });
	peer_finish(&peer);
}

TEST_BOTH(the_port_range)
{
	struct node nodes[4];
	int ports = 0, ret;

	setenv("FI_TCP_PORT_LOW_RANGE", "7000", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "7002", 1);
	/* A port that is asked for need not be in the range. */
	for (int i = 0; i < 4; i++) {
		node_open(&nodes[i], OPTS(.type = type, .port = i == 3 ? 7010 : 0));
		if (type == FI_EP_MSG)
			node_listen(&nodes[i]);
		union address name = node_name(&nodes[i]);
		CHECK(address_port(&name) >= 7000 && address_port(&name) <= 7010);
		ports |= 1 << (address_port(&name) - 7000);
	}
	CHECK_EQ(ports, 0x407);

	struct node *n = nodes, extra = { 0 };
	if (type == FI_EP_MSG)
		ret = fi_passive_ep(n->fabric, n->info, &extra.pep, NULL) ?: fi_pep_bind(extra.pep, &n->eq->fid, 0)
		      ?: fi_listen(extra.pep);
	else
		ret = fi_endpoint(n->domain, n->info, &extra.ep, NULL) ?: fi_ep_bind(extra.ep, &n->av->fid, 0)
		      ?: fi_ep_bind(extra.ep, &n->txcq->fid, FI_TRANSMIT | FI_RECV) ?: fi_enable(extra.ep);
	CHECK_EQ(ret, -FI_EADDRNOTAVAIL);
	CLOSE(extra.pep);
	CLOSE(extra.ep);
	for (int i = 0; i < 4; i++)
		node_close(&nodes[i]);
}

/* Ports are tried from a random start, so all of these in range is no luck. */
static void check_ports(enum fi_ep_type type, int low, int high)
{
	struct node nodes[8];

	for (size_t i = 0; i < COUNT(nodes); i++) {
		node_open(&nodes[i], OPTS(.type = type));
		if (type == FI_EP_MSG)
			node_listen(&nodes[i]);
		union address name = node_name(&nodes[i]);
		CHECK(address_port(&name) >= low && address_port(&name) <= high);
	}
	CHECK_EQ(log_count("FI_TCP_PORT"), 0);
	for (size_t i = 0; i < COUNT(nodes); i++)
		node_close(&nodes[i]);
}

TEST_BOTH(a_highest_port_alone_spares_the_privileged_ones)
{
	setenv("FI_TCP_PORT_HIGH_RANGE", "1031", 1);
	check_ports(type, 1024, 1031);
}

TEST_BOTH(a_lowest_port_alone_counts)
{
	setenv("FI_TCP_PORT_LOW_RANGE", "65528", 1);
	check_ports(type, 65528, 65535);
}

TEST_BOTH(queue_sizes)
{
	struct node a, b;

	setenv("FI_TCP_TX_SIZE", "5", 1);
	setenv("FI_TCP_RX_SIZE", "6", 1);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, got, 1, 0);
	CHECK(a.info->tx_attr->size == 5 && b.info->rx_attr->size == 6);
	ping(&a, &b);
	for (int i = 0; i < 6; i++)
		OK(fi_recv(b.ep, got, 1, NULL, FI_ADDR_UNSPEC, got));
	for (int i = 0; i <= 5; i++)
		CHECK_EQ(fi_read(a.ep, sent, 1, NULL, a.peer, 0, 0, sent), i < 5 ? 0 : -FI_EAGAIN);
	expect(a.txcq, sent);
	OK(fi_read(a.ep, sent, 1, NULL, a.peer, 0, 0, sent));
	pair_close(&a, &b);
}

TEST_BOTH(a_larger_inject_size)
{
	enum { SIZE = 100000, N = 200 };
	struct node a, b;

	setenv("FI_TCP_MAX_INJECT", "100000", 1);
	pair_open(&a, &b, OPTS(.type = type));
	CHECK_EQ(a.info->tx_attr->inject_size, SIZE);
	ping(&a, &b);
	/* More than the socket takes, so that some have to be copied. */
	b.paused = true;
	for (int i = 0; i < N; i++) {
		memset(sent, i, SIZE);
		post(&a, SEND, sent, SIZE, .form = BY_INJECT);
	}
	b.paused = false;
	for (int i = 0; i < N; i++) {
		memset(sent, i, SIZE);
		post(&b, RECV, got, SIZE);
		CHECK(expect(b.rxcq, got).len == SIZE && !memcmp(got, sent, SIZE));
	}
	pair_close(&a, &b);
}

TEST(max_rx_size_is_the_floor_of_rendezvous)
{
	struct node a, b;

	setenv("FI_TCP_MAX_SAVED_SIZE", "100", 1);
	setenv("FI_TCP_MAX_RX_SIZE", "30000", 1);
	pair_open(&a, &b, OPTS());
	post(&a, TSEND, sent, 30001, .context = CTX(1));
	post(&a, TSEND, sent, 29000, .context = CTX(2));
	expect(a.txcq, CTX(2));
	expect_none(a.txcq);
	pair_close(&a, &b);
}

/* TCP_NODELAY on both ends of the process's one connection. */
static void check_nodelay(enum fi_ep_type type, uint32_t tclass, int wanted)
{
	struct node a, b;
	int sockets = 0;

	for (int i = 0; i < 2; i++) {
		struct node *node = i ? &a : &b;

		node_open(node, OPTS(.type = type));
		CLOSE(node->ep);
		node->info->tx_attr->tclass = tclass;
		if (node->av)
			node_endpoint(node, node->info);
	}
	pair_join(&a, &b);
	ping(&a, &b);
	for (int fd = 0, value; fd < 100; fd++) {
		union address peer;

		if (getpeername(fd, &peer.sa, &(socklen_t){ sizeof peer }) || peer.sa.sa_family != AF_INET)
			continue;
		OK(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &value, &(socklen_t){ sizeof value }));
		CHECK_EQ(value, wanted);
		sockets++;
	}
	CHECK_EQ(sockets, 2);
	pair_close(&a, &b);
}

TEST_BOTH(nodelay_by_default)
{
	check_nodelay(type, 0, 1);
	check_nodelay(type, FI_TC_BULK_DATA, 1);
}

TEST_BOTH(nodelay_forced_off)
{
	setenv("FI_TCP_NODELAY", "0", 1);
	check_nodelay(type, 0, 0);
}

TEST(nodelay_forced_on)
{
	setenv("FI_TCP_NODELAY", "1", 1);
	check_nodelay(FI_EP_MSG, FI_TC_BULK_DATA, 1);
}

TEST_BOTH(no_thread_when_auto_progress_is_disabled)
{
	int threads = count_threads();
	struct node a, b;

	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	pair_open(&a, &b, OPTS(.type = type, .auto_progress = true));
	for (int i = 0; i < 50; i++)
		post(&a, SEND, sent, 8, .form = BY_INJECT);
	for (int i = 0; i < 50; i++) {
		post(&b, RECV, got, 8);
		expect(b.rxcq, got);
	}
	CHECK_EQ(count_threads(), threads);
	pair_close(&a, &b);
}

static int lines_per_ping(void)
{
	struct node a, b;
	int lines;

	setenv("FI_LOG_LEVEL", "trace", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	lines = -log_count(":tcp:");
	ping(&a, &b);
	lines += log_count(":tcp:");
	pair_close(&a, &b);
	return lines;
}

TEST(frames_are_traced_on_request)
{
	setenv("FI_TCP_TRACE_MSG", "1", 1);
	CHECK(lines_per_ping() >= 2);
}

TEST(frames_are_traced_as_endpoint_data)
{
	setenv("FI_TCP_TRACE_MSG", "1", 1);
	setenv("FI_LOG_SUBSYS", "ep_data", 1);
	CHECK(lines_per_ping() >= 2);
}

TEST(frames_are_not_traced_otherwise)
{
	CHECK_EQ(lines_per_ping(), 0);
}
