/* What libfabric 2 adds to the matching of messages: three capabilities, and peer groups. */
#include "transfer.h"

/* The first of these bits was FI_VARIABLE_MSG, which is not offered. */
TEST(an_older_program_does_not_get_the_new_capabilities)
{
	static const int bits[] = { 48, 45, 46 };
	struct fi_info *list;

	for (size_t i = 0; i < COUNT(bits); i++) {
		struct fi_info *hints = hints_new(FI_EP_RDM, 1ULL << bits[i]);

		CHECK_EQ(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, 0, hints, &list), -FI_ENODATA);
		fi_freeinfo(hints);
	}
}

#if FI_MAJOR_VERSION >= 2
#define NEW_CAPS (FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV | FI_TAGGED_MULTI_RECV)

static char got[2][64];

static struct fi_info *only(uint64_t caps)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);

	hints->caps = caps ? FI_MSG | FI_TAGGED | caps : 0;
	return hints;
}

enum source { IGNORED, OPTIONAL, REQUIRED };

/* What the source of a receive means to an endpoint with these capabilities. */
static enum source source_of(enum verb send, uint64_t caps)
{
	struct fi_info *hints = only(caps);
	struct node a, b;

	pair_open(&a, &b, OPTS(.hints = hints));
	CHECK_EQ(b.info->caps & NEW_CAPS, caps & NEW_CAPS);
	CHECK_EQ(b.info->rx_attr->caps & NEW_CAPS, caps & NEW_CAPS);
	union address other = address_of("127.0.0.1", 9);
	post_on(b.ep, node_insert(&b, &other), receive_for(send), got[0], 8);
	post_on(b.ep, b.peer, receive_for(send), got[1], 8);
	post(&a, send, "hello", 6);
	const bool is_heeded = cq_next(b.rxcq).context == got[1];
	const ssize_t any = transfer(b.ep, FI_ADDR_UNSPEC, TRANSFER(receive_for(send), got[0], 8));
	CHECK(!any || (is_heeded && any == -FI_EINVAL));
	pair_close(&a, &b);
	fi_freeinfo(hints);
	return any ? REQUIRED : is_heeded ? OPTIONAL : IGNORED;
}

TEST(the_capabilities_say_which_receives_are_directed)
{
	static const struct { uint64_t caps; enum source untagged, tagged; } rows[] = {
		{ 0, OPTIONAL, OPTIONAL },
		{ FI_TAGGED_MULTI_RECV, IGNORED, IGNORED },
		{ FI_TAGGED_DIRECTED_RECV, IGNORED, OPTIONAL },
		{ FI_TAGGED_DIRECTED_RECV | FI_DIRECTED_RECV, OPTIONAL, OPTIONAL },
		{ FI_EXACT_DIRECTED_RECV, REQUIRED, REQUIRED },
		{ FI_EXACT_DIRECTED_RECV | FI_DIRECTED_RECV, REQUIRED, REQUIRED },
		{ FI_EXACT_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV, IGNORED, REQUIRED },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		CHECK_EQ(source_of(SEND, rows[i].caps), rows[i].untagged);
		CHECK_EQ(source_of(TSEND, rows[i].caps), rows[i].tagged);
	}
}

TEST_BOTH(a_tagged_buffer_takes_the_messages_that_match_it)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_TAGGED | FI_TAGGED_MULTI_RECV));
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 4 }, sizeof(size_t)));
	for (int by_default = 0; by_default < 2; by_default++) {
		/* One message comes before the buffer, and one does not match it. */
		post(&a, TSEND, "one", 4, .tag = 0x11, .form = BY_INJECT);
		post(&a, TSEND, "other", 6, .tag = 0x21, .form = BY_INJECT);
		settle(&a, &b);
		OK(fi_control(&b.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | (by_default ? FI_MULTI_RECV : 0) }));
		post(&b, TRECV, got[0], 14, .tag = 0x10, .ignore = 0xf, .flags = FI_MULTI_RECV, .form = by_default ? BY_PLAIN : BY_MSG);
		post(&a, TSEND, "two", 4, .tag = 0x12, .form = BY_INJECT);
		post(&a, TSEND, "six", 4, .tag = 0x13, .form = BY_INJECT);
		for (int i = 0; i < 3; i++) {
			struct completion entry = expect(b.rxcq, got[0]);

			CHECK(entry.buf == got[0] + 4 * i && entry.len == 4 && entry.tag == 0x11u + i);
			CHECK_EQ(entry.flags, FI_TAGGED | FI_RECV | (i == 2 ? FI_MULTI_RECV : 0));
		}
		CHECK(!memcmp(got[0], "one\0two\0six", 12));
		post(&b, TRECV, got[1], 8, .tag = 0x21);
		CHECK_EQ(expect(b.rxcq, got[1]).len, 6);
		memset(got, 0, sizeof got);
	}
	pair_close(&a, &b);
}

static void open_groups(struct node *a, struct node *b, uint32_t max)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);

	hints->domain_attr->max_group_id = max;
	pair_open(a, b, OPTS(.hints = hints));
	CHECK_EQ(a->info->domain_attr->max_group_id, max);
	fi_freeinfo(hints);
}

TEST(a_message_matches_only_receives_of_its_peer_group)
{
	static const uint32_t groups[] = { 0, 1, 254 };
	static char texts[3][8] = { "zero", "one", "last" }, into[3][8];
	struct node a, b;

	open_groups(&a, &b, 254);
	for (enum verb send = SEND; send <= TSEND; send++) {
		for (int i = 2; i >= 0; i--)
			post_on(b.ep, fi_group_addr(i == 1 ? UINT32_MAX : b.peer, groups[i]), receive_for(send), into[i], 8);
		for (int i = 0; i < 3; i++) {
			post_on(a.ep, fi_group_addr(a.peer, groups[i]), send, texts[i], 8, .form = BY_INJECT);
			CHECK(expect(b.rxcq, into[i]).source == b.peer && !strcmp(into[i], texts[i]));
		}
		memset(into, 0, sizeof into);
	}
	/* A receive from anyone is in group 0. A claim and a cancellation find their group. */
	struct fi_context claim;
	post_on(a.ep, fi_group_addr(a.peer, 1), TSEND, texts[1], 8, .form = BY_INJECT);
	settle(&a, &b);
	post(&b, TRECV, NULL, 0, .flags = FI_PEEK, .context = &claim);
	expect_err(b.rxcq, &claim, FI_ENOMSG);
	post_on(b.ep, fi_group_addr(b.peer, 1), TRECV, NULL, 0, .flags = FI_PEEK | FI_CLAIM, .context = &claim);
	expect(b.rxcq, &claim);
	post(&b, TRECV, into[1], 8, .flags = FI_CLAIM, .context = &claim);
	CHECK(expect(b.rxcq, &claim).len == 8 && !strcmp(into[1], "one"));
	post_on(b.ep, fi_group_addr(b.peer, 7), RECV, into[0], 8);
	OK(fi_cancel(&b.ep->fid, into[0]));
	expect_err(b.rxcq, into[0], FI_ECANCELED);
	pair_close(&a, &b);
}

TEST(a_group_address_serves_rma_and_has_a_limit)
{
	struct node a, b;

	open_groups(&a, &b, 1);
	node_mr(&b, got[0], 8, 0);
	post_on(a.ep, fi_group_addr(a.peer, 1), WRITE, "written", 8, .flags = FI_DELIVERY_COMPLETE, .context = CTX(1));
	expect(a.txcq, CTX(1));
	CHECK(!strcmp(got[0], "written"));
	CHECK_EQ(transfer(a.ep, fi_group_addr(a.peer, 2), TRANSFER(SEND, got[1], 8)), -FI_EINVAL);
	CHECK_EQ(transfer(a.ep, fi_group_addr(a.peer, 2), TRANSFER(RECV, got[1], 8)), -FI_EINVAL);
	pair_close(&a, &b);
}

TEST_BOTH(a_hint_of_one_peer_group_is_met)
{
	struct fi_info *list, *hints = hints_new(type, 0);
	struct node a, b;

	hints->domain_attr->max_group_id = 1;
	pair_open(&a, &b, OPTS(.hints = hints));
	ping(&a, &b);
	pair_close(&a, &b);
	hints->domain_attr->max_group_id = 255;
	hints->ep_attr->protocol = type == FI_EP_RDM ? FI_PROTO_XNET : FI_PROTO_SOCK_TCP;
	CHECK_EQ(fi_getinfo(API_VERSION, "127.0.0.1", NULL, 0, hints, &list), -FI_ENODATA);
	fi_freeinfo(hints);
}
#endif
