/* The shortest paths through the provider, which every other test relies on. */
#include "harness.h"

TEST_BOTH(message_each_way)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	ping(&a, &b);
	ping(&b, &a);
	pair_close(&a, &b);
}

static void echo(struct peer *parent)
{
	struct node node;
	char buf[64];

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	POST(fi_recv(node.ep, buf, sizeof buf, NULL, FI_ADDR_UNSPEC, buf));
	expect(node.rxcq, buf);
	POST(fi_send(node.ep, buf, sizeof buf, NULL, node.peer, buf));
	expect(node.txcq, buf);
	peer_barrier(parent);
	node_close(&node);
}

static void echo_from(enum provider provider, enum fi_ep_type type)
{
	struct peer peer = peer_start(echo, .provider = provider, .arg = type);
	char sent[64], got[64];
	struct node node;

	node_open(&node, OPTS(.type = type));
	peer_join(&peer, &node);
	fill(sent, sizeof sent, 1);
	POST(fi_recv(node.ep, got, sizeof got, NULL, FI_ADDR_UNSPEC, got));
	POST(fi_send(node.ep, sent, sizeof sent, NULL, node.peer, sent));
	expect(node.txcq, sent);
	expect(node.rxcq, got);
	CHECK(filled(got, sizeof got, 1));
	peer_barrier(&peer);
	peer_finish(&peer);
	node_close(&node);
}

TEST_BOTH(echo_from_another_process)
{
	echo_from(PROVIDER_SAME, type);
}

TEST_BOTH(echo_from_the_c_provider)
{
	echo_from(PROVIDER_C, type);
}
