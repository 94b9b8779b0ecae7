/* A region with an auth_key is open only to peers that have proved it. */
#include "transfer.h"

static const char *const keys[] = { "job-A", "job-B" };

/* Hints with job-A for the domain, and with `key` for the endpoint. */
static void open_target(struct node *node, enum fi_ep_type type, const char *key)
{
	struct fi_info *hints = hints_new(type, FI_ATOMIC);

	hints->ep_attr->auth_key = (uint8_t *)strdup(key);
	hints->ep_attr->auth_key_size = strlen(key);
	node_open(node, OPTS(.hints = hints, .auth_key = keys[0]));
	fi_freeinfo(hints);
}

/* `region_key` is NULL for the domain's. */
static void check_access(enum fi_ep_type type, const char *proved, const char *region_key, bool target_dials)
{
	const bool allowed = !strcmp(proved, region_key ?: keys[0]);
	uint64_t cell = 40, word;
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ &cell, 8 }, .iov_count = 1,
				   .access = FI_REMOTE_READ | FI_REMOTE_WRITE, .auth_key = (uint8_t *)region_key,
				   .auth_key_size = region_key ? strlen(region_key) : 0 };
	struct node peer, target;

	node_open(&peer, OPTS(.type = type, .caps = FI_ATOMIC, .auth_key = proved));
	open_target(&target, type, proved);
	OK(fi_mr_regattr(target.domain, &attr, 0, target.mr));
	pair_join(target_dials ? &target : &peer, target_dials ? &peer : &target);
	ping(target_dials ? &target : &peer, target_dials ? &peer : &target);
	for (enum verb verb = WRITE; verb <= FETCH; verb++) {
		cell = 40;
		word = 2;
		post(&peer, verb, &word, 8, .flags = FI_DELIVERY_COMPLETE);
		expect_err(peer.txcq, &word, allowed ? 0 : FI_EACCES);
		CHECK_EQ(cell != 40 || word != 2, allowed);
	}
	pair_close(&peer, &target);
}

TEST_BOTH(each_key_opens_its_own_regions)
{
	for (int pick = 0; pick < 8; pick++)
		check_access(type, keys[pick & 1], keys[pick >> 1 & 1], pick >> 2);
}

TEST_BOTH(a_region_without_a_key_has_its_domains)
{
	for (int pick = 0; pick < 4; pick++)
		check_access(type, keys[pick & 1], NULL, pick >> 1);
}

TEST(a_peer_without_a_key_reaches_no_region_with_one)
{
	uint64_t cell = 40, word = 2;
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ &cell, 8 }, .iov_count = 1, .access = FI_REMOTE_READ,
				   .auth_key = (uint8_t *)keys[0], .auth_key_size = 5 };
	struct node a, b;

	pair_open(&a, &b, OPTS());
	OK(fi_mr_regattr(b.domain, &attr, 0, b.mr));
	post(&a, READ, &word, 8);
	expect_err(a.txcq, &word, FI_EACCES);
	pair_close(&a, &b);
}
