/* fi_profile: the count of unexpected messages, and the events that change it. */
#include "transfer.h"

#if FI_MAJOR_VERSION > 1
/* The header uses this without defining it. */
#ifndef container_of
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#endif
#include <rdma/fi_profile.h>

struct seen {
	int received, matched;
	uint64_t count;
};

static int note(struct fid_profile *profile, struct fi_profile_desc *event, void *param, size_t size,
		void *context)
{
	struct seen *seen = context;

	CHECK(!param && !size);
	seen->received += event->id == FI_EVENT_UNEXP_MSG_RECVD;
	seen->matched += event->id == FI_EVENT_UNEXP_MSG_MATCHED;
	OK(fi_profile_read_u64(profile, FI_VAR_UNEXP_MSG_CNT, &seen->count));
	return 0;
}

static struct fid_profile *watch(struct node *node, struct seen *seen)
{
	struct fid_profile *profile = NULL;

	OK(fi_profile_open(&node->ep->fid, 0, &profile, seen));
	CHECK(profile->fid.context == seen);
	OK(fi_profile_register_callback(profile, FI_EVENT_UNEXP_MSG_RECVD, note, seen));
	OK(fi_profile_register_callback(profile, FI_EVENT_UNEXP_MSG_MATCHED, note, seen));
	return profile;
}

static uint64_t unexpected(struct fid_profile *profile)
{
	uint64_t count;

	OK(fi_profile_read_u64(profile, FI_VAR_UNEXP_MSG_CNT, &count));
	return count;
}

static void send_unwanted(struct node *from)
{
	static char byte;

	post(from, TSEND, &byte, 1, .tag = 1, .flags = FI_DELIVERY_COMPLETE);
	expect(from->txcq, &byte);
}

static void take_one(struct node *node)
{
	char byte;

	post(node, TRECV, &byte, 1, .tag = 1);
	expect(node->rxcq, &byte);
}

TEST_BOTH(unexpected_messages_are_counted_and_announced)
{
	struct seen seen = { 0 };
	struct fid_profile *profile = NULL;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED));
	send_unwanted(&a);
	profile = watch(&b, &seen);
	CHECK_EQ(unexpected(profile), 1);

	fi_profile_start_reads(profile, 0);
	send_unwanted(&a);
	CHECK_EQ(unexpected(profile), 1);
	fi_profile_end_reads(profile, 0);
	send_unwanted(&a);
	CHECK_EQ(seen.received, 2);
	CHECK_EQ(seen.count, 3);

	take_one(&b);
	CHECK_EQ(seen.matched, 1);
	CHECK_EQ(seen.count, 2);

	OK(fi_profile_close(profile));
	take_one(&b);
	CHECK_EQ(seen.matched, 1);
	pair_close(&a, &b);
}

TEST(variables_and_events_are_listed)
{
	struct fi_profile_desc list[4];
	struct fid_profile *profile = NULL;
	struct seen seen;
	struct node node;
	uint64_t value;
	size_t count = 0;

	node_open(&node, OPTS());
	profile = watch(&node, &seen);
	CHECK_EQ(fi_profile_query_vars(profile, NULL, &count), 0);
	CHECK_EQ(count, 1);
	CHECK_EQ(fi_profile_query_vars(profile, list, &count), 1);
	CHECK(list->id == FI_VAR_UNEXP_MSG_CNT && list->datatype.primitive == FI_UINT64 && *list->name);
	CHECK_EQ(fi_profile_query_events(profile, list, &count), 1);
	CHECK_EQ(count, 2);
	count = COUNT(list);
	CHECK_EQ(fi_profile_query_events(profile, list, &count), 2);
	CHECK_EQ(list[1].id, FI_EVENT_UNEXP_MSG_MATCHED);

	CHECK_EQ(fi_profile_read_u64(profile, 99, &value), -FI_EINVAL);
	CHECK_EQ(fi_profile_register_callback(profile, 99, note, NULL), -FI_EINVAL);
	OK(fi_profile_close(profile));
	node_close(&node);
}

TEST(an_endpoint_has_one_profile_at_a_time_which_may_outlive_it)
{
	struct fid_profile *profile, *second;
	struct seen seen;
	struct node node;

	node_open(&node, OPTS());
	CHECK_EQ(fi_profile_open(&node.domain->fid, 0, &second, NULL), -FI_ENOSYS);
	profile = watch(&node, &seen);
	CHECK_EQ(fi_profile_open(&node.ep->fid, 0, &second, NULL), -FI_EBUSY);
	OK(fi_profile_close(profile));
	profile = watch(&node, &seen);
	node_close(&node);
	CHECK_EQ(unexpected(profile), 0);
	OK(fi_profile_close(profile));
}
#endif
