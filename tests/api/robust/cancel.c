/* pthread_cancel: the thread ends, nothing is lost, and its objects work on and close. */
#include <pthread.h>

#include "sandbox.h"
#include "transfer.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t len);

static struct node a, b;
static struct fid_wait *wait_set;
static struct fid_poll *poll_set;
static _Atomic bool started, cleaned, finished;

/* AddressSanitizer does not notice that a cancelled thread has left its frames. */
static void clean_up(void *unused)
{
	pthread_attr_t attr;
	size_t len;
	void *stack;

	cleaned = !unused;
	if (!__asan_unpoison_memory_region)
		return;
	OK(pthread_getattr_np(pthread_self(), &attr));
	OK(pthread_attr_getstack(&attr, &stack, &len));
	__asan_unpoison_memory_region(stack, len);
	OK(pthread_attr_destroy(&attr));
}

__attribute__((no_sanitize_address)) static void *repeat(void *call)
{
	pthread_cleanup_push(clean_up, NULL);
	for (started = true;;)
		((void (*)(void))call)();
	pthread_cleanup_pop(0);
	return NULL;
}

static pthread_t start(void (*call)(void))
{
	pthread_t thread;

	started = cleaned = finished = false;
	OK(pthread_create(&thread, NULL, repeat, call));
	while (!started)
		usleep(100);
	return thread;
}

static void join(pthread_t thread)
{
	void *result;

	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED && cleaned);
}

/* Cancels a thread that does nothing but repeat `call`. */
static void cancel_in(void (*call)(void), int microseconds)
{
	pthread_t thread = start(call);

	usleep(microseconds);
	OK(pthread_cancel(thread));
	join(thread);
}

static struct fi_cq_tagged_entry entry;
static struct fi_eq_entry event;
static uint32_t event_type;
static fi_addr_t source;

static void cq_sread(void) { FAIL("%zd", fi_cq_sread(b.rxcq, &entry, 1, NULL, -1)); }
static void cq_sreadfrom(void) { FAIL("%zd", fi_cq_sreadfrom(b.rxcq, &entry, 1, &source, NULL, 60000)); }
static void eq_sread(void) { FAIL("%zd", fi_eq_sread(b.eq, &event_type, &event, sizeof event, -1, 0)); }
static void cntr_wait(void) { FAIL("%d", fi_cntr_wait(b.rxcntr, 1000, -1)); }
static void set_wait(void) { FAIL("%d", fi_wait(wait_set, -1)); }

TEST_BOTH(a_thread_that_blocks, .timeout = 30)
{
	const enum fi_wait_obj kinds[] = { FI_WAIT_FD, FI_WAIT_POLLFD, FI_WAIT_YIELD };
	void (*const calls[])(void) = { cq_sread, cq_sreadfrom, cntr_wait, set_wait, eq_sread };

	for (size_t k = 0; k < COUNT(kinds); k++) {
		pair_open(&a, &b, OPTS(.type = type, .wait = kinds[k], .counters = true));
		OK(fi_wait_open(b.fabric, &(struct fi_wait_attr){ .wait_obj = kinds[k] }, &wait_set));
		for (size_t i = 0; i < COUNT(calls) - !b.eq; i++) {
			int fds;

			cancel_in(calls[i], 0);
			ping(&a, &b);
			/* What a sleeper has borrowed is there for the next. */
			fds = count_fds_of("[eventfd]");
			cancel_in(calls[i], 10000);
			cancel_in(calls[i], 10000);
			CHECK_EQ(count_fds_of("[eventfd]"), fds);
			ping(&a, &b);
		}
		/* No signal goes to a thread that is gone. */
		OK(fi_cq_signal(b.rxcq));
		CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), -FI_EAGAIN);
		CLOSE(wait_set);
		pair_close(&a, &b);
	}
}

static void cq_read(void) { CHECK_EQ(fi_cq_read(b.rxcq, &entry, 1), -FI_EAGAIN); }
static void cq_readfrom(void) { CHECK_EQ(fi_cq_readfrom(b.rxcq, &entry, 1, &source), -FI_EAGAIN); }
static void eq_read(void) { CHECK_EQ(fi_eq_read(b.eq, &event_type, &event, sizeof event, 0), -FI_EAGAIN); }
static void cntr_read(void) { fi_cntr_read(b.rxcntr); }
static void cntr_readerr(void) { CHECK_EQ(fi_cntr_readerr(b.rxcntr), 0); }
static void set_poll(void) { CHECK_EQ(fi_poll(poll_set, &entry.op_context, 1), 0); }
static void trywait(void) { fi_trywait(b.fabric, &(struct fid *){ &b.rxcq->fid }, 1); }

TEST_BOTH(a_thread_that_polls, .timeout = 30)
{
	void (*const calls[])(void) = { cq_read, cq_readfrom, cntr_read, cntr_readerr, set_poll, trywait, eq_read };

	pair_open(&a, &b, OPTS(.type = type, .wait = FI_WAIT_FD, .counters = true));
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &poll_set));
	OK(fi_poll_add(poll_set, &b.rxcq->fid, 0));
	for (size_t i = 0; i < COUNT(calls) - !b.eq; i++) {
		cancel_in(calls[i], 2000);
		ping(&a, &b);
	}
	OK(fi_poll_del(poll_set, &b.rxcq->fid, 0));
	CLOSE(poll_set);
	pair_close(&a, &b);
}

static uint64_t sent, posted, received, got;

static void inject(void)
{
	ssize_t ret = fi_inject(a.ep, &sent, sizeof sent, a.peer);

	CHECK(!ret || ret == -FI_EAGAIN);
	sent += !ret;
}

static void receive(void)
{
	if (posted == received) {
		OK(fi_recv(b.ep, &got, sizeof got, NULL, FI_ADDR_UNSPEC, NULL));
		posted++;
	}
	if (fi_cq_sread(b.rxcq, &entry, 1, NULL, received % 2) == 1)
		CHECK_EQ(got, received++);
}

/* A call that does not return has neither sent a message nor taken an entry. */
TEST_BOTH(a_stream_loses_and_repeats_nothing, .timeout = 60)
{
	pair_open(&a, &b, OPTS(.type = type, .wait = FI_WAIT_FD));
	ping(&a, &b);
	for (int i = 0; i < 40; i++) {
		cancel_in(inject, i * 10);
		cancel_in(receive, i * 10);
	}
	CHECK(sent > 0);
	while (received < sent) {
		drive();
		receive();
	}
	expect_none(b.rxcq);
	pair_close(&a, &b);
}

static void inject_a_few(void)
{
	OK(pthread_cancel(pthread_self()));
	for (int i = 0; i < 40; i++)
		OK(fi_inject(a.ep, &sent, sizeof sent, a.peer));
	FAIL("the thread lives on");
}

static void read_a_few(void)
{
	OK(pthread_cancel(pthread_self()));
	for (int i = 0; i < 40; i++)
		CHECK_EQ(fi_cq_read(a.txcq, &entry, 1), 1);
	FAIL("the thread lives on");
}

TEST(a_thread_whose_calls_all_succeed, .timeout = 30)
{
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	for (int i = 0; i < 40; i++)
		post(&a, SEND, &sent, sizeof sent);
	post(&a, TSEND, &sent, sizeof sent, .form = BY_INJECT, .tag = 1);
	post(&b, TRECV, &got, sizeof got, .tag = 1);
	expect(b.rxcq, &got);
	join(start(inject_a_few));
	join(start(read_a_few));
	pair_close(&a, &b);
}

static struct fi_info *info;

/* None of these calls ends the thread, though each reaches a cancellation point of libc. */
static void open_and_close(void)
{
	union address name = node_name(&b);
	struct node own = { .info = info, .fabric = a.fabric, .eq = a.eq };
	struct fi_av_attr named = { .name = "cancelled", .count = 4 };
	int state, fd;

	OK(pthread_cancel(pthread_self()));
	OK(fi_domain(a.fabric, info, &own.domain, NULL));
	OK(fi_cq_open(own.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &own.txcq, NULL));
	own.rxcq = own.txcq;
	OK(fi_control(&own.txcq->fid, FI_GETWAIT, &fd));
	OK(fi_cq_signal(own.txcq));
	if (a.av) {
		OK(fi_av_open(own.domain, &named, &own.av, NULL));
		CHECK_EQ(fi_av_insertsvc(own.av, "localhost", "7000", &source, 0, NULL), 1);
		node_endpoint(&own, info);
	} else {
		node_connect(&own, &name);
	}
	OK(fi_recv(own.ep, &got, sizeof got, NULL, FI_ADDR_UNSPEC, NULL));
	CLOSE(own.ep);
	CLOSE(own.av);
	CLOSE(own.txcq);
	CLOSE(own.domain);
	OK(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state));
	finished = state == PTHREAD_CANCEL_ENABLE;
	pthread_testcancel();
}

TEST_BOTH(opening_and_closing_finish_first, .timeout = 30)
{
	node_open(&a, OPTS(.type = type, .auto_progress = true));
	node_open(&b, OPTS(.type = type));
	if (b.eq)
		node_listen(&b);
	info = a.info;
	join(start(open_and_close));
	CHECK(finished);
	pair_close(&a, &b);
}

static void ask(void)
{
	struct fi_info *found;

	OK(pthread_cancel(pthread_self()));
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, info, &found));
	fi_freeinfo(found);
	finished = true;
	pthread_testcancel();
}

static void ask_in_a_sandbox(void)
{
	deny(SYS_socket, 0, AF_NETLINK, EPERM);
	ask();
}

TEST(getinfo_and_its_warning_finish_first, .timeout = 30)
{
	node_open(&a, OPTS());
	info = hints_new(FI_EP_RDM, 0);
	join(start(ask));
	CHECK(finished);
	CHECK_EQ(log_count(":tcp:"), 0);
	join(start(ask_in_a_sandbox));
	CHECK(finished);
	CHECK_EQ(log_count(":tcp:"), 1);
	fi_freeinfo(info);
	node_close(&a);
}

static void read_while_disabled(void)
{
	int state;

	OK(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state));
	OK(pthread_cancel(pthread_self()));
	cq_read();
	CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, 5), -FI_EAGAIN);
	OK(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state));
	finished = state == PTHREAD_CANCEL_DISABLE;
	cq_read();
	FAIL("the thread lives on");
}

TEST(a_thread_may_put_it_off, .timeout = 30)
{
	node_open(&b, OPTS(.wait = FI_WAIT_FD));
	join(start(read_while_disabled));
	CHECK(finished);
	node_close(&b);
}

static void inject_and_exit(struct peer *parent)
{
	node_open(&a, OPTS());
	peer_join(parent, &a);
	POST(fi_inject(a.ep, "last", 5, a.peer));
	OK(pthread_cancel(pthread_self()));
	exit(0);
}

TEST(exit_finishes_first, .timeout = 30)
{
	struct peer peer = peer_start(inject_and_exit);

	node_open(&b, OPTS());
	peer_join(&peer, &b);
	/* The peer cannot finish connecting before it exits. */
	sleep_ms(50);
	post(&b, RECV, &got, sizeof got);
	expect(b.rxcq, &got);
	CHECK(!strcmp((char *)&got, "last"));
	peer_finish(&peer);
	node_close(&b);
}
