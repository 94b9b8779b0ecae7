/* Closing in the middle of a transfer. The buffer is unmapped at once, so a late access shows. */
#include <sys/mman.h>

#include "transfer.h"
#include "usage.h"

#define BULK (32 * MIB)

static char *mapped(void)
{
	char *buf = mmap(NULL, BULK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(buf != MAP_FAILED);
	return buf;
}

/* The kernel would answer an access with EFAULT, which the provider logs as "Bad address". */
static void revoke_access(char *buf)
{
	OK(mprotect(buf, BULK, PROT_NONE));
}

static void one_turn(struct node *node)
{
	fi_cq_read(node->txcq, NULL, 0);
}

/* Steps both sides until the first byte, but not the last, has reached `to`. */
static void start_moving(struct node *a, struct node *b, volatile char *to)
{
	for (int64_t start = now_ms(); !to[0]; CHECK(now_ms() - start < 30000)) {
		one_turn(a);
		if (!to[0])
			one_turn(b);
	}
	CHECK(!to[BULK - 1]);
}

static void region_closes(enum fi_ep_type type, enum verb verb)
{
	char *local = mapped(), *region = mapped(), *from = verb == READ ? region : local;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	ping(&a, &b);
	node_mr(&b, region, BULK, 1);
	from[0] = from[BULK - 1] = 1;
	post(&a, verb, local, BULK, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	start_moving(&a, &b, verb == READ ? local : region);
	CLOSE(b.mr[0]);
	revoke_access(region);
	/* An answer that has begun may be finished from a copy. */
	CHECK(cq_next(a.txcq).err || (verb == READ && local[BULK - 1]));
	CHECK_EQ(log_count("Bad address"), 0);
	if (type == FI_EP_RDM)
		ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(a_region_closes_during_a_remote_write)
{
	region_closes(type, WRITE);
}

TEST_BOTH(a_region_closes_during_a_remote_read)
{
	region_closes(type, READ);
}

static void endpoint_closes(enum fi_ep_type type, bool sender)
{
	char *from = mapped(), *to = mapped();
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type));
	ping(&a, &b);
	from[0] = from[BULK - 1] = 1;
	post(&b, RECV, to, BULK);
	post(&a, SEND, from, BULK, .flags = FI_DELIVERY_COMPLETE);
	start_moving(&a, &b, to);
	CLOSE((sender ? &a : &b)->ep);
	revoke_access(sender ? from : to);
	CHECK(cq_next(sender ? b.rxcq : a.txcq).err);
	expect_none(sender ? a.txcq : b.rxcq);
	CHECK_EQ(log_count("Bad address"), 0);
	pair_close(&a, &b);
}

TEST_BOTH(the_sender_closes_during_a_message)
{
	endpoint_closes(type, true);
}

TEST_BOTH(the_receiver_closes_during_a_message)
{
	endpoint_closes(type, false);
}
