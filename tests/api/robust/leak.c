/* Memory stays flat over many rounds. Counting the heap also finds what is still reachable. */
#include "plain.h"
#include "transfer.h"
#include "usage.h"

/* Less than one small allocation in each of the rounds that a test makes. */
#define SLACK (16 * KIB)

/* Fills the pools, and the list of the last 1024 connection handles. */
#define WARM_UP 1100

static void stays_flat(void (*round)(struct node *, int), struct node *node, int rounds)
{
	int64_t warm = 0;

	for (int i = -WARM_UP; i < rounds; i++) {
		if (!i) {
			drive_ms(20);
			warm = heap_bytes();
		}
		round(node, i + WARM_UP);
	}
	drive_ms(20);
	CHECK_AT_MOST(heap_bytes() - warm, SLACK);
	node_close(node);
}

static void open_domain(struct node *node, int round)
{
	struct fid_domain *domain;

	OK(fi_domain(node->fabric, node->info, &domain, CTX(round)));
	CLOSE(domain);
}

TEST(a_multiplexed_domain_keeps_no_info)
{
	struct node node;

	node_open(&node, OPTS(.threading = FI_THREAD_COMPLETION));
	stays_flat(open_domain, &node, 1000);
}

static void register_region(struct node *node, int round)
{
	static char region[64];

	node_mr(node, region, sizeof region, round);
	CLOSE(node->mr[0]);
}

TEST(a_multiplexed_domain_keeps_no_region_handles)
{
	struct node node, second;

	node_open(&node, OPTS(.threading = FI_THREAD_COMPLETION));
	second = node;
	OK(fi_cq_open(node.domain, &(struct fi_cq_attr){ 0 }, &second.txcq, NULL));
	second.rxcq = second.txcq;
	node_endpoint(&second, node.info);
	for (int i = 0; i < 100; i++)
		register_region(&node, i);
	int64_t warm = heap_bytes();

	for (int i = 0; i < 10000; i++)
		register_region(&node, i);
	CHECK_AT_MOST(heap_bytes() - warm, SLACK);
	CLOSE(second.ep);
	CLOSE(second.txcq);
	node_close(&node);
}

TEST(a_hundred_thousand_registrations)
{
	struct node node;

	node_open(&node, OPTS());
	stays_flat(register_region, &node, 100000);
}

static void open_endpoint(struct node *node, int round)
{
	struct node second = *node;

	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ 0 }, &second.txcq, NULL));
	second.rxcq = second.txcq;
	node_endpoint(&second, node->info);
	post(&second, TRECV, &round, sizeof round, .tag = round, .ignore = round);
	CLOSE(second.ep);
	CLOSE(second.txcq);
}

TEST(endpoints_and_queues_come_and_go_in_a_multiplexed_domain)
{
	struct node node;
	int fds;

	node_open(&node, OPTS(.threading = FI_THREAD_COMPLETION));
	open_endpoint(&node, 0);
	fds = count_fds();
	open_endpoint(&node, 0);
	CHECK_EQ(count_fds(), fds);
	stays_flat(open_endpoint, &node, 1000);
}

/* Each client has an address of its own, so that records kept per peer would add up. */
static void serve_client(struct node *server, int round)
{
	struct fi_info *info = fi_dupinfo(server->info);
	struct node *client = server->next;
	union address name = node_name(server);

	((struct sockaddr_in *)info->src_addr)->sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + round);
	node_endpoint(client, info);
	fi_freeinfo(info);
	if (server->av) {
		client->peer = node_insert(client, &name);
		name = node_name(client);
		server->peer = round % 2 ? node_insert(server, &name) : FI_ADDR_NOTAVAIL;
	} else {
		pair_join(client, server);
	}
	ping(client, server);
	CLOSE(client->ep);
	if (server->eq) {
		expect_event(server->eq, FI_SHUTDOWN);
		CLOSE(server->ep);
	} else if (round % 2) {
		OK(fi_av_remove(server->av, &server->peer, 1, 0));
	}
}

static void serve_clients(struct peer *parent)
{
	enum fi_ep_type type = parent->arg;
	struct node client, server;

	node_open(&client, OPTS(.type = type));
	CLOSE(client.ep);
	node_open(&server, OPTS(.type = type));
	if (server.eq)
		node_listen(&server);
	stays_flat(serve_client, &server, 5000);
	node_close(&client);
}

/* glibc counts the freed blocks in a thread's cache as in use. The progress thread fills its cache
 * whenever it happens to finish a connection, which can be long after the warm-up. */
TEST_BOTH(five_thousand_short_lived_clients)
{
	struct peer peer = peer_start(serve_clients, .arg = type,
				      .env = { "GLIBC_TUNABLES=glibc.malloc.tcache_count=0" });

	peer_finish(&peer);
}

static void match_under_a_new_tag(struct node *b, int round)
{
	struct node *a = b->next;
	uint64_t tag = (uint64_t)round << 16, ignore = round & 0xffff;

	if (round % 2)
		post(b, TRECV, &round, sizeof round, .tag = tag, .ignore = ignore);
	post(a, TSEND, &round, sizeof round, .tag = tag, .flags = FI_INJECT | FI_DELIVERY_COMPLETE);
	expect(a->txcq, &round);
	if (round % 2 == 0)
		post(b, TRECV, &round, sizeof round, .tag = tag, .ignore = ignore);
	expect(b->rxcq, &round);
}

TEST(tags_and_masks_that_are_used_once)
{
	struct node a, b;

	pair_open(&a, &b, OPTS());
	stays_flat(match_under_a_new_tag, &b, 10000);
	node_close(&a);
}

enum stage { UNFINISHED, UNREAD, UNANSWERED };

static void abandon_a_request(struct node *node, enum stage stage)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	struct fid_eq *eq = node->eq;
	struct event event;
	union address name;
	int fd;

	OK(fi_eq_open(node->fabric, &(struct fi_eq_attr){ 0 }, &node->eq, NULL));
	node_listen(node);
	name = node_name(node);
	fd = plain_connect(&name);
	CHECK(plain_put(fd, &hello, sizeof hello - (stage == UNFINISHED)));
	if (stage == UNREAD)
		UNTIL(fi_eq_read(node->eq, &event.type, event.data, sizeof event.data, FI_PEEK) > 0);
	if (stage == UNANSWERED)
		fi_freeinfo(expect_event(node->eq, FI_CONNREQ).info);
	drive();
	CLOSE(node->pep);
	CLOSE(node->eq);
	node->eq = eq;
	if (stage != UNANSWERED)
		UNTIL(plain_ended(fd));
	close(fd);
}

TEST(requests_that_are_unfinished_or_unread_go_with_their_listener)
{
	struct node node;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	abandon_a_request(&node, UNFINISHED);
	abandon_a_request(&node, UNREAD);
	node_close(&node);
}

TEST(an_unanswered_request_goes_with_its_fabric)
{
	struct node node;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	abandon_a_request(&node, UNANSWERED);
	node_close(&node);
}
