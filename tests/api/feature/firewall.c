/* Peers that can dial but cannot be dialled. */
#include "transfer.h"

/* From libfabric 2.2, which is newer than the headers. */
#define FIREWALL_ADDR (1ULL << 42)
enum { OPT_FIREWALL_ADDR = 20, EFIREWALLADDR = 271 };

static char got[8];

static int behind_firewall(struct node *node)
{
	size_t len = sizeof(int);
	int value = -1;

	OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, &value, &len));
	CHECK_EQ(len, sizeof value);
	return value;
}

static void check_refused(struct node *node)
{
	for (enum verb verb = SEND; verb <= READ; verb++)
		CHECK_EQ(transfer(node->ep, node->peer, TRANSFER(verb, got, 1)), -EFIREWALLADDR);
}

TEST(a_marked_peer_is_answered_but_not_dialled)
{
	struct node server, client;
	union address name;

	pair_open(&server, &client, OPTS());
	OK(fi_av_remove(server.av, &server.peer, 1, 0));
	name = node_name(&client);
	CHECK_EQ(fi_av_insert(server.av, &name, 1, &server.peer, FIREWALL_ADDR, NULL), 1);
	check_refused(&server);
	ping(&client, &server);
	ping(&server, &client);
	pair_close(&server, &client);
}

static void inside(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS());
	CHECK_EQ(behind_firewall(&node), 1);
	peer_join(parent, &node);
	post(&node, RECV, got, 8);
	post(&node, SEND, "out", 4, .form = BY_INJECT);
	expect(node.rxcq, got);
	node_close(&node);
	peer_signal(parent);
}

static void outside(struct peer *parent)
{
	struct node node;
	ssize_t ret;

	node_open(&node, OPTS());
	CHECK_EQ(behind_firewall(&node), 0);
	peer_join(parent, &node);
	post(&node, RECV, got, 8);
	expect(node.rxcq, got);
	post(&node, SEND, "in", 3, .form = BY_INJECT);
	/* Until the loss of the connection has been noticed, a read is taken and then fails. */
	peer_await(parent);
	while (!(ret = transfer(node.ep, node.peer, TRANSFER(READ, got, 1))))
		CHECK(cq_next(node.txcq).err);
	CHECK_EQ(ret, -EFIREWALLADDR);
	check_refused(&node);
	node_close(&node);
}

/* With this provider on the other side, and with the C one if it is new enough. */
static void against_each(void (*here)(struct peer *), void (*there)(struct peer *), const char *setting)
{
	enum provider last = fi_version() >= FI_VERSION(2, 2) ? PROVIDER_C : PROVIDER_SAME;

	for (enum provider provider = PROVIDER_SAME; provider <= last; provider++) {
		struct peer peer = peer_start(there, .provider = provider, .env = { setting });

		here(&peer);
		peer_finish(&peer);
	}
}

TEST(a_firewall_is_declared)
{
	setenv("FI_TCP_FIREWALL_ADDR", "1", 1);
	against_each(inside, outside, "FI_TCP_FIREWALL_ADDR=0");
}

TEST(a_declared_firewall_is_heeded)
{
	against_each(outside, inside, "FI_TCP_FIREWALL_ADDR=1");
}
