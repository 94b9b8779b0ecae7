/* Connection management of MSG endpoints. */
#include "transfer.h"

#define CM_DATA 256

static char param[CM_DATA + 44], got[64];

static union address open_listener(struct node *a, struct node *b, const char *host)
{
	node_open(a, OPTS(.type = FI_EP_MSG, .host = host, .no_enable = true));
	node_open(b, OPTS(.type = FI_EP_MSG, .host = host, .no_enable = true));
	node_listen(b);
	node_endpoint(a, a->info);
	return node_name(b);
}

static void check_data(const struct event *event, size_t len, uint64_t seed)
{
	CHECK_EQ(event->len, len < CM_DATA ? len : CM_DATA);
	CHECK(filled(event->data, event->len, seed));
}

static void check_names(struct fid_ep *ep, struct fid_ep *other, size_t size)
{
	union address name, peer;
	size_t name_len = sizeof name, peer_len = sizeof peer;

	OK(fi_getname(&ep->fid, &name, &name_len));
	OK(fi_getpeer(other, &peer, &peer_len));
	CHECK(name_len == size && peer_len == size && !memcmp(&name, &peer, size));
}

/* Connecting and accepting also enable the endpoints. */
static void handshake(const char *host, size_t size, size_t len)
{
	struct node a, b;
	union address name = open_listener(&a, &b, host);
	struct event event;

	fill(param, len, 1);
	OK(fi_connect(a.ep, &name, param, len));
	memset(param, 0, len);
	event = expect_event(b.eq, FI_CONNREQ);
	check_data(&event, len, 1);
	check_provider(event.info);
	CHECK(event.fid == &b.pep->fid && event.info->handle->fclass == FI_CLASS_CONNREQ);
	CHECK(event.info->caps == b.info->caps && event.info->rx_attr->size == b.info->rx_attr->size);
	name = node_name(&a);
	CHECK(event.info->dest_addrlen == size && !memcmp(event.info->dest_addr, &name, size));

	node_endpoint(&b, event.info);
	fi_freeinfo(event.info);
	fill(param, len, 2);
	OK(fi_accept(b.ep, param, len));
	memset(param, 0, len);
	event = expect_event(b.eq, FI_CONNECTED);
	CHECK(event.fid == &b.ep->fid && event.len == 0);
	event = expect_event(a.eq, FI_CONNECTED);
	CHECK(event.fid == &a.ep->fid);
	check_data(&event, len, 2);

	check_names(a.ep, b.ep, size);
	check_names(b.ep, a.ep, size);
	ping(&b, &a);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(data_travels_each_way)
{
	handshake("127.0.0.1", sizeof(struct sockaddr_in), 0);
	handshake("127.0.0.1", sizeof(struct sockaddr_in), 1);
	handshake("::1", sizeof(struct sockaddr_in6), CM_DATA);
}

TEST(excess_data_is_cut)
{
	handshake("127.0.0.1", sizeof(struct sockaddr_in), sizeof param);
}

TEST(rejection_carries_data)
{
	static const size_t lens[] = { 0, 24, CM_DATA };
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);

	for (size_t i = 0; i < COUNT(lens); i++) {
		struct event event;

		node_connect(&a, &name);
		event = expect_event(b.eq, FI_CONNREQ);
		fill(param, lens[i], i);
		OK(fi_reject(b.pep, event.info->handle, param, lens[i]));
		fi_freeinfo(event.info);
		event = expect_event_err(a.eq, FI_ECONNREFUSED);
		CHECK(event.fid == &a.ep->fid);
		check_data(&event, lens[i], i);
		CLOSE(a.ep);
	}
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}

/* As ofi_rxm does when it cannot finish setting an endpoint up. */
TEST(rejection_after_closing_the_endpoint)
{
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);
	struct event event;

	node_connect(&a, &name);
	event = expect_event(b.eq, FI_CONNREQ);
	node_endpoint(&b, event.info);
	CLOSE(b.ep);
	OK(fi_reject(b.pep, event.info->handle, NULL, 0));
	fi_freeinfo(event.info);
	UNTIL(eq_poll(a.eq, &event));
	CHECK(event.err && event.fid == &a.ep->fid);
	pair_close(&a, &b);
}

TEST(nobody_listens)
{
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);

	CLOSE(b.pep);
	OK(fi_enable(a.ep));
	post(&a, RECV, got, sizeof got);
	node_connect(&a, &name);
	CHECK(expect_event_err(a.eq, FI_ECONNREFUSED).fid == &a.ep->fid);
	expect_err(a.rxcq, got, FI_ECANCELED);
	pair_close(&a, &b);
}

TEST(receives_may_precede_the_connection)
{
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);

	OK(fi_enable(a.ep));
	post(&a, RECV, got, sizeof got);
	node_connect(&a, &name);
	drive_ms(20);
	a.paused = true;
	node_accept(&b);
	expect_event(b.eq, FI_CONNECTED);
	/* The answer and the first message reach the connector together. */
	post(&b, SEND, "first", 6, .context = CTX(1));
	expect(b.txcq, CTX(1));
	a.paused = false;
	expect_event(a.eq, FI_CONNECTED);
	expect(a.rxcq, got);
	CHECK(!strcmp(got, "first"));
	pair_close(&a, &b);
}

TEST(calls_out_of_turn_are_refused)
{
	struct node a, b;
	union address name = open_listener(&a, &b, NULL), peer;

	OK(fi_enable(a.ep));
	CHECK(fi_send(a.ep, "x", 1, NULL, 0, NULL) < 0);
	CHECK(fi_accept(a.ep, NULL, 0) < 0);
	CHECK(fi_getpeer(a.ep, &peer, &(size_t){ sizeof peer }) < 0);
	pair_join(&a, &b);
	CHECK(fi_connect(a.ep, &name, NULL, 0) < 0);
	CHECK(fi_connect(b.ep, &name, NULL, 0) < 0);
	CHECK(fi_accept(b.ep, NULL, 0) < 0);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(shutdown_reaches_both_sides)
{
	for (int side = 0; side < 2; side++) {
		struct node nodes[2], *closer = &nodes[side], *other = &nodes[!side];
		struct completion done;
		struct event event;

		pair_open(nodes, nodes + 1, OPTS(.type = FI_EP_MSG));
		post(closer, RECV, got, 1);
		post(other, RECV, got + 1, 1);
		OK(fi_shutdown(closer->ep, 0));
		CHECK(cq_poll(closer->rxcq, &done) && done.context == got && done.err == FI_ECANCELED);
		for (int i = 0; i < 2; i++) {
			CHECK(expect_event(nodes[i].eq, FI_SHUTDOWN).fid == &nodes[i].ep->fid);
			CHECK(fi_send(nodes[i].ep, "x", 1, NULL, 0, NULL) < 0);
		}
		expect_err(other->rxcq, got + 1, FI_ECANCELED);
		/* Programs answer FI_SHUTDOWN with a shutdown of their own. */
		OK(fi_shutdown(other->ep, 0));
		drive_ms(10);
		CHECK(!eq_poll(closer->eq, &event) && !eq_poll(other->eq, &event));
		pair_close(nodes, nodes + 1);
	}
}

TEST(shutdown_cancels_what_is_outstanding)
{
	static char large[32 * MIB];
	struct completion done;
	struct node a, b;
	uintptr_t seen = 0;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	node_mr(&b, large, sizeof large, 0);
	b.paused = true;
	post(&a, READ, got, 1, .context = CTX(1));
	post(&a, SEND, got, 1, .context = CTX(2), .flags = FI_DELIVERY_COMPLETE);
	post(&a, WRITE, large, sizeof large, .context = CTX(4));
	post(&a, SEND, got, 1, .context = CTX(8));
	OK(fi_shutdown(a.ep, 0));
	while (cq_poll(a.txcq, &done)) {
		CHECK_EQ(done.err, FI_ECANCELED);
		seen += (uintptr_t)done.context;
	}
	CHECK_EQ(seen, 15);
	b.paused = false;
	post(&b, RECV, got, 1);
	expect_event(b.eq, FI_SHUTDOWN);
	pair_close(&a, &b);
}

TEST(messages_precede_the_shutdown)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	for (int i = 0; i < 20; i++) {
		post(&b, RECV, got + i, 1);
		b.paused = true;
		post(&a, SEND, "x", 1, .form = BY_INJECT);
	}
	OK(fi_shutdown(a.ep, 0));
	b.paused = false;
	expect_event(b.eq, FI_SHUTDOWN);
	for (int i = 0; i < 20; i++)
		expect(b.rxcq, got + i);
	pair_close(&a, &b);
}

TEST(messages_that_came_first_outlive_the_shutdown)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	post(&a, SEND, "last", 5, .form = BY_INJECT);
	OK(fi_shutdown(a.ep, 0));
	expect_event(b.eq, FI_SHUTDOWN);
	post(&b, RECV, got, sizeof got);
	CHECK(expect(b.rxcq, got).len == 5 && !strcmp(got, "last"));
	pair_close(&a, &b);
}

/* fabtests' fi_shared_ctx relies on this. */
TEST(an_end_does_not_overtake_other_connections)
{
	struct fid_ep *first_a, *first_b;
	union address listener;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	post(&b, RECV, got, 1);
	post(&b, RECV, got + 1, 1);
	first_a = a.ep, first_b = b.ep;
	a.ep = b.ep = NULL;
	listener = node_name(&b);
	node_connect(&a, &listener);
	node_accept(&b);
	expect_event(a.eq, FI_CONNECTED);
	expect_event(b.eq, FI_CONNECTED);
	post(&b, RECV, got + 2, 1);
	post(&b, RECV, got + 3, 1);

	b.paused = true;
	OK(fi_inject(first_a, "x", 1, 0));
	OK(fi_inject(a.ep, "y", 1, 0));
	OK(fi_shutdown(first_a, 0));
	OK(fi_shutdown(a.ep, 0));
	drive_ms(10);
	b.paused = false;
	for (int i = 0; i < 4; i++)
		CHECK_EQ(cq_next(b.rxcq).err, i < 2 ? 0 : FI_ECANCELED);
	CLOSE(first_a);
	CLOSE(first_b);
	pair_close(&a, &b);
}

TEST(a_closed_endpoint_leaves_no_event)
{
	struct event event;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	post(&a, RECV, got, 1);
	post(&b, RECV, got, 1);
	CLOSE(a.ep);
	expect_err(b.rxcq, got, FI_ECANCELED);
	CLOSE(b.ep);
	expect_none(a.rxcq);
	CHECK(!eq_poll(a.eq, &event) && !eq_poll(b.eq, &event));
	pair_close(&a, &b);
}

TEST(connections_outlive_their_listener)
{
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);

	pair_join(&a, &b);
	CLOSE(b.pep);
	ping(&a, &b);
	/* And the port is free for the next one. */
	memcpy(b.info->src_addr, &name, b.info->src_addrlen);
	node_listen(&b);
	ping(&b, &a);
	pair_close(&a, &b);
}

/* ss shows a listener's backlog as its send queue. */
static void check_backlog(int backlog)
{
	shell("ss -Hltn | grep -Eq '^LISTEN +0 +%d '", backlog);
}

TEST(a_listener_takes_a_name_and_a_backlog)
{
	union address wanted = address_of("127.0.0.1", 4711), name;
	struct fid_pep *rival;
	struct node a, b;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	OK(fi_passive_ep(b.fabric, b.info, &b.pep, NULL));
	OK(fi_setname(&b.pep->fid, &wanted, sizeof wanted.in));
	OK(fi_pep_bind(b.pep, &b.eq->fid, 0));
	OK(fi_control(&b.pep->fid, FI_BACKLOG, &(int){ 16 }));
	OK(fi_listen(b.pep));
	check_backlog(16);
	OK(fi_control(&b.pep->fid, FI_BACKLOG, &(int){ 7 }));
	check_backlog(7);
	name = node_name(&b);
	CHECK(!memcmp(&name, &wanted, sizeof name.in));
	pair_join(&a, &b);
	ping(&a, &b);

	OK(fi_passive_ep(b.fabric, b.info, &rival, NULL));
	CHECK_EQ(fi_listen(rival), -FI_ENOEQ);
	OK(fi_pep_bind(rival, &b.eq->fid, 0));
	CHECK_EQ(fi_setname(&rival->fid, &wanted, sizeof wanted.in) ?: fi_listen(rival), -FI_EADDRINUSE);
	CLOSE(rival);
	pair_close(&a, &b);
}

TEST(a_passive_endpoint_donates_its_address)
{
	union address reserved, seen;
	struct node a, b;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	OK(fi_passive_ep(a.fabric, a.info, &a.pep, NULL));
	reserved = node_name(&a);
	CHECK(address_port(&reserved));
	a.info->handle = &a.pep->fid;
	node_endpoint(&a, a.info);
	CLOSE(a.pep);
	pair_join(&a, &b);
	OK(fi_getpeer(b.ep, &seen, &(size_t){ sizeof seen }));
	CHECK_EQ(address_port(&seen), address_port(&reserved));
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(the_domains_eq_is_the_default)
{
	struct node a, b;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	OK(fi_domain_bind(a.domain, &a.eq->fid, 0));
	CHECK_EQ(fi_close(&a.eq->fid), -FI_EBUSY);
	OK(fi_endpoint(a.domain, a.info, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, &a.txcq->fid, FI_TRANSMIT | FI_RECV));
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(many_connections_share_the_queues)
{
	enum { N = 40 };
	struct fid_ep *dialled[N], *accepted[N];
	int requests = 0, connected = 0, seen[N];
	struct node a, b;
	union address name = open_listener(&a, &b, NULL);

	CLOSE(a.ep);
	for (int i = 0; i < N; i++) {
		node_endpoint(&a, a.info);
		OK(fi_connect(dialled[i] = a.ep, &name, &i, sizeof i));
	}
	while (requests < N || connected < N) {
		struct event event;
		int i;

		UNTIL(eq_poll(b.eq, &event));
		connected += event.type == FI_CONNECTED;
		if (event.type != FI_CONNREQ)
			continue;
		memcpy(&i, event.data, sizeof i);
		node_endpoint(&b, event.info);
		OK(fi_accept(accepted[i] = b.ep, NULL, 0));
		post(&b, RECV, &seen[i], sizeof i);
		fi_freeinfo(event.info);
		requests++;
	}
	for (int i = 0; i < N; i++)
		expect_event(a.eq, FI_CONNECTED);
	for (int i = 0; i < N; i++) {
		post_on(dialled[i], 0, SEND, &i, sizeof i, .form = BY_INJECT);
		expect(b.rxcq, &seen[i]);
		CHECK_EQ(seen[i], i);
		CLOSE(dialled[i]);
		CHECK(expect_event(b.eq, FI_SHUTDOWN).fid == &accepted[i]->fid);
		CLOSE(accepted[i]);
	}
	a.ep = b.ep = NULL;
	pair_close(&a, &b);
}

TEST(the_socket_can_be_fetched)
{
	enum { GET_FD = 20 }; /* FI_GET_FD, from libfabric 2.2 */
	union address name, peer;
	struct node a, b;
	int fd = -1;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	OK(fi_control(&a.ep->fid, GET_FD, &fd));
	OK(getpeername(fd, &peer.sa, &(socklen_t){ sizeof peer }));
	name = node_name(&b);
	CHECK_EQ(address_port(&peer), address_port(&name));
	pair_close(&a, &b);
}

TEST(a_receive_after_the_shutdown_takes_a_message_or_is_cancelled)
{
	struct node a, b;
	char byte = 0;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	POST(fi_inject(a.ep, "x", 1, 0));
	OK(fi_shutdown(a.ep, 0));
	expect_event(b.eq, FI_SHUTDOWN);
	POST(fi_recv(b.ep, &byte, 1, NULL, 0, &byte));
	expect(b.rxcq, &byte);
	CHECK_EQ(byte, 'x');
	for (struct node *node = &a; node; node = node == &a ? &b : NULL) {
		POST(fi_recv(node->ep, &byte, 1, NULL, 0, &byte));
		expect_err(node->rxcq, &byte, FI_ECANCELED);
	}
	pair_close(&a, &b);
}

TEST(a_second_bind_of_the_eq_and_an_early_shutdown_are_harmless)
{
	struct node a, b;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	node_endpoint(&a, a.info);
	OK(fi_ep_bind(a.ep, &a.eq->fid, 0));
	OK(fi_shutdown(a.ep, 0));
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}
