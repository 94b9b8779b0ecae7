/* Programs written for any API version up to the host's. */
#include "transfer.h"

#include <stddef.h>
#include <sys/mman.h>

static void work(struct node *a, struct node *b, uint64_t *region)
{
	uint64_t word = *region + 1;

	ping(a, b);
	/* The only mode bit that may be set is FI_MR_BASIC, for virtual addresses. */
	post(a, WRITE, &word, 8, .key = fi_mr_key(b->mr[0]), .offset = b->info->domain_attr->mr_mode & 1 ? (uintptr_t)region : 0,
	     .flags = FI_DELIVERY_COMPLETE);
	expect(a->txcq, &word);
	CHECK_EQ(*region, word);
}

TEST_BOTH(every_version_works)
{
	uint64_t region = 0;

	for (uint32_t version = FI_VERSION(1, 0); version <= fi_version(); version++) {
		struct node a, b;

		if (version == FI_VERSION(1, 23))
			version = FI_VERSION(2, 0);
		pair_open(&a, &b, OPTS(.type = type, .version = version));
		CHECK_EQ(a.info->fabric_attr->api_version, version);
		node_mr(&b, &region, 8, 1);
		work(&a, &b, &region);
		pair_close(&a, &b);
	}
	CHECK(region >= 18);
}

/* A copy of the first `size` bytes that faults on any access beyond them. */
static void *guarded(const void *source, size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(mprotect(pages + page, page, PROT_NONE));
	/* The compiler pads a structure to its alignment. */
	return memcpy(pages + page - (size + 7) / 8 * 8, source, size);
}

#define THROUGH(pointer, field) guarded(pointer, offsetof(typeof(*(pointer)), field) + sizeof((pointer)->field))

/* A program's structures end where its headers said that they did. */
static void short_structures(enum fi_ep_type type, uint32_t version)
{
	uint64_t region = 0;
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ &region, 8 }, .iov_count = 1,
				   .access = FI_REMOTE_WRITE, .requested_key = 1 };
	bool oldest = version < FI_VERSION(1, 5);
	struct fid_domain *domain;
	struct fi_info old, *info;
	struct node a, b;

	node_open(&a, OPTS(.type = type, .version = version));
	node_open(&b, OPTS(.type = type, .version = version));
	old = *a.info;
	old.tx_attr = THROUGH(old.tx_attr, rma_iov_limit);
	old.ep_attr = oldest ? THROUGH(old.ep_attr, rx_ctx_cnt) : THROUGH(old.ep_attr, auth_key);
	old.domain_attr = oldest ? THROUGH(old.domain_attr, max_ep_srx_ctx) : THROUGH(old.domain_attr, mr_cnt);
	old.fabric_attr = oldest ? THROUGH(old.fabric_attr, prov_version) : old.fabric_attr;
	info = THROUGH(&old, fabric_attr);
	OK(fi_domain(a.fabric, info, &domain, NULL));
	CLOSE(domain);
	CLOSE(a.ep);
	node_endpoint(&a, info);
	if (type == FI_EP_MSG) {
		OK(fi_passive_ep(b.fabric, info, &b.pep, NULL));
		OK(fi_pep_bind(b.pep, &b.eq->fid, 0));
		OK(fi_listen(b.pep));
	}
	pair_join(&a, &b);
	OK(fi_mr_regattr(b.domain, oldest ? THROUGH(&attr, context) : THROUGH(&attr, auth_key), 0, b.mr));
	work(&a, &b, &region);
	pair_close(&a, &b);
}

TEST_BOTH(structures_of_1_4)
{
	short_structures(type, FI_VERSION(1, 4));
}

TEST_BOTH(structures_of_1_5)
{
	short_structures(type, FI_VERSION(1, 5));
}
