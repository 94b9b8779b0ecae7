/* Real threads on one domain: an endpoint each under FI_THREAD_COMPLETION, or one for all. */
#include "transfer.h"

#include <pthread.h>
#include <sched.h>

#define LANES 4
#define ROUNDS 150

/* The harness's own waits drive every node, which a thread may not do here. */
#define SPIN(lane, cond)                                                                   \
	while (!(cond))                                                                    \
	fi_cq_read((lane)->cq, NULL, 0), sched_yield()

static struct node domain;
static struct lane {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t address;
	pthread_t thread;
	int index;
} lanes[LANES];
static _Atomic int arrived;

static struct fid_cq *open_cq(enum fi_wait_obj wait)
{
	struct fid_cq *cq;

	OK(fi_cq_open(domain.domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait }, &cq, NULL));
	return cq;
}

static fi_addr_t open_endpoint(struct fid_ep **ep, struct fid_cq *tx, struct fid_cq *rx)
{
	union address name;

	OK(fi_endpoint(domain.domain, domain.info, ep, NULL));
	OK(fi_ep_bind(*ep, &domain.av->fid, 0));
	OK(fi_ep_bind(*ep, &tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(*ep, &rx->fid, FI_RECV));
	OK(fi_enable(*ep));
	OK(fi_getname(&(*ep)->fid, &name, &(size_t){ sizeof name }));
	return node_insert(&domain, &name);
}

static void open_lane(struct lane *lane)
{
	lane->cq = open_cq(FI_WAIT_UNSPEC);
	lane->address = open_endpoint(&lane->ep, lane->cq, lane->cq);
}

static void close_lane(struct lane *lane)
{
	CLOSE(lane->ep);
	CLOSE(lane->cq);
}

static void meet(struct lane *lane, int meeting)
{
	arrived++;
	SPIN(lane, arrived >= meeting * LANES);
}

static void run_lanes(void *(*body)(void *))
{
	for (int i = 0; i < LANES; i++) {
		lanes[i].index = i;
		OK(pthread_create(&lanes[i].thread, NULL, body, &lanes[i]));
	}
	for (int i = 0; i < LANES; i++)
		OK(pthread_join(lanes[i].thread, NULL));
}

static void start(struct lane *lane, fi_addr_t peer, const struct transfer *what)
{
	ssize_t ret;

	SPIN(lane, (ret = transfer(lane->ep, peer, what)) != -FI_EAGAIN);
	OK(ret);
}

static void finish(struct lane *lane, void *context)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(lane->cq, &entry, 1, NULL, -1), 1);
	CHECK(entry.op_context == context);
}

/* Each thread registers memory, and reaches it through another thread's endpoint. */
static void *use_regions(void *arg)
{
	struct lane *lane = arg;
	char memory[3000], sent[sizeof memory], back[sizeof memory];

	open_lane(lane);
	meet(lane, 1);
	for (int i = 0; i < ROUNDS; i++) {
		union address stranger = address_of("127.0.0.2", 1 + i * LANES + lane->index);
		fi_addr_t through = lanes[(lane->index + i) % LANES].address, extra = node_insert(&domain, &stranger);
		uint64_t key = lane->index;
		struct fid_mr *mr;

		OK(fi_mr_reg(domain.domain, memory, sizeof memory, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));
		fill(sent, sizeof sent, i * LANES + key);
		start(lane, through, TRANSFER(WRITE, sent, sizeof sent, .key = key));
		finish(lane, sent);
		start(lane, through, TRANSFER(READ, back, sizeof back, .key = key));
		finish(lane, back);
		CLOSE(mr);
		CHECK(!memcmp(back, sent, sizeof sent) && !memcmp(memory, sent, sizeof sent));
		OK(fi_av_remove(domain.av, &extra, 1, 0));
	}
	meet(lane, 2);
	close_lane(lane);
	return NULL;
}

TEST(regions_and_addresses_are_domain_wide)
{
	node_open(&domain, OPTS(.threading = FI_THREAD_COMPLETION));
	CHECK_EQ(domain.info->domain_attr->threading, FI_THREAD_COMPLETION);
	run_lanes(use_regions);
	node_close(&domain);
}

TEST(regions_and_addresses_are_domain_wide_under_thread_safe)
{
	node_open(&domain, OPTS(.threading = FI_THREAD_SAFE));
	run_lanes(use_regions);
	node_close(&domain);
}

static uint64_t sums[512];
static _Atomic char drawn[LANES * ROUNDS];

/* Wide operands keep each update busy for long enough to overlap another's. */
static void *draw_tickets(void *arg)
{
	uint64_t ones[COUNT(sums)], old[COUNT(sums)];
	struct lane *lane = arg;

	for (size_t i = 0; i < COUNT(ones); i++)
		ones[i] = 1;
	open_lane(lane);
	meet(lane, 1);
	for (int i = 0; i < ROUNDS; i++) {
		ssize_t ret;

		SPIN(lane, (ret = fi_fetch_atomic(lane->ep, ones, COUNT(ones), NULL, old, NULL,
						  i % 8 ? lane->address : lanes[i / 8 % LANES].address, 0,
						  lane->index % 2, FI_UINT64, FI_SUM, old)) != -FI_EAGAIN);
		OK(ret);
		finish(lane, old);
		CHECK(old[0] < COUNT(drawn) && !drawn[old[0]]++);
	}
	meet(lane, 2);
	close_lane(lane);
	return NULL;
}

static void tickets(enum fi_threading threading)
{
	node_open(&domain, OPTS(.threading = threading, .caps = FI_ATOMIC));
	/* Two keys for one memory: a lock for each region would not do. */
	node_mr(&domain, sums, sizeof sums, 0);
	node_mr(&domain, sums, sizeof sums, 1);
	run_lanes(draw_tickets);
	for (size_t i = 0; i < COUNT(sums); i++)
		CHECK_EQ(sums[i], LANES * ROUNDS);
	node_close(&domain);
}

TEST(atomics_are_atomic_across_endpoints)
{
	tickets(FI_THREAD_COMPLETION);
}

TEST(atomics_are_atomic_under_thread_safe)
{
	tickets(FI_THREAD_SAFE);
}

static struct node other;
static _Atomic int completed[LANES * ROUNDS];

/* All threads post to the same two endpoints and sleep on the same CQ. */
static void *share_everything(void *arg)
{
	static uint64_t sent[COUNT(completed)], got[COUNT(completed)];
	struct lane *lane = arg, tx = { .ep = other.ep, .cq = other.txcq }, rx = { .ep = domain.ep, .cq = domain.rxcq };

	for (int i = 0; i < ROUNDS; i++) {
		uint64_t tag = i * LANES + lane->index;
		struct fi_cq_tagged_entry entry;

		sent[tag] = ~tag;
		start(&rx, FI_ADDR_UNSPEC, TRANSFER(TRECV, &got[tag], 8, .tag = tag));
		start(&tx, other.peer, TRANSFER(TSEND, &sent[tag], 8, .tag = tag));
		CHECK_EQ(fi_cq_sread(tx.cq, &entry, 1, NULL, -1), 1);
		CHECK_EQ(fi_cq_sread(rx.cq, &entry, 1, NULL, -1), 1);
		CHECK(entry.op_context == &got[entry.tag] && got[entry.tag] == ~entry.tag);
		CHECK(!completed[entry.tag]++);
	}
	return NULL;
}

TEST_BOTH(threads_share_an_endpoint, .timeout = 60)
{
	pair_open(&other, &domain, OPTS(.type = type, .caps = FI_TAGGED, .threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC));
	ping(&other, &domain);
	run_lanes(share_everything);
	pair_close(&other, &domain);
}

/* An endpoint whose two CQs already serve two other endpoints. */
TEST(an_endpoint_bridges_two_groups)
{
	struct fid_ep *bridge;
	fi_addr_t address;
	char got[2];

	node_open(&domain, OPTS(.threading = FI_THREAD_COMPLETION));
	node_open(&other, OPTS());
	pair_join(&other, &domain);
	open_lane(&lanes[0]);
	open_lane(&lanes[1]);
	address = open_endpoint(&bridge, lanes[0].cq, lanes[1].cq);
	domain.paused = true;
	/* Either CQ must move the bridge on, and also its own first endpoint. */
	post(&other, RECV, got, 1);
	post_on(bridge, domain.peer, SEND, "x", 1, .flags = FI_DELIVERY_COMPLETE, .context = CTX(1));
	expect(lanes[0].cq, CTX(1));
	expect(other.rxcq, got);
	post_on(bridge, FI_ADDR_UNSPEC, RECV, got, 1);
	post_on(lanes[1].ep, address, SEND, "y", 1, .form = BY_INJECT);
	finish(&lanes[1], got);
	post_on(lanes[0].ep, FI_ADDR_UNSPEC, RECV, got + 1, 1);
	post_on(bridge, lanes[0].address, SEND, "z", 1, .form = BY_INJECT);
	finish(&lanes[0], got + 1);
	CHECK(!memcmp(got, "yz", 2));
	CLOSE(bridge);
	close_lane(&lanes[0]);
	close_lane(&lanes[1]);
	pair_close(&other, &domain);
}

TEST(queues_work_before_any_endpoint_is_enabled)
{
	struct fi_cq_tagged_entry entry;
	union address name;
	uint64_t word = 3, region = 0;
	int early, late;

	node_open(&other, OPTS());
	node_open(&domain, OPTS(.threading = FI_THREAD_COMPLETION, .wait = FI_WAIT_FD, .counters = true, .no_enable = true));
	CHECK_EQ(fi_cq_sread(domain.rxcq, &entry, 1, NULL, 1), -FI_EAGAIN);
	CHECK_EQ(fi_cntr_wait(domain.rxcntr, 1, 1), -FI_ETIMEDOUT);
	OK(fi_control(&domain.rxcq->fid, FI_GETWAIT, &early));
	name = node_name(&other);
	domain.peer = node_insert(&domain, &name);
	node_mr(&domain, &region, 8, 0);
	CLOSE(domain.ep);
	node_endpoint(&domain, domain.info);
	OK(fi_enable(domain.ep));
	OK(fi_control(&domain.rxcq->fid, FI_GETWAIT, &late));
	CHECK_EQ(early, late);
	ping(&domain, &other);
	name = node_name(&domain);
	post_on(other.ep, node_insert(&other, &name), WRITE, &word, 8, .flags = FI_DELIVERY_COMPLETE);
	expect(other.txcq, &word);
	CHECK_EQ(region, 3);
	pair_close(&other, &domain);
}

/* Otherwise threads with a CQ each would still take turns on one lock. */
TEST(reading_a_queue_advances_only_its_own_endpoints)
{
	uint64_t word = 3, region = 0;
	union address name;

	node_open(&domain, OPTS(.threading = FI_THREAD_COMPLETION));
	node_open(&other, OPTS());
	node_mr(&domain, &region, 8, 0);
	open_lane(&lanes[0]);
	OK(fi_getname(&lanes[0].ep->fid, &name, &(size_t){ sizeof name }));
	other.peer = node_insert(&other, &name);
	post(&other, WRITE, &word, 8, .flags = FI_DELIVERY_COMPLETE);
	expect_none(other.txcq);
	UNTIL((fi_cq_read(lanes[0].cq, NULL, 0), region == 3));
	expect(other.txcq, &word);
	close_lane(&lanes[0]);
	pair_close(&other, &domain);
}

static void *converse(void *arg)
{
	struct lane *lane = arg;

	for (uint64_t i = 0, word; i < ROUNDS; i++) {
		if (lane->index % 2 == 0)
			start(lane, 0, TRANSFER(SEND, &i, 8, .form = BY_INJECT));
		start(lane, FI_ADDR_UNSPEC, TRANSFER(RECV, &word, 8));
		finish(lane, &word);
		CHECK_EQ(word, i);
		if (lane->index % 2)
			start(lane, 0, TRANSFER(SEND, &i, 8, .form = BY_INJECT));
	}
	meet(lane, 1);
	return NULL;
}

/* Both ends of every connection are in one domain, and on one EQ. */
TEST(connections_have_a_thread_each, .timeout = 60)
{
	struct fid_cq *spare[2];
	union address name;

	node_open(&domain, OPTS(.type = FI_EP_MSG, .threading = FI_THREAD_COMPLETION));
	node_listen(&domain);
	name = node_name(&domain);
	spare[0] = domain.txcq, spare[1] = domain.rxcq;
	for (int i = 0; i < LANES; i++) {
		domain.txcq = domain.rxcq = lanes[i].cq = open_cq(FI_WAIT_FD);
		if (i % 2) {
			node_accept(&domain);
			expect_event(domain.eq, FI_CONNECTED);
			expect_event(domain.eq, FI_CONNECTED);
		} else {
			node_connect(&domain, &name);
		}
		lanes[i].ep = domain.ep;
		domain.ep = NULL;
	}
	domain.txcq = spare[0], domain.rxcq = spare[1];
	run_lanes(converse);
	for (int i = 0; i < LANES; i++)
		close_lane(&lanes[i]);
	node_close(&domain);
}
