/* RDM connections that cross, and peers that come back at the same address. */
#include "network.h"
#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define EACH 4

static void send_first(struct node *node)
{
	for (int i = 0; i < EACH; i++)
		POST(fi_inject(node->ep, &i, sizeof i, node->peer));
}

static void receive_in_order(struct node *node)
{
	for (int i = 0, got; i < EACH; i++) {
		post(node, RECV, &got, sizeof got);
		CHECK_EQ(expect(node->rxcq, &got).source, node->peer);
		CHECK_EQ(got, i);
	}
	/* A duplicate would come before the message that ends the round. */
	post(node, SEND, node, 1);
	expect(node->txcq, node);
}

static void expect_last(struct node *node)
{
	int got;

	post(node, RECV, &got, sizeof got);
	CHECK_EQ(expect(node->rxcq, &got).len, 1);
}

/* A listener on the wildcard is known to its peers by a real address. */
static union address reachable_name(struct node *node)
{
	union address name = node_name(node);

	return address_of("127.0.0.1", address_port(&name));
}

static void reopen(struct node *node)
{
	CLOSE(node->ep);
	node_endpoint(node, node->info);
}

static void cross_with(struct peer *other, const char *host, int rounds)
{
	uint64_t state = option_value("TEST_SEED", 1) + other->pid;
	struct node node;

	node_open(&node, OPTS(.host = host));
	while (rounds--) {
		union address name = reachable_name(&node);

		peer_put(other, &name, sizeof name);
		peer_get(other, &name, sizeof name);
		node.peer = node_insert(&node, &name);
		if (next_random(&state) % 2)
			usleep(next_random(&state) % 200);
		send_first(&node);
		receive_in_order(&node);
		expect_last(&node);
		peer_barrier(other);
		OK(fi_av_remove(node.av, &node.peer, 1, 0));
		reopen(&node);
	}
	node_close(&node);
}

static const char *const hosts[] = { "127.0.0.1", "0.0.0.0" };

static void crossing_peer(struct peer *parent)
{
	cross_with(parent, hosts[parent->arg % 2], parent->arg / 2);
}

static void cross(enum provider provider, bool ours_wild, bool theirs_wild, int rounds)
{
	struct peer peer = peer_start(crossing_peer, .provider = provider, .arg = 2 * rounds + theirs_wild);

	cross_with(&peer, hosts[ours_wild], rounds);
	peer_finish(&peer);
}

TEST(both_sides_send_first)
{
	cross(PROVIDER_SAME, false, false, 500);
}

TEST(both_sides_send_first_from_the_wildcard)
{
	cross(PROVIDER_SAME, true, true, 500);
}

TEST(both_sides_send_first_with_authentication)
{
	shell("printf 'a key of sufficient length' > key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	cross(PROVIDER_SAME, true, false, 200);
}

TEST(both_sides_send_first_with_a_c_peer)
{
	cross(PROVIDER_C, false, false, 200);
}

/* In one process, and without a thread, the seed decides how the two handshakes interleave. */
TEST(both_sides_send_first_in_every_interleaving)
{
	uint64_t state = option_value("TEST_SEED", 1);
	struct node nodes[2];

	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	for (int side = 0; side < 2; side++)
		node_open(&nodes[side], OPTS(.host = hosts[side]));
	for (int round = 0; round < 500; round++) {
		for (int side = 0; side < 2; side++) {
			union address name = reachable_name(&nodes[!side]);

			nodes[side].peer = node_insert(&nodes[side], &name);
		}
		for (int side = 0; side < 2; side++) {
			send_first(&nodes[side]);
			while (next_random(&state) % (side ? 8 : 2))
				fi_cq_read(nodes[next_random(&state) % 2].txcq, NULL, 0);
		}
		for (int side = 0; side < 2; side++)
			receive_in_order(&nodes[side]);
		for (int side = 0; side < 2; side++)
			expect_last(&nodes[side]);
		UNTIL(count_connected_sockets() == 2);
		for (int side = 0; side < 2; side++) {
			OK(fi_av_remove(nodes[side].av, &nodes[side].peer, 1, 0));
			reopen(&nodes[side]);
		}
	}
	pair_close(&nodes[0], &nodes[1]);
}

/* As after a power cut: nothing tells `a` that its connection is dead, and the peer comes back
 * with the same address and process number. */
static void reboot(bool survivor_dialled, int survivor_host)
{
	const struct node_opts *opts = OPTS(.host = host_address(3 - survivor_host), .port = 7000);
	struct node a, b;

	setenv("FI_TCP_LINGER", "0", 1);
	network_open(2);
	host_enter(survivor_host);
	node_open(&a, OPTS(.host = host_address(survivor_host), .auto_progress = true));
	host_enter(3 - survivor_host);
	node_open(&b, opts);
	pair_join(&a, &b);
	host_enter(survivor_dialled ? survivor_host : 3 - survivor_host);
	survivor_dialled ? ping(&a, &b) : ping(&b, &a);
	/* A message that the old host has not acknowledged would be reported as lost. */
	await_acks();

	host_drop(survivor_host, "tcp flags & (fin | rst) != 0");
	host_enter(3 - survivor_host);
	node_close(&b);
	node_open(&b, opts);
	pair_join(&a, &b);
	ping(&b, &a);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(a_peer_that_had_dialled_comes_back_unannounced)
{
	reboot(false, 1);
}

TEST(a_lower_peer_that_was_dialled_comes_back_unannounced)
{
	reboot(true, 2);
}

TEST(a_higher_peer_that_was_dialled_comes_back_unannounced)
{
	reboot(true, 1);
}

/* The higher side keeps its own attempt, so it has to find out that the attempt is dead. */
TEST(a_peer_that_died_before_it_answered_comes_back_unannounced)
{
	const struct node_opts *opts = OPTS(.port = 7000);
	struct node a, b;
	char byte = 0;

	network_open(0);
	node_open(&a, OPTS(.port = 7001));
	node_open(&b, opts);
	pair_join(&a, &b);
	b.paused = true;
	post(&a, TSEND, &byte, 1);
	drive_ms(100);
	host_drop(0, "tcp flags & (fin | rst) != 0");
	node_close(&b);
	host_drop(0, NULL);

	node_open(&b, opts);
	pair_join(&a, &b);
	ping(&b, &a);
	expect(a.txcq, &byte);
	pair_close(&a, &b);
}

/* A late request of the peer's former self looks like a restart. The peer must learn that its
 * connection has been given up, or it would wait for answers for ever. */
TEST(a_peer_whose_connection_is_replaced_finds_out)
{
	char buf[8] = { 0 };
	union address name;
	struct node a, b;

	pair_open(&a, &b, OPTS());
	node_mr(&b, buf, sizeof buf, 1);
	ping(&a, &b);
	name = node_name(&a);
	close(plain_join(&b, address_port(&name)));
	post(&a, READ, buf, sizeof buf, .key = 1);
	cq_next(a.txcq);
	ping(&a, &b);
	ping(&b, &a);
	pair_close(&a, &b);
}

TEST(a_restart_fails_the_receive_that_the_old_peer_had_begun)
{
	struct hello reborn = hello_new(HELLO_REQUEST, 7000);
	struct node node;
	char buf[100];
	int old, new;

	node_open(&node, OPTS());
	old = plain_join(&node, 7000);
	post(&node, RECV, buf, sizeof buf);
	CHECK(plain_frame(old, FRAME(OP_MESSAGE, 16, sizeof buf)));
	drive_ms(20);

	/* The old socket says nothing until it is spoken to, like a host that has rebooted. */
	reborn.pid++;
	new = plain_join_with(&node, reborn);
	UNTIL(plain_ended(old));
	close(old);
	CHECK(cq_next(node.rxcq).err);
	close(new);
	node_close(&node);
}
