/* Whatever connects to a listener without being a peer costs little and delays nobody. */
#include "network.h"
#include "plain.h"
#include "transfer.h"
#include "usage.h"

static int connect_to(struct node *node)
{
	union address name = node_name(node);

	return plain_connect(&name);
}

/* The pair goes on, and a new peer still gets in. */
static void check_unharmed(struct node *a, struct node *b)
{
	struct fid_ep *first = b->ep;
	fi_addr_t first_peer = b->peer;
	struct node late;

	ping(a, b);
	ping(b, a);
	node_open(&late, &a->opts);
	pair_join(&late, b);
	ping(&late, b);
	if (b->ep != first)
		CLOSE(b->ep);
	b->ep = first;
	b->peer = first_peer;
	node_close(&late);
}

static void after_bytes(enum fi_ep_type type, size_t len)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	struct node a, b;
	int fd;

	/* The test must not pass by outwaiting the stranger. */
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "600000", 1);
	pair_open(&a, &b, OPTS(.type = type));
	fd = connect_to(&b);
	CHECK(plain_put(fd, &hello, len));
	drive_ms(20);
	check_unharmed(&a, &b);
	CHECK(!plain_ended(fd));
	pair_close(&a, &b);
	close(fd);
}

TEST_BOTH(a_header_and_then_nothing, .timeout = 40)
{
	after_bytes(type, HELLO_HEADER);
}

TEST_BOTH(silence, .timeout = 40)
{
	after_bytes(type, 0);
}

static int warnings_about(int fd)
{
	char name[32];

	snprintf(name, sizeof name, "127.0.0.1:%d", plain_port(fd));
	return log_count(name);
}

static void turned_away(struct node *node, const void *bytes, size_t len)
{
	int fd = connect_to(node);

	plain_put(fd, bytes, len);
	UNTIL(plain_ended(fd));
	CHECK_EQ(warnings_about(fd), 1);
	close(fd);
}

TEST_BOTH(an_http_request)
{
	const char request[] = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	turned_away(&b, request, sizeof request - 1);
	check_unharmed(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(malformed_handshakes)
{
	struct hello hello[7];
	struct node a, b;

	for (size_t i = 0; i < COUNT(hello); i++)
		hello[i] = hello_new(HELLO_REQUEST, 7000);
	hello[0].version = 4;
	hello[1].type = HELLO_RESPONSE;
	hello[2].type = 200;
	hello[3].payload_len = htons(257);
	hello[4].payload_len = htons(65535);
	/* These are valid connection data on MSG. */
	hello[5].payload_len = 0;
	hello[6].payload_len = htons(7);

	pair_open(&a, &b, OPTS(.type = type));
	for (size_t i = 0; i < (type == FI_EP_RDM ? 7 : 5); i++)
		turned_away(&b, &hello[i], sizeof hello[i]);
	check_unharmed(&a, &b);
	pair_close(&a, &b);
}

static void dribble(int fd, const void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		CHECK(plain_put(fd, (const char *)bytes + i, 1));
		drive_ms(1);
	}
}

TEST_BOTH(a_handshake_and_a_frame_one_byte_at_a_time)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	struct frame frame = FRAME(OP_MESSAGE, 24, 8, .flags = FRAME_CQ_DATA, .words = { 77, 88 });
	struct node b;
	uint64_t got;
	int fd;

	node_open(&b, OPTS(.type = type));
	if (b.eq)
		node_listen(&b);
	fd = connect_to(&b);
	dribble(fd, &hello, sizeof hello);
	if (b.eq)
		node_accept(&b);
	plain_get(fd, &hello, HELLO_HEADER);
	CHECK_EQ(hello.type, HELLO_RESPONSE);
	post(&b, RECV, &got, sizeof got);
	dribble(fd, &frame, frame.size);
	CHECK_EQ(expect(b.rxcq, &got).data, 77);
	CHECK_EQ(got, 88);
	close(fd);
	node_close(&b);
}

TEST_BOTH(pending_handshakes_are_capped_in_number)
{
	struct node a, b;
	int fds[100], before;

	setenv("FI_TCP_MAX_HANDSHAKES", "8", 1);
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "600000", 1);
	pair_open(&a, &b, OPTS(.type = type));
	ping(&a, &b);
	before = count_fds_of("socket:[");
	for (size_t i = 0; i < COUNT(fds); i++) {
		fds[i] = connect_to(&b);
		drive();
	}
	for (size_t i = 0; i < COUNT(fds) - 8; i++)
		UNTIL(plain_ended(fds[i]));
	CHECK_EQ(count_fds_of("socket:[") - before, COUNT(fds) + 8);
	CHECK(log_count("FI_TCP_MAX_HANDSHAKES"));
	check_unharmed(&a, &b);
	pair_close(&a, &b);
	for (size_t i = 0; i < COUNT(fds); i++)
		close(fds[i]);
}

TEST_BOTH(pending_handshakes_are_capped_in_time)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	struct node a, b;
	int64_t start;
	int fds[2];

	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "300", 1);
	pair_open(&a, &b, OPTS(.type = type));
	start = now_ms();
	fds[0] = connect_to(&b);
	fds[1] = connect_to(&b);
	CHECK(plain_put(fds[1], &hello, sizeof hello - 1));
	UNTIL(plain_ended(fds[0]) && plain_ended(fds[1]));
	CHECK(now_ms() - start >= 300);
	CHECK(log_count("FI_TCP_HANDSHAKE_TIMEOUT"));
	check_unharmed(&a, &b);
	pair_close(&a, &b);
	close(fds[0]);
	close(fds[1]);
}

TEST_BOTH(a_peer_dropped_for_being_slow_redials_unnoticed)
{
	union address name = address_of("127.0.0.1", 7000);
	struct node a, b;
	char byte = 0;

	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "300", 1);
	network_open(0);
	node_open(&a, OPTS(.type = type));
	node_open(&b, OPTS(.type = type, .port = 7000));
	host_drop(0, "tcp dport 7000 tcp flags & psh == psh");
	if (type == FI_EP_MSG) {
		node_listen(&b);
		node_connect(&a, &name);
	} else {
		a.peer = node_insert(&a, &name);
		post(&a, TSEND, &byte, 1);
	}
	UNTIL(log_count("FI_TCP_HANDSHAKE_TIMEOUT"));
	host_drop(0, NULL);
	if (type == FI_EP_MSG) {
		node_accept(&b);
		expect_event(a.eq, FI_CONNECTED);
	} else {
		expect(a.txcq, &byte);
		post(&b, TRECV, &byte, 1);
		expect(b.rxcq, &byte);
	}
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(a_listener_that_is_not_libfabric)
{
	const char answer[] = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
	union address name;
	int listener = plain_listen(&name), fd;
	struct event event;
	struct node a;

	setenv("FI_TCP_CONNECT_TIMEOUT", "500", 1);
	node_open(&a, OPTS(.type = type));
	if (type == FI_EP_MSG) {
		node_connect(&a, &name);
	} else {
		a.peer = node_insert(&a, &name);
		post(&a, SEND, &name, 8);
	}
	fd = plain_accept(listener);
	close(listener);
	CHECK(plain_put(fd, answer, sizeof answer - 1));
	UNTIL(plain_ended(fd));
	if (type == FI_EP_MSG) {
		UNTIL(eq_poll(a.eq, &event));
		CHECK(event.err);
	} else {
		CHECK(cq_next(a.txcq).err);
	}
	node_close(&a);
	close(fd);
}
