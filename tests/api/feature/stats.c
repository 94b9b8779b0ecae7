/* The statistics of fi_ext_tcp.h, and the log of a closing endpoint. */
#include "transfer.h"

#include "../../../include/rdma/fi_ext_tcp.h"

static struct fi_tcp_stats_ops *ops_of(struct node *node)
{
	struct fi_tcp_stats_ops *ops;

	OK(fi_open_ops(&node->ep->fid, FI_TCP_STATS_OPS, 0, (void **)&ops, NULL));
	CHECK_EQ(ops->size, sizeof *ops);
	return ops;
}

static struct fi_tcp_ep_stats queues(struct node *node)
{
	struct fi_tcp_ep_stats stats;

	OK(ops_of(node)->endpoint(&node->ep->fid, &stats));
	return stats;
}

static struct fi_tcp_peer_stats only_peer(struct node *node)
{
	struct fi_tcp_peer_stats stats;

	CHECK_EQ(ops_of(node)->peers(&node->ep->fid, &stats, 1), 1);
	return stats;
}

TEST_BOTH(a_job_with_mismatched_tags_shows_on_both_sides)
{
	static char small[100], large[MIB];
	struct node a, b;

	setenv("FI_TCP_MAX_SAVED_SIZE", "65536", 1);
	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED, .auth_key = "key"));
	post(&b, TRECV, small, sizeof small, .tag = 1);
	post(&a, TSEND, small, sizeof small, .tag = 2);
	post(&a, TSEND, large, sizeof large, .tag = 2);
	UNTIL(queues(&b).unexpected_messages == 2);

	CHECK_EQ(queues(&b).posted_receives, 1);
	CHECK(queues(&b).unexpected_bytes >= sizeof small && queues(&b).unexpected_bytes < sizeof large);
	CHECK_EQ(only_peer(&b).unexpected_messages, 2);
	CHECK_EQ(only_peer(&b).unexpected_bytes, queues(&b).unexpected_bytes);
	CHECK_EQ(only_peer(&a).state, FI_TCP_PEER_CONNECTED);
	CHECK_EQ(only_peer(&a).flags, FI_TCP_PEER_EXTENDED | FI_TCP_PEER_AUTHENTICATED);
	CHECK_EQ(only_peer(&a).queued, 0);
	CHECK_EQ(only_peer(&a).awaiting, 1);
	pair_close(&a, &b);
}

TEST(a_peer_is_followed_through_its_life)
{
	union address name = address_of("127.0.0.1", 7000);
	struct node a, b;
	char byte = 0;

	node_open(&a, OPTS());
	a.peer = node_insert(&a, &name);
	CHECK_EQ(ops_of(&a)->peers(&a.ep->fid, NULL, 0), 0);
	post(&a, SEND, &byte, 1);
	UNTIL(only_peer(&a).last_error == FI_ECONNREFUSED);
	CHECK_EQ(only_peer(&a).state, FI_TCP_PEER_CONNECTING);
	CHECK_EQ(only_peer(&a).queued, 1);
	OK(strcmp(only_peer(&a).address, "127.0.0.1:7000"));

	node_open(&b, OPTS(.port = 7000));
	expect(a.txcq, &byte);
	CHECK_EQ(only_peer(&a).flags, FI_TCP_PEER_EXTENDED);
	CHECK_EQ(only_peer(&a).reconnects, 0);
	node_close(&b);
	UNTIL(only_peer(&a).state == FI_TCP_PEER_IDLE);

	node_open(&b, OPTS(.port = 7000));
	ping(&a, &b);
	CHECK_EQ(only_peer(&a).state, FI_TCP_PEER_CONNECTED);
	CHECK_EQ(only_peer(&a).reconnects, 1);
	pair_close(&a, &b);
}

TEST(a_peer_without_extensions_stalls_at_the_budget)
{
	static char large[MIB];
	struct node a, b;

	setenv("FI_TCP_EXTENSIONS", "0", 1);
	setenv("FI_TCP_UNEXPECTED_BYTES", "65536", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	post(&a, SEND, large, sizeof large);
	UNTIL(only_peer(&b).state == FI_TCP_PEER_STALLED);
	CHECK_EQ(only_peer(&b).flags, 0);
	post(&b, RECV, large, sizeof large);
	expect(b.rxcq, large);
	CHECK_EQ(only_peer(&b).state, FI_TCP_PEER_CONNECTED);
	pair_close(&a, &b);
}

TEST(bad_arguments_are_refused)
{
	struct fi_tcp_ep_stats stats;
	struct node a, b;
	void *ops;

	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	CHECK_EQ(ops_of(&a)->peers(&a.ep->fid, NULL, 0), 1);
	CHECK_EQ(ops_of(&a)->peers(&a.ep->fid, NULL, 1), -FI_EINVAL);
	CHECK_EQ(ops_of(&a)->endpoint(&a.ep->fid, NULL), -FI_EINVAL);
	CHECK_EQ(ops_of(&a)->endpoint(&a.domain->fid, &stats), -FI_EINVAL);
	CHECK_EQ(fi_open_ops(&a.ep->fid, "other", 0, &ops, NULL), -FI_ENOSYS);
	pair_close(&a, &b);
}

TEST(closing_logs_each_peer)
{
	struct node a, b;
	char byte = 0;

	setenv("FI_LOG_LEVEL", "info", 1);
	node_open(&a, OPTS(.port = 7000));
	node_open(&b, OPTS());
	pair_join(&a, &b);
	post(&a, SEND, &byte, 1);
	UNTIL(queues(&b).unexpected_messages);
	node_close(&b);
	CHECK_EQ(log_count("peer 127.0.0.1:7000: Connected, 0 unsent, 0 unanswered, 1 unexpected"), 1);
	node_close(&a);
}
