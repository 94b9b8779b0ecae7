/* Frames that break the protocol close their own connection and harm nothing else. */
#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define REGION 4096
#define KEY 1
#define ATOMIC(type, op) ((uint64_t)(type) << 32 | (op))
#define SUM ATOMIC(FI_UINT64, FI_SUM)

/* A node with a region, a bystander that it talks to, and a plain socket as another peer. */
struct scene {
	struct node bystander, node;
	struct fid_ep *first;
	char *region;
	int fd, port, fds;
	bool extended;
};

static void scene_open(struct scene *s, enum fi_ep_type type)
{
	pair_open(&s->bystander, &s->node, OPTS(.type = type, .caps = FI_TAGGED | FI_ATOMIC));
	s->first = s->node.ep;
	s->region = patterned(REGION, 1);
	s->port = 7000;
	s->extended = false;
	node_mr(&s->node, s->region, REGION, KEY);
	ping(&s->bystander, &s->node);
}

static void scene_join(struct scene *s)
{
	struct hello hello = hello_new(HELLO_REQUEST, ++s->port);

	/* The extended frames, with no credit for bytes and 256 slots. */
	if (s->extended)
		memcpy(hello.spare, "tcpX" "\0\1\0\0" "\0\0\0\0" "\0\0\1\0", 16);
	s->fds = count_fds_of("socket:[");
	s->fd = plain_join_with(&s->node, hello);
}

static void scene_leave(struct scene *s)
{
	close(s->fd);
	if (s->node.eq) {
		CHECK(expect_event(s->node.eq, FI_SHUTDOWN).fid == &s->node.ep->fid);
		CLOSE(s->node.ep);
		s->node.ep = s->first;
	}
	UNTIL(count_fds_of("socket:[") <= s->fds);
}

static void scene_close(struct scene *s)
{
	ping(&s->node, &s->bystander);
	pair_close(&s->bystander, &s->node);
	free(s->region);
}

/* An RDM peer goes by the port that it listens on, and an MSG peer by that of its socket. */
static void expect_dropped(struct scene *s)
{
	char name[32];

	UNTIL(plain_ended(s->fd));
	snprintf(name, sizeof name, "127.0.0.1:%d", s->node.eq ? plain_port(s->fd) : s->port);
	if (!log_count(name))
		FAIL("no warning names %s", name);
	scene_leave(s);
}

static void commit_each(enum fi_ep_type type, bool extended, const struct frame *frames, size_t count)
{
	const char payload[16] = { 1, 1, 1, 1, 1, 1, 1, 1 };
	struct scene s;

	scene_open(&s, type);
	s.extended = extended;
	for (size_t i = 0; i < count; i++) {
		uint64_t len = frames[i].size - frames[i].header_size;

		fprintf(stderr, "frame %zu\n", i);
		scene_join(&s);
		plain_frame(s.fd, frames[i]);
		plain_put(s.fd, payload, len <= sizeof payload ? len : 0);
		expect_dropped(&s);
		CHECK(filled(s.region, REGION, 1));
		ping(&s.bystander, &s.node);
	}
	scene_close(&s);
}

TEST_BOTH(each_violation_closes_only_its_connection)
{
	const struct frame frames[] = {
		FRAME(8, 16, 0),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { SUM, 0, 8, KEY }),
		FRAME(OP_CREDIT, 32, 0),
		FRAME(255, 16, 0),
		FRAME(OP_MESSAGE, 8, 8),
		FRAME(OP_MESSAGE, 0, 0),
		FRAME(OP_MESSAGE, 128, 0),
		FRAME(OP_MESSAGE, 16, -1),
		FRAME(OP_MESSAGE, 16, -16),
		FRAME(OP_MESSAGE, 16, 8, .flags = FRAME_CQ_DATA),
		FRAME(OP_MESSAGE, 16, 0, .op_data = OP_DATA_ACK),
		FRAME(OP_MESSAGE, 16, 8, .op_data = OP_DATA_ACK),
		FRAME(OP_TAGGED, 16, 8),
		FRAME(OP_TAGGED, 24, 8, .flags = FRAME_CQ_DATA),
		FRAME(OP_READ, 40, 0, .segments = 2, .words = { 0, 8, KEY }),
		FRAME(OP_READ, 112, 0, .segments = 5),
		FRAME(OP_READ, 40, 8, .segments = 1, .words = { 0, 8, KEY }),
		FRAME(OP_READ, 40, 0, .segments = 1, .words = { 0, 8, KEY + 1 }),
		FRAME(OP_READ, 40, 0, .segments = 1, .words = { 0, REGION + 1, KEY }),
		FRAME(OP_READ, 40, 0, .segments = 1, .words = { -8ULL, 16, KEY }),
		FRAME(OP_READ, 40, 0, .segments = 1, .words = { 8, -8ULL, KEY }),
		FRAME(OP_RESPONSE, 16, 8),
		FRAME(OP_WRITE, 16, 8),
		FRAME(OP_WRITE, 40, 8, .segments = 255, .words = { 0, 8, KEY }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { 0, 16, KEY }),
		FRAME(OP_WRITE, 40, 16, .segments = 1, .words = { 0, 8, KEY }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { REGION - 7, 8, KEY }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { 1ULL << 32, 8, KEY }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { 0, 8, KEY + (1ULL << 32) }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { 0, 8 + (1ULL << 32), KEY }),
		FRAME(OP_WRITE, 64, 8, .segments = 2, .words = { 0, 16, KEY, 16, -8ULL, KEY }),
		FRAME(OP_WRITE, 64, 16, .segments = 2, .words = { 0, 8, KEY, 0, 8, KEY + 1 }),
		FRAME(OP_RTS, 24, 0, .op_data = 1),
		FRAME(OP_RTS, 32, 8, .op_data = 1, .words = { 0, 8 }),
		FRAME(OP_CTS, 16, 0, .op_data = 1),
		FRAME(OP_CTS, 16, 0, .op_data = 255),
		FRAME(OP_DATA, 16, 8, .op_data = 1),
	};

	commit_each(type, false, frames, COUNT(frames));
}

TEST_BOTH(each_violation_of_the_extensions_closes_only_its_connection)
{
	const struct frame frames[] = {
		FRAME(OP_ASK, 16, 0), /* which its handshake has not announced */
		FRAME(OP_ASK + 1, 16, 0),
		FRAME(OP_MESSAGE, 136, 0),
		FRAME(OP_MESSAGE, 16, 1ULL << 30, .flags = FRAME_CREDITED),
		FRAME(OP_RTS, 32, 0, .words = { 0, 8 }),
		FRAME(OP_RTS, 40, 0, .words = { 0, -1ULL, 1 }),
		FRAME(OP_CTS, 16, 0),
		FRAME(OP_CTS, 24, 0),
		FRAME(OP_CTS, 24, 0, .words = { -1ULL }),
		FRAME(OP_PARK, 24, 0),
		FRAME(OP_DATA, 24, 8),
		FRAME(OP_CREDIT, 24, 0),
		FRAME(OP_CREDIT, 32, 8),
		FRAME(OP_NAK, 24, 0, .words = { FI_EACCES }),
		FRAME(OP_NOTICE, 24, 0),
		FRAME(OP_NOTICE, 24, 0, .words = { FI_EACCES + (1ULL << 32) }),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { ATOMIC(99, FI_SUM), 0, 8, KEY }),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { ATOMIC(FI_UINT64, 99), 0, 8, KEY }),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { ATOMIC(FI_DOUBLE, FI_BOR), 0, 8, KEY }),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { ATOMIC(FI_UINT64, FI_CSWAP), 0, 8, KEY }),
		FRAME(OP_ATOMIC, 48, 7, .segments = 1, .words = { SUM, 0, 7, KEY }),
		FRAME(OP_ATOMIC, 48, 8, .segments = 1, .words = { SUM, 0, 16, KEY }),
		FRAME(OP_ATOMIC, 48, 1ULL << 40, .segments = 1, .words = { SUM, 0, 1ULL << 40, KEY }),
		FRAME(OP_ATOMIC, 72, 8, .segments = 2, .words = { SUM, 0, 4, KEY, 8, 4, KEY }),
	};

	commit_each(type, true, frames, COUNT(frames));
}

/* Rendezvous are numbered across the connections of a domain. */
TEST(a_peer_cannot_ask_for_the_message_of_another)
{
	char sent[8] = { 0 }, got[8];
	struct scene s;

	scene_open(&s, FI_EP_RDM);
	s.extended = true;
	post(&s.node, TSEND, sent, sizeof sent, .flags = FI_MATCH_COMPLETE);
	drive_ms(20);
	for (uint64_t id = 0; id < 4; id++) {
		scene_join(&s);
		plain_frame(s.fd, FRAME(OP_CTS, 24, 0, .words = { id }));
		expect_dropped(&s);
	}
	post(&s.bystander, TRECV, got, sizeof got);
	expect(s.bystander.rxcq, got);
	expect(s.node.txcq, sent);
	scene_close(&s);
}

static fi_addr_t plain_peer(struct scene *s)
{
	union address name = address_of("127.0.0.1", s->port);

	return s->node.av ? node_insert(&s->node, &name) : 0;
}

TEST_BOTH(a_response_of_the_wrong_length_fails_the_read)
{
	const size_t lens[] = { 0, 7, 9, 64, 8 + (1ULL << 32) };
	char *buf = patterned(64, 2), request[40], payload[64] = { 0 };
	struct scene s;

	scene_open(&s, type);
	for (size_t i = 0; i < COUNT(lens); i++) {
		scene_join(&s);
		fi_addr_t peer = plain_peer(&s);

		post_on(s.node.ep, peer, READ, buf, 8);
		plain_get(s.fd, request, sizeof request);
		plain_frame(s.fd, FRAME(OP_RESPONSE, 16, lens[i]));
		plain_put(s.fd, payload, lens[i] < sizeof payload ? lens[i] : sizeof payload);
		CHECK(cq_next(s.node.txcq).err);
		expect_dropped(&s);
		CHECK(filled(buf, 64, 2));
	}
	scene_close(&s);
	free(buf);
}

TEST(rendezvous_data_of_the_wrong_length_fails_the_receive)
{
	char *buf = patterned(64, 2), payload[64] = { 0 };
	struct frame cts;
	struct scene s;

	scene_open(&s, FI_EP_RDM);
	scene_join(&s);
	post(&s.node, TRECV, buf, 8, .tag = 5);
	plain_frame(s.fd, FRAME(OP_RTS, 32, 0, .op_data = 9, .words = { 5, 8 }));
	plain_get(s.fd, &cts, 16);
	CHECK(cts.op == OP_CTS && cts.op_data == 9);
	plain_frame(s.fd, FRAME(OP_DATA, 16, 64, .op_data = 9));
	plain_put(s.fd, payload, sizeof payload);
	CHECK(cq_next(s.node.rxcq).err);
	expect_dropped(&s);
	CHECK(filled(buf, 64, 2));
	scene_close(&s);
	free(buf);
}

TEST_BOTH(an_announced_size_is_not_allocated)
{
	const uint64_t sizes[] = { 1ULL << 30, 1ULL << 40, 1ULL << 62, -25ULL };
	struct scene s;
	int64_t before;

	setenv("FI_TCP_UNEXPECTED_BYTES", "1048576", 1);
	scene_open(&s, type);
	before = heap_bytes();
	for (size_t i = 0; i < COUNT(sizes); i++) {
		scene_join(&s);
		plain_frame(s.fd, FRAME(OP_RTS, 32, 0, .op_data = 1, .words = { 1, sizes[i] }));
		plain_frame(s.fd, FRAME(OP_TAGGED, 24, sizes[i]));
		drive_ms(10);
		CHECK_AT_MOST(heap_bytes() - before, 2 * MIB);
		scene_leave(&s);
	}
	scene_close(&s);
}

/* Sends the frame until the provider stops reading or drops the connection, or for 24 MiB. */
static void flood_with(enum fi_ep_type type, struct frame frame, size_t limit)
{
	const size_t len = 2048 * frame.size;
	char *batch = zeroed(len);
	size_t sent = 0;
	struct scene s;
	int64_t before;

	setenv("FI_TCP_UNEXPECTED_BYTES", "1048576", 1);
	scene_open(&s, type);
	scene_join(&s);
	for (size_t at = 0; at < len; at += frame.size)
		memcpy(batch + at, &frame, frame.size);
	before = heap_bytes();
	for (int stalls = 0; sent < 24 * MIB && stalls < 10;) {
		ssize_t done = send(s.fd, batch + sent % len, len - sent % len, MSG_DONTWAIT | MSG_NOSIGNAL);

		stalls = done < 0 ? stalls + 1 : 0;
		sent += done < 0 ? 0 : done;
		stalls ? drive_ms(5) : drive();
	}
	CHECK_AT_MOST(heap_bytes() - before, limit);
	/* Messages that have arrived whole keep their connection until they are received. */
	if (frame.op == OP_TAGGED)
		close(s.fd);
	else
		scene_leave(&s);
	scene_close(&s);
	free(batch);
}

TEST_BOTH(read_requests_whose_answers_are_never_taken)
{
	flood_with(type, FRAME(OP_READ, 40, 0, .segments = 1, .words = { 0, REGION, KEY }), 16 * MIB);
}

TEST(writes_whose_acks_are_never_taken)
{
	flood_with(FI_EP_RDM, FRAME(OP_WRITE, 40, 0, .flags = FRAME_WANTS_ACK, .segments = 1,
				    .words = { 0, 0, KEY }), 48 * MIB);
}

TEST(empty_messages_without_end)
{
	flood_with(FI_EP_RDM, FRAME(OP_TAGGED, 24, 0), 4 * MIB);
}

TEST(rendezvous_requests_without_end)
{
	flood_with(FI_EP_RDM, FRAME(OP_RTS, 32, 0, .op_data = 1, .words = { 0, 8 }), MIB);
}

/* The sanitizer is the judge of memory accesses; the region is its own allocation. */
TEST_BOTH(valid_frames_with_random_damage)
{
	const struct frame valid[] = {
		FRAME(OP_TAGGED, 32, 16, .flags = FRAME_CQ_DATA | FRAME_WANTS_ACK, .words = { 1, 2 }),
		FRAME(OP_MESSAGE, 16, 24),
		FRAME(OP_READ, 64, 0, .segments = 2, .words = { 0, 8, KEY, REGION - 8, 8, KEY }),
		FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { REGION - 8, 8, KEY }),
		FRAME(OP_RTS, 32, 0, .op_data = 1, .words = { 2, 8 }),
		FRAME(OP_DATA, 16, 8, .op_data = 1),
		FRAME(OP_RTS, 40, 0, .words = { 2, 8, 1 }),
		FRAME(OP_DATA, 24, 8, .words = { 1 }),
		FRAME(OP_ATOMIC, 48, 8, .flags = FRAME_FETCH, .segments = 1, .words = { SUM, REGION - 8, 8, KEY }),
		FRAME(OP_CREDIT, 32, 0, .words = { -1ULL, -1ULL }),
	};
	uint64_t state = option_value("TEST_SEED", 1);
	struct scene s;

	scene_open(&s, type);
	for (int round = 0; round < 300; round++) {
		s.extended = round % 2;
		scene_join(&s);
		for (int i = 0; i < 4; i++) {
			struct frame frame = valid[next_random(&state) % COUNT(valid)];
			size_t len = frame.size;

			((uint8_t *)&frame)[next_random(&state) % frame.header_size] ^=
				1 << next_random(&state) % 12;
			plain_put(s.fd, &frame, len);
		}
		drive();
		scene_leave(&s);
	}
	scene_close(&s);
}
