/* Remote reads and writes. */
#include <sys/mman.h>

#include "scarcity.h"
#include "transfer.h"

#define KEY 0xfedcba9876543210

static char local[4 * MIB + 5], region[sizeof local + 2];

static void open_rma(struct node *a, struct node *b, enum fi_ep_type type)
{
	pair_open(a, b, OPTS(.type = type));
	node_mr(b, region, sizeof region, KEY);
}

TEST_BOTH(every_call)
{
	static const size_t sizes[] = { 0, 1, 128, 129, 70000, sizeof local };
	struct node a, b;

	open_rma(&a, &b, type);
	for (size_t i = 0; i < COUNT(sizes) * (BY_INJECT_DATA + 1); i++) {
		size_t len = sizes[i % COUNT(sizes)];
		enum form form = i / COUNT(sizes);

		if (form >= BY_INJECT && len > a.info->tx_attr->inject_size)
			continue;
		fill(local, len, i);
		region[0] = region[len + 1] = '#';
		post(&a, WRITE, local, len, .form = form, .offset = 1, .key = KEY, .data = ~i);
		if (form < BY_INJECT)
			CHECK_EQ(expect(a.txcq, local).flags & KIND_FLAGS, kind_of(WRITE));
		memset(local, 0, len);
		if (form == BY_DATA || form == BY_INJECT_DATA) {
			struct completion done = expect(b.rxcq, NULL);

			CHECK_EQ(done.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
			CHECK(done.data == ~i && done.len == len && filled(region + 1, len, i));
		}
		post(&a, READ, local, len, .form = form % 3, .offset = 1, .key = KEY);
		CHECK_EQ(expect(a.txcq, local).flags & KIND_FLAGS, kind_of(READ));
		CHECK(filled(local, len, i) && filled(region + 1, len, i));
		CHECK(region[0] == '#' && region[len + 1] == '#');
	}
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(segments_in_several_regions)
{
	char text[] = "abcdefghij", other[] = "......", back[] = "............";
	struct iovec from[] = { { text + 5, 5 }, { text, 5 } }, into[] = { { back + 9, 3 }, { back, 7 } };
	struct fi_rma_iov remote[] = { { 4, 2, 1 }, { 10, 4, KEY }, { 0, 3, 1 }, { 9, 1, KEY }, { 0, 0, 1 } };
	struct fi_msg_rma msg = { .msg_iov = from, .iov_count = 2, .rma_iov = remote, .rma_iov_count = 4 };
	struct node a, b;

	open_rma(&a, &b, type);
	node_mr(&b, other, 6, 1);
	POST(fi_writemsg(a.ep, &msg, FI_DELIVERY_COMPLETE));
	expect(a.txcq, NULL);
	CHECK(!strcmp(other, "bcd.fg") && !strcmp(region + 9, "ehija"));
	msg.msg_iov = into;
	POST(fi_readmsg(a.ep, &msg, 0));
	expect(a.txcq, NULL);
	CHECK(!strcmp(back, "ijabcde..fgh"));
	pair_close(&a, &b);
}

TEST_BOTH(malformed_segment_lists_are_refused)
{
	struct iovec iov = { local, 5 };
	struct fi_rma_iov remote[5] = { { 0, 1, KEY }, { 1, 1, KEY }, { 2, 1, KEY }, { 3, 1, KEY }, { 4, 1, KEY } };
	struct fi_msg_rma msg = { .msg_iov = &iov, .iov_count = 1, .rma_iov = remote };
	struct node a, b;

	open_rma(&a, &b, type);
	msg.rma_iov_count = a.info->tx_attr->rma_iov_limit + 1;
	CHECK_EQ(fi_writemsg(a.ep, &msg, 0), -FI_EINVAL);
	CHECK_EQ(fi_readmsg(a.ep, &msg, 0), -FI_EINVAL);
	/* A write would lose its last byte, but a read may have room to spare. */
	msg.rma_iov_count = 4;
	CHECK_EQ(fi_writemsg(a.ep, &msg, 0), -FI_EINVAL);
	strcpy(region, "abcde");
	POST(fi_readmsg(a.ep, &msg, FI_REMOTE_CQ_DATA));
	expect(a.txcq, NULL);
	CHECK(!strcmp(local, "abcd"));
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

TEST_BOTH(advertised_orders_hold)
{
	static char back[sizeof local];
	const uint64_t orders = FI_ORDER_WAW | FI_ORDER_RAW | FI_ORDER_SAW;
	struct node a, b;
	char mark;

	open_rma(&a, &b, type);
	CHECK_EQ(a.info->tx_attr->msg_order & orders, orders);
	memset(local, 'a', sizeof local);
	post(&b, RECV, &mark, 1);
	post(&a, WRITE, local, sizeof local, .key = KEY);
	post(&a, WRITE, "b", 1, .key = KEY, .offset = sizeof local - 1, .form = BY_INJECT);
	post(&a, READ, back, sizeof back, .key = KEY);
	post(&a, SEND, "", 1, .form = BY_INJECT);
	expect(b.rxcq, &mark);
	CHECK(!strcmp(region + sizeof local - 2, "ab"));
	expect(a.txcq, local);
	expect(a.txcq, back);
	CHECK(!memcmp(back, region, sizeof back));
	pair_close(&a, &b);
}

TEST_BOTH(cq_data_takes_no_receive)
{
	struct node a, b;
	char got;

	open_rma(&a, &b, type);
	post(&b, RECV, &got, 1);
	post(&a, WRITE, local, 8, .key = KEY, .data = 5, .flags = FI_REMOTE_CQ_DATA | FI_INJECT);
	CHECK_EQ(expect(b.rxcq, NULL).data, 5);
	post(&a, SEND, "x", 1, .form = BY_INJECT);
	expect(b.rxcq, &got);
	pair_close(&a, &b);
}

TEST_BOTH(a_short_read_is_not_overtaken)
{
	const uint64_t orders = FI_ORDER_WAR | FI_ORDER_SAR;
	static char large[16 * MIB];
	struct node a, b;
	size_t len;

	open_rma(&a, &b, type);
	node_mr(&b, large, sizeof large, 1);
	len = a.info->ep_attr->max_order_war_size;
	CHECK(len && (a.info->tx_attr->msg_order & orders) == orders);
	fill(region, len, 1);
	ping(&a, &b);
	/* The response waits behind a large one while a write and a message change its bytes. */
	post(&b, RECV, region + len - 1, 1);
	post(&a, READ, large, sizeof large, .key = 1);
	post(&a, READ, local, len, .key = KEY);
	post(&a, WRITE, "later", 5, .key = KEY, .form = BY_INJECT);
	post(&a, SEND, "!", 1, .form = BY_INJECT);
	expect(b.rxcq, region + len - 1);
	expect(a.txcq, large);
	expect(a.txcq, local);
	CHECK(filled(local, len, 1) && !memcmp(region, "later", 5));
	pair_close(&a, &b);
}

/* The kernel's read comes short at the hole, as it does when nothing more has arrived. */
TEST_BOTH(a_write_into_a_hole_of_a_region_ends)
{
	const size_t len = MIB;
	char *region = mapped(len), *source = mapped(len);
	struct node a, b;

	OK(mprotect(region + len - 64 * KIB, 64 * KIB, PROT_NONE));
	for (int round = 0; round < 5; round++) {
		pair_open(&a, &b, OPTS(.type = type));
		node_mr(&b, region, len, 0);
		post(&a, WRITE, source, len, .flags = FI_DELIVERY_COMPLETE);
		expect_err(a.txcq, source, FI_ECONNRESET);
		pair_close(&a, &b);
	}
	OK(munmap(region, len));
	OK(munmap(source, len));
}
