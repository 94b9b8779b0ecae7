/* Blocking calls, native wait objects, wait sets and poll sets. Waits have no timeout, so a
 * lost wake-up runs into the watchdog. */
#include "transfer.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_POLLFD, FI_WAIT_YIELD };
static char got[8];
static pthread_t main_thread;

/* What another thread does once the main one has had time to block. */
enum action { SEND_ONE, CONNECT, CANCEL, SIGNAL, INTERRUPT, ADD_ONE, ADD_ERROR, WRITE_EVENT };
struct later {
	enum action action;
	struct node *node;
	union address address;
	pthread_t thread;
	_Atomic bool started, stop;
};

static void *act(void *arg)
{
	struct later *later = arg;
	struct node *node = later->node;
	struct fi_eq_entry entry = { 0 };
	uint32_t type;

	sleep_ms(20);
	later->started = true;
	switch (later->action) {
	case SEND_ONE:
		while (fi_inject(node->ep, "x", 1, node->peer) == -FI_EAGAIN)
			fi_cq_read(node->txcq, NULL, 0);
		break;
	case CONNECT: OK(fi_connect(node->ep, &later->address, NULL, 0)); break;
	case CANCEL: OK(fi_cancel(&node->ep->fid, got)); break;
	case SIGNAL: OK(fi_cq_signal(node->rxcq)); break;
	case ADD_ONE: OK(fi_cntr_add(node->rxcntr, 1)); break;
	case ADD_ERROR: OK(fi_cntr_adderr(node->rxcntr, 1)); break;
	case WRITE_EVENT: CHECK(fi_eq_write(node->eq, FI_NOTIFY, &entry, sizeof entry, 0) > 0); break;
	case INTERRUPT: break;
	}
	/* Only an initiator is driven: that would otherwise stand in for the wake-up. */
	for (; !later->stop; sleep_ms(1)) {
		if (later->action == SEND_ONE)
			fi_cq_read(node->txcq, NULL, 0);
		if (later->action == CONNECT)
			fi_eq_read(node->eq, &type, &entry, sizeof entry, FI_PEEK);
		if (later->action == INTERRUPT)
			pthread_kill(main_thread, SIGUSR1);
	}
	return NULL;
}

/* Runs `wait`, which must return because of the action and not before it. */
#define WOKEN_BY(wait, ...)                                                                \
	do {                                                                               \
		struct later later = { __VA_ARGS__ };                                      \
		OK(pthread_create(&later.thread, NULL, act, &later));                      \
		wait;                                                                      \
		CHECK(later.started);                                                      \
		later.stop = true;                                                         \
		OK(pthread_join(later.thread, NULL));                                      \
	} while (0)

#define TIMES_OUT(call, result)                                                            \
	do {                                                                               \
		int64_t start = now_ms();                                                  \
		CHECK_EQ(call, result);                                                    \
		CHECK(now_ms() - start >= 9);                                              \
	} while (0)

TEST_BOTH(a_blocking_cq_read, .timeout = 30)
{
	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct fi_cq_tagged_entry entry;
		fi_addr_t source;
		struct node a, b;

		pair_open(&a, &b, OPTS(.type = type, .wait = kinds[i]));
		CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, 0), -FI_EAGAIN);
		TIMES_OUT(fi_cq_sread(b.rxcq, &entry, 1, NULL, 10), -FI_EAGAIN);
		post(&b, RECV, got, 1);
		WOKEN_BY(CHECK_EQ(fi_cq_sreadfrom(b.rxcq, &entry, 1, &source, NULL, -1), 1), SEND_ONE, .node = &a);
		CHECK(entry.op_context == got && source == (b.av ? b.peer : FI_ADDR_NOTAVAIL));
		WOKEN_BY(CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), -FI_EAGAIN), SIGNAL, .node = &b);
		TIMES_OUT(fi_cq_sread(b.rxcq, &entry, 1, NULL, 10), -FI_EAGAIN);
		/* A signal is not lost if it comes just before the wait. */
		OK(fi_cq_signal(b.rxcq));
		CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), -FI_EAGAIN);
		post(&b, RECV, got, 1);
		WOKEN_BY(CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), -FI_EAVAIL), CANCEL, .node = &b);
		pair_close(&a, &b);
	}
}

TEST_BOTH(a_blocking_counter_wait, .timeout = 30)
{
	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct node a, b;

		pair_open(&a, &b, OPTS(.type = type, .wait = kinds[i], .counters = true));
		post(&b, RECV, got, 1);
		WOKEN_BY(OK(fi_cntr_wait(b.rxcntr, 1, -1)), SEND_ONE, .node = &a);
		WOKEN_BY(OK(fi_cntr_wait(b.rxcntr, 2, -1)), ADD_ONE, .node = &b);
		pair_close(&a, &b);
	}
}

static void *add_errors(void *cntr)
{
	while (!fi_cntr_read(cntr)) {
		sleep_ms(5);
		OK(fi_cntr_adderr(cntr, 1));
	}
	return NULL;
}

TEST(an_added_error_ends_a_counter_wait, .timeout = 30)
{
	struct node node;
	pthread_t thread;

	node_open(&node, OPTS(.wait = FI_WAIT_UNSPEC, .counters = true));
	OK(pthread_create(&thread, NULL, add_errors, node.rxcntr));
	CHECK_EQ(fi_cntr_wait(node.rxcntr, 1, -1), -FI_EAVAIL);
	OK(fi_cntr_add(node.rxcntr, 1));
	OK(pthread_join(thread, NULL));
	node_close(&node);
}

/* A message that is too long for its receive, which fails before the call returns. */
static void fail_a_receive(struct node *a, struct node *b)
{
	post(a, SEND, "long", 4, .form = BY_INJECT);
	settle(a, b);
	post(b, RECV, got, 1);
}

TEST(an_error_that_nothing_has_shown_ends_the_next_counter_wait, .timeout = 30)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.wait = FI_WAIT_UNSPEC, .counters = true));
	fail_a_receive(&a, &b);
	CHECK_EQ(fi_cntr_wait(b.rxcntr, 1000, 1000), -FI_EAVAIL);
	TIMES_OUT(fi_cntr_wait(b.rxcntr, 1000, 10), -FI_ETIMEDOUT);
	expect_err(b.rxcq, got, FI_ETRUNC);
	CHECK_EQ(fi_cntr_readerr(b.rxcntr), 1);

	/* One that the application has dealt with does not. */
	fail_a_receive(&a, &b);
	expect_err(b.rxcq, got, FI_ETRUNC);
	TIMES_OUT(fi_cntr_wait(b.rxcntr, 1000, 10), -FI_ETIMEDOUT);
	fail_a_receive(&a, &b);
	CHECK_EQ(fi_cntr_readerr(b.rxcntr), 3);
	TIMES_OUT(fi_cntr_wait(b.rxcntr, 1000, 10), -FI_ETIMEDOUT);
	pair_close(&a, &b);
}

/* b listens on a writable EQ with the given wait object, and a is ready to connect. */
static union address open_listener(struct node *a, struct node *b, enum fi_wait_obj kind)
{
	node_open(a, OPTS(.type = FI_EP_MSG));
	node_open(b, OPTS(.type = FI_EP_MSG));
	CLOSE(b->eq);
	OK(fi_eq_open(b->fabric, &(struct fi_eq_attr){ .flags = FI_WRITE, .wait_obj = kind }, &b->eq, NULL));
	node_listen(b);
	node_endpoint(a, a->info);
	return node_name(b);
}

TEST(a_blocking_eq_read, .timeout = 30)
{
	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct node a, b;
		union address name = open_listener(&a, &b, kinds[i]);
		struct fi_eq_entry entry;
		uint32_t type;

		TIMES_OUT(fi_eq_sread(b.eq, &type, &entry, sizeof entry, 10, 0), -FI_EAGAIN);
		WOKEN_BY(CHECK(fi_eq_sread(b.eq, &type, &entry, sizeof entry, -1, 0) > 0), WRITE_EVENT, .node = &b);
		CHECK_EQ(type, FI_NOTIFY);
		WOKEN_BY(CHECK(fi_eq_sread(b.eq, &type, &entry, sizeof entry, -1, FI_PEEK) > 0), CONNECT,
			 .node = &a, .address = name);
		node_accept(&b);
		CHECK(fi_eq_sread(b.eq, &type, &entry, sizeof entry, -1, 0) > 0 && type == FI_CONNECTED);
		CLOSE(a.ep);
		CHECK(fi_eq_sread(b.eq, &type, &entry, sizeof entry, -1, 0) > 0 && type == FI_SHUTDOWN);
		pair_close(&a, &b);
	}
}

static void ignore(int signal)
{
	(void)signal;
}

TEST(a_signal_ends_a_blocking_read, .timeout = 30)
{
	struct fi_cq_tagged_entry entry;
	struct node a, b;
	uint32_t type;

	main_thread = pthread_self();
	signal(SIGUSR1, ignore);
	pair_open(&a, &b, OPTS(.type = FI_EP_MSG, .wait = FI_WAIT_UNSPEC));
	WOKEN_BY(CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), -FI_EAGAIN), .action = INTERRUPT);
	WOKEN_BY(CHECK_EQ(fi_eq_sread(b.eq, &type, &entry, sizeof entry, -1, 0), -FI_EAGAIN), .action = INTERRUPT);
	pair_close(&a, &b);
}

TEST(a_threshold_never_hides_entries, .timeout = 30)
{
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_cq_entry entries[4];
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	CLOSE(b.ep);
	CLOSE(b.rxcq);
	OK(fi_cq_open(b.domain, &attr, &b.rxcq, NULL));
	node_endpoint(&b, b.info);
	pair_join(&a, &b);
	post(&b, RECV, got, 1);
	post(&a, SEND, got, 0, .flags = FI_DELIVERY_COMPLETE);
	expect(a.txcq, got);
	CHECK_EQ(fi_cq_sread(b.rxcq, entries, 4, &(size_t){ 3 }, 10), 1);
	pair_close(&a, &b);
}

/* ---- Native wait objects ---- */

/* Polls the object's descriptors, and returns whether any is ready. */
static bool ready(struct fid *fid, int timeout)
{
	struct pollfd fds[16] = { { .events = POLLIN } };
	struct fi_wait_pollfd list = { .nfds = COUNT(fds), .fd = fds };
	enum fi_wait_obj kind;

	OK(fi_control(fid, FI_GETWAITOBJ, &kind));
	OK(fi_control(fid, FI_GETWAIT, kind == FI_WAIT_POLLFD ? (void *)&list : &fds->fd));
	return poll(fds, kind == FI_WAIT_POLLFD ? list.nfds : 1, timeout) > 0;
}

static int try(struct node *node, struct fid *fid)
{
	return fi_trywait(node->fabric, &fid, 1);
}

static void doze(struct node *node, struct fid *fid)
{
	int ret = try(node, fid);

	CHECK(ret == -FI_EAGAIN || (!ret && ready(fid, -1)));
}

/* An object with nothing to report must let its owner sleep. */
static void arm(struct node *node, struct fid *fid)
{
	for (int turns = 0; try(node, fid) || ready(fid, 0); turns++) {
		CHECK(turns < 20);
		drive();
	}
}

static void await(struct node *node, struct fid_cq *cq)
{
	struct completion done;

	while (!cq_poll(cq, &done))
		doze(node, &cq->fid);
	CHECK_EQ(done.err, 0);
}

static char large[16 * MIB];

static void sleepy_echo(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS(.type = parent->arg & 0xff, .wait = parent->arg >> 8));
	peer_join(parent, &node);
	for (int i = 0; i < 50; i++) {
		post(&node, RECV, large, sizeof large);
		await(&node, node.rxcq);
		post(&node, SEND, large, i ? 1 : sizeof large);
		await(&node, node.txcq);
	}
	peer_barrier(parent);
	node_close(&node);
}

/* Under manual progress the descriptor must also wake for connects and for blocked writes. */
TEST_BOTH(two_processes_that_only_sleep_in_poll, .timeout = 60)
{
	for (size_t k = 1; k <= 2; k++) {
		struct peer peer = peer_start(sleepy_echo, .arg = type | kinds[k] << 8);
		struct node node;

		node_open(&node, OPTS(.type = type, .wait = kinds[k]));
		peer_join(&peer, &node);
		for (int i = 0; i < 50; i++) {
			size_t len = i ? 1 : sizeof large;

			fill(large, len, i);
			post(&node, SEND, large, len, .flags = i & 1 ? FI_DELIVERY_COMPLETE : 0);
			await(&node, node.txcq);
			memset(large, 0, len);
			post(&node, RECV, large, len);
			await(&node, node.rxcq);
			CHECK(filled(large, len, i));
		}
		peer_barrier(&peer);
		peer_finish(&peer);
		node_close(&node);
	}
}

TEST_BOTH(trywait_sees_what_is_queued, .timeout = 30)
{
	for (size_t k = 1; k <= 2; k++) {
		struct node a, b;
		struct fid *both[2];

		pair_open(&a, &b, OPTS(.type = type, .wait = kinds[k]));
		ping(&a, &b);
		both[0] = &b.txcq->fid, both[1] = &b.rxcq->fid;
		arm(&b, both[1]);
		post(&b, RECV, got, 1);
		post(&a, SEND, got, 0, .flags = FI_DELIVERY_COMPLETE);
		expect(a.txcq, got);
		CHECK(ready(both[1], -1));
		OK(try(&b, both[0]));
		CHECK_EQ(fi_trywait(b.fabric, both, 2), -FI_EAGAIN);
		expect(b.rxcq, got);

		/* No socket stirs for this one. */
		post(&b, RECV, got, 1);
		arm(&b, both[1]);
		WOKEN_BY(CHECK(ready(both[1], -1)), CANCEL, .node = &b);
		CHECK_EQ(try(&b, both[1]), -FI_EAGAIN);
		expect_err(b.rxcq, got, FI_ECANCELED);
		arm(&b, both[1]);
		WOKEN_BY(CHECK(ready(both[1], -1)), SIGNAL, .node = &b);
		arm(&b, both[1]);
		pair_close(&a, &b);
	}
}

TEST_BOTH(the_descriptor_of_a_counter, .timeout = 30)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .wait = FI_WAIT_FD, .counters = true));
	post(&b, RECV, got, 1);
	WOKEN_BY(while (!fi_cntr_read(b.rxcntr)) doze(&b, &b.rxcntr->fid), SEND_ONE, .node = &a);
	for (enum action action = ADD_ONE; action <= ADD_ERROR; action++) {
		arm(&b, &b.rxcntr->fid);
		WOKEN_BY(CHECK(ready(&b.rxcntr->fid, -1)), action, .node = &b);
		CHECK_EQ(fi_cntr_read(b.rxcntr) + fi_cntr_readerr(b.rxcntr), 2 + action - ADD_ONE);
	}
	/* A change between the last read and fi_trywait must not be slept through. */
	OK(fi_cntr_add(b.rxcntr, 1));
	doze(&b, &b.rxcntr->fid);
	pair_close(&a, &b);
}

static struct event await_event(struct node *node)
{
	struct event event;

	while (!eq_poll(node->eq, &event))
		doze(node, &node->eq->fid);
	return event;
}

TEST(the_descriptor_of_an_eq, .timeout = 30)
{
	for (size_t k = 0; k <= 2; k++) {
		struct node a, b;
		union address name = open_listener(&a, &b, kinds[k]);
		struct event event;

		arm(&b, &b.eq->fid);
		WOKEN_BY(CHECK(ready(&b.eq->fid, -1)), WRITE_EVENT, .node = &b);
		CHECK_EQ(try(&b, &b.eq->fid), -FI_EAGAIN);
		expect_event(b.eq, FI_NOTIFY);
		WOKEN_BY(event = await_event(&b), CONNECT, .node = &a, .address = name);
		node_endpoint(&b, event.info);
		fi_freeinfo(event.info);
		OK(fi_accept(b.ep, NULL, 0));
		CHECK_EQ(await_event(&b).type, FI_CONNECTED);
		arm(&b, &b.eq->fid);
		CLOSE(a.ep);
		CHECK(ready(&b.eq->fid, -1));
		CHECK_EQ(await_event(&b).type, FI_SHUTDOWN);
		pair_close(&a, &b);
	}
}

TEST(asking_for_the_wait_object)
{
	struct fi_wait_pollfd list = { 0 };
	enum fi_wait_obj kind;
	struct node a, b;
	int fd;

	node_open(&a, OPTS());
	node_open(&b, OPTS(.wait = FI_WAIT_POLLFD));
	CHECK_EQ(fi_control(&a.rxcq->fid, FI_GETWAIT, &fd), -FI_ENODATA);
	CHECK_EQ(try(&a, &a.av->fid), -FI_EINVAL);
	OK(fi_control(&b.rxcq->fid, FI_GETWAITOBJ, &kind));
	CHECK_EQ(kind, FI_WAIT_POLLFD);
	CHECK_EQ(fi_control(&b.rxcq->fid, FI_GETWAIT, &list), -FI_ETOOSMALL);
	CHECK(list.nfds > 0);
	pair_close(&a, &b);
}

/* ---- Sets ---- */

TEST(a_wait_set_wakes_for_each_member, .timeout = 30)
{
	for (size_t k = 0; k <= 2; k++) {
		struct fid_wait *set;
		struct node a, b;

		node_open(&a, OPTS());
		node_open(&b, OPTS());
		CLOSE(b.ep);
		CLOSE(b.rxcq);
		OK(fi_wait_open(b.fabric, &(struct fi_wait_attr){ .wait_obj = kinds[k] }, &set));
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET, .wait_set = set }, &b.rxcq, NULL));
		OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET, .wait_set = set },
				&b.rxcntr, NULL));
		OK(fi_eq_open(b.fabric, &(struct fi_eq_attr){ .flags = FI_WRITE, .wait_obj = FI_WAIT_SET,
							      .wait_set = set }, &b.eq, NULL));
		node_endpoint(&b, b.info);
		pair_join(&a, &b);
		TIMES_OUT(fi_wait(set, 10), -FI_ETIMEDOUT);

		post(&b, RECV, got, 1);
		WOKEN_BY(OK(fi_wait(set, -1)), SEND_ONE, .node = &a);
		OK(fi_wait(set, 0));
		CHECK_EQ(try(&b, &set->fid), -FI_EAGAIN);
		expect(b.rxcq, got);
		WOKEN_BY(OK(fi_wait(set, -1)), WRITE_EVENT, .node = &b);
		expect_event(b.eq, FI_NOTIFY);
		WOKEN_BY(OK(fi_wait(set, -1)), ADD_ONE, .node = &b);
		CHECK_EQ(fi_cntr_read(b.rxcntr), 1);

		post(&b, RECV, got, 1);
		arm(&b, &set->fid);
		WOKEN_BY(CHECK(ready(&set->fid, -1)), SEND_ONE, .node = &a);
		expect(b.rxcq, got);

		CLOSE(b.ep);
		CLOSE(b.rxcq);
		CLOSE(b.rxcntr);
		CHECK_EQ(fi_close(&set->fid), -FI_EBUSY);
		CLOSE(b.eq);
		CLOSE(set);
		pair_close(&a, &b);
	}
}

/* The sum of the contexts that fi_poll reports. */
static uintptr_t polled(struct fid_poll *set, int count)
{
	void *contexts[4] = { 0 };
	int found = fi_poll(set, contexts, count);

	CHECK(found >= 0 && found <= count && !contexts[found]);
	return (uintptr_t)contexts[0] + (uintptr_t)contexts[1] + (uintptr_t)contexts[2];
}

TEST_BOTH(a_poll_set_names_the_members_with_news)
{
	struct fid_cntr *spare;
	struct fid_poll *set;
	struct node a, b;
	uintptr_t seen = 0;

	pair_open(&a, &b, OPTS(.type = type, .counters = true));
	ping(&b, &a);
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &set));
	OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){ 0 }, &spare, CTX(8)));
	struct fid *members[] = { &b.txcq->fid, &b.rxcq->fid, &b.rxcntr->fid, &spare->fid };
	for (size_t i = 0; i < COUNT(members); i++) {
		members[i]->context = CTX(1 << i);
		OK(fi_poll_add(set, members[i], 0));
	}
	CHECK_EQ(fi_poll_add(set, &b.domain->fid, 0), -FI_EINVAL);
	CHECK_EQ(polled(set, 3), 0);

	/* fi_poll alone makes the progress. A queue is named until it is read, a counter once. */
	b.paused = true;
	post(&b, RECV, got, 1);
	post(&a, SEND, "x", 1, .form = BY_INJECT);
	UNTIL((seen |= polled(set, 3)) == 6);
	CHECK_EQ(polled(set, 3), 2);
	post(&b, SEND, got, 0);
	UNTIL(polled(set, 3) == 3);
	CHECK(polled(set, 1) < 3);
	OK(fi_poll_del(set, members[0], 0));
	expect(b.rxcq, got);
	CHECK_EQ(polled(set, 3), 0);

	CHECK_EQ(fi_close(&set->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&spare->fid), -FI_EBUSY);
	for (size_t i = 1; i < COUNT(members); i++)
		OK(fi_poll_del(set, members[i], 0));
	CLOSE(set);
	CLOSE(spare);
	pair_close(&a, &b);
}
