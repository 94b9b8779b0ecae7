/* Lengths, offsets and addresses keep all 64 bits. */
#include <sys/mman.h>

#include "transfer.h"
#include "usage.h"

#define TILE (16 * MIB)
#define BODY ((size_t)4 << 30)
#define TAIL (MIB + 5)
#define HUGE_LEN (BODY + TAIL)

/* The first 4 GiB are one tile mapped over and over, so they cost little memory. The tail is
 * separate: an offset that wrapped would miss it. */
static char *huge_buffer(void)
{
	char *buf = mmap(NULL, HUGE_LEN, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("tile", MFD_CLOEXEC);

	CHECK(buf != MAP_FAILED && fd >= 0);
	OK(ftruncate(fd, TILE));
	for (size_t at = 0; at < BODY; at += TILE)
		CHECK(mmap(buf + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
			   fd, 0) != MAP_FAILED);
	close(fd);
	return buf;
}

static struct completion await(struct fid_cq *cq)
{
	struct completion done;

	while (!cq_poll(cq, &done))
		drive();
	CHECK_EQ(done.err, 0);
	return done;
}

static void move_huge(enum fi_ep_type type, enum verb verb)
{
	char *from = huge_buffer(), *to = huge_buffer();
	struct node a, b;

	fill(from, TILE, 1);
	fill(from + BODY, TAIL, 2);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, verb == READ ? from : to, HUGE_LEN, 1);
	if (verb <= TSEND)
		post(&b, receive_for(verb), to, HUGE_LEN);
	post(&a, verb, verb == READ ? to : from, HUGE_LEN, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	await(a.txcq);
	if (verb <= TSEND)
		CHECK_EQ(await(b.rxcq).len, HUGE_LEN);
	CHECK(filled(to, TILE, 1) && filled(to + BODY, TAIL, 2));
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(a_tagged_message_above_4_gib)
{
	move_huge(FI_EP_RDM, TSEND);
}

TEST(an_untagged_message_above_4_gib, .full = true)
{
	move_huge(FI_EP_MSG, SEND);
}

TEST(a_write_above_4_gib, .full = true)
{
	move_huge(FI_EP_RDM, WRITE);
}

TEST(a_read_above_4_gib, .full = true)
{
	move_huge(FI_EP_RDM, READ);
}

TEST_BOTH(offsets_keys_and_buffers_above_4_gib)
{
	const uint64_t key = 1 + (1ULL << 40);
	char *region = huge_buffer(), buf[64];
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, buf, 1, 1);
	node_mr(&b, region, HUGE_LEN, key);
	fill(buf, sizeof buf, 1);
	post(&a, WRITE, buf, sizeof buf, .key = key, .offset = BODY + 8, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, buf);
	CHECK(filled(region + BODY + 8, sizeof buf, 1) && !region[8]);

	post(&b, RECV, region, BODY + 3);
	post(&a, SEND, buf, sizeof buf);
	CHECK_EQ(expect(b.rxcq, region).len, sizeof buf);
	pair_close(&a, &b);
}

TEST_BOTH(lengths_whose_sum_wraps_are_refused)
{
	char buf[16];
	struct iovec iov[] = { { buf, SIZE_MAX - 3 }, { buf, 12 } };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_ATOMIC));
	ping(&a, &b);
	const ssize_t results[] = {
		fi_sendv(a.ep, iov, NULL, 2, a.peer, NULL),
		fi_recvv(a.ep, iov, NULL, 2, FI_ADDR_UNSPEC, NULL),
		fi_writev(a.ep, iov, NULL, 2, a.peer, 0, 1, NULL),
		fi_readv(a.ep, iov, NULL, 2, a.peer, 0, 1, NULL),
		fi_send(a.ep, buf, SIZE_MAX - 3, NULL, a.peer, NULL),
		fi_inject(a.ep, buf, BODY + 8, a.peer),
		fi_atomic(a.ep, buf, (1ULL << 61) + 1, NULL, a.peer, 0, 1, FI_UINT64, FI_SUM, NULL),
	};

	for (size_t i = 0; i < COUNT(results); i++) {
		if (results[i] != -FI_EINVAL && results[i] != -FI_EMSGSIZE)
			FAIL("call %zu returned %zd", i, results[i]);
	}

	/* This offset lies inside the region's length, and would wrap around to an earlier address. */
	node_mr(&b, buf + 8, SIZE_MAX, 1);
	post(&a, READ, buf, 1, .key = 1, .offset = -8ULL);
	expect_err(a.txcq, buf, FI_EACCES);
	ping(&a, &b);
	pair_close(&a, &b);
}
