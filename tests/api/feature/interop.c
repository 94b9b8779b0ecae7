/* The wire protocol, with libfabric's own provider in the other process. Both sides run the
 * same function, and `leads` tells them apart. */
#include "transfer.h"

#define KEY 0x0102030405060708

static char local[2 * MIB + 1], region[sizeof local];

struct scene {
	void (*play)(struct peer *other, struct node *node, bool leads);
	enum fi_ep_type type;
	const char *host;
};

/* Whoever leads speaks first; for MSG, it also dials. */
static void perform(struct peer *other, const struct scene *scene, bool leads, uint64_t caps)
{
	struct peer role = *other;
	struct node node;

	node_open(&node, OPTS(.type = scene->type, .host = scene->host, .caps = caps));
	node_mr(&node, region, sizeof region, KEY);
	role.pid = !leads;
	peer_join(&role, &node);
	scene->play(other, &node, leads);
	peer_barrier(other);
	node_close(&node);
}

static void carry(struct peer *other, struct node *node, bool initiator, struct transfer what, uint64_t seed)
{
	bool message = what.verb <= TSEND, data = what.flags & FI_REMOTE_CQ_DATA;

	what.key = KEY, what.tag = ~seed, what.data = seed << 40 | 1, what.buf = local;
	if (initiator == (what.verb != READ))
		fill(initiator ? local : region, what.len, seed);
	else
		memset(initiator ? local : region, 0, what.len);
	if (!initiator && message && seed % 2)
		post(node, receive_for(what.verb), region, sizeof region, .tag = what.tag);
	peer_barrier(other);
	if (initiator) {
		POST(transfer(node->ep, node->peer, &what));
		expect(node->txcq, local);
		CHECK(filled(local, what.len, seed));
		peer_signal(other);
		return;
	}
	if (message && !(seed % 2)) {
		drive_ms(1);
		post(node, receive_for(what.verb), region, sizeof region, .tag = what.tag);
	}
	if (message || data) {
		struct completion done = expect(node->rxcq, message ? region : NULL);

		CHECK_EQ(done.flags & FI_REMOTE_CQ_DATA, what.flags & FI_REMOTE_CQ_DATA);
		CHECK(!data || done.data == what.data);
		CHECK(!message || done.len == what.len);
		CHECK(what.verb != TSEND || (done.tag == what.tag && done.source == node->peer));
	}
	peer_await(other);
	UNTIL(filled(region, what.len, seed));
}

static void every_frame(struct peer *other, struct node *node, bool leads)
{
	static const size_t sizes[] = { 0, 1, 9000, 20000, 400001 };
	static const uint64_t flags[] = { 0, FI_REMOTE_CQ_DATA, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA };
	uint64_t seed = 0;

	for (enum verb verb = SEND; verb <= READ; verb++) {
		size_t cases = verb == TSEND && !node->av ? 0 : COUNT(sizes) * (verb == READ ? 1 : COUNT(flags));

		for (size_t i = 0; i < 2 * cases; i++) {
			struct transfer what = { .verb = verb, .len = sizes[i % COUNT(sizes)],
						 .flags = flags[i % cases / COUNT(sizes)] };

			carry(other, node, leads == (i < cases), what, ++seed);
		}
	}
}

static void segments(struct peer *other, struct node *node, bool leads)
{
	char text[] = "abcdefghij", back[11] = "";
	struct iovec iov = { text, 10 };
	struct fi_rma_iov remote[] = { { 7, 3, KEY }, { 0, 1, KEY }, { 3, 4, KEY }, { 1, 2, KEY } };
	struct fi_msg_rma msg = { &iov, NULL, 1, node->peer, remote, COUNT(remote), text, 0 };

	if (!leads)
		peer_await(other);
	POST(fi_writemsg(node->ep, &msg, FI_COMMIT_COMPLETE));
	expect(node->txcq, text);
	iov.iov_base = back;
	POST(fi_readmsg(node->ep, &msg, 0));
	expect(node->txcq, text);
	CHECK(!strcmp(back, text));
	if (leads)
		peer_signal(other);
	peer_barrier(other);
	CHECK(!memcmp(region, "dijefghabc", 10));
}

/* Both sides at once, from first contact on, with more in flight than the debug id counts. */
static void crossed_bursts(struct peer *other, struct node *node, bool leads)
{
	enum { N = 600, SIZE = 3000 };
	int sent = 0, received = 0, done = 0;
	struct completion entry;

	fill(local, sizeof local, leads);
	peer_barrier(other);
	for (int posted = 0; received < N || done < N;) {
		if (posted < N && !transfer(node->ep, FI_ADDR_UNSPEC, TRANSFER(RECV, region + posted * SIZE, SIZE)))
			posted++;
		if (sent < N && !transfer(node->ep, node->peer, TRANSFER(SEND, local + sent * SIZE, SIZE,
									  .flags = sent % 3 ? 0 : FI_DELIVERY_COMPLETE)))
			sent++;
		if (cq_poll(node->txcq, &entry) && ++done)
			OK(entry.err);
		if (cq_poll(node->rxcq, &entry))
			CHECK(!entry.err && entry.context == region + received++ * SIZE);
		else
			usleep(20);
	}
	CHECK(filled(region, N * SIZE, !leads));
}

/* Matched in reverse, and then more at once than there are rendezvous indexes. */
static void rendezvous(struct peer *other, struct node *node, bool leads)
{
	enum { SIZE = 20000, FEW = 50, MANY = 300 };

	fill(local, sizeof local, 1);
	if (leads) {
		for (int i = 0; i < FEW; i++)
			post(node, TSEND, local + i * SIZE, SIZE, .tag = i, .flags = i % 2 ? FI_DELIVERY_COMPLETE : 0);
		expect_none(node->txcq);
		peer_signal(other);
		peer_await(other);
		for (int i = 0; i < MANY; i++)
			post(node, TSEND, local, SIZE, .tag = FEW, .data = i, .form = BY_DATA);
		for (int i = 0; i < FEW + MANY; i++)
			OK(cq_next(node->txcq).err);
		return;
	}
	peer_await(other);
	for (int i = FEW - 1; i >= 0; i--) {
		post(node, TRECV, region + i * SIZE, SIZE, .tag = i);
		expect(node->rxcq, region + i * SIZE);
	}
	CHECK(filled(region, FEW * SIZE, 1));
	/* A C receiver stalls for good behind more than 64 that it cannot match. */
	for (int i = 0; i < MANY - FEW; i++)
		post(node, TRECV, region, SIZE, .tag = FEW);
	peer_signal(other);
	sleep_ms(50);
	for (int i = 0; i < MANY; i++) {
		CHECK_EQ(expect(node->rxcq, region).data, i);
		if (i < FEW)
			post(node, TRECV, region, SIZE, .tag = FEW);
	}
}

static void truncation(struct peer *other, struct node *node, bool leads)
{
	if (leads) {
		post(node, SEND, local, sizeof local, .flags = FI_DELIVERY_COMPLETE);
		expect(node->txcq, local);
	} else {
		post(node, RECV, region, 10);
		expect_err(node->rxcq, region, FI_ETRUNC);
	}
	carry(other, node, leads, (struct transfer){ .verb = SEND, .len = 100 }, 1);
}

/* The C protocol has no error reply: the connection drops, and the next transfer redials. */
static void bad_key(struct peer *other, struct node *node, bool leads)
{
	if (leads) {
		post(node, READ, local, 8, .key = KEY + 1);
		CHECK(cq_next(node->txcq).err);
	}
	carry(other, node, leads, (struct transfer){ .verb = READ, .len = 100 }, 1);
}

static void atomics(struct peer *other, struct node *node, bool leads)
{
	/* On first contact nobody knows yet what the peer is, and afterwards they do. */
	for (int round = 0; round < 2; round++) {
		for (enum verb verb = ADD; leads && verb <= FETCH; verb++) {
			ssize_t ret = transfer(node->ep, node->peer, TRANSFER(verb, local, 8, .key = KEY));

			if (ret)
				CHECK_EQ(ret, -FI_EOPNOTSUPP);
			else
				expect_err(node->txcq, local, FI_EOPNOTSUPP);
		}
		carry(other, node, leads, (struct transfer){ .verb = SEND, .len = 100 }, 1);
	}
}

enum { FRAMES_RDM, FRAMES_MSG, FRAMES_IPV6, SEGMENTS_RDM, SEGMENTS_MSG, BURSTS_RDM, BURSTS_MSG, RENDEZVOUS,
       TRUNCATION_RDM, TRUNCATION_MSG, BAD_KEY, ATOMICS_RDM, ATOMICS_MSG };
static const struct scene scenes[] = {
	[FRAMES_RDM] = { every_frame, FI_EP_RDM, NULL },     [FRAMES_MSG] = { every_frame, FI_EP_MSG, NULL },
	[FRAMES_IPV6] = { every_frame, FI_EP_RDM, "::1" },   [RENDEZVOUS] = { rendezvous, FI_EP_RDM, NULL },
	[SEGMENTS_RDM] = { segments, FI_EP_RDM, NULL },      [SEGMENTS_MSG] = { segments, FI_EP_MSG, NULL },
	[BURSTS_RDM] = { crossed_bursts, FI_EP_RDM, NULL },  [BURSTS_MSG] = { crossed_bursts, FI_EP_MSG, NULL },
	[TRUNCATION_RDM] = { truncation, FI_EP_RDM, NULL },  [TRUNCATION_MSG] = { truncation, FI_EP_MSG, NULL },
	[ATOMICS_RDM] = { atomics, FI_EP_RDM, NULL },        [ATOMICS_MSG] = { atomics, FI_EP_MSG, NULL },
	[BAD_KEY] = { bad_key, FI_EP_RDM, NULL },
};

static void c_side(struct peer *parent)
{
	perform(parent, &scenes[parent->arg / 2], parent->arg % 2, 0);
}

static void stage(int scene, enum provider provider, bool leads, uint64_t caps)
{
	struct peer peer = peer_start(c_side, .provider = provider, .arg = 2 * scene + !leads);

	perform(&peer, &scenes[scene], leads, caps);
	peer_finish(&peer);
}

static void each_way(int scene, enum provider provider)
{
	stage(scene, provider, true, 0);
	stage(scene, provider, false, 0);
}

/* 1.17 has only MSG endpoints, in an implementation of their own. */
#define OLDEST(type) ((type) == FI_EP_MSG ? PROVIDER_C_HOST : PROVIDER_C)

TEST_BOTH(every_frame)
{
	each_way(FRAMES_RDM + (type == FI_EP_MSG), OLDEST(type));
}

TEST(every_frame_over_ipv6)
{
	stage(FRAMES_IPV6, PROVIDER_C, true, 0);
}

TEST(every_frame_without_extensions)
{
	setenv("FI_TCP_EXTENSIONS", "0", 1);
	stage(FRAMES_RDM, PROVIDER_C, false, 0);
	stage(FRAMES_RDM, PROVIDER_SAME, true, 0);
}

TEST(every_frame_by_rendezvous)
{
	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	stage(FRAMES_RDM, PROVIDER_C, true, 0);
}

TEST_BOTH(segments)
{
	each_way(SEGMENTS_RDM + (type == FI_EP_MSG), OLDEST(type));
}

TEST_BOTH(crossed_bursts)
{
	for (int i = 0; i < 3; i++)
		each_way(BURSTS_RDM + (type == FI_EP_MSG), OLDEST(type));
}

TEST(rendezvous)
{
	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	each_way(RENDEZVOUS, PROVIDER_C);
}

static const size_t around_the_threshold[] = { 65536, 16383 };

static void receive_in_order(struct peer *parent)
{
	static char buf[65536];
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	post(&node, TRECV, NULL, 0, .context = CTX(9));
	expect(node.rxcq, CTX(9));
	for (int i = 0; i < 2; i++)
		post(&node, TRECV, buf, sizeof buf, .context = CTX(1 + i));
	peer_signal(parent);
	for (int i = 0; i < 2; i++)
		expect(node.rxcq, CTX(1 + i));
	CHECK(filled(buf, around_the_threshold[1], 1));
	peer_barrier(parent);
	node_close(&node);
}

/* The C provider counts the header towards the threshold, so there both go by rendezvous. */
TEST(a_send_at_the_threshold_does_not_pass_a_rendezvous)
{
	static char bufs[2][65536];
	struct peer peer;
	struct node node;

	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	peer = peer_start(receive_in_order, .provider = PROVIDER_C);
	node_open(&node, OPTS());
	peer_join(&peer, &node);
	post(&node, TSEND, NULL, 0, .context = CTX(9));
	expect(node.txcq, CTX(9));
	peer_await(&peer);
	for (int i = 0; i < 2; i++) {
		fill(bufs[i], around_the_threshold[i], i);
		post(&node, TSEND, bufs[i], around_the_threshold[i], .context = CTX(1 + i));
	}
	for (int i = 0; i < 2; i++)
		expect(node.txcq, CTX(1 + i));
	peer_barrier(&peer);
	peer_finish(&peer);
	node_close(&node);
}

TEST_BOTH(truncation)
{
	each_way(TRUNCATION_RDM + (type == FI_EP_MSG), PROVIDER_C);
}

TEST(a_bad_key)
{
	each_way(BAD_KEY, PROVIDER_C);
}

TEST_BOTH(atomics_fail_and_the_connection_lives)
{
	stage(ATOMICS_RDM + (type == FI_EP_MSG), OLDEST(type), true, FI_ATOMIC);
}

/* The first request is rejected and the second accepted, with the most data each time. */
static void haggle(struct peer *other, bool listens)
{
	union address name;
	struct event event;
	struct node node;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	fill(local, 256, listens);
	if (listens) {
		node_listen(&node);
		name = node_name(&node);
		peer_put(other, &name, sizeof name);
	} else {
		peer_get(other, &name, sizeof name);
	}
	for (int accepted = 0; accepted < 2; accepted++) {
		if (listens) {
			event = expect_event(node.eq, FI_CONNREQ);
			if (accepted)
				node_endpoint(&node, event.info);
			OK(accepted ? fi_accept(node.ep, local, 256) : fi_reject(node.pep, event.info->handle, local, 256));
			fi_freeinfo(event.info);
		} else {
			CLOSE(node.ep);
			node_endpoint(&node, node.info);
			OK(fi_connect(node.ep, &name, local, 256));
			event = accepted ? expect_event(node.eq, FI_CONNECTED) : expect_event_err(node.eq, FI_ECONNREFUSED);
		}
		CHECK(event.len == 256 && filled(event.data, 256, !listens));
	}
	if (listens)
		expect_event(node.eq, FI_CONNECTED);
	else
		OK(fi_shutdown(node.ep, 0));
	expect_event(node.eq, FI_SHUTDOWN);
	node_close(&node);
}

static void c_haggles(struct peer *parent)
{
	haggle(parent, parent->arg);
}

TEST(connection_data)
{
	for (int listens = 0; listens < 2; listens++) {
		struct peer peer = peer_start(c_haggles, .provider = PROVIDER_C_HOST, .arg = !listens);

		haggle(&peer, listens);
		peer_finish(&peer);
	}
}

static void at_a_fixed_port(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.port = 4711));
	node_mr(&node, region, sizeof region, KEY);
	peer_join(parent, &node);
	carry(parent, &node, parent->arg, (struct transfer){ .verb = TSEND, .len = 100 }, 1);
	carry(parent, &node, !parent->arg, (struct transfer){ .verb = WRITE, .len = 100 }, 2);
	peer_barrier(parent);
	node_close(&node);
}

/* A node is migrated and rolled back while its peer keeps running. */
TEST(a_peer_changes_provider_at_the_same_address)
{
	struct node node;

	node_open(&node, OPTS(.caps = FI_ATOMIC));
	node_mr(&node, region, sizeof region, KEY);
	for (int i = 0; i < 6; i++) {
		bool rust = i % 2, leads = i % 4 < 2;
		struct peer peer = peer_start(at_a_fixed_port, .provider = rust ? PROVIDER_SAME : PROVIDER_C, .arg = !leads);

		peer_join(&peer, &node);
		carry(&peer, &node, leads, (struct transfer){ .verb = TSEND, .len = 100 }, 1);
		carry(&peer, &node, !leads, (struct transfer){ .verb = WRITE, .len = 100 }, 2);
		/* What the last process at this address could do says nothing about this one. */
		ssize_t ret = transfer(node.ep, node.peer, TRANSFER(FETCH, local, 8, .key = KEY));
		CHECK_EQ(ret ? -ret : cq_next(node.txcq).err, rust ? 0 : FI_EOPNOTSUPP);
		peer_barrier(&peer);
		peer_finish(&peer);
		drive_ms(5);
	}
	node_close(&node);
}
