/* Every order that fi_getinfo advertises holds for the data, at every size. */
#include "transfer.h"
#include "usage.h"

#define MAX_ATOMIC 4096
/* More than any credit, so that it always goes by rendezvous. */
#define LONGEST (13 * MIB)

static bool is_send(enum verb verb)
{
	return verb == SEND || verb == TSEND;
}

static bool is_read(enum verb verb)
{
	return verb == READ || verb == FETCH;
}

static uint64_t order_bit(enum verb first, enum verb second)
{
	static const uint64_t bits[3][3] = {
		{ FI_ORDER_SAS, FI_ORDER_WAS, FI_ORDER_RAS },
		{ FI_ORDER_SAW, FI_ORDER_WAW, FI_ORDER_RAW },
		{ FI_ORDER_SAR, FI_ORDER_WAR, FI_ORDER_RAR },
	};

	return bits[is_send(first) ? 0 : 1 + is_read(first)][is_send(second) ? 0 : 1 + is_read(second)];
}

/* Both operations start at the same byte of the target, which is a region and takes the messages. */
struct scene {
	struct node a, b;
	uint64_t *target, *model, *local[2], *expected[2];
	uint64_t seed;
};

static void play(struct scene *s, const enum verb verbs[2], const size_t lens[2])
{
	const size_t span = lens[0] > lens[1] ? lens[0] : lens[1];

	memset(s->target, ++s->seed, span);
	memset(s->model, s->seed, span);
	for (int i = 0; i < 2; i++) {
		memset(s->local[i], ++s->seed, lens[i]);
		memcpy(s->expected[i], is_read(verbs[i]) ? s->model : s->local[i], lens[i]);
		for (size_t word = 0; verbs[i] == ADD && word < lens[i] / 8; word++)
			s->model[word] += s->local[i][word];
		if (is_send(verbs[i]) || verbs[i] == WRITE)
			memcpy(s->model, s->local[i], lens[i]);
		if (is_send(verbs[i]))
			post(&s->b, receive_for(verbs[i]), s->target, lens[i], .context = CTX(1 + i));
	}
	for (int i = 0; i < 2; i++)
		post(&s->a, verbs[i], s->local[i], lens[i], .context = s);
	for (int i = 0; i < 2; i++) {
		expect(s->a.txcq, s);
		if (is_send(verbs[i]))
			expect(s->b.rxcq, CTX(1 + i));
	}
	settle(&s->a, &s->b);
	if (memcmp(s->target, s->model, span) || memcmp(s->local[0], s->expected[0], lens[0]) ||
	    memcmp(s->local[1], s->expected[1], lens[1]))
		FAIL("verb %d of %zu bytes has passed verb %d of %zu", verbs[1], lens[1], verbs[0], lens[0]);
}

static bool is_promised(const struct fi_info *info, const enum verb verbs[2], const size_t lens[2])
{
	for (int i = 0; i < 2; i++) {
		if ((verbs[i] == ADD || verbs[i] == FETCH) && lens[i] > MAX_ATOMIC)
			return false;
	}
	return !is_read(verbs[0]) || is_read(verbs[1]) || lens[0] <= info->ep_attr->max_order_war_size;
}

static void every_pair(enum fi_ep_type type, size_t longest)
{
	static const size_t thresholds[] = { 8, 128, KIB, 4 * KIB, 8 * KIB, 16 * KIB, 32 * KIB,
					     64 * KIB, 128 * KIB, 256 * KIB, 512 * KIB };
	static const size_t seconds[] = { 8, 136, 4 * KIB, 64 * KIB };
	struct scene s = { .seed = 0 };
	uint64_t **buffers[] = { &s.target, &s.model, &s.local[0], &s.local[1], &s.expected[0], &s.expected[1] };

	for (size_t i = 0; i < COUNT(buffers); i++)
		*buffers[i] = zeroed(longest);
	pair_open(&s.a, &s.b, OPTS(.type = type, .caps = FI_TAGGED | FI_ATOMIC));
	node_mr(&s.b, s.target, longest, 0);
	CHECK(s.a.info->ep_attr->max_order_raw_size >= longest && s.a.info->ep_attr->max_order_waw_size >= longest);
	for (size_t size = 0; size <= 2 * COUNT(thresholds); size++) {
		const bool is_last = size == 2 * COUNT(thresholds);

		for (size_t pick = 0; pick < 36 * (is_last ? 1 : COUNT(seconds)); pick++) {
			const enum verb verbs[] = { pick % 6, pick / 6 % 6 };
			const size_t lens[] = { is_last ? longest : thresholds[size / 2] + size % 2 * 8, seconds[pick / 36] };

			CHECK(s.a.info->tx_attr->msg_order & s.b.info->rx_attr->msg_order & order_bit(verbs[0], verbs[1]));
			if (is_promised(s.a.info, verbs, lens))
				play(&s, verbs, lens);
		}
	}
	pair_close(&s.a, &s.b);
	for (size_t i = 0; i < COUNT(buffers); i++)
		free(*buffers[i]);
}

TEST_BOTH(every_pair_of_operations)
{
	every_pair(type, LONGEST);
}

TEST_BOTH(every_pair_without_credit)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	every_pair(type, MIB);
}

TEST(every_pair_above_the_largest_saved_size)
{
	setenv("FI_TCP_MAX_SAVED_SIZE", "16384", 1);
	every_pair(FI_EP_RDM, MIB);
}

enum afterwards { POLLS, COMPUTES, CLOSES };

/* The sender posts a long message and a short one, and acts on the entry of the short one. */
static void long_then_short(enum fi_ep_type type, size_t len, uint64_t flags, bool early, enum afterwards afterwards)
{
	char *sent = patterned(len, 1), *got = zeroed(len), last[2][8];
	struct node a, b;

	node_open(&a, OPTS(.type = type, .cq_flags = FI_SELECTIVE_COMPLETION));
	node_open(&b, OPTS(.type = type));
	pair_join(&a, &b);
	for (int step = 0; step < 2; step++) {
		if (step != early) {
			post(&b, RECV, got, len);
			post(&b, RECV, last[1], 8);
			continue;
		}
		fill(last[0], 8, 2);
		post(&a, SEND, sent, len);
		post(&a, SEND, last[0], 8, .flags = FI_COMPLETION | flags);
		expect(a.txcq, last[0]);
		memset(sent, 0, len);
		memset(last[0], 0, 8);
		a.paused = afterwards != POLLS;
		if (afterwards == CLOSES)
			CLOSE(a.ep);
	}
	expect(b.rxcq, got);
	expect(b.rxcq, last[1]);
	CHECK(filled(got, len, 1) && filled(last[1], 8, 2));
	pair_close(&a, &b);
	free(sent);
	free(got);
}

static void every_long_then_short(enum fi_ep_type type, enum afterwards afterwards)
{
	static const size_t lens[] = { 256 * KIB, MIB, LONGEST };

	for (size_t pick = 0; pick < 4 * COUNT(lens); pick++)
		long_then_short(type, lens[pick / 4], pick & 1 ? FI_DELIVERY_COMPLETE : 0, pick & 2, afterwards);
}

TEST_BOTH(a_later_entry_frees_an_earlier_buffer)
{
	every_long_then_short(type, POLLS);
}

TEST_BOTH(a_later_entry_frees_the_buffer_of_a_send_without_room)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	every_long_then_short(type, POLLS);
}

TEST_BOTH(messages_before_an_entry_need_no_further_call)
{
	every_long_then_short(type, COMPUTES);
}

TEST_BOTH(a_send_without_room_needs_no_further_call)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	every_long_then_short(type, COMPUTES);
}

TEST_BOTH(a_send_without_room_survives_a_close_after_a_later_entry)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	setenv("FI_TCP_LINGER", "60000", 1);
	every_long_then_short(type, CLOSES);
}

TEST_BOTH(an_inject_behind_a_long_transfer_needs_no_further_call)
{
	const size_t len = 32 * MIB;
	char *sent = patterned(len, 1), *got = zeroed(len), flag;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, got, len, 0);
	ping(&a, &b);
	drive_ms(30);
	a.paused = true;
	for (enum verb verb = SEND; verb <= WRITE; verb += WRITE - SEND) {
		memset(got, 0, len);
		if (verb == SEND)
			post(&b, RECV, got, len);
		post(&b, RECV, &flag, 1);
		post(&a, verb, sent, len);
		post(&a, SEND, sent, 1, .form = BY_INJECT);
		if (verb == SEND)
			expect(b.rxcq, got);
		expect(b.rxcq, &flag);
		CHECK(filled(got, len, 1));
	}
	pair_close(&a, &b);
	free(sent);
	free(got);
}

/* The copies would otherwise grow for as long as the receiver posts nothing. */
TEST(copies_of_sends_without_room_are_bounded)
{
	const size_t len = 256 * KIB, count = 200;
	char *sent = patterned(len, 1), *got = zeroed(len);
	struct node a, b;
	int64_t before;

	setenv("FI_TCP_UNEXPECTED_BYTES", "0", 1);
	pair_open(&a, &b, OPTS(.cq_flags = FI_SELECTIVE_COMPLETION));
	before = heap_bytes();
	for (size_t i = 1; i <= count; i++) {
		post(&a, SEND, sent, len);
		if (i == 64) {
			post(&a, TSEND, sent, 8, .flags = FI_COMPLETION);
			expect(a.txcq, sent);
		}
	}
	post(&a, TSEND, sent, 8, .flags = FI_COMPLETION);
	expect_none(a.txcq);
	CHECK_AT_MOST(heap_bytes() - before, 80 * len);
	for (size_t i = 0; i < count; i++) {
		post(&b, RECV, got, len, .flags = FI_COMPLETION);
		expect(b.rxcq, got);
		CHECK(filled(got, len, 1));
	}
	expect(a.txcq, sent);
	pair_close(&a, &b);
	free(sent);
	free(got);
}

/* The first waits at its sender. The second is buffered, on its way, or not sent yet. */
TEST_BOTH(a_message_does_not_land_before_one_that_waited_for_its_receive)
{
	const size_t len = 64 * KIB;
	char *sent[] = { patterned(len, 1), patterned(len, 2) }, *got = zeroed(len);

	for (int moment = 0; moment < 3; moment++) {
		struct node a, b;

		setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
		pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
		ping(&a, &b);
		post(&a, TSEND, sent[0], len, .flags = FI_MATCH_COMPLETE, .context = sent);
		drive_ms(10);
		if (moment < 2)
			post(&a, TSEND, sent[1], len, .context = sent);
		if (moment < 1)
			drive_ms(10);
		for (int i = 0; i < 2; i++)
			post(&b, TRECV, got, len);
		if (moment == 2)
			post(&a, TSEND, sent[1], len, .context = sent);
		for (int i = 0; i < 2; i++) {
			expect(b.rxcq, got);
			expect(a.txcq, sent);
		}
		CHECK(filled(got, len, 2));
		pair_close(&a, &b);
	}
	free(sent[0]);
	free(sent[1]);
	free(got);
}

TEST(a_message_does_not_land_before_the_last_of_many_that_waited)
{
	const size_t len = 4 * KIB, count = 100;
	char *sent[] = { patterned(len, 1), patterned(len, 2) }, *got = zeroed(count * len);
	char *last = got + (count - 1) * len;
	struct node a, b;

	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	for (size_t i = 0; i < count; i++)
		post(&a, TSEND, sent[0], len, .flags = FI_MATCH_COMPLETE);
	post(&a, TSEND, sent[1], len);
	expect(a.txcq, sent[1]);
	drive_ms(10);
	for (size_t i = 0; i < count; i++)
		post(&b, TRECV, got + i * len, len, .context = got);
	post(&b, TRECV, last, len, .context = got);
	for (size_t i = 0; i <= count; i++)
		expect(b.rxcq, got);
	CHECK(filled(last, len, 2));
	pair_close(&a, &b);
	free(sent[0]);
	free(sent[1]);
	free(got);
}
