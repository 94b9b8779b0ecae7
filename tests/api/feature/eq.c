/* Event queues. */
#include <sys/resource.h>

#include "transfer.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

union cm_entry {
	struct fi_eq_cm_entry cm;
	char bytes[sizeof(struct fi_eq_cm_entry) + 256];
};

TEST(written_events_come_back_in_order)
{
	struct fi_eq_attr attr = { .size = 4, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_entry entry = { 0 };
	struct fid_eq *eq;
	struct node node;
	uint32_t type;

	node_open(&node, OPTS());
	OK(fi_eq_open(node.fabric, &attr, &eq, CTX(9)));
	CHECK(eq->fid.context == CTX(9) && eq->fid.fclass == FI_CLASS_EQ);
	CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof entry, 0), -FI_EAGAIN);
	for (entry.data = 0; entry.data < 100; entry.data++)
		CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
	CHECK_EQ(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
	/* The last ten are left for fi_close. */
	for (uint64_t i = 0; i < 180; i++) {
		uint64_t flags = i % 2 ? 0 : FI_PEEK;

		entry.data = type = -1;
		CHECK_EQ(i % 3 ? fi_eq_read(eq, &type, &entry, sizeof entry, flags)
			       : fi_eq_sread(eq, &type, &entry, sizeof entry, -1, flags), sizeof entry);
		CHECK(type == FI_NOTIFY && entry.data == i / 2);
	}
	CLOSE(eq);
	node_close(&node);
}

TEST(any_eq_can_be_written_to)
{
	struct fi_eq_entry entry = { .data = 7 };
	struct node node;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	CHECK_EQ(fi_eq_write(node.eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
	expect_event(node.eq, FI_NOTIFY);
	node_close(&node);
}

TEST(written_events_keep_their_place_among_others)
{
	const union address name = address_of("127.0.0.1", 7000);
	struct fi_eq_entry entry = { 0 };
	struct fid_av *avs[2];
	struct node node;
	uint32_t type;

	node_open(&node, OPTS());
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .flags = FI_WRITE }, &node.eq, NULL));
	for (int i = 0; i < 2; i++) {
		OK(fi_av_open(node.domain, &(struct fi_av_attr){ .flags = FI_EVENT }, &avs[i], NULL));
		OK(fi_av_bind(avs[i], &node.eq->fid, 0));
	}
	for (int i = 0; i < 30; i++) {
		entry.context = CTX(i);
		if (i % 3 == 2)
			CHECK_EQ(fi_eq_write(node.eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
		else
			OK(fi_av_insert(avs[i % 3], &name, 1, NULL, 0, CTX(i)));
	}
	CLOSE(avs[0]);
	for (int i = 1; i < 30; i += i % 3) {
		CHECK_EQ(fi_eq_read(node.eq, &type, &entry, sizeof entry, 0), sizeof entry);
		CHECK(entry.context == CTX(i) && type == (i % 3 == 2 ? FI_NOTIFY : FI_AV_COMPLETE));
	}
	CHECK_EQ(fi_eq_read(node.eq, &type, &entry, sizeof entry, 0), -FI_EAGAIN);
	CLOSE(avs[1]);
	node_close(&node);
}

static void write_until_refused(struct peer *parent)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	uint32_t written = 0, type;
	struct rlimit before;
	struct node node;
	ssize_t ret;
	long pages;

	(void)parent;
	node_open(&node, OPTS());
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .flags = FI_WRITE }, &node.eq, NULL));
	CHECK(statm && fscanf(statm, "%ld", &pages) == 1);
	fclose(statm);
	OK(getrlimit(RLIMIT_AS, &before));
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){ pages * getpagesize() + 16 * MIB, before.rlim_max }));
	while (!(ret = fi_eq_write(node.eq, written, NULL, 0, 0)))
		written++;
	OK(setrlimit(RLIMIT_AS, &before));
	CHECK(ret == -FI_ENOMEM && written > 1000);
	for (uint32_t i = 0; i < written; i++)
		CHECK(!fi_eq_read(node.eq, &type, NULL, 0, 0) && type == i);
	node_close(&node);
}

TEST(a_write_without_memory_is_refused)
{
	char options[1024];
	struct peer peer;

	/* AddressSanitizer would end the process instead of failing the allocation. */
	snprintf(options, sizeof options, "ASAN_OPTIONS=%s:allocator_may_return_null=1", getenv("ASAN_OPTIONS") ?: "");
	peer = peer_start(write_until_refused, .env = { options });
	peer_finish(&peer);
}

/* The provider must not take the bytes of a written event for one of its own. */
TEST(written_events_are_opaque)
{
	char written[100], got[200];
	struct fid_eq *eq;
	struct node node;
	uint32_t type;

	node_open(&node, OPTS());
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .flags = FI_WRITE }, &eq, NULL));
	fill(written, sizeof written, 1);
	for (int i = 0; i < 2; i++)
		CHECK_EQ(fi_eq_write(eq, FI_CONNREQ, written, sizeof written, 0), sizeof written);
	CHECK_EQ(fi_eq_read(eq, &type, got, sizeof got, 0), sizeof written);
	CHECK(type == FI_CONNREQ && filled(got, sizeof written, 1));
	CLOSE(eq);
	node_close(&node);
}

static void request(struct node *a, struct node *b, uint32_t version)
{
	union address name;

	node_open(a, OPTS(.type = FI_EP_MSG, .version = version));
	node_open(b, OPTS(.type = FI_EP_MSG));
	node_listen(b);
	name = node_name(b);
	node_endpoint(a, a->info);
	a->ep->fid.context = CTX(7);
	OK(fi_connect(a->ep, &name, "0123456789", 10));
}

TEST(connection_data_is_cut_to_the_buffer)
{
	const size_t head = sizeof(struct fi_eq_cm_entry);
	union cm_entry entry;
	struct node a, b;
	uint32_t type;

	request(&a, &b, 0);
	UNTIL(fi_eq_read(b.eq, &type, &entry, sizeof entry, FI_PEEK) == (ssize_t)head + 10);
	memset(&entry, '#', sizeof entry);
	CHECK_EQ(fi_eq_read(b.eq, &type, &entry, head + 4, 0), head + 4);
	CHECK(type == FI_CONNREQ && !memcmp(entry.bytes + head, "0123#", 5));
	OK(fi_reject(b.pep, entry.cm.info->handle, NULL, 0));
	fi_freeinfo(entry.cm.info);
	pair_close(&a, &b);
}

/* Half an entry would lose the fi_info that the reader has to free. */
TEST(a_buffer_too_small_keeps_the_event)
{
	union cm_entry entry;
	struct node a, b;
	uint32_t type;

	request(&a, &b, 0);
	UNTIL(fi_eq_read(b.eq, &type, &entry, sizeof entry, FI_PEEK) > 0);
	CHECK_EQ(fi_eq_read(b.eq, &type, &entry, sizeof(void *), 0), -FI_ETOOSMALL);
	node_accept(&b);
	pair_close(&a, &b);
}

/* Reads a rejection that carries "refused" into `error`. */
static void read_rejection(struct node *a, struct node *b, uint32_t version, struct fi_eq_err_entry *error)
{
	union cm_entry entry;
	struct event event;
	uint32_t type;

	request(a, b, version);
	event = expect_event(b->eq, FI_CONNREQ);
	OK(fi_reject(b->pep, event.info->handle, "refused", 8));
	fi_freeinfo(event.info);
	UNTIL(fi_eq_read(a->eq, &type, &entry, sizeof entry, 0) == -FI_EAVAIL);
	CHECK_EQ(fi_eq_sread(a->eq, &type, &entry, sizeof entry, -1, 0), -FI_EAVAIL);
	CHECK(fi_eq_readerr(a->eq, error, 0) > 0);
	CHECK(error->fid == &a->ep->fid && error->context == CTX(7) && error->err == FI_ECONNREFUSED);
}

TEST(error_data_in_the_providers_buffer)
{
	struct fi_eq_err_entry error = { 0 };
	struct node a, b;
	char text[100] = "";

	read_rejection(&a, &b, 0, &error);
	CHECK(error.err_data_size == 8 && !strcmp(error.err_data, "refused"));
	CHECK(*fi_eq_strerror(a.eq, error.prov_errno, error.err_data, text, sizeof text));
	CHECK_EQ(fi_eq_readerr(a.eq, &error, 0), -FI_EAGAIN);
	pair_close(&a, &b);
}

TEST(error_data_in_the_readers_buffer)
{
	char own[] = "######";
	struct fi_eq_err_entry error = { .err_data = own, .err_data_size = 3 };
	struct node a, b;

	read_rejection(&a, &b, 0, &error);
	CHECK(error.err_data == own && error.err_data_size == 3 && !strcmp(own, "ref###"));
	pair_close(&a, &b);
}

TEST(error_data_before_api_1_5)
{
	char own[] = "######";
	struct fi_eq_err_entry error = { .err_data = own, .err_data_size = 3 };
	struct node a, b;

	read_rejection(&a, &b, FI_VERSION(1, 4), &error);
	CHECK(!strcmp(error.err_data, "refused") && !strcmp(own, "######"));
	pair_close(&a, &b);
}

TEST(a_peek_shows_the_requests_info)
{
	for (int taken = 0; taken < 2; taken++) {
		union cm_entry peeked, entry;
		struct node a, b;
		uint32_t type;

		request(&a, &b, 0);
		UNTIL(fi_eq_read(b.eq, &type, &peeked, sizeof peeked, FI_PEEK) > 0);
		CHECK(peeked.cm.info && peeked.cm.info->handle && peeked.cm.info->dest_addr);
		if (taken) {
			CHECK(fi_eq_read(b.eq, &type, &entry, sizeof entry, 0) > 0 && entry.cm.info == peeked.cm.info);
			fi_freeinfo(entry.cm.info);
		}
		pair_close(&a, &b);
	}
}

TEST(asynchronous_av_insertion)
{
	struct sockaddr_in addresses[] = { address_of("127.0.0.1", 7).in, { 0 }, address_of("127.0.0.1", 8).in };
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry;
	fi_addr_t indexes[3];
	struct fid_av *av;
	struct fid_eq *eq;
	struct node node;
	uint32_t type;

	node_open(&node, OPTS());
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	OK(fi_av_open(node.domain, &(struct fi_av_attr){ .flags = FI_EVENT }, &av, NULL));
	CHECK_EQ(fi_av_insert(av, addresses, 3, indexes, 0, CTX(1)), -FI_ENOEQ);
	/* Not fi_av_bind, which newer headers warn about. */
	OK(av->fid.ops->bind(&av->fid, &eq->fid, 0));
	OK(fi_av_insert(av, addresses, 3, indexes, 0, CTX(1)));
	UNTIL(fi_eq_read(eq, &type, &entry, sizeof entry, 0) == -FI_EAVAIL);
	CHECK(fi_eq_readerr(eq, &error, 0) > 0 && error.fid == &av->fid && error.context == CTX(1) && error.data == 1);
	CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof entry, 0), sizeof entry);
	CHECK(type == FI_AV_COMPLETE && entry.fid == &av->fid && entry.context == CTX(1) && entry.data == 2);
	CHECK(indexes[0] == 0 && indexes[1] == FI_ADDR_NOTAVAIL && indexes[2] == 1);
	CHECK_EQ(fi_close(&eq->fid), -FI_EBUSY);
	CLOSE(av);
	CLOSE(eq);
	node_close(&node);
}
