/* Peers whose packets do not come from their own addresses. The case is on host a. */
#include "plain.h"
#include "rank.h"
#include "usage.h"

#define A "10.1.0.2"
#define B "10.2.0.2"
#define CHAIN(hook, type, priority, rules)                                                 \
	"table ip t { chain " hook " { type " type " hook " hook " priority " priority "; " rules "; }; }; "
#define SOURCE_NAT(rules) CHAIN("postrouting", "nat", "100", rules)
#define DESTINATION_NAT(rules) CHAIN("prerouting", "nat", "-100", rules)
/* Nobody can dial the hosts behind it. */
#define HOME_ROUTER                                                                        \
	SOURCE_NAT("oifname to-a masquerade") CHAIN("forward", "filter", "0", "iifname to-a ct state new drop")

static void finish(struct node *node, struct peer *peer)
{
	peer_barrier(peer);
	node_close(node);
	if (peer->pid)
		peer_finish(peer);
}

/* Both send first, and both receive from each other only. */
static void greet(struct node *node)
{
	for (uint64_t number = 1; number <= 3; number++) {
		send_number(node, number);
		expect_number(node, number);
	}
	expect_none(node->txcq);
}

static void docker_rank(struct peer *other)
{
	struct node node;

	host_become("a");
	node_open(&node, OPTS(.host = "172.17.0.1"));
	peer_join(other, &node);
	greet(&node);
	finish(&node, other);
}

TEST(two_ranks_on_the_bridge_of_one_docker_host)
{
	struct peer peer;

	lan_open();
	on_host("a", "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0; "
		     "ip link add veth0 up master docker0 type veth peer name inside; ip link set inside up");
	firewall("a", SOURCE_NAT("ip saddr 172.17.0.0/16 oifname != docker0 masquerade"));
	peer = peer_start(docker_rank);
	docker_rank(&peer);
}

/* The peer knows a by the address in TEST_NAME_OF_A. */
static void greet_from_b(struct peer *parent)
{
	struct node node;

	rank_open(&node, "b", B);
	node.peer = rank_insert(&node, getenv("TEST_NAME_OF_A"));
	peer_barrier(parent);
	greet(&node);
	finish(&node, parent);
}

static void greet_through(const char *rules, const char *name_of_a, const char *name_of_b)
{
	struct peer peer;
	struct node node;

	routed_open();
	firewall("r", rules);
	/* A slow link makes the first sends cross, if nothing else delays one of them. */
	on_host("r", "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6; "
		     "for end in to-a to-b; do tc qdisc add dev $end root tbf rate 30kbit burst 220 latency 2s; done");
	setenv("TEST_NAME_OF_A", name_of_a, 1);
	peer = peer_start(greet_from_b);
	rank_open(&node, "a", A);
	node.peer = rank_insert(&node, name_of_b);
	peer_barrier(&peer);
	greet(&node);
	UNTIL(count_connected_sockets() == 1);
	CHECK_EQ(count_alerts(""), 0);
	finish(&node, &peer);
}

#define PUBLIC_ADDRESSES                                                                   \
	DESTINATION_NAT("ip daddr 203.0.113.1 dnat to " A "; ip daddr 203.0.113.2 dnat to " B)     \
	SOURCE_NAT("ip saddr " A " snat to 203.0.113.1; ip saddr " B " snat to 203.0.113.2")

TEST(masqueraded_pods)
{
	greet_through(SOURCE_NAT("masquerade"), A, B);
}

TEST(hosts_that_know_each_other_by_public_addresses)
{
	greet_through(PUBLIC_ADDRESSES, "203.0.113.1", "203.0.113.2");
}

TEST(a_server_that_has_dialled_in_vain_takes_the_clients_connection)
{
	greet_through(HOME_ROUTER, A, B);
}

/* Sends its first number unasked, and the second in answer. */
static void send_first(struct peer *parent)
{
	struct node node;

	rank_open(&node, "b", B);
	node.peer = rank_insert(&node, getenv("TEST_NAME_OF_A"));
	peer_barrier(parent);
	send_number(&node, 1);
	peer_signal(parent);
	expect_number(&node, 1);
	send_number(&node, 2);
	finish(&node, parent);
}

static void open_with_a_message(struct node *node, struct peer *peer, const char *rules, enum provider provider)
{
	routed_open();
	firewall("r", rules);
	setenv("TEST_NAME_OF_A", "203.0.113.1", 1);
	*peer = peer_start(send_first, .provider = provider);
	rank_open(node, "a", A);
	peer_barrier(peer);
	peer_await(peer);
	drive_ms(100);
}

static void insert_late(enum provider provider)
{
	struct peer peer;
	struct node node;

	open_with_a_message(&node, &peer, PUBLIC_ADDRESSES, provider);
	node.peer = rank_insert(&node, "203.0.113.2");
	expect_number(&node, 1);
	send_number(&node, 1);
	expect_number(&node, 2);
	CHECK_EQ(count_dials(), 0);
	finish(&node, &peer);
}

TEST(a_public_address_is_inserted_after_its_first_message)
{
	insert_late(PROVIDER_SAME);
}

TEST(the_release_is_still_known_by_its_packets)
{
	insert_late(PROVIDER_RELEASE);
}

TEST(a_c_peer_is_still_known_by_its_packets)
{
	insert_late(PROVIDER_C);
}

/* As with `docker run -p 8000:7000`: neither its packets nor its own name have the port. */
TEST(a_peer_behind_a_forwarded_port_is_recognised_when_it_is_dialled)
{
	union address published = address_of("203.0.113.2", 8000);
	struct peer peer;
	struct node node;
	uint64_t first;

	open_with_a_message(&node, &peer, DESTINATION_NAT("tcp dport 8000 dnat to " B ":7000") PUBLIC_ADDRESSES,
			    PROVIDER_SAME);
	node.peer = node_insert(&node, &published);
	post_on(node.ep, node.peer, TRECV, &first, sizeof first);
	send_number(&node, 1);
	CHECK(expect(node.rxcq, &first).source == node.peer && first == 1);
	expect_number(&node, 2);
	finish(&node, &peer);
}

/* ---- Clients that cannot be dialled ---- */

#define KEY 1

/* Sends its name, lets the server read its number, and waits for that as the answer. */
static void client(struct peer *parent)
{
	uint64_t number = parent->arg;
	union address name;
	struct node node;

	rank_open(&node, getenv("TEST_HOST"), getenv("TEST_IP"));
	node_mr(&node, &number, sizeof number, KEY);
	node.peer = rank_insert(&node, A);
	name = node_name(&node);
	post(&node, SEND, &name, sizeof name);
	expect(node.txcq, &name);
	expect_number(&node, number);
	finish(&node, parent);
}

static void serve(struct node *node, fi_addr_t client, uint64_t number)
{
	uint64_t got = 0;

	node->peer = client;
	post(node, READ, &got, sizeof got, .key = KEY);
	expect(node->txcq, &got);
	CHECK_EQ(got, number);
	send_number(node, number);
}

static fi_addr_t learn_from_the_request(struct node *node)
{
	union address name;

	post(node, RECV, &name, sizeof name);
	expect(node->rxcq, &name);
	return node_insert(node, &name);
}

#define ON_B .env = { "TEST_HOST=b", "TEST_IP=" B }

TEST(a_client_is_reached_over_its_own_connection_also_after_a_reset)
{
	struct peer peer;
	struct node node;
	fi_addr_t address;

	routed_open();
	firewall("r", HOME_ROUTER);
	rank_open(&node, "a", A);
	peer = peer_start(client, .arg = 7, ON_B);
	address = learn_from_the_request(&node);
	CHECK_EQ(count_dials(), 0);
	on_host("a", "ss -K -t state established >/dev/null");
	serve(&node, address, 7);
	finish(&node, &peer);
}

static void kill_unannounced(struct peer *peer)
{
	firewall("b", CHAIN("output", "filter", "0", "tcp flags & (fin | rst) != 0 drop"));
	peer_kill(peer);
	on_host("b", "ss -K -t >/dev/null");
	firewall("b", "");
}

TEST(a_client_comes_back_unannounced)
{
	struct peer peer;
	struct node node;

	routed_open();
	firewall("r", HOME_ROUTER);
	rank_open(&node, "a", A);
	peer = peer_start(client, .arg = 7, ON_B);
	learn_from_the_request(&node);
	kill_unannounced(&peer);
	peer = peer_start(client, .arg = 8, ON_B);
	serve(&node, learn_from_the_request(&node), 8);
	finish(&node, &peer);
}

static fi_addr_t learn_from_the_error(struct node *node)
{
	union address name, source;
	struct fi_cq_err_entry entry = { .err_data = &source, .err_data_size = sizeof source };

	post(node, RECV, &name, sizeof name);
	UNTIL(fi_cq_readerr(node->rxcq, &entry, 0) == 1);
	CHECK_EQ(entry.err, FI_EADDRNOTAVAIL);
	return node_insert(node, &source);
}

static void two_clients(const char *second)
{
	char ip[32];
	struct peer peers[2];
	fi_addr_t clients[2];
	struct node node;

	snprintf(ip, sizeof ip, "TEST_IP=%s", second);
	host_become("a");
	node_open(&node, OPTS(.host = A, .port = RANK_PORT, .caps = FI_SOURCE_ERR));
	peers[0] = peer_start(client, .arg = 1, ON_B);
	clients[0] = learn_from_the_error(&node);
	peers[1] = peer_start(client, .arg = 2, .env = { "TEST_HOST=c", ip });
	clients[1] = learn_from_the_error(&node);
	for (int i = 0; i < 2; i++)
		serve(&node, clients[i], i + 1);
	for (int i = 0; i < 2; i++) {
		peer_barrier(&peers[i]);
		peer_finish(&peers[i]);
	}
	node_close(&node);
}

/* Adds `host` behind `router`, on the network 10.N.0.0/24. */
static void add_host(const char *host, const char *router, int network)
{
	shell("ip netns add %s && ip -n %s link set lo up", host, host);
	wire(router, "below", host, "eth0");
	on_host(router, "ip address add 10.%d.0.1/24 dev below; echo 1 >/proc/sys/net/ipv4/ip_forward", network);
	on_host(host, "ip address add 10.%d.0.2/24 dev eth0; ip route add default via 10.%d.0.1", network, network);
}

TEST(two_clients_on_the_same_port)
{
	routed_open();
	add_host("c", "r", 3);
	firewall("r", HOME_ROUTER);
	two_clients("10.3.0.2");
}

/* Hosts b and c have the same address, as two containers on two Docker hosts have. */
static void open_twin_hosts(void)
{
	routed_open();
	add_host("inner", "r", 3);
	add_host("c", "inner", 2);
	firewall("inner", SOURCE_NAT("oifname eth0 masquerade"));
	firewall("r", HOME_ROUTER);
}

TEST(two_clients_with_the_same_address_and_port)
{
	open_twin_hosts();
	two_clients(B);
}

/* That the first has answered a probe for the second says nothing about it later. */
TEST(a_client_comes_back_just_after_it_has_been_probed)
{
	struct peer first, second;
	union address name;
	struct node node;
	fi_addr_t address;

	open_twin_hosts();
	host_become("a");
	node_open(&node, OPTS(.host = A, .port = RANK_PORT, .caps = FI_SOURCE_ERR));
	first = peer_start(client, .arg = 1, ON_B);
	address = learn_from_the_error(&node);
	second = peer_start(client, .arg = 2, .env = { "TEST_HOST=c", "TEST_IP=" B });
	serve(&node, learn_from_the_error(&node), 2);
	kill_unannounced(&first);
	first = peer_start(client, .arg = 3, ON_B);
	post(&node, RECV, &name, sizeof name);
	CHECK_EQ(expect(node.rxcq, &name).source, address);
	serve(&node, address, 3);
	peer_barrier(&second);
	peer_finish(&second);
	finish(&node, &first);
}

/* The first client computes behind a full socket, so its kernel is not probed. */
static void busy_client(struct peer *parent)
{
	char *region = zeroed(16 * MIB);
	union address name;
	struct node node;

	rank_open(&node, "b", B);
	node_mr(&node, region, 16 * MIB, KEY);
	node.peer = rank_insert(&node, A);
	name = node_name(&node);
	post(&node, SEND, &name, sizeof name);
	expect(node.txcq, &name);
	node.paused = true;
	peer_await(parent);
	node.paused = false;
	finish(&node, parent);
	free(region);
}

TEST(a_client_that_does_not_read_keeps_its_name)
{
	char *buf = zeroed(16 * MIB);
	struct peer first, second;
	struct node node;

	open_twin_hosts();
	host_become("a");
	node_open(&node, OPTS(.host = A, .port = RANK_PORT, .caps = FI_SOURCE_ERR));
	first = peer_start(busy_client);
	node.peer = learn_from_the_error(&node);
	post(&node, WRITE, buf, 16 * MIB, .key = KEY, .flags = FI_DELIVERY_COMPLETE);
	/* Probes of the closed window are then more than two seconds apart. */
	drive_ms(3600);
	second = peer_start(client, .arg = 2, .env = { "TEST_HOST=c", "TEST_IP=" B });
	serve(&node, learn_from_the_error(&node), 2);
	peer_signal(&first);
	expect(node.txcq, buf);
	peer_barrier(&first);
	peer_finish(&first);
	finish(&node, &second);
	free(buf);
}

/* ---- A stranger who knows a peer's id and name ---- */

struct introduced {
	struct hello hello;
	uint8_t id[16], name[18], ticket[16], secret[16], serial[8], previous[16], paths[2];
} __attribute__((packed));

/* Every peer of `node` learns what this returns. */
static struct introduced overhear(struct node *node)
{
	struct introduced request;
	union address own;
	int listener = plain_listen(&own), fd;

	post_on(node->ep, node_insert(node, &own), SEND, &request, 0, .context = CTX(1));
	fd = plain_accept(listener);
	plain_get(fd, &request, sizeof request);
	OK(fi_cancel(&node->ep->fid, CTX(1)));
	expect_err(node->txcq, CTX(1), FI_ECANCELED);
	close(fd), close(listener);
	return request;
}

TEST(an_identity_alone_takes_nothing_over)
{
	uint8_t answer[HELLO_HEADER];
	struct introduced stolen;
	union address name;
	struct node a, b;
	long dials;

	pair_open(&a, &b, OPTS());
	ping(&b, &a);
	stolen = overhear(&b);
	memset(stolen.serial, 0x7f, sizeof stolen.serial);
	name = node_name(&a);
	dials = count_dials();
	/* First as a new connection, and then as a resumption of the session that that has opened. */
	for (int type = 0; type <= 66; type += 66) {
		int fd = plain_connect(&name);

		stolen.hello.type = type;
		CHECK(plain_put(fd, &stolen, sizeof stolen));
		plain_get(fd, answer, sizeof answer);
		CHECK_EQ(answer[1], type ? HELLO_REJECTION : HELLO_RESPONSE);
		ping(&a, &b);
		ping(&b, &a);
		plain_ended(fd);
		close(fd);
	}
	CHECK_EQ(count_dials() - dials, 2);
	pair_close(&a, &b);
}
