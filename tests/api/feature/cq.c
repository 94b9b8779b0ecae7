/* Completion queues: formats, batches and error entries. */
#include "transfer.h"

#include <stddef.h>

static char got[8];

static bool untouched(const void *start, size_t from, size_t to)
{
	while (from < to && ((const char *)start)[from] == '#')
		from++;
	return from == to;
}

TEST_BOTH(every_format)
{
	static const size_t sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};

	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		struct fi_cq_tagged_entry entries[4];
		size_t size = sizes[format];
		struct node a, b;

		pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED, .format = format, .counters = true));
		for (int i = 0; i < 3; i++) {
			post(&b, TRECV, got, 8, .tag = 10 + i, .context = CTX(i + 1));
			post(&a, TSEND, got, i, .tag = 10 + i, .data = 20 + i, .form = BY_INJECT_DATA);
		}
		UNTIL(fi_cntr_read(b.rxcntr) == 3);
		memset(entries, '#', sizeof entries);
		CHECK_EQ(fi_cq_read(b.rxcq, entries, 2), 2);
		CHECK(untouched(entries, 2 * size, sizeof entries));
		CHECK_EQ(fi_cq_read(b.rxcq, (char *)entries + 2 * size, 2), 1);
		CHECK(untouched(entries, 3 * size, sizeof entries));
		for (size_t i = 0; i < 3; i++) {
			struct fi_cq_tagged_entry entry = { 0 };

			memcpy(&entry, (char *)entries + i * size, size);
			CHECK(entry.op_context == CTX(i + 1));
			CHECK(format < FI_CQ_FORMAT_MSG ||
			      (entry.len == i && entry.flags == (kind_of(TRECV) | FI_REMOTE_CQ_DATA)));
			CHECK(format < FI_CQ_FORMAT_DATA || entry.data == 20 + i);
			CHECK(format < FI_CQ_FORMAT_TAGGED || entry.tag == 10 + i);
		}
		pair_close(&a, &b);
	}
}

TEST(attributes)
{
	struct fi_cq_entry entries[2] = { [1] = { CTX(5) } };
	struct fid_cq *cq;
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	CHECK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL) < 0);
	CHECK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .wait_obj = 99 }, &cq, NULL) < 0);
	CHECK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET }, &cq, NULL) < 0);
	CHECK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .flags = FI_RECV }, &cq, NULL) < 0);

	/* With no format named, entries hold only the context. */
	CLOSE(a.ep);
	CLOSE(a.txcq);
	OK(fi_cq_open(a.domain, &(struct fi_cq_attr){ .flags = FI_AFFINITY }, &a.txcq, CTX(9)));
	CHECK(a.txcq->fid.context == CTX(9) && a.txcq->fid.fclass == FI_CLASS_CQ);
	node_endpoint(&a, a.info);
	pair_join(&a, &b);
	post(&a, SEND, got, 1);
	UNTIL(fi_cq_read(a.txcq, entries, 1) == 1);
	CHECK(entries[0].op_context == got && entries[1].op_context == CTX(5));
	pair_close(&a, &b);
}

TEST_BOTH(the_size_is_only_a_minimum)
{
	enum { N = 3000 };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .cq_size = 4, .counters = true));
	for (uintptr_t i = 1; i <= N; i++) {
		post(&b, RECV, got, 1, .context = CTX(i));
		post(&a, SEND, got + 1, 1, .context = CTX(i));
	}
	UNTIL(fi_cntr_read(b.rxcntr) == N);
	for (uintptr_t i = 1; i <= N; i++) {
		expect(a.txcq, CTX(i));
		expect(b.rxcq, CTX(i));
	}
	pair_close(&a, &b);
}

TEST_BOTH(an_error_keeps_its_place)
{
	struct fi_cq_tagged_entry entries[8];
	struct fi_cq_err_entry error = { 0 };
	fi_addr_t sources[8];
	struct node a, b;
	char text[100] = "";

	pair_open(&a, &b, OPTS(.type = type, .counters = true));
	for (int i = 1; i <= 4; i++) {
		post(&b, RECV, got, 4, .context = CTX(i));
		post(&a, SEND, "12345", i == 3 ? 5 : 4, .form = BY_INJECT);
	}
	UNTIL(fi_cntr_read(b.rxcntr) == 3);
	CHECK_EQ(fi_cq_readerr(b.rxcq, &error, 0), -FI_EAGAIN);
	CHECK_EQ(fi_cq_readfrom(b.rxcq, entries, 8, sources), 2);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(sources[i], b.av ? b.peer : FI_ADDR_NOTAVAIL);
		CHECK_EQ(fi_cq_read(b.rxcq, entries, 8), -FI_EAVAIL);
	}
	CHECK_EQ(fi_cq_readerr(b.rxcq, &error, 0), 1);
	CHECK(error.op_context == CTX(3) && error.err == FI_ETRUNC);
	CHECK_EQ(error.flags & KIND_FLAGS, kind_of(RECV));
	CHECK(*fi_cq_strerror(b.rxcq, error.prov_errno, error.err_data, text, sizeof text));
	CHECK_EQ(fi_cq_readerr(b.rxcq, &error, 0), -FI_EAGAIN);
	CHECK_EQ(fi_cq_read(b.rxcq, entries, 8), 1);
	CHECK_EQ(fi_cq_read(b.rxcq, entries, 8), -FI_EAGAIN);
	pair_close(&a, &b);
}

/* The entry grew twice, and a program's is as large as the version that it asked for. */
TEST_BOTH(the_error_entry_has_the_size_of_its_version)
{
	const size_t oldest = offsetof(struct fi_cq_err_entry, err_data_size);
	const struct { uint32_t version; size_t size; } versions[] = {
		{ FI_VERSION(1, 0), oldest }, { FI_VERSION(1, 4), oldest }, { FI_VERSION(1, 5), oldest + 8 },
		{ FI_VERSION(1, 17), oldest + 8 }, { FI_VERSION(1, 19), oldest + 8 },
		{ FI_VERSION(1, 20), oldest + 16 }, { FI_VERSION(2, 1), oldest + 16 },
	};

	for (size_t i = 0; i < COUNT(versions) && versions[i].version <= API_VERSION; i++) {
		struct fi_cq_err_entry error[2];
		struct node a, b;

		pair_open(&a, &b, OPTS(.type = type, .version = versions[i].version));
		post(&b, RECV, got, 1);
		OK(fi_cancel(&b.ep->fid, got));
		memset(error, '#', sizeof error);
		memset(error, 0, versions[i].size);
		/* Not through the inline wrapper, which writes the newest fields itself. */
		UNTIL(b.rxcq->ops->readerr(b.rxcq, error, 0) == 1);
		CHECK(error->op_context == got && error->err == FI_ECANCELED);
		CHECK(untouched(error, versions[i].size, sizeof error));
		if (versions[i].size > oldest + 8)
			CHECK(!memcmp((char *)error + oldest + 8, &(fi_addr_t){ FI_ADDR_NOTAVAIL }, 8));
		pair_close(&a, &b);
	}
}

TEST(error_data_stays_within_the_readers_buffer)
{
	char own[] = "########";
	struct fi_cq_err_entry error = { .err_data = own, .err_data_size = 4 };
	union address name;
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS(.caps = FI_SOURCE_ERR));
	name = node_name(&b);
	a.peer = node_insert(&a, &name);
	post(&b, RECV, got, 1);
	post(&a, SEND, "", 1, .form = BY_INJECT);
	UNTIL(fi_cq_readerr(b.rxcq, &error, 0) == 1);
	name = node_name(&a);
	CHECK(error.err_data == own && error.err_data_size == 4);
	CHECK(!memcmp(own, &name, 4) && untouched(own, 4, 8));

	/* An entry without data says so, and leaves the buffer for the next call. */
	post(&b, RECV, got, 1);
	OK(fi_cancel(&b.ep->fid, got));
	UNTIL(fi_cq_readerr(b.rxcq, &error, 0) == 1);
	CHECK(error.err_data == own && error.err_data_size == 0);
	pair_close(&a, &b);
}

TEST(one_queue_for_both_directions_of_two_endpoints)
{
	struct fid_ep *eps[2];
	fi_addr_t names[2];
	struct node node;
	uintptr_t seen = 0;

	node_open(&node, OPTS());
	CLOSE(node.ep);
	for (int i = 0; i < 2; i++) {
		union address name;

		OK(fi_endpoint(node.domain, node.info, &node.ep, NULL));
		OK(fi_ep_bind(node.ep, &node.av->fid, 0));
		OK(fi_ep_bind(node.ep, &node.rxcq->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_enable(eps[i] = node.ep));
		name = node_name(&node);
		names[i] = node_insert(&node, &name);
	}
	/* A message that waits at one endpoint is not for the other's receive. */
	post_on(eps[0], names[1], TSEND, "1", 1, .context = CTX(1), .flags = FI_DELIVERY_COMPLETE);
	expect(node.rxcq, CTX(1));
	post_on(eps[0], FI_ADDR_UNSPEC, TRECV, got, 1, .context = CTX(2));
	expect_none(node.rxcq);
	post_on(eps[1], FI_ADDR_UNSPEC, TRECV, got + 1, 1, .context = CTX(4));
	post_on(eps[1], names[0], TSEND, "0", 1, .context = CTX(8));
	for (int i = 0; i < 3; i++)
		seen += (uintptr_t)cq_next(node.rxcq).context;
	CHECK(seen == 14 && !strcmp(got, "01"));
	CLOSE(eps[0]);
	node_close(&node);
}
