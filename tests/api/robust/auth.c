/* With a key, nothing is accepted from a peer that has not proved it. */
#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define KEY "correct horse battery staple"
#define OTHER_KEY "correct horse battery stapLe"

static void open_target(struct node *node, enum fi_ep_type type, const char *key)
{
	node_open(node, OPTS(.type = type, .auth_key = key));
	if (node->eq)
		node_listen(node);
}

static void dial(struct node *from, const union address *name, void *message)
{
	if (from->eq) {
		node_connect(from, name);
	} else {
		from->peer = node_insert(from, name);
		post(from, SEND, message, 8);
	}
}

static void expect_nothing_arrived(struct node *target)
{
	struct event event;
	char got[256];

	if (target->eq) {
		drive_ms(30);
		CHECK(!eq_poll(target->eq, &event));
		return;
	}
	post(target, RECV, got, sizeof got);
	expect_none(target->rxcq);
	OK(fi_cancel(&target->ep->fid, got));
	expect_err(target->rxcq, got, FI_ECANCELED);
}

static void denied(struct node *from, struct node *target)
{
	union address name = node_name(target);
	char message[8] = { 0 };

	dial(from, &name, message);
	expect_denial(from, message);
	expect_nothing_arrived(target);
}

static void admitted(struct node *from, struct node *target)
{
	pair_join(from, target);
	ping(from, target);
	ping(target, from);
}

TEST_BOTH(only_the_same_key_gets_in)
{
	const char *wrong[] = { OTHER_KEY, KEY "s", NULL };
	struct node from, target;

	open_target(&target, type, KEY);
	for (size_t i = 0; i < COUNT(wrong); i++) {
		node_open(&from, OPTS(.type = type, .auth_key = wrong[i]));
		denied(&from, &target);
		node_close(&from);
	}
	CHECK(log_count("127.0.0.1:"));
	node_open(&from, OPTS(.type = type, .auth_key = KEY));
	admitted(&from, &target);
	pair_close(&from, &target);
}

TEST_BOTH(a_connector_with_a_key_does_not_fall_back)
{
	struct node from, target;

	open_target(&target, type, NULL);
	node_open(&from, OPTS(.type = type, .auth_key = KEY));
	denied(&from, &target);
	pair_close(&from, &target);
}

TEST_BOTH(the_endpoints_key_comes_before_the_domains)
{
	struct fi_info *hints = hints_new(type, 0);
	struct node from, target;

	hints->ep_attr->auth_key = (uint8_t *)strdup(KEY);
	hints->ep_attr->auth_key_size = strlen(KEY);
	node_open(&target, OPTS(.hints = hints, .auth_key = OTHER_KEY));
	if (target.eq)
		node_listen(&target);
	node_open(&from, OPTS(.type = type, .auth_key = OTHER_KEY));
	denied(&from, &target);
	node_close(&from);
	node_open(&from, OPTS(.hints = hints));
	admitted(&from, &target);
	pair_close(&from, &target);
	fi_freeinfo(hints);
}

TEST_BOTH(a_key_file_serves_unmodified_programs)
{
	struct node from, target;

	shell("printf '%s' > key", KEY);
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	open_target(&target, type, NULL);
	node_open(&from, OPTS(.type = type, .auth_key = OTHER_KEY));
	denied(&from, &target);
	node_close(&from);
	node_open(&from, OPTS(.type = type, .auth_key = KEY));
	admitted(&from, &target);
	pair_close(&from, &target);
}

static void no_endpoint_opens(void)
{
	struct fi_info *info, *hints = hints_new(FI_EP_RDM, 0);
	struct fid_fabric *fabric = NULL;
	struct fid_domain *domain = NULL;
	struct fid_pep *pep = NULL;
	struct fid_ep *ep = NULL;

	OK(fi_getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	check_provider(info);
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL) || fi_endpoint(domain, info, &ep, NULL));
	fi_freeinfo(info);
	hints->ep_attr->type = FI_EP_MSG;
	hints->caps = FI_MSG;
	OK(fi_getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	CHECK(fi_passive_ep(fabric, info, &pep, NULL));
	CHECK(log_count("FI_TCP_AUTH_KEY_FILE"));
	CLOSE(domain);
	CLOSE(fabric);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(a_missing_key_file_does_not_turn_authentication_off)
{
	setenv("FI_TCP_AUTH_KEY_FILE", "missing", 1);
	no_endpoint_opens();
}

TEST(an_empty_key_file_does_not_turn_authentication_off)
{
	shell(": > key");
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	no_endpoint_opens();
}

TEST(disabling_extensions_does_not_turn_authentication_off)
{
	shell("printf '%s' > key", KEY);
	setenv("FI_TCP_AUTH_KEY_FILE", "key", 1);
	setenv("FI_TCP_EXTENSIONS", "0", 1);
	no_endpoint_opens();
}

/* Listens, accepts whatever asks, and tries to reach the case too. */
static void c_peer(struct peer *parent)
{
	struct node node, dialler;
	struct event event;
	union address name;

	open_target(&node, parent->arg, NULL);
	name = node_name(&node);
	peer_put(parent, &name, sizeof name);
	peer_get(parent, &name, sizeof name);
	node_open(&dialler, OPTS(.type = parent->arg));
	if (node.eq) {
		node_accept(&node);
		node_connect(&dialler, &name);
		UNTIL(eq_poll(dialler.eq, &event));
		CHECK(event.err);
	} else {
		dialler.peer = node_insert(&dialler, &name);
		for (int i = 0; i < 10; i++, drive_ms(10))
			CHECK_EQ(fi_inject(dialler.ep, &i, sizeof i, dialler.peer), -FI_EAGAIN);
		peer_await(parent);
		expect_nothing_arrived(&node);
	}
	pair_close(&node, &dialler);
}

TEST_BOTH(a_c_peer_is_refused_in_both_directions)
{
	struct peer peer = peer_start(c_peer, .provider = PROVIDER_C, .arg = type);
	union address theirs, ours;
	struct node node;

	open_target(&node, type, KEY);
	ours = node_name(&node);
	peer_get(&peer, &theirs, sizeof theirs);
	peer_put(&peer, &ours, sizeof ours);
	dial(&node, &theirs, &ours);
	expect_denial(&node, &ours);
	if (node.av)
		peer_signal(&peer);
	peer_finish(&peer);
	expect_nothing_arrived(&node);
	node_close(&node);
}

/* Passes one connection on, and keeps what each end said. */
struct tap {
	int fd[2];
	char said[2][4096];
	size_t len[2];
};

static bool tap_turn(struct tap *tap)
{
	for (int side = 0; side < 2; side++) {
		char *next = tap->said[side] + tap->len[side];
		ssize_t done = recv(tap->fd[side], next, sizeof tap->said[0] - tap->len[side], MSG_DONTWAIT);

		if (done > 0) {
			CHECK(plain_put(tap->fd[!side], next, done));
			tap->len[side] += done;
		}
	}
	return true;
}

static bool tap_heard(struct tap *tap, int side, const char *text)
{
	return memmem(tap->said[side], tap->len[side], text, strlen(text));
}

/* Records an authenticated connection that carries one message, and leaves it open. */
static void record(struct tap *tap, struct node *from, struct node *target, enum fi_ep_type type)
{
	union address name, relay;
	int listener = plain_listen(&relay);
	char message[] = "in clear", got[8];
	struct completion done;
	struct event event;

	open_target(target, type, KEY);
	node_open(from, OPTS(.type = type, .auth_key = KEY));
	name = node_name(target);
	dial(from, &relay, message);
	*tap = (struct tap){ .fd = { plain_accept(listener), plain_connect(&name) } };
	close(listener);
	if (type == FI_EP_MSG) {
		UNTIL(tap_turn(tap) && eq_poll(target->eq, &event));
		CHECK_EQ(event.type, FI_CONNREQ);
		node_endpoint(target, event.info);
		OK(fi_accept(target->ep, NULL, 0));
		fi_freeinfo(event.info);
		expect_event(target->eq, FI_CONNECTED);
		UNTIL(tap_turn(tap) && eq_poll(from->eq, &event));
		CHECK_EQ(event.type, FI_CONNECTED);
		post(from, SEND, message, 8);
	}
	post(target, RECV, got, sizeof got);
	UNTIL(tap_turn(tap) && cq_poll(target->rxcq, &done));
	expect(from->txcq, message);
	CHECK(tap_heard(tap, 0, message));
	CHECK(!tap_heard(tap, 0, KEY) && !tap_heard(tap, 1, KEY));
}

static void check_still_connected(struct tap *tap, struct node *from, struct node *target)
{
	struct completion done;
	char buf[8] = { 0 };

	post(target, RECV, buf, sizeof buf);
	post(from, SEND, buf, sizeof buf, .flags = FI_INJECT | FI_DELIVERY_COMPLETE);
	UNTIL(tap_turn(tap) && cq_poll(from->txcq, &done));
	CHECK_EQ(done.err, 0);
	expect(target->rxcq, buf);
	close(tap->fd[0]);
	close(tap->fd[1]);
	pair_close(from, target);
}

/* Sends the first two handshake messages of a recording, each when it is its turn. */
static void replay(int fd, const char *said, bool speaks_first)
{
	struct hello heard, *next;
	char payload[256];

	for (int i = 0; i < 2; i++, said += HELLO_HEADER + ntohs(next->payload_len)) {
		if (i || !speaks_first) {
			plain_get(fd, &heard, HELLO_HEADER);
			plain_get(fd, payload, ntohs(heard.payload_len));
		}
		next = (struct hello *)said;
		CHECK(plain_put(fd, said, HELLO_HEADER + ntohs(next->payload_len)));
	}
}

TEST_BOTH(a_replayed_connector_delivers_nothing_and_replaces_nothing)
{
	struct node from, target;
	struct hello answer;
	union address name;
	struct tap tap;
	int fd;

	record(&tap, &from, &target, type);
	name = node_name(&target);
	fd = plain_connect(&name);
	replay(fd, tap.said[0], true);
	plain_get(fd, &answer, HELLO_HEADER);
	CHECK_EQ(answer.type, HELLO_REJECTION);
	UNTIL(plain_ended(fd));
	close(fd);

	fd = plain_connect(&name);
	plain_put(fd, tap.said[0], tap.len[0]);
	UNTIL(plain_ended(fd));
	close(fd);
	expect_nothing_arrived(&target);
	check_still_connected(&tap, &from, &target);
}

TEST_BOTH(a_replayed_acceptor_is_refused)
{
	struct node from, target, victim;
	union address name;
	struct tap tap;
	int listener = plain_listen(&name), fd;

	record(&tap, &from, &target, type);
	node_open(&victim, OPTS(.type = type, .auth_key = KEY));
	dial(&victim, &name, &name);
	fd = plain_accept(listener);
	replay(fd, tap.said[1], false);
	expect_denial(&victim, &name);
	node_close(&victim);
	close(fd);
	close(listener);
	check_still_connected(&tap, &from, &target);
}

TEST(a_claimed_restart_replaces_nothing_and_writes_nothing)
{
	char *region = patterned(64, 1);
	struct node from, target;
	union address name;
	struct hello hello;
	int fd;

	pair_open(&from, &target, OPTS(.auth_key = KEY));
	node_mr(&target, region, 64, 1);
	ping(&from, &target);
	/* It stays outstanding, so it would fail with its connection. */
	post(&target, TSEND, region, 8, .flags = FI_MATCH_COMPLETE);

	name = node_name(&from);
	hello = hello_new(HELLO_REQUEST, address_port(&name));
	name = node_name(&target);
	fd = plain_connect(&name);
	plain_put(fd, &hello, sizeof hello);
	plain_frame(fd, FRAME(OP_WRITE, 40, 8, .segments = 1, .words = { 0, 8, 1 }));
	plain_put(fd, "intruder", 8);
	UNTIL(plain_ended(fd));
	close(fd);

	post(&from, TRECV, &name, 8);
	expect(target.txcq, region);
	CHECK(filled(region, 64, 1));
	pair_close(&from, &target);
	free(region);
}
