/* Shared receive and transmit contexts, and scalable endpoints. */
#include "transfer.h"

static char got[8][8];

/* Two endpoints of one domain, each with its own CQ and its own client. */
struct shared {
	struct node server, clients[2];
	struct fid_ep *ep[2], *srx;
	struct fid_stx *stx;
	struct fid_cq *cq[2];
	fi_addr_t client[2];
};

static void open_shared(struct shared *s, enum fi_ep_type type, bool rx, bool tx)
{
	struct fi_info *hints = hints_new(type, FI_TAGGED | FI_MULTI_RECV);
	struct node *server = &s->server;

	*s = (struct shared){ 0 };
	hints->ep_attr->rx_ctx_cnt = rx ? FI_SHARED_CONTEXT : 0;
	hints->ep_attr->tx_ctx_cnt = tx ? FI_SHARED_CONTEXT : 0;
	node_open(server, OPTS(.hints = hints, .no_enable = true));
	fi_freeinfo(hints);
	CLOSE(server->ep);
	if (rx)
		OK(fi_srx_context(server->domain, server->info->rx_attr, &s->srx, NULL));
	if (tx)
		OK(fi_stx_context(server->domain, server->info->tx_attr, &s->stx, NULL));
	if (type == FI_EP_MSG)
		node_listen(server);
	for (int i = 0; i < 2; i++) {
		struct node *client = &s->clients[i];
		struct event request = { .info = server->info };

		node_open(client, OPTS(.type = type, .caps = FI_TAGGED));
		if (type == FI_EP_MSG) {
			union address name = node_name(server);

			node_connect(client, &name);
			request = expect_event(server->eq, FI_CONNREQ);
		}
		OK(fi_cq_open(server->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &s->cq[i], NULL));
		OK(fi_endpoint(server->domain, request.info, &s->ep[i], NULL));
		OK(fi_ep_bind(s->ep[i], server->av ? &server->av->fid : &server->eq->fid, 0));
		OK(fi_ep_bind(s->ep[i], &s->cq[i]->fid, FI_TRANSMIT | FI_RECV));
		if (rx)
			OK(fi_ep_bind(s->ep[i], &s->srx->fid, 0));
		if (tx)
			OK(fi_ep_bind(s->ep[i], &s->stx->fid, 0));
		OK(fi_enable(s->ep[i]));
		if (type == FI_EP_MSG) {
			OK(fi_accept(s->ep[i], NULL, 0));
			fi_freeinfo(request.info);
			expect_event(server->eq, FI_CONNECTED);
			expect_event(client->eq, FI_CONNECTED);
		} else {
			server->ep = s->ep[i];
			pair_join(client, server);
			s->client[i] = server->peer;
			server->ep = NULL;
		}
	}
}

static void close_shared(struct shared *s)
{
	CLOSE(s->ep[0]);
	CHECK(!s->srx || fi_close(&s->srx->fid) == -FI_EBUSY);
	CHECK(!s->stx || fi_close(&s->stx->fid) == -FI_EBUSY);
	CLOSE(s->ep[1]);
	CLOSE(s->srx);
	CLOSE(s->stx);
	CLOSE(s->cq[0]);
	CLOSE(s->cq[1]);
	node_close(&s->server);
	pair_close(s->clients, s->clients + 1);
}

static void shared_receives(enum fi_ep_type type, enum verb verb)
{
	struct shared s;

	open_shared(&s, type, true, false);
	for (int unexpected = 0; unexpected < 2; unexpected++) {
		for (int i = 0; i < 4 && !unexpected; i++)
			post_on(s.srx, FI_ADDR_UNSPEC, receive_for(verb), got[i], 8, .form = i % 3);
		for (int i = 0; i < 4; i++) {
			int from = i == 1 || i == 2;

			post(&s.clients[from], verb, from ? "one" : "zero", 4, .form = BY_INJECT);
			if (unexpected) {
				drive_ms(2);
				post_on(s.srx, FI_ADDR_UNSPEC, receive_for(verb), got[i], 8);
			}
			expect(s.cq[from], got[i]);
			CHECK(!strcmp(got[i], from ? "one" : "zero"));
		}
	}
	close_shared(&s);
}

TEST_BOTH(shared_receives_complete_at_the_endpoint)
{
	shared_receives(type, SEND);
}

TEST_BOTH(shared_tagged_receives)
{
	shared_receives(type, TSEND);
}

TEST_BOTH(shared_receives_outlive_an_endpoint)
{
	struct shared s;

	open_shared(&s, type, true, false);
	post_on(s.srx, FI_ADDR_UNSPEC, RECV, got[0], 8);
	/* This one has arrived but is never received: it goes with its endpoint. */
	post(&s.clients[0], TSEND, got[2], 1, .flags = FI_DELIVERY_COMPLETE);
	expect(s.clients[0].txcq, got[2]);
	CLOSE(s.ep[0]);
	post_on(s.srx, FI_ADDR_UNSPEC, TRECV, got[1], 8);
	for (enum verb verb = SEND; verb <= TSEND; verb++) {
		post(&s.clients[1], verb, "one", 4, .form = BY_INJECT);
		CHECK_EQ(expect(s.cq[1], got[verb]).len, 4);
	}
	expect_none(s.cq[0]);
	close_shared(&s);
}

TEST(a_shared_receive_can_be_directed)
{
	struct shared s;

	open_shared(&s, FI_EP_RDM, true, false);
	for (int i = 1; i >= 0; i--)
		post_on(s.srx, s.client[i], TRECV, got[i], 8);
	for (int i = 0; i < 2; i++) {
		post(&s.clients[i], TSEND, "x", 1, .form = BY_INJECT);
		CHECK_EQ(expect(s.cq[i], got[i]).source, s.client[i]);
	}
	close_shared(&s);
}

TEST_BOTH(a_shared_multi_receive_buffer)
{
	struct shared s;

	open_shared(&s, type, true, false);
	OK(fi_setopt(&s.srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 8 }, sizeof(size_t)));
	post_on(s.srx, FI_ADDR_UNSPEC, RECV, got, 32, .flags = FI_MULTI_RECV);
	for (int i = 0; i < 4; i++) {
		struct completion done;

		post(&s.clients[i % 2], SEND, "1234567", 8, .form = BY_INJECT);
		done = expect(s.cq[i % 2], got);
		CHECK(done.buf == got[i] && !!(done.flags & FI_MULTI_RECV) == (i == 3));
	}
	close_shared(&s);
}

TEST_BOTH(a_shared_receive_can_be_cancelled)
{
	struct shared s;

	open_shared(&s, type, true, false);
	OK(fi_ep_bind(s.srx, &s.server.rxcq->fid, FI_RECV));
	for (int i = 0; i < 2; i++)
		post_on(s.srx, FI_ADDR_UNSPEC, RECV, got[i], 8);
	OK(fi_cancel(&s.srx->fid, got[0]));
	expect_err(s.server.rxcq, got[0], FI_ECANCELED);
	post(&s.clients[0], SEND, "kept", 5, .form = BY_INJECT);
	UNTIL(!strcmp(got[1], "kept"));
	close_shared(&s);
}

TEST_BOTH(a_shared_context_without_a_queue_borrows_one)
{
	struct shared s;

	open_shared(&s, type, true, false);
	CLOSE(s.ep[0]);
	post_on(s.srx, FI_ADDR_UNSPEC, RECV, got, 8);
	OK(fi_cancel(&s.srx->fid, got));
	expect_err(s.cq[1], got, FI_ECANCELED);
	post_on(s.srx, FI_ADDR_UNSPEC, TRECV, got, 0, .flags = FI_PEEK);
	expect_err(s.cq[1], got, FI_ENOMSG);
	close_shared(&s);
}

TEST_BOTH(shared_transmits_complete_at_the_endpoint)
{
	for (int rx = 0; rx < 2; rx++) {
		struct shared s;

		open_shared(&s, type, rx, true);
		CHECK(s.server.info->domain_attr->max_ep_stx_ctx >= 2 && s.stx->fid.fclass == FI_CLASS_STX_CTX);
		for (int i = 0; i < 2; i++) {
			post(&s.clients[i], RECV, got[i], 8);
			post_on(s.ep[i], s.client[i], SEND, "abc", i + 1, .context = CTX(i + 1));
		}
		for (int i = 0; i < 2; i++) {
			expect(s.cq[i], CTX(i + 1));
			CHECK_EQ(expect(s.clients[i].rxcq, got[i]).len, i + 1);
		}
		close_shared(&s);
	}
}

/* ---- Scalable endpoints ---- */

#define MAX_CONTEXTS 256
#define BITS 8

/* The node's ep is the scalable one. Context i of each direction reports to cq[i]. */
struct scalable {
	struct node node;
	int count;
	struct fid_ep *tx[MAX_CONTEXTS], *rx[MAX_CONTEXTS];
	struct fid_cq *cq[MAX_CONTEXTS];
};

static void replace_av(struct node *node)
{
	CLOSE(node->ep);
	CLOSE(node->av);
	OK(fi_av_open(node->domain, &(struct fi_av_attr){ .rx_ctx_bits = BITS }, &node->av, NULL));
}

static void open_scalable(struct scalable *s, int count, enum fi_threading threading)
{
	struct node *node = &s->node;

	node_open(node, OPTS(.caps = FI_NAMED_RX_CTX | FI_ATOMIC, .threading = threading));
	replace_av(node);
	CHECK(node->info->domain_attr->max_ep_tx_ctx == MAX_CONTEXTS);
	node->info->ep_attr->tx_ctx_cnt = node->info->ep_attr->rx_ctx_cnt = s->count = count;
	OK(fi_scalable_ep(node->domain, node->info, &node->ep, NULL));
	OK(fi_scalable_ep_bind(node->ep, &node->av->fid, 0));
	for (int i = 0; i < count; i++) {
		OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &s->cq[i], NULL));
		OK(fi_tx_context(node->ep, i, NULL, &s->tx[i], NULL));
		OK(fi_rx_context(node->ep, i, NULL, &s->rx[i], NULL));
		OK(fi_ep_bind(s->tx[i], &s->cq[i]->fid, FI_TRANSMIT));
		OK(fi_ep_bind(s->rx[i], &s->cq[i]->fid, FI_RECV));
		OK(fi_enable(s->tx[i]));
		OK(fi_enable(s->rx[i]));
	}
	OK(fi_enable(node->ep));
}

static void close_scalable(struct scalable *s)
{
	CHECK_EQ(fi_close(&s->node.ep->fid), -FI_EBUSY);
	for (int i = 0; i < s->count; i++) {
		CLOSE(s->tx[i]);
		CLOSE(s->rx[i]);
		CLOSE(s->cq[i]);
	}
	node_close(&s->node);
}

/* Waits on one context's CQ while reading only the other side's, as two threads would. */
static struct completion expect_beside(struct fid_cq *cq, struct fid_cq *other, void *context)
{
	struct completion done;

	UNTIL((fi_cq_read(other, NULL, 0), cq_poll(cq, &done)));
	CHECK(done.context == context && !done.err);
	return done;
}

static void all_to_all(enum fi_threading threading)
{
	enum { N = 3 };
	static char large[MIB], copy[MIB];
	static struct scalable a, b;
	uint64_t one = 1, sum = 0;

	open_scalable(&a, N, threading);
	open_scalable(&b, N, threading);
	pair_join(&a.node, &b.node);
	node_mr(&b.node, &sum, 8, 0);
	a.node.paused = b.node.paused = true;
	for (int i = 0; i < 2 * N * N; i++) {
		int from = i % N, to = i / N % N;
		enum verb verb = i < N * N ? SEND : TSEND;
		fi_addr_t address = fi_rx_addr(a.node.peer, to, BITS);
		size_t len = i % 2 ? sizeof large : 8;

		fill(large, len, i);
		post_on(b.rx[to], b.node.peer, receive_for(verb), copy, len);
		post_on(a.tx[from], address, verb, large, len);
		CHECK_EQ(expect_beside(b.cq[to], a.cq[from], copy).source, b.node.peer);
		expect_beside(a.cq[from], b.cq[to], large);
		CHECK(filled(copy, len, i));
		post_on(a.tx[from], address, ADD, &one, 8, .flags = FI_REMOTE_CQ_DATA, .data = i);
		CHECK_EQ(expect_beside(b.cq[to], a.cq[from], NULL).data, i);
		expect_beside(a.cq[from], b.cq[to], &one);
	}
	CHECK_EQ(sum, 2 * N * N);
	close_scalable(&a);
	close_scalable(&b);
}

TEST(every_context_reaches_every_other)
{
	all_to_all(FI_THREAD_SAFE);
}

TEST(contexts_under_thread_completion)
{
	all_to_all(FI_THREAD_COMPLETION);
}

TEST(a_plain_endpoint_reaches_each_of_256_contexts)
{
	static struct scalable s;
	struct node plain;

	open_scalable(&s, MAX_CONTEXTS, 0);
	node_open(&plain, OPTS(.caps = FI_NAMED_RX_CTX));
	replace_av(&plain);
	node_endpoint(&plain, plain.info);
	pair_join(&plain, &s.node);
	/* Each message waits at its own context, whatever the order of the receives. */
	for (int i = 0; i < MAX_CONTEXTS; i++)
		post_on(plain.ep, fi_rx_addr(plain.peer, i, BITS), TSEND, got, 0, .data = i, .form = BY_INJECT_DATA);
	for (int i = MAX_CONTEXTS - 1; i >= 0; i--) {
		post_on(s.rx[i], FI_ADDR_UNSPEC, TRECV, got, 8);
		CHECK_EQ(expect(s.cq[i], got).data, i);
		post(&plain, RECV, got, 8);
		post_on(s.tx[i], s.node.peer, SEND, got, 0, .form = BY_INJECT);
		CHECK_EQ(expect(plain.rxcq, got).source, plain.peer);
	}
	node_close(&plain);
	close_scalable(&s);
}

TEST(contexts_keep_to_their_role)
{
	static struct scalable a, b;
	struct fid_ep *extra;

	open_scalable(&a, 2, 0);
	open_scalable(&b, 2, 0);
	pair_join(&a.node, &b.node);
	CHECK(a.node.ep->fid.fclass == FI_CLASS_SEP && a.tx[0]->fid.fclass == FI_CLASS_TX_CTX &&
	      a.rx[0]->fid.fclass == FI_CLASS_RX_CTX);
	for (int index = -1; index <= 2; index += 3) {
		CHECK_EQ(fi_tx_context(a.node.ep, index, NULL, &extra, NULL), -FI_EINVAL);
		CHECK_EQ(fi_rx_context(a.node.ep, index, NULL, &extra, NULL), -FI_EINVAL);
	}
	CHECK(fi_send(a.rx[0], got, 1, NULL, a.node.peer, NULL) < 0);
	CHECK(fi_recv(a.tx[0], got, 1, NULL, FI_ADDR_UNSPEC, NULL) < 0);
	a.node.info->ep_attr->rx_ctx_cnt = MAX_CONTEXTS + 1;
	CHECK(fi_scalable_ep(a.node.domain, a.node.info, &extra, NULL) < 0);

	/* Closing one context drops its receives and leaves the others working. */
	post_on(b.rx[0], FI_ADDR_UNSPEC, RECV, got[0], 8);
	post_on(b.rx[1], FI_ADDR_UNSPEC, RECV, got[1], 8);
	CLOSE(b.rx[0]);
	CLOSE(a.tx[1]);
	for (int i = 0; i < 2; i++)
		post_on(a.tx[0], fi_rx_addr(a.node.peer, i, BITS), SEND, "x", 1, .form = BY_INJECT);
	expect(b.cq[1], got[1]);
	expect_none(b.cq[0]);
	CHECK(!got[0][0]);

	/* It can be opened again, and then finds what has come meanwhile. */
	OK(fi_rx_context(b.node.ep, 0, NULL, &b.rx[0], NULL));
	OK(fi_ep_bind(b.rx[0], &b.cq[0]->fid, FI_RECV));
	OK(fi_enable(b.rx[0]));
	post_on(b.rx[0], FI_ADDR_UNSPEC, RECV, got[2], 8);
	expect(b.cq[0], got[2]);

	post_on(a.tx[0], fi_rx_addr(a.node.peer, 2, BITS), SEND, got, 1, .flags = FI_DELIVERY_COMPLETE);
	CHECK(cq_next(a.cq[0]).err);
	close_scalable(&a);
	close_scalable(&b);
}

TEST(a_context_has_its_own_flags_and_counters)
{
	struct fid_ep *tx, *rx;
	struct fi_tx_attr tx_attr = { .op_flags = FI_COMPLETION };
	struct fi_rx_attr rx_attr = { 0 };
	union address name;
	struct node node;

	node_open(&node, OPTS(.caps = FI_NAMED_RX_CTX));
	replace_av(&node);
	OK(fi_scalable_ep(node.domain, node.info, &node.ep, NULL));
	OK(fi_scalable_ep_bind(node.ep, &node.av->fid, 0));
	OK(fi_enable(node.ep));
	CHECK_EQ(fi_tx_context(node.ep, 0, &(struct fi_tx_attr){ .inject_size = MIB }, &tx, NULL), -FI_EINVAL);
	OK(fi_tx_context(node.ep, 0, &tx_attr, &tx, CTX(1)));
	OK(fi_rx_context(node.ep, 0, &rx_attr, &rx, CTX(2)));
	CHECK(tx->fid.context == CTX(1) && rx->fid.context == CTX(2));
	CHECK(tx_attr.op_flags == FI_COMPLETION && tx_attr.inject_size == node.info->tx_attr->inject_size);
	CHECK(rx_attr.caps == node.info->rx_attr->caps && rx_attr.size == node.info->rx_attr->size);
	OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &node.rxcntr, NULL));
	OK(fi_ep_bind(tx, &node.txcq->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION));
	OK(fi_ep_bind(rx, &node.rxcq->fid, FI_RECV | FI_SELECTIVE_COMPLETION));
	OK(fi_ep_bind(rx, &node.rxcntr->fid, FI_RECV));
	OK(fi_enable(tx));
	OK(fi_enable(rx));
	name = node_name(&node);
	post_on(rx, FI_ADDR_UNSPEC, RECV, got[0], 8, .form = BY_PLAIN);
	post_on(tx, node_insert(&node, &name), SEND, got[1], 8, .form = BY_PLAIN);
	expect(node.txcq, got[1]);
	UNTIL(fi_cntr_read(node.rxcntr) == 1);
	expect_none(node.rxcq);
	CLOSE(tx);
	CLOSE(rx);
	node_close(&node);
}

TEST(a_refused_write_is_reported_to_its_own_context)
{
	static struct scalable a;
	struct node b;
	uint64_t word = 0;

	open_scalable(&a, 3, FI_THREAD_SAFE);
	node_open(&b, OPTS(.caps = FI_ATOMIC));
	node_mr(&b, &word, 8, 1);
	pair_join(&a.node, &b);
	for (int i = 0; i < 6; i++) {
		post_on(a.tx[i % 3], a.node.peer, i < 3 ? WRITE : ADD, &word, 8, .key = 9, .form = BY_INJECT);
		post_on(a.tx[(i + 1) % 3], a.node.peer, WRITE, &word, 8, .key = 1, .form = BY_INJECT);
		expect_err(a.cq[i % 3], NULL, FI_EACCES);
	}
	for (int i = 0; i < 3; i++)
		expect_none(a.cq[i]);
	close_scalable(&a);
	node_close(&b);
}

TEST(a_fence_and_a_full_queue_hold_only_their_own_context)
{
	static struct scalable a;
	size_t queued = 0;
	struct node b;

	open_scalable(&a, 2, FI_THREAD_SAFE);
	node_open(&b, OPTS());
	pair_join(&a.node, &b);
	post_on(a.tx[0], a.node.peer, TSEND, got[0], 1, .flags = FI_MATCH_COMPLETE);
	drive_ms(20);
	while (!transfer(a.tx[0], a.node.peer, TRANSFER(TSEND, got[1], 1, .tag = 1, .flags = FI_FENCE)))
		queued++;
	CHECK(queued > 0);
	post(&b, RECV, got[2], 1);
	post_on(a.tx[1], a.node.peer, SEND, got[3], 1, .flags = FI_FENCE);
	expect(a.cq[1], got[3]);
	expect(b.rxcq, got[2]);
	expect_none(a.cq[0]);
	post(&b, TRECV, got[2], 1);
	expect(a.cq[0], got[0]);
	while (queued--)
		expect(a.cq[0], got[1]);
	close_scalable(&a);
	node_close(&b);
}

/* With the default minimum, the first message would release the buffer. */
TEST(an_endpoint_sets_the_minimum_of_its_shared_context)
{
	for (int step = 0; step < 3; step++) {
		const size_t minimum = 8;
		struct fid_ep *srx;
		struct node a, b;
		char buf[64];

		node_open(&a, OPTS());
		node_open(&b, OPTS(.caps = FI_MULTI_RECV, .no_enable = true));
		OK(fi_srx_context(b.domain, b.info->rx_attr, &srx, NULL));
		for (int i = 0; i < 3; i++) {
			if (i == step)
				OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum));
			if (i < 2)
				OK(i ? fi_enable(b.ep) : fi_ep_bind(b.ep, &srx->fid, 0));
		}
		pair_join(&a, &b);
		post_on(srx, FI_ADDR_UNSPEC, RECV, buf, sizeof buf, .flags = FI_MULTI_RECV);
		for (int i = 0; i < 4; i++) {
			post(&a, SEND, got, 16, .form = BY_INJECT);
			CHECK_EQ(expect(b.rxcq, buf).flags & FI_MULTI_RECV, i == 3 ? FI_MULTI_RECV : 0);
		}
		CLOSE(b.ep);
		CLOSE(srx);
		pair_close(&a, &b);
	}
}
