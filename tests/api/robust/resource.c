/* Queues, descriptors and processor time are bounded. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include "transfer.h"
#include "usage.h"

#define BULK (32 * MIB)

static void serve_memory(struct peer *parent)
{
	char *region = zeroed(BULK);
	struct node node;

	node_open(&node, OPTS(.type = parent->arg));
	node_mr(&node, region, BULK, 1);
	peer_join(parent, &node);
	peer_await(parent);
	node_close(&node);
	free(region);
}

TEST_BOTH(a_stopped_peer_fills_the_queue_at_its_advertised_size)
{
	struct peer peer = peer_start(serve_memory, .arg = type);
	char *buf = zeroed(BULK);
	size_t accepted = 0, size;
	struct node a, b;
	ssize_t ret;

	node_open(&a, OPTS(.type = type));
	size = a.info->tx_attr->size;
	peer_join(&peer, &a);
	post(&a, READ, buf, 8, .key = 1);
	expect(a.txcq, buf);
	peer_stop(&peer);

	/* No socket buffer holds the first write, so nothing can leave the queue. */
	while (!(ret = fi_write(a.ep, buf, accepted ? 8 : BULK, NULL, a.peer, 0, 1, buf)))
		CHECK(++accepted <= size);
	CHECK_EQ(ret, -FI_EAGAIN);
	CHECK_EQ(accepted, size);
	CHECK_EQ(fi_send(a.ep, buf, 8, NULL, a.peer, buf), -FI_EAGAIN);
	CHECK_EQ(fi_inject(a.ep, buf, 8, a.peer), -FI_EAGAIN);
	if (type == FI_EP_RDM) {
		node_open(&b, OPTS());
		pair_join(&a, &b);
		ping(&a, &b);
		node_close(&b);
	}
	peer_resume(&peer);
	while (accepted--)
		expect(a.txcq, buf);
	peer_signal(&peer);
	peer_finish(&peer);
	node_close(&a);
	free(buf);
}

TEST_BOTH(sends_to_a_stopped_peer_are_bounded)
{
	const size_t len = 64 * KIB;
	struct peer peer = peer_start(serve_memory, .arg = type);
	char *buf = zeroed(len);
	struct completion done;
	size_t pending = 0;
	struct node a;
	ssize_t ret;

	node_open(&a, OPTS(.type = type));
	peer_join(&peer, &a);
	post(&a, READ, buf, 8, .key = 1);
	expect(a.txcq, buf);
	peer_stop(&peer);
	while (!(ret = fi_send(a.ep, buf, len, NULL, a.peer, buf))) {
		for (pending++; cq_poll(a.txcq, &done); pending--)
			CHECK_EQ(done.err, 0);
		CHECK(pending <= a.info->tx_attr->size);
	}
	CHECK_EQ(ret, -FI_EAGAIN);
	peer_kill(&peer);
	node_close(&a);
	free(buf);
}

TEST(the_queue_of_a_peer_that_is_not_there_is_bounded)
{
	union address address = address_of("127.0.0.1", 7000);
	struct node a;

	setenv("FI_TCP_LINGER", "0", 1);
	node_open(&a, OPTS());
	a.peer = node_insert(&a, &address);
	for (size_t i = 0; i < a.info->tx_attr->size; i++)
		OK(fi_inject(a.ep, &i, sizeof i, a.peer));
	CHECK_EQ(fi_inject(a.ep, &address, 8, a.peer), -FI_EAGAIN);
	node_close(&a);
}

/* Sends one byte, its argument, each time it is told to. */
static void send_on_demand(struct peer *parent)
{
	char mark = parent->arg, more;
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	while (peer_get(parent, &more, 1), more) {
		post(&node, SEND, &mark, 1, .flags = FI_DELIVERY_COMPLETE);
		expect(node.txcq, &mark);
	}
	node_close(&node);
}

static void block_for(struct node *node, char mark)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(node->rxcq, &entry, 1, NULL, -1), 1);
	CHECK_EQ(*(char *)entry.op_context, mark);
}

static struct rlimit exhaust_descriptors(void)
{
	int lowest_free = dup(STDERR_FILENO);
	struct rlimit old;

	close(lowest_free);
	OK(getrlimit(RLIMIT_NOFILE, &old));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest_free, old.rlim_max }));
	return old;
}

TEST(without_descriptors_a_new_peer_waits_and_the_rest_go_on, .timeout = 60)
{
	struct peer peers[] = { peer_start(send_on_demand, .arg = 'o'),
				peer_start(send_on_demand, .arg = 'n') };
	struct fi_cq_tagged_entry entry;
	struct rlimit limit;
	struct node node;
	int64_t used;
	char got[3];

	node_open(&node, OPTS(.wait = FI_WAIT_FD));
	for (size_t i = 0; i < COUNT(got); i++)
		post(&node, RECV, &got[i], 1);
	peer_join(&peers[0], &node);
	peer_join(&peers[1], &node);
	peer_signal(&peers[0]);
	block_for(&node, 'o');

	limit = exhaust_descriptors();
	peer_signal(&peers[1]);
	used = cpu_ms();
	CHECK_EQ(fi_cq_sread(node.rxcq, &entry, 1, NULL, 1000), -FI_EAGAIN);
	CHECK_AT_MOST(cpu_ms() - used, 49);
	peer_signal(&peers[0]);
	block_for(&node, 'o');

	OK(setrlimit(RLIMIT_NOFILE, &limit));
	block_for(&node, 'n');
	CHECK_EQ(log_count("ulimit"), 1);
	for (size_t i = 0; i < COUNT(peers); i++) {
		peer_put(&peers[i], "", 1);
		peer_finish(&peers[i]);
	}
	node_close(&node);
}

TEST(without_descriptors_a_send_waits_for_one)
{
	struct rlimit limit;
	struct node a, b;
	char byte = 0;

	pair_open(&a, &b, OPTS());
	limit = exhaust_descriptors();
	post(&a, SEND, &byte, 1);
	expect_none(a.txcq);
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	post(&b, RECV, &byte, 1);
	expect(a.txcq, &byte);
	expect(b.rxcq, &byte);
	pair_close(&a, &b);
}

TEST(without_descriptors_a_connection_request_waits)
{
	union address name;
	struct rlimit limit;
	struct event event;
	struct node a, b;
	int64_t used;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	node_listen(&b);
	name = node_name(&b);
	b.paused = true;
	node_connect(&a, &name);
	drive_ms(20);
	limit = exhaust_descriptors();
	used = cpu_ms();
	CHECK_EQ(fi_eq_sread(b.eq, &event.type, event.data, sizeof event.data, 1000, 0), -FI_EAGAIN);
	CHECK_AT_MOST(cpu_ms() - used, 49);
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	b.paused = false;
	node_accept(&b);
	expect_event(a.eq, FI_CONNECTED);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(automatic_progress_serves_a_sleeping_target)
{
	char *region = patterned(4 * MIB, 1), *buf = zeroed(4 * MIB);
	struct node a, b;

	node_open(&a, OPTS(.type = type));
	node_open(&b, OPTS(.type = type, .auto_progress = true));
	node_mr(&b, region, 4 * MIB, 1);
	b.paused = true;
	pair_join(&a, &b);
	post(&a, READ, buf, 4 * MIB, .key = 1);
	expect(a.txcq, buf);
	CHECK(filled(buf, 4 * MIB, 1));
	fill(buf, 4 * MIB, 2);
	post(&a, WRITE, buf, 4 * MIB, .key = 1, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, buf);
	CHECK(filled(region, 4 * MIB, 2));
	pair_close(&a, &b);
	free(region);
	free(buf);
}

static void idle(enum fi_ep_type type, bool auto_progress)
{
	struct fi_cq_tagged_entry entry;
	struct event event;
	struct node a, b;
	int64_t used;
	long slept;

	pair_open(&a, &b, OPTS(.type = type, .auto_progress = auto_progress, .wait = FI_WAIT_FD,
			       .counters = true));
	for (int i = 0; i < 100; i++)
		POST(fi_inject(b.ep, &i, sizeof i, b.peer));
	ping(&a, &b);
	drive_ms(200);
	used = cpu_ms();
	slept = sleeps();
	CHECK_EQ(fi_cq_sread(a.rxcq, &entry, 1, NULL, 300), -FI_EAGAIN);
	CHECK_EQ(fi_cntr_wait(a.rxcntr, 1000, 300), -FI_ETIMEDOUT);
	if (a.eq)
		CHECK_EQ(fi_eq_sread(a.eq, &event.type, event.data, sizeof event.data, 300, 0), -FI_EAGAIN);
	CHECK_AT_MOST(cpu_ms() - used, 20);
	CHECK_AT_MOST(sleeps() - slept, 20);
	pair_close(&a, &b);
}

TEST_BOTH(idle_waits_use_no_processor)
{
	idle(type, false);
}

TEST_BOTH(an_idle_progress_thread_uses_no_processor)
{
	idle(type, true);
}

#define VOLLEYS 3000

/* Never times out, so that one lost wake-up is a hang. */
static void sleep_for_message(struct node *node, uint64_t count, int style)
{
	struct pollfd readable = { .events = POLLIN };
	struct fid *cq = &node->rxcq->fid;
	struct fi_cq_tagged_entry entry;
	ssize_t ret;

	if (style == 0) {
		CHECK_EQ(fi_cq_sread(node->rxcq, &entry, 1, NULL, -1), 1);
		return;
	}
	if (style == 1)
		OK(fi_cntr_wait(node->rxcntr, count, -1));
	OK(fi_control(cq, FI_GETWAIT, &readable.fd));
	while ((ret = fi_cq_read(node->rxcq, &entry, 1)) == -FI_EAGAIN) {
		if (fi_trywait(node->fabric, &cq, 1) == FI_SUCCESS)
			CHECK_EQ(poll(&readable, 1, -1), 1);
	}
	CHECK_EQ(ret, 1);
}

static void *volley(void *arg)
{
	struct node *node = arg;
	uint64_t state = (uintptr_t)node, got;

	for (uint64_t i = 1; i <= VOLLEYS; i++) {
		OK(fi_recv(node->ep, &got, sizeof got, NULL, FI_ADDR_UNSPEC, NULL));
		if (next_random(&state) % 8 == 0)
			usleep(next_random(&state) % 100);
		OK(fi_inject(node->ep, &i, sizeof i, node->peer));
		sleep_for_message(node, i + 1, next_random(&state) % 3);
		CHECK_EQ(got, i);
	}
	return NULL;
}

/* With `watcher`, another thread sleeps on the same domain and may be the one that progresses. */
static void *watch(void *node)
{
	CHECK_EQ(fi_cntr_wait(((struct node *)node)->txcntr, VOLLEYS + 1, -1), 0);
	return NULL;
}

static void wake_ups(enum fi_ep_type type, bool auto_progress)
{
	pthread_t other, watcher;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .auto_progress = auto_progress, .wait = FI_WAIT_FD,
			       .counters = true, .threading = FI_THREAD_SAFE));
	ping(&a, &b);
	ping(&b, &a);
	OK(pthread_create(&other, NULL, volley, &b));
	OK(pthread_create(&watcher, NULL, watch, &b));
	volley(&a);
	OK(pthread_join(other, NULL));
	OK(pthread_join(watcher, NULL));
	pair_close(&a, &b);
}

TEST_BOTH(no_wake_up_is_missed, .timeout = 60)
{
	wake_ups(type, false);
}

TEST_BOTH(no_wake_up_is_missed_with_a_progress_thread, .timeout = 60)
{
	wake_ups(type, true);
}

TEST(removal_with_cleanup_releases_the_connection)
{
	struct node a, b;
	char byte = 0;

	setenv("FI_AV_REMOVE_CLEANUP", "1", 1);
	setenv("FI_TCP_LINGER", "200", 1);
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	CHECK_EQ(count_connected_sockets(), 2);
	b.paused = true;
	post(&a, READ, &byte, 1);
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	expect_err(a.txcq, &byte, FI_ECANCELED);
	b.paused = false;
	UNTIL(count_connected_sockets() == 0);
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}

static void reuse_an_index(void)
{
	char old_mark = 'o', new_mark = 'n', got = 0, stale = 0;
	struct node a, old, new;
	fi_addr_t index;

	pair_open(&a, &old, OPTS());
	ping(&a, &old);
	post(&old, TSEND, &old_mark, 1, .flags = FI_DELIVERY_COMPLETE);
	expect(old.txcq, &old_mark);
	index = a.peer;
	OK(fi_av_remove(a.av, &index, 1, 0));
	CHECK_EQ(fi_send(a.ep, &got, 1, NULL, index, NULL), -FI_EINVAL);

	node_open(&new, OPTS());
	pair_join(&a, &new);
	CHECK_EQ(a.peer, index);
	post(&old, RECV, &stale, 1);
	ping(&a, &new);
	expect_none(old.rxcq);
	post_on(a.ep, index, TRECV, &got, 1);
	expect_none(a.rxcq);
	post(&new, TSEND, &new_mark, 1);
	CHECK_EQ(expect(a.rxcq, &got).source, index);
	CHECK_EQ(got, 'n');
	post(&a, TRECV, &got, 1);
	CHECK_EQ(expect(a.rxcq, &got).source, FI_ADDR_NOTAVAIL);
	CHECK_EQ(got, 'o');
	node_close(&old);
	pair_close(&a, &new);
}

TEST(a_reused_index_never_names_the_old_peer)
{
	reuse_an_index();
}

TEST(a_reused_index_never_names_the_old_peer_with_cleanup)
{
	setenv("FI_AV_REMOVE_CLEANUP", "1", 1);
	reuse_an_index();
}
