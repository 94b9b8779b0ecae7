/* Tag matching, peeking and rendezvous. */
#include "transfer.h"

#define ANY UINT64_MAX

static char sent[256 * KIB], got[sizeof sent];

static void open_tagged(struct node *a, struct node *b, enum fi_ep_type type)
{
	pair_open(a, b, OPTS(.type = type, .caps = FI_TAGGED));
}

TEST_BOTH(the_oldest_matching_receive_wins)
{
	static const struct { uint64_t tag, ignore; } receives[] = {
		{ 0x10, 0 }, { 0x2f, 0x0f }, { 0x21, 0 }, { 1ULL << 63, 0 }, { 0, ANY }, { 0x10, 0 }, { 0x01, 0xf0 },
	};
	static const struct { uint64_t tag; int taker; } sends[] = {
		{ 0x21, 1 }, { 0x21, 2 }, { 0x10, 0 }, { 0x10, 4 }, { 0x31, 6 }, { 1ULL << 63, 3 }, { 0x10, 5 },
	};
	struct node a, b;

	open_tagged(&a, &b, type);
	for (size_t i = 0; i < COUNT(receives); i++)
		post(&b, TRECV, got + i, 1, .tag = receives[i].tag, .ignore = receives[i].ignore);
	for (size_t i = 0; i < COUNT(sends); i++) {
		post(&a, TSEND, sent, 1, .tag = sends[i].tag, .form = BY_INJECT);
		CHECK_EQ(expect(b.rxcq, got + sends[i].taker).tag, sends[i].tag);
	}
	pair_close(&a, &b);
}

TEST_BOTH(the_oldest_matching_message_wins)
{
	static const uint64_t tags[] = { 0x11, 0x22, 0x11, 0x23, 0x31, 0x22 };
	static const struct { uint64_t tag, ignore, message; } receives[] = {
		{ 0x23, 0, 3 }, { 0x20, 0x0f, 1 }, { 0x11, 0, 0 }, { 0x01, 0xf0, 2 }, { 0, ANY, 4 }, { 0x22, 0, 5 },
	};
	struct node a, b;

	open_tagged(&a, &b, type);
	for (size_t i = 0; i < COUNT(tags); i++)
		post(&a, TSEND, sent, 1, .tag = tags[i], .data = i, .form = BY_INJECT_DATA);
	settle(&a, &b);
	for (size_t i = 0; i < COUNT(receives); i++) {
		post(&b, TRECV, got, 1, .tag = receives[i].tag, .ignore = receives[i].ignore);
		CHECK_EQ(expect(b.rxcq, got).data, receives[i].message);
	}
	pair_close(&a, &b);
}

TEST_BOTH(every_ignore_mask_at_once)
{
	struct node a, b;

	open_tagged(&a, &b, type);
	for (int bit = 0; bit < 64; bit++)
		post(&b, TRECV, got + bit, 0, .ignore = 1ULL << bit);
	/* Tag 0 matches them all, and any other only the one that ignores its bit. */
	for (int bit = 63; bit >= 32; bit--) {
		post(&a, TSEND, sent, 0, .tag = 1ULL << bit, .form = BY_INJECT);
		expect(b.rxcq, got + bit);
		post(&a, TSEND, sent, 0, .form = BY_INJECT);
		expect(b.rxcq, got + 63 - bit);
	}
	pair_close(&a, &b);
}

TEST_BOTH(tagged_and_untagged_never_mix)
{
	struct node a, b;

	open_tagged(&a, &b, type);
	post(&b, RECV, got, 1);
	post(&a, TSEND, "t", 1, .form = BY_INJECT);
	expect_none(b.rxcq);
	post(&b, TRECV, got + 1, 1, .ignore = ANY);
	expect(b.rxcq, got + 1);
	post(&b, TRECV, got + 2, 1, .ignore = ANY);
	post(&a, SEND, "u", 1, .form = BY_INJECT);
	post(&a, SEND, "v", 1, .form = BY_INJECT);
	expect(b.rxcq, got);
	expect_none(b.rxcq);
	CHECK(!strcmp(got, "ut"));
	pair_close(&a, &b);
}

/* Peeks at tag 7 and checks what is reported of the message of `len` bytes. */
static void peek(struct node *b, void *context, uint64_t flags, size_t len)
{
	struct completion done;

	post(b, TRECV, NULL, 0, .tag = 5, .ignore = 2, .context = context, .flags = FI_PEEK | flags);
	done = expect(b->rxcq, context);
	CHECK_EQ(done.flags & (KIND_FLAGS | FI_REMOTE_CQ_DATA), kind_of(TRECV) | FI_REMOTE_CQ_DATA);
	CHECK_EQ(done.len, len);
	CHECK_EQ(done.tag, 7);
	CHECK_EQ(done.data, len);
	CHECK(!b->av || done.source == b->peer);
}

static void peek_misses(struct node *b, uint64_t flags)
{
	struct fi_context context;

	post(b, TRECV, NULL, 0, .tag = 7, .context = &context, .flags = FI_PEEK | flags);
	expect_err(b->rxcq, &context, FI_ENOMSG);
}

static void peek_claim_discard(enum fi_ep_type type, size_t len)
{
	struct fi_context first, second;
	struct node a, b;

	open_tagged(&a, &b, type);
	peek_misses(&b, 0);
	peek_misses(&b, FI_CLAIM);
	fill(sent, len, 1);
	for (size_t i = 0; i < 4; i++)
		post(&a, TSEND, sent, len - i, .tag = 7, .data = len - i, .form = BY_DATA);
	settle(&a, &b);

	peek(&b, &first, 0, len);
	peek(&b, &first, FI_CLAIM, len);
	peek(&b, &second, FI_CLAIM, len - 1);
	post(&b, TRECV, NULL, 0, .tag = 7, .context = CTX(1), .flags = FI_PEEK | FI_DISCARD);
	expect(b.rxcq, CTX(1));
	post(&b, TRECV, got, len, .tag = 7);
	CHECK_EQ(expect(b.rxcq, got).len, len - 3);
	peek_misses(&b, 0);

	post(&b, TRECV, NULL, 0, .context = &second, .flags = FI_CLAIM | FI_DISCARD);
	expect(b.rxcq, &second);
	memset(got, 0, len);
	post(&b, TRECV, got, len, .context = &first, .flags = FI_CLAIM);
	CHECK_EQ(expect(b.rxcq, &first).len, len);
	CHECK(filled(got, len, 1));
	for (int i = 0; i < 4; i++)
		expect(a.txcq, sent);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(peek_claim_discard_small)
{
	peek_claim_discard(type, 100);
}

TEST_BOTH(peek_claim_discard_large)
{
	peek_claim_discard(type, sizeof sent);
}

TEST_BOTH(peek_claim_discard_rendezvous)
{
	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	peek_claim_discard(type, sizeof sent);
}

TEST_BOTH(a_claim_needs_a_claimed_message)
{
	struct fi_context context = { 0 };
	struct transfer *claim = TRANSFER(TRECV, got, 8, .context = &context, .flags = FI_CLAIM);
	struct node a, b;

	open_tagged(&a, &b, type);
	CHECK(transfer(b.ep, FI_ADDR_UNSPEC, claim) < 0);
	post(&a, TSEND, sent, 8, .tag = 7, .data = 8, .form = BY_INJECT_DATA);
	settle(&a, &b);
	peek(&b, &context, FI_CLAIM, 8);
	OK(transfer(b.ep, FI_ADDR_UNSPEC, claim));
	expect(b.rxcq, &context);
	CHECK(transfer(b.ep, FI_ADDR_UNSPEC, claim) < 0);
	pair_close(&a, &b);
}

TEST_BOTH(rendezvous_waits_for_the_receive)
{
	struct node a, b;

	setenv("FI_TCP_MAX_SAVED_SIZE", "20000", 1);
	open_tagged(&a, &b, type);
	fill(sent, sizeof sent, 2);
	post(&a, TSEND, sent, 20001, .tag = 1, .context = CTX(1));
	post(&a, TSEND, sent, sizeof sent, .tag = 2, .context = CTX(2));
	post(&a, TSEND, sent, 19000, .tag = 3, .context = CTX(3));
	expect(a.txcq, CTX(3));
	settle(&a, &b);
	expect_none(a.txcq);
	for (int tag = 2; tag >= 1; tag--) {
		memset(got, 0, sizeof got);
		post(&b, TRECV, got, sizeof got, .tag = tag);
		CHECK(filled(got, expect(b.rxcq, got).len, 2));
		expect(a.txcq, CTX(tag));
	}
	pair_close(&a, &b);
}
