/* FI_TCP_ENCRYPT: what the network sees, what it can do, and who is refused. */
#include <arpa/inet.h>
#include <linux/if_ether.h>

#include "duet.h"
#include "plain.h"
#include "usage.h"

#define A "10.1.0.2"
#define B "10.2.0.2"

/* ---- A capture on the router ---- */

#define TAG 0x7461677461677461
#define REGION_KEY 0x6b65796b65796b65
static const char secret[] = "the payload of a message, and of a write";

static void take_secrets(struct peer *parent)
{
	char got[sizeof secret], region[sizeof secret];
	struct node node;

	host_become("b");
	node_open(&node, OPTS(.type = parent->arg, .host = B, .caps = FI_TAGGED));
	node_mr(&node, region, sizeof region, REGION_KEY);
	peer_join(parent, &node);
	post(&node, TRECV, got, sizeof got, .tag = TAG);
	expect(node.rxcq, got);
	CHECK(!strcmp(got, secret) && !strcmp(region, secret));
	peer_signal(parent);
	node_close(&node);
}

/* Returns how many of the payload, the tag and the key the router has seen. */
static int secrets_seen(enum fi_ep_type type)
{
	static char packet[64 * KIB];
	const uint64_t numbers[] = { TAG, REGION_KEY };
	int tap, seen = 0, packets = 0;
	struct node node;
	struct peer peer;

	routed_open();
	host_become("r");
	CHECK((tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, htons(ETH_P_ALL))) >= 0);
	peer = peer_start(take_secrets, .arg = type);
	host_become("a");
	node_open(&node, OPTS(.type = type, .host = A, .caps = FI_TAGGED));
	peer_join(&peer, &node);
	post(&node, WRITE, (void *)secret, sizeof secret, .key = REGION_KEY, .flags = FI_DELIVERY_COMPLETE);
	expect(node.txcq, (void *)secret);
	post(&node, TSEND, (void *)secret, sizeof secret, .tag = TAG);
	expect(node.txcq, (void *)secret);
	CHECK(!strcmp(peer_stats(&node).cipher, getenv("FI_TCP_ENCRYPT") ? "TLS13_AES_128_GCM_SHA256" : ""));
	peer_await(&peer);
	node_close(&node);
	peer_finish(&peer);
	for (ssize_t len; (len = read(tap, packet, sizeof packet)) > 0; packets++) {
		seen |= !!memmem(packet, len, secret, 12);
		for (int i = 0; i < 2; i++)
			seen |= !!memmem(packet, len, &numbers[i], 8) << (i + 1);
	}
	close(tap);
	CHECK(packets >= 10);
	return __builtin_popcount(seen);
}

TEST_BOTH(a_key_alone_hides_nothing_from_a_router)
{
	encrypt_everything();
	unsetenv("FI_TCP_ENCRYPT");
	CHECK_EQ(secrets_seen(type), 3);
}

TEST_BOTH(a_router_sees_no_payload_tag_or_key)
{
	encrypt_everything();
	CHECK_EQ(secrets_seen(type), 0);
}

/* ---- A relay that meddles ---- */

struct relay {
	struct node from, to;
	int near, far;
};

static void pass(int from, int to)
{
	char bytes[4096];

	for (ssize_t len; (len = recv(from, bytes, sizeof bytes, MSG_DONTWAIT)) > 0;)
		plain_put(to, bytes, len);
}

static bool pass_both(struct relay *relay)
{
	pass(relay->near, relay->far), pass(relay->far, relay->near);
	return false;
}

static uint64_t sent[4] = { 11, 22, 33, 44 }, got[4];

/* Connects through the relay, and passes the first number. */
static void relay_open(struct relay *relay, enum fi_ep_type type)
{
	struct completion done;
	union address own, target;
	struct event event;
	int listener = plain_listen(&own);

	node_open(&relay->from, OPTS(.type = type));
	node_open(&relay->to, OPTS(.type = type));
	if (type == FI_EP_MSG) {
		node_listen(&relay->to);
		node_connect(&relay->from, &own);
	} else {
		relay->from.peer = node_insert(&relay->from, &own);
		post(&relay->from, SEND, &sent[0], 8);
	}
	target = node_name(&relay->to);
	relay->near = plain_accept(listener), relay->far = plain_connect(&target);
	close(listener);
	if (type == FI_EP_MSG) {
		UNTIL(pass_both(relay) || eq_poll(relay->to.eq, &event));
		node_endpoint(&relay->to, event.info);
		fi_freeinfo(event.info);
		OK(fi_accept(relay->to.ep, NULL, 0));
		expect_event(relay->to.eq, FI_CONNECTED);
		UNTIL(pass_both(relay) || eq_poll(relay->from.eq, &event));
		post(&relay->from, SEND, &sent[0], 8);
	}
	post(&relay->to, RECV, &got[0], 8);
	UNTIL(pass_both(relay) || cq_poll(relay->to.rxcq, &done));
	CHECK(!done.err && got[0] == sent[0]);
	expect(relay->from.txcq, &sent[0]);
}

struct record {
	uint8_t bytes[256];
	size_t len;
};

/* Has a number sent, and keeps its record back. */
static struct record intercept(struct relay *relay, int index)
{
	struct record record;

	post(&relay->from, SEND, &sent[index], 8);
	expect(relay->from.txcq, &sent[index]);
	plain_get(relay->near, record.bytes, 5);
	record.len = 5 + (record.bytes[3] << 8 | record.bytes[4]);
	CHECK(record.bytes[0] == 23 && record.len <= sizeof record.bytes);
	plain_get(relay->near, record.bytes + 5, record.len - 5);
	return record;
}

static void relay_close(struct relay *relay)
{
	close(relay->near), close(relay->far);
	pair_close(&relay->from, &relay->to);
}

enum meddling { NONE, CHANGE, DROP, REPLAY, SWAP, CUT, SPLICE, INSERT };

#define CHANGED "its encrypted data have been changed on the way; check the network"

/* Does that to the records of the next two numbers. */
static void meddle(enum fi_ep_type type, enum meddling how)
{
	struct relay relay, other;
	struct record first, second;
	struct completion done;
	int complaints = log_count(CHANGED);

	got[1] = got[2] = 0;
	relay_open(&relay, type);
	first = intercept(&relay, 1), second = intercept(&relay, 2);
	if (how == CHANGE) {
		first.bytes[first.len - 20] ^= 1;
	} else if (how == DROP) {
		first.len = 0;
	} else if (how == REPLAY) {
		second = first;
	} else if (how == SWAP) {
		struct record was = first;

		first = second, second = was;
	} else if (how == CUT) {
		first.len -= 3;
	} else if (how == SPLICE) {
		/* The same number, at the same place in another connection with the same key. */
		relay_open(&other, type);
		first = intercept(&other, 1);
		relay_close(&other);
	} else if (how == INSERT) {
		struct frame frame = FRAME(OP_MESSAGE, 16, 8);

		memcpy(first.bytes, &frame, first.len = 24);
	}
	for (int i = 1; i <= 2; i++)
		post(&relay.to, RECV, &got[i], 8);
	plain_put(relay.far, first.bytes, first.len);
	if (how == NONE || how == REPLAY)
		expect(relay.to.rxcq, &got[1]);
	plain_put(relay.far, second.bytes, second.len);
	if (how == NONE) {
		expect(relay.to.rxcq, &got[2]);
		CHECK(got[1] == sent[1] && got[2] == sent[2]);
	} else {
		UNTIL(log_count(CHANGED) > complaints);
		while (cq_poll(relay.to.rxcq, &done))
			CHECK_EQ(done.err, FI_ECANCELED);
		CHECK(!got[2] && (!got[1] || how == REPLAY));
	}
	/* The sender hears why, and that what has completed may be lost. */
	if (how != NONE && type == FI_EP_RDM) {
		UNTIL(pass_both(&relay) || cq_poll(relay.from.txcq, &done));
		CHECK(!done.context && done.err == FI_ECONNABORTED);
	} else if (how != NONE) {
		expect_event(relay.to.eq, FI_SHUTDOWN);
	}
	relay_close(&relay);
}

TEST_BOTH(a_relay_that_meddles_gets_nothing_delivered)
{
	encrypt_everything();
	meddle(type, NONE);
	CHECK_EQ(count_alerts(""), 0);
	for (enum meddling how = CHANGE; how <= INSERT; how++)
		meddle(type, how);
	CHECK_EQ(count_alerts(CHANGED), 1);
}

/* ---- Peers that differ ---- */

static void open_target(struct node *node, enum fi_ep_type type, union address *name)
{
	node_open(node, OPTS(.type = type));
	if (node->eq)
		node_listen(node);
	else
		post(node, RECV, got, 8);
	*name = node_name(node);
}

static void expect_nothing_arrived(struct node *node)
{
	struct event event;

	expect_none(node->rxcq);
	CHECK(!node->eq || !eq_poll(node->eq, &event));
}

static void dial(struct node *node, enum fi_ep_type type, const union address *name)
{
	node_open(node, OPTS(.type = type));
	if (node->eq) {
		node_connect(node, name);
	} else {
		node->peer = node_insert(node, name);
		post(node, SEND, sent, 8);
	}
}

static void be_dialled_and_dial(struct peer *parent)
{
	union address name;
	struct node node;
	char is_c;

	open_target(&node, parent->arg, &name);
	peer_put(parent, &name, sizeof name);
	peer_get(parent, &name, sizeof name);
	expect_nothing_arrived(&node);
	node_close(&node);
	peer_get(parent, &is_c, 1);
	if (is_c && parent->arg == FI_EP_RDM) {
		/* It takes a rejection for a reason to try again, for ever. */
		node_open(&node, OPTS());
		node.peer = node_insert(&node, &name);
		UNTIL(fi_send(node.ep, sent, 8, NULL, node.peer, sent) != -FI_EAGAIN || log_count("does not encrypt"));
	} else {
		dial(&node, parent->arg, &name);
		if (is_c)
			expect_event_err(node.eq, FI_ECONNREFUSED);
		else
			expect_denial(&node, sent);
	}
	peer_signal(parent);
	node_close(&node);
}

/* We encrypt. Neither direction may work, and lines must name these causes. */
static void refuse(enum fi_ep_type type, struct peer_opts opts, const char *dialling, const char *dialled)
{
	char is_c = opts.provider == PROVIDER_C;
	union address name;
	struct node node;
	struct peer peer;

	encrypt_everything();
	opts.arg = type;
	peer = peer_start_with(be_dialled_and_dial, &opts);
	peer_get(&peer, &name, sizeof name);
	dial(&node, type, &name);
	expect_denial(&node, sent);
	CHECK(count_alerts(dialling));
	node_close(&node);

	open_target(&node, type, &name);
	peer_put(&peer, &name, sizeof name);
	peer_put(&peer, &is_c, 1);
	peer_await(&peer);
	expect_nothing_arrived(&node);
	CHECK(count_alerts(dialled));
	node_close(&node);
	peer_finish(&peer);
}

#define NO_TLS "the peer does not encrypt; both sides need FI_TCP_ENCRYPT=1"
#define HANGS_UP "the peer hangs up on TLS, as the C provider and earlier releases do"

TEST_BOTH(a_peer_that_has_the_key_and_does_not_encrypt_is_refused)
{
	refuse(type, (struct peer_opts){ .env = { "FI_TCP_ENCRYPT=0" } }, NO_TLS, NO_TLS);
	CHECK(count_alerts("the peer encrypts and we do not"));
}

TEST_BOTH(a_peer_with_another_key_is_refused)
{
	shell("printf 'another key altogether' > other");
	refuse(type, (struct peer_opts){ .env = { "FI_TCP_AUTH_KEY_FILE=other" } }, "the peer has another key",
	       "the peer has another key");
}

TEST_BOTH(the_release_is_refused)
{
	refuse(type, (struct peer_opts){ .provider = PROVIDER_RELEASE }, HANGS_UP, NO_TLS);
}

TEST_BOTH(the_c_provider_is_refused)
{
	refuse(type, (struct peer_opts){ .provider = PROVIDER_C }, HANGS_UP, NO_TLS);
}

TEST(a_target_that_polls_less_often_than_a_handshake_may_take_is_reached)
{
	struct completion done;
	union address name;
	struct node a, b;
	int turns = 0;

	encrypt_everything();
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "40", 1);
	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	open_target(&b, FI_EP_RDM, &name);
	b.paused = true;
	dial(&a, FI_EP_RDM, &name);
	do {
		CHECK(++turns < 10);
		drive_ms(100);
	} while (!cq_poll(b.rxcq, &done));
	CHECK(!done.err && got[0] == sent[0]);
	pair_close(&a, &b);
}

/* TLS replaces its keys after 2^24 records, in the middle of the stream. */
TEST(a_connection_outlives_its_first_keys, .full = true, .timeout = 1800)
{
	const uint64_t count = (1 << 24) + 1024;
	struct completion done;
	struct node a, b;
	uint64_t number;

	encrypt_everything();
	setenv("FI_TCP_STAGING_SBUF_SIZE", "0", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	for (uint64_t i = 0; i < count; i++) {
		post(&b, RECV, &number, sizeof number);
		POST(fi_inject(a.ep, &i, sizeof i, a.peer));
		UNTIL(cq_poll(b.rxcq, &done));
		CHECK(!done.err && number == i);
	}
	ping(&b, &a);
	CHECK_EQ(peer_stats(&a).v1.reconnects, 0);
	pair_close(&a, &b);
}

/* ---- Settings ---- */

TEST(without_a_key_nothing_opens)
{
	struct node node;

	setenv("FI_TCP_ENCRYPT", "1", 1);
	node_open(&node, OPTS(.type = FI_EP_MSG));
	CHECK_EQ(fi_endpoint(node.domain, node.info, &node.ep, NULL), -FI_EACCES);
	CHECK_EQ(fi_passive_ep(node.fabric, node.info, &node.pep, NULL), -FI_EACCES);
	CHECK_EQ(count_alerts("FI_TCP_ENCRYPT=1 needs a key; set FI_TCP_AUTH_KEY_FILE"), 1);
	node_close(&node);
}

TEST_BOTH(the_programs_own_key_serves_and_a_mistyped_value_still_encrypts)
{
	struct node a, b;

	setenv("FI_TCP_ENCRYPT", "tls", 1);
	pair_open(&a, &b, OPTS(.type = type, .auth_key = "the program's key"));
	ping(&a, &b);
	CHECK(*peer_stats(&a).cipher && *peer_stats(&b).cipher);
	CHECK(peer_stats(&a).v1.flags & FI_TCP_PEER_AUTHENTICATED);
	CHECK_EQ(count_alerts("FI_TCP_ENCRYPT=tls is not 0 or 1; encrypting all the same"), 1);
	pair_close(&a, &b);
}
