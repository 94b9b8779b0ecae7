#include "duet.h"

#include <sys/resource.h>

#include "usage.h"

#define WINDOW 8
#define KEY 1
#define READ_SEED 77

struct order {
	enum { RUN, LIMIT, QUIT } what;
	struct traffic traffic;
	int spare;
};

/* One side of a run. The region has a slot for each write, one to be read, and the sum. */
static struct {
	struct traffic traffic;
	char *out, *in, *fetched, *region;
	struct fid_mr *mr;
	uint64_t number;
	int64_t heap, start;
} run;

static void begin(struct node *node, struct peer *other, struct traffic traffic)
{
	size_t all = WINDOW * traffic.len;

	run = (typeof(run)){ .traffic = traffic, .out = zeroed(all), .in = zeroed(all), .fetched = zeroed(all),
			     .region = zeroed(all + traffic.len + 8) };
	fill(run.region + all, traffic.len, READ_SEED);
	OK(fi_mr_reg(node->domain, run.region, all + traffic.len + 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
		     &run.mr, NULL));
	run.heap = heap_bytes(), run.start = now_ms();
	peer_barrier(other);
}

static void transmit(struct node *node)
{
	size_t len = run.traffic.len;
	int ours = run.traffic.ours, posted = 0;
	uint64_t one = 1;

	for (int i = 0; i < WINDOW; i++) {
		char *buf = run.out + i * len;

		fill(buf, len, run.number + i);
		if (run.traffic.theirs & MESSAGES)
			post_on(node->ep, node->peer, TRECV, run.in + i * len, len, .tag = 1);
		if (ours & MESSAGES)
			post(node, TSEND, buf, len, .tag = 1);
		if (ours & READS)
			post(node, READ, run.fetched + i * len, len, .key = KEY, .offset = WINDOW * len);
		if (ours & WRITES) {
			post(node, ADD, &one, 8, .key = KEY, .offset = (WINDOW + 1) * len);
			post(node, WRITE, buf, len, .key = KEY, .offset = i * len, .data = run.number + i,
			     .flags = FI_REMOTE_CQ_DATA);
		}
		posted += !!(ours & MESSAGES) + !!(ours & READS) + 2 * !!(ours & WRITES);
	}
	while (posted--)
		CHECK_EQ(cq_next(node->txcq).err, 0);
	for (int i = 0; i < WINDOW && ours & READS; i++)
		CHECK(filled(run.fetched + i * len, len, READ_SEED));
	/* Completed buffers are the application's again. */
	memset(run.out, 0, WINDOW * len);
	memset(run.fetched, 0, WINDOW * len);
}

static void check_arrivals(struct node *node)
{
	uint64_t messages = run.traffic.theirs & MESSAGES ? 0 : WINDOW, writes = run.traffic.theirs & WRITES ? 0 : WINDOW;
	size_t len = run.traffic.len;

	while (messages + writes < 2 * WINDOW) {
		struct completion done = cq_next(node->rxcq);

		CHECK_EQ(done.err, 0);
		if (done.flags & FI_REMOTE_WRITE) {
			CHECK_EQ(done.data, run.number + writes);
			CHECK(filled(run.region + writes++ * len, len, done.data));
		} else {
			CHECK(done.context == run.in + messages * len);
			CHECK(filled(done.context, len, run.number + messages++));
		}
	}
	run.number += WINDOW;
	if (run.traffic.theirs & WRITES)
		CHECK_EQ(*(uint64_t *)(run.region + (WINDOW + 1) * len), run.number);
	CHECK(heap_bytes() - run.heap <= (int64_t)(32 * MIB));
}

/* Returns whether both sides want another round. */
static bool agree_on_round(struct node *node, bool is_over)
{
	uint64_t theirs;

	post_on(node->ep, node->peer, TRECV, &theirs, sizeof theirs);
	send_number(node, is_over);
	expect(node->rxcq, &theirs);
	if (is_over || theirs) {
		expect_none(node->rxcq);
		CLOSE(run.mr);
		free(run.out), free(run.in), free(run.fetched), free(run.region);
		return false;
	}
	return true;
}

/* The barriers keep the entries of a round apart from those that agree on it. */
static void exchange(struct node *node, struct peer *other)
{
	peer_barrier(other);
	transmit(node);
	check_arrivals(node);
	peer_barrier(other);
}

static void join(struct node *node, struct peer *other, const char *theirs, bool dials)
{
	node->peer = rank_insert(node, theirs);
	peer_barrier(other);
	if (dials)
		send_number(node, 1);
	else
		expect_number(node, 1);
	peer_barrier(other);
}

void limit_descriptors(int spare)
{
	struct rlimit limit;
	int next = dup(0);

	close(next);
	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = next + spare;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static void follow(struct peer *parent)
{
	char addresses[2][INET6_ADDRSTRLEN];
	struct rlimit usual;
	struct order order;
	struct node node;

	OK(getrlimit(RLIMIT_NOFILE, &usual));
	peer_get(parent, addresses, sizeof addresses);
	rank_open(&node, "b", parent->arg & PEER_ON_WILDCARD ? "0.0.0.0" : addresses[1]);
	join(&node, parent, addresses[0], parent->arg & PEER_DIALS);
	while (peer_get(parent, &order, sizeof order), order.what != QUIT) {
		if (order.what == LIMIT) {
			limit_descriptors(order.spare);
			continue;
		}
		begin(&node, parent, TRAFFIC(order.traffic.theirs, order.traffic.ours, order.traffic.len));
		while (agree_on_round(&node, false))
			exchange(&node, parent);
	}
	OK(setrlimit(RLIMIT_NOFILE, &usual));
	node_close(&node);
}

void duet_open_with(struct duet *duet, const char *ours, const char *theirs, const struct peer_opts *opts)
{
	char addresses[2][INET6_ADDRSTRLEN] = { 0 };

	strcpy(addresses[0], ours), strcpy(addresses[1], theirs);
	duet->peer = peer_start_with(follow, opts);
	peer_put(&duet->peer, addresses, sizeof addresses);
	rank_open(&duet->node, "a", ours);
	join(&duet->node, &duet->peer, theirs, !(opts->arg & PEER_DIALS));
}

void duet_begin(struct duet *duet, struct traffic traffic)
{
	peer_put(&duet->peer, &(struct order){ RUN, traffic, 0 }, sizeof(struct order));
	begin(&duet->node, &duet->peer, traffic);
	duet->rounds = 0;
}

bool duet_round(const char *at, struct duet *duet, bool is_over, const char *what)
{
	if (now_ms() - run.start > 60000)
		fail_at(at, "timed out waiting for %s", what);
	if (!agree_on_round(&duet->node, is_over))
		return false;
	exchange(&duet->node, &duet->peer);
	duet->rounds++;
	return true;
}

void duet_limit_peer(struct duet *duet, int spare)
{
	peer_put(&duet->peer, &(struct order){ .what = LIMIT, .spare = spare }, sizeof(struct order));
}

void duet_close(struct duet *duet)
{
	peer_put(&duet->peer, &(struct order){ .what = QUIT }, sizeof(struct order));
	node_close(&duet->node);
	peer_finish(&duet->peer);
}

struct fi_tcp_peer_stats_v2 peer_stats(struct node *node)
{
	struct fi_tcp_peer_stats_v2 stats;
	struct fi_tcp_stats_ops_v2 *ops;

	OK(fi_open_ops(&node->ep->fid, FI_TCP_STATS_OPS_V2, 0, (void **)&ops, NULL));
	CHECK_EQ(ops->size, sizeof *ops);
	CHECK_EQ(ops->peers(&node->ep->fid, &stats, 1), 1);
	return stats;
}
