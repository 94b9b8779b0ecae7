/* This provider against its last release, which runs in the other process. Both sides run the same
 * function. Every scene is played with each side dialling, and with each side initiating. */
#include "transfer.h"

#define REGION_KEY 7
#define WINDOW 64

static uint8_t local[4 * MIB + 1], region[sizeof local] __attribute__((aligned(8)));

static const size_t sizes[] = { 0, 1, 127, 128, 129, KIB, 4 * KIB - 1, 4 * KIB, 4 * KIB + 1, 9000, 16 * KIB, 16 * KIB + 1,
				64 * KIB, 128 * KIB + 1, 256 * KIB - 1, 256 * KIB, 256 * KIB + 1, MIB, sizeof local };

static void messages(struct peer *other, struct node *node, bool initiator)
{
	for (size_t n = 0; n < 4 * COUNT(sizes); n++) {
		enum verb verb = n % 2 ? TSEND : SEND;
		size_t len = sizes[n / 4];
		bool early = n & 2;
		struct completion done;

		if (!initiator && early)
			post(node, receive_for(verb), region, sizeof region, .tag = n);
		peer_barrier(other);
		if (initiator) {
			fill(local, len, n);
			post(node, verb, local, len, .tag = n, .data = ~n,
			     .flags = FI_REMOTE_CQ_DATA | (n % 3 ? 0 : FI_DELIVERY_COMPLETE));
			peer_signal(other);
			expect(node->txcq, local);
			continue;
		}
		peer_await(other);
		drive();
		if (!early)
			post(node, receive_for(verb), region, sizeof region, .tag = n);
		done = expect(node->rxcq, region);
		CHECK(done.len == len && done.data == ~n && (verb == SEND || done.tag == n));
		CHECK(filled(region, len, n));
	}
}

/* Up to WINDOW messages are under way, each in its own part of the buffers. */
static void stream(struct node *node, bool initiator, size_t count, size_t len)
{
	uint8_t *buffers = initiator ? local : region;
	bool busy[WINDOW] = { false };

	for (size_t n = 0; n < count + WINDOW; n++) {
		uint8_t *buf = buffers + n % WINDOW * len;

		while (busy[n % WINDOW]) {
			struct completion done = cq_next(initiator ? node->txcq : node->rxcq);

			CHECK(!done.err && (initiator || done.len == len));
			busy[((uint8_t *)done.context - buffers) / len] = false;
		}
		CHECK(initiator || n < WINDOW || filled(buf, len, n - WINDOW));
		if (n >= count)
			continue;
		if (initiator)
			fill(buf, len, n);
		post(node, initiator ? SEND : RECV, buf, len);
		busy[n % WINDOW] = true;
	}
}

/* Many times what the first grant of credit covers, in messages and then in bytes. */
static void credit(struct peer *other, struct node *node, bool initiator)
{
	(void)other;
	stream(node, initiator, 20000, 64);
	stream(node, initiator, 1000, 4 * KIB);
	stream(node, initiator, 500, 48 * KIB);
}

/* More messages and more bytes than the first grant, all sent before any receive and taken last to first. */
static void unexpected(struct peer *other, struct node *node, bool initiator)
{
	enum { TOTAL = 5000, SHORT = 32, LONG = 64 * KIB, EVERY = 100 };
	uint8_t *next = local;

	for (size_t n = 0; initiator && n < TOTAL; n++) {
		size_t len = n % EVERY ? SHORT : LONG;

		fill(next, len, n);
		post(node, TSEND, next, len, .tag = n);
		next += len;
	}
	peer_barrier(other);
	for (size_t n = TOTAL; n--;) {
		size_t len = n % EVERY ? SHORT : LONG;

		if (initiator) {
			CHECK_EQ(cq_next(node->txcq).err, 0);
			continue;
		}
		post(node, TRECV, region, LONG, .tag = n);
		CHECK_EQ(expect(node->rxcq, region).len, len);
		CHECK(filled(region, len, n));
	}
}

static void rma(struct peer *other, struct node *node, bool initiator)
{
	for (size_t n = 0; n < COUNT(sizes); n++) {
		size_t len = sizes[n];

		if (initiator) {
			fill(local, len, n);
			post(node, WRITE, local, len, .key = REGION_KEY, .data = n, .flags = FI_REMOTE_CQ_DATA);
			expect(node->txcq, local);
		} else {
			CHECK_EQ(expect(node->rxcq, NULL).data, n);
			CHECK(filled(region, len, n));
			fill(region, len, ~n);
		}
		peer_barrier(other);
		if (initiator) {
			post(node, READ, local, len, .key = REGION_KEY);
			expect(node->txcq, local);
			CHECK(filled(local, len, ~n));
		}
	}
	/* A refusal reaches the initiator, and the connection lives on. */
	if (initiator) {
		post(node, READ, local, 8, .key = REGION_KEY + 1);
		expect_err(node->txcq, local, FI_EACCES);
		post(node, READ, local, 8, .key = REGION_KEY);
		expect(node->txcq, local);
	}
}

static void atomics(struct peer *other, struct node *node, bool initiator)
{
	enum { ADDS = 2000 };
	uint64_t step = 3, total = ADDS * step, swapped = 42, seen = 0;

	memset(region, 0, sizeof total);
	peer_barrier(other);
	if (initiator) {
		for (int n = 0; n < ADDS; n++)
			post(node, ADD, &step, sizeof step, .key = REGION_KEY, .form = BY_INJECT);
		post(node, FETCH, &seen, sizeof seen, .key = REGION_KEY);
		expect(node->txcq, &seen);
		CHECK_EQ(seen, total);
		seen = 0;
		POST(fi_compare_atomic(node->ep, &swapped, 1, NULL, &total, NULL, &seen, NULL, node->peer, 0,
				       REGION_KEY, FI_UINT64, FI_CSWAP, &seen));
		expect(node->txcq, &seen);
		CHECK_EQ(seen, total);
	}
	peer_barrier(other);
	CHECK(initiator || !memcmp(region, &swapped, sizeof swapped));
}

/* An index, since the two processes have different addresses. */
enum scene { MESSAGES, CREDIT, UNEXPECTED, RMA, ATOMICS };
static void (*const scenes[])(struct peer *, struct node *, bool) = { messages, credit, unexpected, rma, atomics };

static void open_node(struct node *node, enum fi_ep_type type)
{
	node_open(node, OPTS(.type = type, .caps = FI_TAGGED | FI_ATOMIC));
}

/* On RDM, whoever transmits first dials. */
static void perform(struct peer *other, enum scene scene, enum fi_ep_type type, bool is_case)
{
	for (int turn = 0; turn < 2; turn++) {
		bool dials = turn == is_case;
		struct peer role = { .fd = other->fd, .pid = !dials };
		struct node node;

		open_node(&node, type);
		node_mr(&node, region, sizeof region, REGION_KEY);
		peer_join(&role, &node);
		for (int half = 0; half < 2; half++) {
			scenes[scene](other, &node, dials != half);
			peer_barrier(other);
		}
		node_close(&node);
	}
}

static void performer(struct peer *parent)
{
	perform(parent, parent->arg >> 8, parent->arg & 0xff, false);
}

static void use_key(void)
{
	shell("printf 'the key of the job' > key; printf 'the key of another job' > other-key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
}

static void stage(enum scene scene, enum fi_ep_type type)
{
	struct peer peer = peer_start(performer, .provider = PROVIDER_RELEASE, .arg = scene << 8 | type);

	perform(&peer, scene, type, true);
	peer_finish(&peer);
}

#define SCENE(name, scene)                                                                 \
	TEST_BOTH(name) { stage(scene, type); }                                            \
	TEST_BOTH(name##_with_a_key) { use_key(), stage(scene, type); }

SCENE(messages_of_every_size, MESSAGES)
SCENE(many_rounds_of_credit, CREDIT)
SCENE(unexpected_messages, UNEXPECTED)
SCENE(writes_and_reads, RMA)
SCENE(atomics, ATOMICS)

/* Each side dials the other in turn, and is turned away. */
static void refuse(struct peer *other, enum fi_ep_type type, bool is_case)
{
	for (int turn = 0; turn < 2; turn++) {
		union address name;
		struct event event;
		struct node node;

		open_node(&node, type);
		if (turn == is_case) {
			peer_get(other, &name, sizeof name);
			if (node.eq) {
				node_connect(&node, &name);
				expect_event_err(node.eq, FI_EACCES);
			} else {
				node.peer = node_insert(&node, &name);
				post(&node, SEND, local, 8);
				expect_err(node.txcq, local, FI_EACCES);
			}
			peer_signal(other);
		} else {
			if (node.eq)
				node_listen(&node);
			else
				post(&node, RECV, region, 8);
			name = node_name(&node);
			peer_put(other, &name, sizeof name);
			peer_await(other);
			expect_none(node.rxcq);
			CHECK(!node.eq || !eq_poll(node.eq, &event));
		}
		peer_barrier(other);
		node_close(&node);
	}
}

static void refuser(struct peer *parent)
{
	refuse(parent, parent->arg, false);
}

static void stage_refusal(struct peer peer, enum fi_ep_type type)
{
	refuse(&peer, type, true);
	peer_finish(&peer);
}

TEST_BOTH(a_wrong_key_is_refused)
{
	use_key();
	stage_refusal(peer_start(refuser, .provider = PROVIDER_RELEASE, .arg = type,
				 .env = { "FI_TCP_AUTH_KEY_FILE=other-key" }), type);
}

TEST_BOTH(a_release_without_the_key_is_refused)
{
	struct peer peer = peer_start(refuser, .provider = PROVIDER_RELEASE, .arg = type);

	use_key();
	stage_refusal(peer, type);
}

TEST_BOTH(a_release_with_a_key_refuses_us_without)
{
	use_key();
	unsetenv("FI_TCP_AUTH_KEY_FILE");
	stage_refusal(peer_start(refuser, .provider = PROVIDER_RELEASE, .arg = type,
				 .env = { "FI_TCP_AUTH_KEY_FILE=key" }), type);
}

static void check_address(struct node *node, fi_addr_t index, const union address *wanted)
{
	union address seen;

	OK(fi_av_lookup(node->av, index, &seen, &(size_t){ sizeof seen }));
	CHECK(!memcmp(&seen.in, &wanted->in, sizeof seen.in));
}

static void exchange(struct node *node, bool first)
{
	for (int turn = 0; turn < 2; turn++) {
		if (turn != first) {
			post(node, SEND, local, 8);
			expect(node->txcq, local);
		} else {
			post(node, RECV, region, 8);
			CHECK_EQ(expect(node->rxcq, region).source, node->peer);
		}
	}
}

/* Each side inserts only its own name, and finds the other's in the table. */
static void share_av(struct peer *other, bool creates)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .name = "job", .count = 8 };
	union address own, filler = address_of("127.0.0.1", 9);
	struct node node;

	node_open(&node, OPTS(.caps = FI_SHARED_AV));
	CLOSE(node.ep);
	CLOSE(node.av);
	if (!creates)
		peer_await(other);
	OK(fi_av_open(node.domain, &attr, &node.av, NULL));
	node_endpoint(&node, node.info);
	own = node_name(&node);
	CHECK_EQ(node_insert(&node, &own), !creates);
	if (creates)
		peer_signal(other);
	peer_barrier(other);
	node.peer = creates;
	exchange(&node, creates);
	peer_barrier(other);

	/* A removal by one side, and an entry that takes its place, reach the other. */
	if (creates) {
		OK(fi_av_remove(node.av, &(fi_addr_t){ 0 }, 1, 0));
		CHECK(node_insert(&node, &filler) == 0 && node_insert(&node, &own) == 2);
	}
	peer_barrier(other);
	check_address(&node, 0, &filler);
	node.peer = creates ? 1 : 2;
	exchange(&node, !creates);
	peer_barrier(other);

	/* The table outlives its creator's use of it, and goes with its last user. */
	if (!creates) {
		peer_await(other);
		check_address(&node, 1, &own);
	}
	CLOSE(node.ep);
	CLOSE(node.av);
	peer_signal(other);
	if (creates)
		peer_await(other);
	attr.flags = FI_READ;
	CHECK(!creates || fi_av_open(node.domain, &attr, &node.av, NULL));
	node_close(&node);
}

static void av_sharer(struct peer *parent)
{
	share_av(parent, parent->arg);
}

TEST(a_named_av_is_shared_whoever_creates_it)
{
	for (int creates = 0; creates < 2; creates++) {
		struct peer peer = peer_start(av_sharer, .provider = PROVIDER_RELEASE, .arg = !creates);

		share_av(&peer, creates);
		peer_finish(&peer);
	}
}
