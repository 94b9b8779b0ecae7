/* Endpoints with queues of their own run in engines of their own, and still act as one domain. */
#include <poll.h>
#include <pthread.h>

#include "transfer.h"
#include "usage.h"

#define KEY 3
#define BUDGET (4 * MIB)

static struct node domain, client;
static char region[64], got[sizeof region];

struct lane {
	struct fid_ep *ep;
	struct fid_cq *cq;
	union address name;
};

static struct lane open_lane(enum fi_wait_obj wait)
{
	struct lane lane;

	OK(fi_cq_open(domain.domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait }, &lane.cq, NULL));
	OK(fi_endpoint(domain.domain, domain.info, &lane.ep, NULL));
	OK(fi_ep_bind(lane.ep, &domain.av->fid, 0));
	OK(fi_ep_bind(lane.ep, &lane.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(lane.ep));
	OK(fi_getname(&lane.ep->fid, &lane.name, &(size_t){ sizeof lane.name }));
	return lane;
}

static void close_lane(struct lane *lane)
{
	CLOSE(lane->ep);
	CLOSE(lane->cq);
}

/* Each engine has an epoll set. */
static int count_engines(enum fi_threading threading, enum fi_wait_obj wait, size_t count)
{
	struct lane lanes[40];
	int engines;

	node_open(&domain, OPTS(.threading = threading));
	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < count; i++)
			lanes[i] = open_lane(wait);
		engines = count_fds_of("[eventpoll]");
		for (size_t i = 0; i < count; i++)
			close_lane(&lanes[i]);
	}
	node_close(&domain);
	return engines;
}

TEST(engines_are_reused_and_bounded)
{
	CHECK_EQ(count_engines(FI_THREAD_SAFE, FI_WAIT_NONE, 3), 4);
	CHECK_EQ(count_engines(FI_THREAD_SAFE, FI_WAIT_UNSPEC, 40), 16);
	CHECK_EQ(count_engines(FI_THREAD_SAFE, FI_WAIT_FD, 3), 1);
	CHECK_EQ(count_engines(FI_THREAD_DOMAIN, FI_WAIT_NONE, 3), 1);
}

/* The client reads through an endpoint whose queue nobody reads. Only `wait` drives its domain. */
static void check_served(void *(*wait)(void *))
{
	struct fi_cq_tagged_entry entry;
	struct lane target;
	pthread_t thread;

	node_open(&domain, OPTS(.wait = FI_WAIT_UNSPEC));
	domain.paused = true;
	fill(region, sizeof region, 1);
	node_mr(&domain, region, sizeof region, KEY);
	OK(pthread_create(&thread, NULL, wait, NULL));
	/* The engine appears while the other thread already waits. */
	sleep_ms(20);
	target = open_lane(FI_WAIT_NONE);
	node_open(&client, OPTS());
	client.peer = node_insert(&client, &target.name);
	for (int i = 0; i < 50; i++) {
		memset(got, 0, sizeof got);
		post(&client, READ, got, sizeof got, .key = KEY);
		expect(client.txcq, got);
		CHECK(filled(got, sizeof got, 1));
		sleep_ms(i % 10 ? 0 : 20);
	}
	/* A message to its own queue ends the wait. */
	pair_join(&client, &domain);
	post(&domain, RECV, NULL, 0);
	post(&client, SEND, NULL, 0, .form = BY_INJECT);
	OK(pthread_join(thread, NULL));
	CHECK_EQ(fi_cq_read(target.cq, &entry, 1), -FI_EAGAIN);
	close_lane(&target);
	pair_close(&client, &domain);
}

static bool has_read(void)
{
	return fi_cq_read(domain.rxcq, &(struct fi_cq_tagged_entry){ 0 }, 1) == 1;
}

static void *spin(void *unused)
{
	while (!has_read())
		sched_yield();
	return unused;
}

static void *read_seldom(void *unused)
{
	while (!has_read())
		sleep_ms(2);
	return unused;
}

static void *block(void *unused)
{
	CHECK_EQ(fi_cq_sread(domain.rxcq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, -1), 1);
	return unused;
}

static void *sleep_in_poll(void *unused)
{
	struct pollfd entry = { .events = POLLIN };
	struct fid *queue = &domain.rxcq->fid;

	OK(fi_control(queue, FI_GETWAIT, &entry.fd));
	while (!has_read())
		if (!fi_trywait(domain.fabric, &queue, 1))
			CHECK_EQ(poll(&entry, 1, -1), 1);
	return unused;
}

TEST(spinning_on_one_queue_serves_the_domain) { check_served(spin); }
TEST(reading_one_queue_seldom_serves_the_domain) { check_served(read_seldom); }
TEST(blocking_on_one_queue_serves_the_domain) { check_served(block); }
TEST(sleeping_on_one_descriptor_serves_the_domain) { check_served(sleep_in_poll); }

static void *await_shutdown(void *unused)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	CHECK_EQ(fi_eq_sread(domain.eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
	CHECK_EQ(event, FI_SHUTDOWN);
	return unused;
}

/* The data connection has a queue and an EQ of its own, which nobody reads. */
TEST(blocking_on_an_eq_serves_the_domain)
{
	struct node data, reader;
	pthread_t thread;

	pair_open(&client, &domain, OPTS(.type = FI_EP_MSG));
	fill(region, sizeof region, 1);
	node_mr(&domain, region, sizeof region, KEY);
	node_open(&reader, OPTS(.type = FI_EP_MSG));
	node_listen(&reader);
	data = (struct node){ .domain = domain.domain };
	OK(fi_eq_open(domain.fabric, &(struct fi_eq_attr){ 0 }, &data.eq, NULL));
	OK(fi_cq_open(domain.domain, &(struct fi_cq_attr){ 0 }, &data.txcq, NULL));
	OK(fi_cq_open(domain.domain, &(struct fi_cq_attr){ 0 }, &data.rxcq, NULL));
	node_endpoint(&data, client.info);
	node_connect(&data, (union address[]){ node_name(&reader) });
	node_accept(&reader);
	expect_event(reader.eq, FI_CONNECTED);
	expect_event(data.eq, FI_CONNECTED);

	domain.paused = true;
	OK(pthread_create(&thread, NULL, await_shutdown, NULL));
	post(&reader, READ, got, sizeof got, .key = KEY);
	expect(reader.txcq, got);
	CHECK(filled(got, sizeof got, 1));
	node_close(&client);
	OK(pthread_join(thread, NULL));
	CLOSE(data.ep), CLOSE(data.txcq), CLOSE(data.rxcq), CLOSE(data.eq);
	pair_close(&reader, &domain);
}

static void open_with_budget(void)
{
	setenv("FI_TCP_UNEXPECTED_BYTES", "4194304", 1);
	node_open(&domain, OPTS());
	node_open(&client, OPTS());
}

static void receive_from(struct lane *lane, char *buf, size_t len)
{
	post_on(lane->ep, FI_ADDR_UNSPEC, TRECV, buf, len);
	CHECK_EQ(expect(lane->cq, buf).len, len);
}

TEST(engines_share_the_budget)
{
	enum { EACH = 32, LEN = 128 * KIB };
	char *sent = patterned(LEN, 1), *buf = zeroed(LEN);
	struct lane lanes[8];
	fi_addr_t peers[COUNT(lanes)];
	int64_t before;

	shrink_send_buffers();
	open_with_budget();
	for (size_t i = 0; i < COUNT(lanes); i++) {
		lanes[i] = open_lane(FI_WAIT_NONE);
		peers[i] = node_insert(&client, &lanes[i].name);
		post_on(client.ep, peers[i], TSEND, sent, 1, .form = BY_INJECT);
		receive_from(&lanes[i], buf, 1);
	}
	before = heap_bytes();
	for (size_t i = 0; i < EACH * COUNT(lanes); i++)
		post_on(client.ep, peers[i / EACH], TSEND, sent, LEN);
	drive_ms(200);
	CHECK(heap_bytes() - before > (int64_t)BUDGET / 2);
	CHECK_AT_MOST(heap_bytes() - before, BUDGET + BUDGET / 4 + MIB);
	for (size_t i = 0; i < EACH * COUNT(lanes); i++) {
		receive_from(&lanes[i / EACH], buf, LEN);
		CHECK(filled(buf, LEN, 1));
		expect(client.txcq, sent);
	}
	for (size_t i = 0; i < COUNT(lanes); i++)
		close_lane(&lanes[i]);
	pair_close(&client, &domain);
	free(sent), free(buf);
}

/* Without credit, a message that finds no room stops its connection. Nothing but the progress thread
 * is there to notice the room that another engine has made. */
TEST(room_in_one_engine_resumes_another)
{
	enum { LEN = 2 * MIB };
	char *sent = patterned(LEN, 1), *buf = zeroed(LEN), last[1];
	struct lane full, stalled;
	struct completion entry;
	fi_addr_t to_full, to_stalled;

	/* Timers that were set while connecting would wake it in the end. */
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "600000", 1);
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "0", 1);
	setenv("FI_TCP_EXTENSIONS", "0", 1);
	setenv("FI_TCP_UNEXPECTED_BYTES", "4194304", 1);
	node_open(&domain, OPTS(.auto_progress = true));
	node_open(&client, OPTS());
	domain.paused = true;
	full = open_lane(FI_WAIT_NONE), stalled = open_lane(FI_WAIT_NONE);
	to_full = node_insert(&client, &full.name), to_stalled = node_insert(&client, &stalled.name);
	post_on(client.ep, to_full, TSEND, sent, LEN);
	expect(client.txcq, sent);
	drive_ms(200);

	post_on(stalled.ep, FI_ADDR_UNSPEC, RECV, last, 1);
	post_on(client.ep, to_stalled, TSEND, sent, LEN);
	post_on(client.ep, to_stalled, SEND, "x", 1, .flags = FI_DELIVERY_COMPLETE, .context = CTX(1));
	drive_ms(200);
	while (cq_poll(client.txcq, &entry))
		CHECK(entry.context == sent);
	post_on(full.ep, FI_ADDR_UNSPEC, TRECV, buf, LEN);
	UNTIL(cq_poll(client.txcq, &entry) && entry.context == CTX(1));
	CHECK_EQ(entry.err, 0);

	expect(stalled.cq, last);
	expect(full.cq, buf);
	receive_from(&stalled, buf, LEN);
	CHECK(filled(buf, LEN, 1));
	close_lane(&full), close_lane(&stalled);
	pair_close(&client, &domain);
	free(sent), free(buf);
}
