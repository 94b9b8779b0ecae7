/* Extensions are negotiated: a peer without them sees only the C provider's protocol. */
#include "plain.h"
#include "transfer.h"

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

TEST_BOTH(a_peer_that_turned_them_off_gets_none)
{
	struct peer peer = peer_start(echo_once, .env = { "FI_TCP_EXTENSIONS=0" }, .arg = type);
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
