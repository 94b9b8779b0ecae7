/* Talking to the C provider, and behaving like it when extensions are off. */
#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define LARGEST (MIB + 3)
static const size_t lens[] = { 0, 1, 128, 129, 8999, 16 * KIB + 1, 200 * KIB, LARGEST };
static const uint64_t levels[] = { 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };

static void lead(struct node *node, enum verb verb, size_t len, uint64_t level, char *buf)
{
	fill(buf, len, len);
	post(node, verb, buf, len, .flags = level | FI_REMOTE_CQ_DATA, .data = len, .tag = ~len, .key = 1);
	expect(node->txcq, buf);
	if (verb == WRITE && len) {
		memset(buf, 0, len);
		post(node, READ, buf, len, .key = 1);
		expect(node->txcq, buf);
		CHECK(filled(buf, len, len));
	}
}

static void follow(struct node *node, enum verb verb, size_t len, char *buf)
{
	struct completion done;

	if (verb != WRITE)
		post(node, receive_for(verb), buf, LARGEST, .tag = ~len);
	done = cq_next(node->rxcq);
	CHECK(!done.err && done.data == len);
	if (verb != WRITE)
		CHECK(done.len == len && filled(buf, len, len));
}

/* Both sides run this; they take turns to lead. */
static void exchange(struct peer *other, struct node *node, bool leads)
{
	char *buf = zeroed(LARGEST), *region = zeroed(LARGEST);

	node_mr(node, region, LARGEST, 1);
	peer_join(other, node);
	for (int turn = 0; turn < 2; turn++, leads = !leads) {
		for (enum verb verb = SEND; verb <= WRITE; verb++) {
			for (size_t i = 0; i < COUNT(lens) * COUNT(levels) && (verb != TSEND || node->av); i++) {
				if (leads)
					lead(node, verb, lens[i % COUNT(lens)], levels[i / COUNT(lens)], buf);
				else
					follow(node, verb, lens[i % COUNT(lens)], buf);
			}
			peer_barrier(other);
		}
	}
	node_close(node);
	free(buf);
	free(region);
}

static void exchanging_peer(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.type = labs(parent->arg)));
	exchange(parent, &node, parent->arg < 0);
}

/* On RDM, whoever leads first is the one that dials. */
static void exchange_with(enum provider provider, enum fi_ep_type type, const char *setting)
{
	for (int leads = 0; leads < 2; leads++) {
		struct peer peer = peer_start(exchanging_peer, .provider = provider, .env = { setting },
					      .arg = leads ? (long)type : -(long)type);
		struct node node;

		node_open(&node, OPTS(.type = type));
		exchange(&peer, &node, leads);
		peer_finish(&peer);
	}
}

TEST_BOTH(every_transfer_with_a_c_peer)
{
	exchange_with(PROVIDER_C, type, NULL);
}

TEST(every_transfer_with_the_hosts_own_msg_endpoint)
{
	exchange_with(PROVIDER_C_HOST, FI_EP_MSG, NULL);
}

TEST(rendezvous_with_a_c_peer)
{
	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	exchange_with(PROVIDER_C, FI_EP_RDM, NULL);
}

TEST_BOTH(every_transfer_with_a_peer_whose_extensions_are_off)
{
	exchange_with(PROVIDER_SAME, type, "FI_TCP_EXTENSIONS=0");
}

TEST_BOTH(every_transfer_with_a_c_peer_and_extensions_off)
{
	setenv("FI_TCP_EXTENSIONS", "0", 1);
	exchange_with(PROVIDER_C, type, NULL);
}

static void echo_once(struct peer *parent)
{
	struct node node;
	char byte;

	node_open(&node, OPTS(.type = parent->arg));
	peer_join(parent, &node);
	post(&node, RECV, &byte, 1);
	expect(node.rxcq, &byte);
	peer_barrier(parent);
	node_close(&node);
}

TEST_BOTH(an_atomic_towards_a_c_peer_fails_alone)
{
	struct peer peer = peer_start(echo_once, .provider = PROVIDER_C, .arg = type);
	uint64_t word = 0;
	struct node node;

	node_open(&node, OPTS(.type = type, .caps = FI_ATOMIC));
	peer_join(&peer, &node);
	for (enum verb verb = ADD; verb <= FETCH; verb++) {
		ssize_t ret = transfer(node.ep, node.peer, TRANSFER(verb, &word, 8));

		if (ret)
			CHECK_EQ(ret, -FI_EOPNOTSUPP);
		else
			expect_err(node.txcq, &word, FI_EOPNOTSUPP);
	}
	post(&node, SEND, &word, 1, .flags = FI_DELIVERY_COMPLETE);
	expect(node.txcq, &word);
	peer_barrier(&peer);
	peer_finish(&peer);
	node_close(&node);
}

static uint64_t offered_caps(void)
{
	struct fi_info *list, *hints = fi_allocinfo();
	uint64_t caps = 0;

	hints->fabric_attr->prov_name = strdup("tcp");
	OK(fi_getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &list));
	for (struct fi_info *info = list; info; info = info->next) {
		if (!strchr(info->fabric_attr->prov_name, ';')) {
			check_provider(info);
			caps |= info->caps;
		}
	}
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return caps;
}

static void report_caps(struct peer *parent)
{
	uint64_t caps = offered_caps();

	peer_put(parent, &caps, sizeof caps);
}

TEST(without_extensions_only_the_c_providers_capabilities_are_offered)
{
	struct peer peer = peer_start(report_caps, .provider = PROVIDER_C);
	uint64_t theirs;

	setenv("FI_TCP_EXTENSIONS", "0", 1);
	peer_get(&peer, &theirs, sizeof theirs);
	peer_finish(&peer);
	CHECK_EQ(offered_caps(), theirs);
}

/* Plays a C acceptor, and checks that nothing but the C protocol follows its answer. */
static struct hello accept_as_c(void)
{
	const struct frame wanted = FRAME(OP_TAGGED, 24, 8, .words = { 5, 6 });
	struct hello request, response;
	uint64_t payload = 6;
	union address name;
	int listener = plain_listen(&name), fd;
	char rest[256];
	struct frame got;
	struct node node;

	node_open(&node, OPTS());
	node.peer = node_insert(&node, &name);
	post(&node, TSEND, &payload, 8, .tag = 5);
	fd = plain_accept(listener);
	plain_get(fd, &request, sizeof request);
	CHECK(request.version == 3 && request.rdm_version == 1 && !request.features);
	CHECK(ntohs(request.payload_len) <= sizeof rest);
	plain_get(fd, rest, ntohs(request.payload_len) - 8);
	drive_ms(20);
	CHECK_EQ(recv(fd, rest, 1, MSG_DONTWAIT), -1);

	response = hello_new(HELLO_RESPONSE, ntohs(request.port));
	CHECK(plain_put(fd, &response, sizeof response));
	plain_get(fd, &got, wanted.size);
	CHECK(!memcmp(&got, &wanted, wanted.size));
	expect(node.txcq, &payload);
	drive_ms(20);
	CHECK_EQ(recv(fd, rest, 1, MSG_DONTWAIT), -1);
	close(fd);
	close(listener);
	node_close(&node);
	return request;
}

static bool offers_extensions(struct hello hello)
{
	return memcmp(hello.spare, (uint8_t[sizeof hello.spare]){ 0 }, sizeof hello.spare);
}

TEST(extensions_are_offered_in_the_spare_bytes_only)
{
	CHECK(offers_extensions(accept_as_c()));
}

TEST(without_extensions_the_handshake_is_the_c_providers)
{
	struct hello request;

	setenv("FI_TCP_EXTENSIONS", "0", 1);
	request = accept_as_c();
	CHECK(!offers_extensions(request) && ntohs(request.payload_len) == 8);
}

TEST(a_peer_of_the_other_byte_order)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	struct frame frame = { .version = 3, .op = OP_TAGGED, .header_size = 32, .size = htobe64(40),
			       .flags = htobe16(FRAME_CQ_DATA | FRAME_WANTS_ACK),
			       .words = { htobe64(77), htobe64(5), 88 } };
	union address name;
	struct node node;
	uint64_t got;
	int fd;

	node_open(&node, OPTS());
	name = node_name(&node);
	fd = plain_connect(&name);
	hello.probe = 1ULL << 56;
	CHECK(plain_put(fd, &hello, sizeof hello));
	plain_get(fd, &hello, sizeof hello);
	post(&node, TRECV, &got, sizeof got, .tag = 5);
	CHECK(plain_put(fd, &frame, 40));
	CHECK_EQ(expect(node.rxcq, &got).data, 77);
	CHECK_EQ(got, 88);
	plain_get(fd, &frame, 16);
	CHECK(frame.op_data == OP_DATA_ACK && frame.size == htobe64(16));
	close(fd);
	node_close(&node);
}
