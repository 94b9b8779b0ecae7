/* The send and receive calls, tagged and untagged. */
#include "transfer.h"

#define DATA 0x8877665544332211

static char sent[MIB + 3], got[sizeof sent + 1];

static void carry(struct node *a, struct node *b, struct transfer send, bool unexpected)
{
	static uint64_t seed;
	bool inject = send.form >= BY_INJECT;
	bool data = send.form == BY_DATA || send.form == BY_INJECT_DATA || send.flags & FI_REMOTE_CQ_DATA;
	struct transfer receive = { .verb = receive_for(send.verb), .form = ++seed % 3, .buf = got,
				    .len = send.len + 1, .tag = ~seed };
	struct completion done;

	send.tag = receive.tag;
	fill(sent, send.len, seed);
	got[send.len] = '#';
	if (!unexpected)
		POST(transfer(b->ep, FI_ADDR_UNSPEC, &receive));
	POST(transfer(a->ep, a->peer, &send));
	if (inject || send.flags & FI_INJECT)
		memset(sent, 0, send.len);
	if (unexpected) {
		drive_ms(1);
		POST(transfer(b->ep, FI_ADDR_UNSPEC, &receive));
	}

	done = expect(b->rxcq, got);
	CHECK_EQ(done.flags & KIND_FLAGS, kind_of(receive.verb));
	CHECK_EQ(done.len, send.len);
	CHECK(filled(got, send.len, seed) && got[send.len] == '#');
	CHECK_EQ(!!(done.flags & FI_REMOTE_CQ_DATA), data);
	CHECK(!data || done.data == DATA);
	CHECK(send.verb == SEND || done.tag == send.tag);
	if (!inject)
		CHECK_EQ(expect(a->txcq, sent).flags & KIND_FLAGS, kind_of(send.verb));
}

static void every_call(enum fi_ep_type type, enum verb verb)
{
	static const size_t sizes[] = { 0, 1, 128, 129, 16385, 131073, sizeof sent };
	static const struct transfer calls[] = {
		{ .form = BY_PLAIN }, { .form = BY_VECTOR }, { .form = BY_DATA }, { .form = BY_MSG },
		{ .form = BY_INJECT }, { .form = BY_INJECT_DATA }, { .flags = FI_REMOTE_CQ_DATA },
		{ .flags = FI_INJECT }, { .flags = FI_INJECT | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE },
	};
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = verb == TSEND ? FI_TAGGED : 0));
	for (size_t i = 0; i < COUNT(calls) * COUNT(sizes); i++) {
		struct transfer send = calls[i / COUNT(sizes)];

		send.verb = verb;
		send.buf = sent;
		send.len = sizes[i % COUNT(sizes)];
		send.data = DATA;
		if (send.len > a.info->tx_attr->inject_size &&
		    (send.form >= BY_INJECT || send.flags & FI_INJECT))
			continue;
		carry(&a, &b, send, false);
		carry(&a, &b, send, true);
	}
	expect_none(a.txcq);
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(every_untagged_call)
{
	every_call(type, SEND);
}

TEST_BOTH(every_tagged_call)
{
	every_call(type, TSEND);
}

TEST_BOTH(gather_and_scatter)
{
	char text[] = "abcdefghij", out[] = "..............";
	struct iovec from[] = { { text + 7, 3 }, { text, 1 }, { text + 2, 4 }, { text + 1, 1 } };
	struct iovec into[] = { { out + 10, 2 }, { out, 5 }, { out + 6, 3 } };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	POST(fi_recvv(b.ep, into, NULL, COUNT(into), FI_ADDR_UNSPEC, out));
	POST(fi_sendv(a.ep, from, NULL, COUNT(from), a.peer, text));
	/* No FI_ASYNC_IOV: the lists themselves are the caller's again. */
	memset(from, 0, sizeof from);
	memset(into, 0, sizeof into);
	CHECK_EQ(expect(b.rxcq, out).len, 9);
	CHECK(!strcmp(out, "jacde.fb..hi.."));
	expect(a.txcq, text);
	pair_close(&a, &b);
}

TEST_BOTH(calls_beyond_the_limits_are_refused)
{
	struct iovec iov[5] = { { sent, 1 }, { sent, 1 }, { sent, 1 }, { sent, 1 }, { sent, 1 } };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
	ping(&a, &b);
	CHECK_EQ(a.info->tx_attr->iov_limit, 4);
	CHECK_EQ(fi_sendv(a.ep, iov, NULL, 5, a.peer, NULL), -FI_EINVAL);
	CHECK_EQ(fi_recvv(b.ep, iov, NULL, 5, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	for (enum verb verb = SEND; verb <= WRITE; verb++) {
		size_t len = a.info->tx_attr->inject_size + 1;

		CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(verb, sent, len, .form = BY_INJECT)), -FI_EMSGSIZE);
		CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(verb, sent, len, .flags = FI_INJECT)), -FI_EMSGSIZE);
	}
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(bursts_keep_their_order)
{
	enum { N = 200 };
	static size_t lens[N];
	static char out[N][40000], in[N][40000];
	uint64_t random = 1;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	for (int i = 0; i < N; i++) {
		lens[i] = next_random(&random) % (i % 5 ? 100 : sizeof out[i]);
		fill(out[i], lens[i], i);
		post(&b, RECV, in[i], sizeof in[i]);
		post(&a, SEND, out[i], lens[i], .flags = i % 10 == 9 ? 0 : FI_MORE);
	}
	for (int i = 0; i < N; i++) {
		CHECK_EQ(expect(b.rxcq, in[i]).len, lens[i]);
		CHECK(filled(in[i], lens[i], i));
		CHECK_EQ(cq_next(a.txcq).err, 0);
	}
	pair_close(&a, &b);
}

TEST(to_self)
{
	struct node node;
	union address name;

	node_open(&node, OPTS());
	name = node_name(&node);
	node.peer = node_insert(&node, &name);
	for (enum verb verb = SEND; verb <= TSEND; verb++) {
		carry(&node, &node, *TRANSFER(verb, sent, 8), true);
		carry(&node, &node, *TRANSFER(verb, sent, sizeof sent, .flags = FI_DELIVERY_COMPLETE), false);
	}
	node_close(&node);
}

TEST_BOTH(cancel_takes_one_receive)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED, .counters = true));
	for (enum verb verb = SEND; verb <= TSEND; verb++) {
		enum verb receive = receive_for(verb);

		for (int i = 0; i < 3; i++)
			post(&b, receive, got + i, 1, .context = CTX(i < 2 ? 1 : 2));
		OK(fi_cancel(&b.ep->fid, CTX(1)));
		CHECK_EQ(expect_err(b.rxcq, CTX(1), FI_ECANCELED).flags & KIND_FLAGS, kind_of(receive));
		for (int i = 1; i <= 2; i++) {
			post(&a, verb, "x", 1, .form = BY_INJECT);
			expect(b.rxcq, CTX(i));
		}
		/* Too late, and never posted: neither leaves an entry. */
		OK(fi_cancel(&b.ep->fid, CTX(2)));
		OK(fi_cancel(&b.ep->fid, CTX(3)));
		expect_none(b.rxcq);
	}
	CHECK_EQ(fi_cntr_read(b.rxcntr), 4);
	CHECK_EQ(fi_cntr_readerr(b.rxcntr), 0);
	pair_close(&a, &b);
}
