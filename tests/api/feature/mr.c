/* Registration, keys and the modes of addressing. */
#include "transfer.h"

/* FI_MR_BASIC and FI_MR_SCALABLE, which newer headers warn about. */
enum { BASIC = 1, SCALABLE = 2 };
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static char region[64];

static void reaches(struct node *a, uint64_t address, uint64_t key, char *byte)
{
	static char value;

	value++;
	post(a, WRITE, &value, 1, .offset = address, .key = key, .flags = FI_DELIVERY_COMPLETE);
	expect(a->txcq, &value);
	CHECK_EQ(*byte, value);
}

TEST_BOTH(modes)
{
	static const struct { uint32_t version; int asked, given; } modes[] = {
		{ API_VERSION, 0, 0 },
		{ API_VERSION, FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT, 0 },
		{ API_VERSION, BASIC, BASIC },
		{ API_VERSION, SCALABLE, SCALABLE },
		/* As the C provider does, or the two could not address each other's memory. */
		{ FI_VERSION(1, 4), 0, BASIC },
		{ FI_VERSION(1, 4), SCALABLE, SCALABLE },
		{ FI_VERSION(1, 4), BASIC, BASIC },
	};

	for (size_t i = 0; i < COUNT(modes); i++) {
		struct fi_info *hints = hints_new(type, 0);
		struct node a, b;
		uint64_t key;

		hints->domain_attr->mr_mode = modes[i].asked;
		pair_open(&a, &b, OPTS(.hints = hints, .version = modes[i].version));
		CHECK_EQ(b.info->domain_attr->mr_mode, modes[i].given);
		key = fi_mr_key(node_mr(&b, region, sizeof region, 7));
		if (modes[i].given == BASIC) {
			CHECK(fi_mr_key(node_mr(&b, region, 1, 7)) != key);
			reaches(&a, (uintptr_t)&region[9], key, &region[9]);
		} else {
			CHECK_EQ(key, 7);
			reaches(&a, 9, key, &region[9]);
		}
		pair_close(&a, &b);
		fi_freeinfo(hints);
	}
}

TEST_BOTH(keys)
{
	struct iovec iov[] = { { region + 8, 8 }, { region, 8 } };
	struct fi_mr_attr attr = { .mr_iov = iov, .iov_count = 1, .access = REMOTE, .requested_key = 2,
				   .context = CTX(5) };
	struct fid_mr *mr, *other;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	OK(fi_mr_regattr(b.domain, &attr, 0, &mr));
	CHECK(mr->fid.context == CTX(5) && mr->fid.fclass == FI_CLASS_MR);
	CHECK_EQ(fi_mr_reg(b.domain, region, 8, REMOTE, 0, 2, 0, &other, NULL), -FI_ENOKEY);
	reaches(&a, 1, 2, &region[9]);
	CLOSE(mr);
	OK(fi_mr_regv(b.domain, iov + 1, 1, REMOTE, 0, 2, 0, &mr, NULL));
	reaches(&a, 1, 2, &region[1]);

	/* A region for local use has no key to collide with. */
	OK(fi_mr_reg(b.domain, region, 8, FI_SEND | FI_RECV, 0, 2, 0, &other, NULL));
	CHECK_EQ(fi_mr_key(other), FI_KEY_NOTAVAIL);
	POST(fi_inject(a.ep, "x", 1, a.peer));
	POST(fi_recv(b.ep, region, 8, fi_mr_desc(other), FI_ADDR_UNSPEC, region));
	expect(b.rxcq, region);
	CLOSE(other);
	reaches(&a, 2, 2, &region[2]);
	CLOSE(mr);

	CHECK_EQ(b.info->domain_attr->mr_iov_limit, 1);
	CHECK_EQ(fi_mr_regv(b.domain, iov, 2, REMOTE, 0, 3, 0, &mr, NULL), -FI_EINVAL);
	pair_close(&a, &b);
}

TEST_BOTH(raw_keys)
{
	uint64_t base, key;
	uint8_t raw[8];
	size_t size = 0;
	struct fid_mr *mr;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	mr = node_mr(&b, region, sizeof region, 0x1122334455667788);
	CHECK_EQ(fi_mr_raw_attr(mr, &base, raw, &size, 0), -FI_ETOOSMALL);
	CHECK_EQ(size, b.info->domain_attr->mr_key_size);
	OK(fi_mr_raw_attr(mr, &base, raw, &size, 0));
	OK(fi_mr_map_raw(a.domain, base, raw, size, &key, 0));
	reaches(&a, base + 3, key, &region[3]);
	OK(fi_mr_unmap_key(a.domain, key));
	pair_close(&a, &b);
}

/* As MPICH does for dynamic windows. */
TEST_BOTH(the_whole_address_space)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, NULL, UINTPTR_MAX, 1);
	reaches(&a, (uintptr_t)&region[5], 1, &region[5]);
	pair_close(&a, &b);
}

TEST_BOTH(access_rights)
{
	static const struct { enum verb verb; uint64_t needs; } verbs[] = {
		{ WRITE, FI_REMOTE_WRITE }, { ADD, FI_REMOTE_WRITE }, { READ, FI_REMOTE_READ }, { FETCH, FI_REMOTE_READ },
	};
	static const uint64_t rights[] = { FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_ATOMIC));
	for (size_t i = 0; i < COUNT(rights) * COUNT(verbs); i++) {
		uint64_t target = 40, word = 2, access = rights[i % 2];
		bool allowed = access == verbs[i / 2].needs;
		struct fid_mr *mr;

		OK(fi_mr_reg(b.domain, &target, 8, access, 0, 1, 0, &mr, NULL));
		post(&a, verbs[i / 2].verb, &word, 8, .key = 1, .flags = FI_DELIVERY_COMPLETE);
		expect_err(a.txcq, &word, allowed ? 0 : FI_EACCES);
		CHECK_EQ(target != 40 || word != 2, allowed);
		CLOSE(mr);
	}
	pair_close(&a, &b);
}

/* Programs make these calls for providers that need them. */
TEST_BOTH(binding_to_an_endpoint_is_harmless)
{
	struct fid_mr *mr;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	mr = node_mr(&b, region, sizeof region, 1);
	OK(fi_mr_bind(mr, &b.ep->fid, 0));
	OK(fi_mr_enable(mr));
	OK(fi_mr_refresh(mr, &(struct iovec){ region, 8 }, 1, 0));
	reaches(&a, 3, 1, &region[3]);
	pair_close(&a, &b);
}
